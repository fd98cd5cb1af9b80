"""A rename keeps idempotency keys, in whichever order it meets our own migrations."""

import pytest
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from statichart_timers.models import TimerJob
from statichart_timers.models._marks import Mark
from tests.support.timers import effect

from .migrating import MIGRATES, arm, keys, stored

pytestmark = MIGRATES

RENAME = "RenameModel('Order', 'Purchase')"
AGAIN = "RenameTimerHost('store.Purchase', 'store.OrderLine')"


@pytest.fixture
def first_keys(project):
    arm("store.order:1")
    TimerJob.objects.schedule("store.order:2", effect())
    arm("store.ticket:1")
    yield keys()
    project.migrate("statichart_timers")


def test_keys_stay_through_several_renames_and_back(project, first_keys):
    project.add(RENAME, "RenameTimerEvent('purchase', 'expire', 'lapse')")
    project.add(AGAIN)
    for target, model in ("0002", "purchase"), ("0003", "orderline"), ("0001", "order"):
        project.migrate("store", target)
        assert (stored("scope")[0], keys()) == (f"store.{model}:1", first_keys)


def test_arming_again_after_a_rename_moves_the_timer_and_keeps_its_key(project, first_keys):
    project.add(RENAME)
    project.migrate()
    assert arm("store.purchase:1").idempotency_key == first_keys[0]
    assert keys() == first_keys


def test_keys_stay_when_a_rename_runs_before_the_upgrade_in_one_migrate(project, first_keys):
    project.migrate("statichart_timers", "0001")
    upgrade = MigrationLoader(None).get_migration_by_prefix("statichart_timers", "0002")
    project.add(RENAME, before=[("statichart_timers", upgrade.name)])
    project.add(AGAIN)
    project.migrate()
    assert (stored("scope")[0], keys()) == ("store.orderline:1", first_keys)


def test_keys_stay_when_the_upgrade_comes_in_a_later_migrate(project, first_keys):
    project.migrate("statichart_timers", "0001")
    project.add(RENAME, "RenameTimerEvent('purchase', 'expire', 'lapse')", AGAIN)
    project.migrate("store")
    project.migrate("statichart_timers")
    assert (stored("scope", "event")[0], keys()) == (("store.orderline:1", "lapse"), first_keys)
    assert "statichart_timers_first_scope" not in connection.introspection.table_names()


@pytest.mark.parametrize("release", [None, "0001", "0003"])
def test_a_new_model_under_the_old_name_gets_new_keys(project, first_keys, release):
    if release:
        project.migrate("statichart_timers", release)
    project.add(RENAME)
    project.migrate("store")
    project.migrate()
    job = TimerJob.objects.schedule("store.order:2", effect())
    assert job.idempotency_key not in first_keys
    assert keys() == [*first_keys, job.idempotency_key]
    TimerJob.objects.filter(pk=job.pk).delete()
    TimerJob.objects.schedule("store.order:2", effect())
    assert keys()[-1] == job.idempotency_key  # a late replay still has the key


def test_marks_follow_renames(project):
    Mark.objects.create(scope="store.order:1", send_id="expire")
    project.add(RENAME, "RenameTimerEvent('purchase', 'expire', 'lapse')")
    project.migrate()
    assert arm("store.purchase:1", "lapse", once=True).conflict
    assert not arm("store.order:1", once=True).conflict


def test_renames_run_before_the_timers_table_exists(project, first_keys):
    project.migrate("statichart_timers", "zero")
    project.add(RENAME, "RenameTimerEvent('purchase', 'expire', 'lapse')", AGAIN)
    assert "0002_step... OK" in project.migrate("store")
