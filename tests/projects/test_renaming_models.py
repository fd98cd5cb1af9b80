"""`RenameModel` and `RenameTimerHost`, through the real `migrate`."""

import pytest
from django.core.management import CommandError
from django.db import connection

from statichart_timers.models import TimerJob
from statichart_timers.operations import RenameTimerHost
from tests.support.timers import effect

from .migrating import MIGRATES, arm, stored

pytestmark = MIGRATES

RENAME = "RenameModel('Order', 'Purchase')"
MOVE = "RenameTimerHost('store.Order', 'depot.Order')"


def test_rename_model_carries_its_own_timers_there_and_back(project):
    others = ["store.orderline:1", "store.order", "bookstore.order:1", "x:store.order:1"]
    for scope in "store.order:1", "store.order:store.order:", *others:
        arm(scope)
    TimerJob.objects.cancel("store.order:1", "expire")  # a finished one still stops replays
    before = stored("scope")
    project.add(RENAME)

    project.migrate()
    assert stored("scope") == ["store.purchase:1", "store.purchase:store.order:", *others]

    project.migrate("store", "0001")
    assert stored("scope") == before


def test_a_replay_is_still_recognised_after_a_rename(project):
    TimerJob.objects.schedule("store.order:1", effect())
    project.add(RENAME)
    project.migrate()
    assert TimerJob.objects.schedule("store.purchase:1", effect()).conflict


def test_two_models_can_swap_names_in_one_migration(project):
    arm("store.order:1"), arm("store.orderline:1")
    project.add(
        "RenameModel('Order', 'Old')",
        "RenameModel('OrderLine', 'Order')",
        "RenameModel('Old', 'OrderLine')",
    )
    project.migrate()
    assert stored("scope") == ["store.orderline:1", "store.order:1"]
    project.migrate("store", "0001")
    assert stored("scope") == ["store.order:1", "store.orderline:1"]


def test_a_rename_that_keeps_the_table_carries_timers_too(project):
    arm("store.order:1")
    project.add(f"SeparateDatabaseAndState(state_operations=[{RENAME}])")
    project.migrate()
    assert stored("scope") == ["store.purchase:1"]


def test_a_faked_rename_leaves_timers_alone(project):
    arm("store.order:1")
    project.add(RENAME)
    project.migrate(fake=True)
    assert stored("scope") == ["store.order:1"]


def test_each_database_is_renamed_when_it_is_migrated(project):
    arm("store.order:1"), arm("store.order:1", database="other")
    project.add(RENAME)
    project.migrate(database="other")
    assert stored("scope") == ["store.order:1"]
    assert stored("scope", database="other") == ["store.purchase:1"]


class ModelsElsewhere:
    def allow_migrate(self, db, app_label, **hints):
        return (db == "other") == (app_label != "statichart_timers")


def test_timers_follow_a_model_that_a_router_keeps_elsewhere(project, settings):
    arm("store.order:1")
    settings.DATABASE_ROUTERS = [ModelsElsewhere()]
    project.add(RENAME, "RenameTimerEvent('purchase', 'expire', 'lapse')")
    project.migrate()
    assert stored("scope", "event") == [("store.purchase:1", "lapse")]


@pytest.mark.parametrize("atomic", [True, False])
def test_a_collision_names_the_timers_and_changes_nothing(project, atomic):
    project.migrate()
    arm("store.order:1"), arm("store.order:2"), arm("store.purchase:3")
    TimerJob.objects.schedule("store.order:4", effect())
    same_send_id = arm("store.purchase:2")
    same_ordinal = TimerJob.objects.schedule("store.purchase:4", effect(send_id="another"))
    before = stored("scope")
    project.add(RENAME, atomic=atomic)

    with pytest.raises(CommandError, match="would collide") as refusal:
        project.migrate()

    assert str(refusal.value).splitlines()[1:-1] == [
        f"  timer {same_send_id.pk}: 'store.purchase:2', send id 'expire', scheduled",
        f"  timer {same_ordinal.pk}: 'store.purchase:4', send id 'another', scheduled",
    ]
    assert stored("scope") == before
    assert "store_order" in connection.introspection.table_names()


def test_a_long_list_of_collisions_is_cut_short(project):
    for number in range(12):
        arm(f"store.order:{number}"), arm(f"store.purchase:{number}")
    project.add(RENAME)
    with pytest.raises(CommandError, match="and 2 more"):
        project.migrate()


def test_a_scope_that_would_get_too_long_is_refused(project):
    fits, too_long = arm("store.order:".ljust(252, "x")), arm("store.order:".ljust(253, "x"))
    project.add(RENAME)
    with pytest.raises(CommandError, match="would pass 255 characters") as refusal:
        project.migrate()
    assert f"timer {too_long.pk}:" in str(refusal.value)
    assert f"timer {fits.pk}:" not in str(refusal.value)


def test_rename_timer_host_follows_a_move_between_apps_and_back(project):
    arm("store.order:1"), arm("store.orderline:1")
    project.add("CreateModel('Order', [key()])", MOVE, app="depot")
    project.add("DeleteModel('Order')")
    project.migrate()
    assert stored("scope") == ["depot.order:1", "store.orderline:1"]
    project.migrate("depot", "zero")
    assert stored("scope") == ["store.order:1", "store.orderline:1"]


def test_a_move_to_a_model_that_does_not_exist_is_refused(project):
    arm("store.order:1")
    project.add(MOVE)
    with pytest.raises(CommandError, match=r"depot\.Order: there is no such model"):
        project.migrate()
    assert stored("scope") == ["store.order:1"]


@pytest.mark.once
@pytest.mark.parametrize("label", ["Order", "shop.models.Order", "shop.order:", TimerJob])
def test_rename_timer_host_takes_only_labels(label):
    with pytest.raises(ValueError, match=r"labels like 'shop\.Order'"):
        RenameTimerHost(label, "depot.Order")
