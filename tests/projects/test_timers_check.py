import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from statichart_timers.deliveries import ModelDelivery
from statichart_timers.models import TimerJob
from tests.apps.charts.models import CHARTS, Checkout, Run
from tests.apps.core.models import Device
from tests.apps.fsm.models import Booking, Door, GiftCard, Invoice
from tests.fsm.rows import update_unseen
from tests.support.timers import scripted

from .charts import After, Before
from .checking import check, problems, unchecked
from .migrating import arm

pytestmark = pytest.mark.django_db


def test_a_project_that_serves_everything_passes(monkeypatch):
    monkeypatch.setitem(CHARTS, "ticket", Before)
    Device.objects.create().timers.arm("offline", after="1h")
    for model in Invoice, Checkout:
        model.objects.create().timers.arm("nudge", after="1h")
    Door.objects.create(), GiftCard.objects.create(), Booking.objects.create(room="a", night=1)
    Run.objects.create(source="ticket").timers.arm("take", after="1h")
    arm("core.device:999", "offline")  # its row is gone, so it will be discarded
    assert check() == ("No problem was found.\n", 0)


def test_timers_are_grouped_with_a_count_and_an_example():
    for scope in "shop.gone:1", "shop.gone:2", "core.effect:1", "core.device:7", "core.device:8":
        arm(scope)
    arm("shop.gone:1", "remind")
    arm("no colon")
    TimerJob.objects.filter(pk=arm("core.device:9", "offline").pk).update(delivery="old")
    assert problems() == [
        ("no_alias", "", "old", 1, "core.device:9"),
        ("no_model", "", "", 1, "no colon"),
        ("no_model", "core.effect", "", 1, "core.effect:1"),
        ("no_model", "shop.gone", "", 3, "shop.gone:1"),
        ("no_handler", "core.device", "expire", 2, "core.device:7"),
    ]
    assert check()[0].splitlines()[3:] == [
        "3 timers: 'shop.gone' is not an installed model with timers. Example: shop.gone:1",
        "2 timers: core.device has no handler for 'expire'. Example: core.device:7",
    ]


def test_a_suspended_timer_counts_and_a_finished_one_does_not():
    arm("shop.gone:1"), arm("shop.gone:2")
    TimerJob.objects.cancel("shop.gone:1", "expire")
    TimerJob.objects.all().suspend()
    assert problems() == [("no_model", "shop.gone", "", 1, "shop.gone:2")]


def test_an_event_that_no_transition_takes_is_named():
    invoice, checkout = Invoice.objects.create(), Checkout.objects.create()
    invoice.timers.arm("pay", after="1h")  # a transition, but not a timed one
    checkout.timers.arm("lapse", after="1h")
    assert problems() == [
        ("no_handler", "fsm.invoice", "pay", 1, invoice.timer_scope),
        ("no_chart_event", "charts.checkout", "lapse", 1, checkout.timer_scope),
    ]


def test_rows_in_a_state_that_their_chart_lacks_are_named():
    first, *_ = [Checkout.objects.create() for _ in range(2)]
    Checkout.objects.update(chart_states="waiting")
    Checkout.objects.create()
    Checkout.objects.bulk_create([Checkout()])  # its machine has not started
    assert problems() == [("no_state", "charts.checkout", "waiting", 2, first.timer_scope)]


def test_rows_in_a_state_that_has_gained_a_parent_or_children_are_named(monkeypatch):
    monkeypatch.setattr(Checkout, "chart", Before)
    rows = {states: Checkout.objects.create() for states in ("live", "open", "live open")}
    for states, row in rows.items():
        Checkout.objects.filter(pk=row.pk).update(chart_states=states)
    assert problems() == [
        ("moved_state", "charts.checkout", state, 1, rows[state].timer_scope)
        for state in ("live", "open")
    ]


def test_a_state_that_only_a_history_remembers_is_named(monkeypatch):
    monkeypatch.setattr(Checkout, "chart", Before)
    row = Checkout.objects.create()
    row.send("take"), row.send("hold")
    assert problems() == []
    monkeypatch.setattr(Checkout, "chart", After)
    assert problems() == [("no_state", "charts.checkout", "open", 1, row.timer_scope)]


def test_each_row_is_held_against_its_own_chart(monkeypatch):
    for name in "kept", "changed", "removed":
        monkeypatch.setitem(CHARTS, name, Before)
    kept, changed, removed = (Run.objects.create(source=s) for s in ("kept", "changed", "removed"))
    for row in kept, changed, removed:
        row.send("take")
        row.timers.arm("hold", after="1h")
    kept.timers.arm("lapse", after="1h")
    CHARTS.update(changed=After, removed=None)
    assert problems() == [
        ("no_chart_event", "charts.run", "lapse", 1, kept.timer_scope),
        ("no_state", "charts.run", "open", 1, changed.timer_scope),
        ("unreadable_machine", "charts.run", "", 1, removed.timer_scope),
    ]


def test_a_machine_from_a_later_release_is_named_with_the_error():
    Checkout.objects.create()
    Checkout.objects.update(chart_data="v9:")
    output, status = check()
    assert status == 1
    assert "1 row: the chart or the stored machine of charts.checkout does not load" in output
    assert "upgrade statichart_timers" in output


def test_an_undeclared_state_is_named_only_where_a_timed_transition_awaits_it():
    awaited = Invoice.objects.create()
    Invoice.objects.create().timers.cancel("mark_overdue")
    update_unseen(Invoice, state="posted")
    assert problems() == [("no_state", "fsm.invoice", "posted", 1, awaited.timer_scope)]


class Wrapping(ModelDelivery):
    def deliver(self, scope, effect):
        return super().deliver(scope, effect)


def test_what_only_the_projects_own_code_can_judge_is_counted_and_passes(monkeypatch, settings):
    aliases = {"own": {"BACKEND": Wrapping}, **settings.STATICHART_TIMERS["DELIVERIES"]}
    settings.STATICHART_TIMERS = {"DELIVERIES": aliases}
    monkeypatch.setattr(Device, "on_timer", lambda self, event: None)
    scripted("any:1"), arm("core.device:1", "anything"), arm("report:1", delivery="own")
    assert (problems(), unchecked()) == ([], 3)
    assert "not checked: 3." in check()[0]
    arm("shop.gone:1", delivery="own")
    assert problems() == [("no_model", "shop.gone", "", 1, "shop.gone:1")]


@pytest.mark.django_db(databases=["default", "other"])
def test_it_reads_the_database_that_it_is_given():
    arm("shop.gone:1", database="other")
    row = Checkout.objects.using("other").create()
    Checkout.objects.using("other").update(chart_states="waiting")
    assert problems() == []
    assert problems("--database", "other") == [
        ("no_model", "shop.gone", "", 1, "shop.gone:1"),
        ("no_state", "charts.checkout", "waiting", 1, row.timer_scope),
    ]


def test_stored_text_cannot_steer_the_terminal():
    arm("core.device:\x1b[2J", "a\nb")
    assert check()[0] == (
        "1 timer: core.device has no handler for 'a\\nb'. Example: core.device:\\x1b[2J\n"
    )


def test_it_loads_no_payload_and_makes_no_query_per_timer_or_row():
    def queries():
        Checkout.objects.create(), Invoice.objects.create()
        with CaptureQueriesContext(connection) as captured:
            check()
        return [query["sql"] for query in captured]

    few = queries()
    for _ in range(5):
        Checkout.objects.create(), Invoice.objects.create()
    assert queries() == few
    for query in few:  # the database may look at a payload's first bytes, for its version
        assert "payload" not in re.sub(r'SUBSTR(ING)?\(\S+"payload", 1, 3\)', "", query)
    assert not any('"charts_checkout"."id" >' in query for query in few)  # no chunk had a row
