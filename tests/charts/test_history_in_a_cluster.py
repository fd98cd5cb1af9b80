"""A real cluster prunes old steps."""

from datetime import timedelta

from django.utils import timezone

from statichart_timers.contrib.statemachine.models import StoredStep
from tests.support.waiting import wait_until


def test_a_cluster_prunes_the_expired_steps_alone(start_cluster):
    now = timezone.now()
    StoredStep.objects.bulk_create(
        StoredStep(scope=f"charts.run:{days}", at=now, expires_at=now + timedelta(days))
        for days in [1, *[-1] * 1200]
    )
    start_cluster()
    wait_until(lambda: StoredStep.objects.count() <= 1, timeout=60)
    assert StoredStep.objects.get().scope == "charts.run:1"
