"""A dismissed timer is out of the way, and can still be found."""

from datetime import timedelta

import pytest
from django.utils import timezone

from statichart_timers.models import TimerJob
from statichart_timers.status import get_status

from .pages import LIST, agree, ask, page_of, scopes, words
from .rows import report, run, states, timer

pytestmark = pytest.mark.django_db


def test_a_dismissed_timer_raises_no_alert_and_has_a_list_of_its_own(admin_client):
    job = timer("a", "failed", due_in=-60, last_error="OSError: gone")
    assert "Dismissed 1 timer." in words(agree(admin_client, ask(admin_client, "dismiss", [job])))
    shown = words(admin_client.get(LIST))
    for part in ("Timers are on time", "0 failed 1 dismissed", "retrying timers There are none."):
        assert part in shown
    assert (get_status().failed, "failed for good" in run("timers_status")) == (0, False)
    assert scopes(admin_client, state="failed") == report("timers_list", "--state", "failed") == []
    assert scopes(admin_client, state="dismissed") == ["a"]
    assert " dismissed " in run("timers_list", "--state", "dismissed")
    page = admin_client.get(page_of(job))
    assert "It was dismissed, so it raises no alert" in words(page)
    assert ("OSError: gone" in words(page), page.context["buttons"]) == (True, [])


def test_the_command_dismisses_failed_timers_and_says_what_it_skipped():
    timer("a", "failed"), timer("b", "failed", superseded=True), timer("c", "retryable")
    assert run("timers_dismiss", "--all", "--dry-run").startswith("Dry run: 2 timers would be")
    assert report("timers_dismiss", "--all")["skipped"] == {"retryable": 1}
    assert sorted(job.scope for job in TimerJob.objects.dismissed()) == ["a", "b"]
    assert "2 skipped: failed, and dismissed." in run("timers_retry", "--all")


@pytest.mark.parametrize("only", [[], ["--event", "tick"]])
def test_a_dismissed_timer_is_pruned_by_when_it_was_dismissed(only):
    for scope, days in ("long ago", 2), ("just now", 0), ("never", None):
        when = None if days is None else timezone.now() - timedelta(days=days)
        timer(scope, "failed", due_in=-9 * 86400, dismissed_at=when)
    for dry_run in (["--dry-run"], []):
        assert report("timers_prune", "--older-than", "1d", *only, *dry_run)["deleted"] == 1
    assert sorted(states()) == ["just now", "never"]
