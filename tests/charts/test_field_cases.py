"""Restarts, races and deploys."""

from datetime import timedelta

import pytest
from django.db import transaction

from statichart_timers.models import TimerJob
from tests.apps.charts.models import Checkout
from tests.support.timers import fire, fresh, in_thread, together, wait_for_state


@pytest.mark.django_db
def test_a_restore_40_s_into_a_60_s_timeout_leaves_20_s(timer_clock):
    pk = Checkout.objects.create().pk
    timer_clock.advance("40s")
    Checkout.objects.get(pk=pk).send("ignored")
    assert timer_clock.advance("19.999s") == []
    assert len(timer_clock.advance("1ms")) == 1
    assert Checkout.objects.in_state("expired").count() == 1


def test_another_process_fires_the_timeout_at_its_first_deadline(start_cluster):
    checkout = Checkout.objects.create()
    job = checkout.timers.all().get()
    soon = job.due_at - timedelta(seconds=59)
    checkout.timers.all().update(due_at=soon, run_at=soon)
    start_cluster()
    assert wait_for_state(job, "delivered").finished_at >= soon
    assert Checkout.objects.get().note == "paying expired "


def test_of_a_payment_and_its_timeout_exactly_one_happens(transactional_db):
    for _ in range(8):
        checkout = Checkout.objects.create()
        checkout.timers.all().make_due()
        _, paid = together(2, lambda index, row=checkout: row.send("pay") if index else fire())
        checkout.refresh_from_db()
        assert checkout.note == ("paying paid " if paid else "paying expired ")


def test_concurrent_steps_lose_nothing(transactional_db, start):
    row = start(
        """<datamodel><data id="n" expr="0"/></datamodel><state id="a"><transition event="add">
        <assign location="n" expr="n + 1"/><send event="t" delay="1h"/></transition></state>"""
    )
    together(3, lambda _: [type(row).objects.get().send("add") for _ in range(5)])
    row.refresh_from_db()
    assert (row.datamodel, row.timers.all().count()) == ({"n": 15}, 15)


@pytest.mark.postgresql
def test_a_claimed_timer_of_an_earlier_visit_is_discarded(transactional_db):
    checkout = Checkout.objects.create()
    old = checkout.timers.all().get()
    checkout.timers.all().make_due()
    with transaction.atomic():
        Checkout.objects.select_for_update().get()
        firing = in_thread(fire)
        wait_for_state(old, "executing")
        checkout.send("leave")
        checkout.send("back")
    firing.result(30)
    assert (fresh(old).state, fresh(old).discard_status) == ("discarded", "superseded")
    new = TimerJob.objects.pending().get()
    assert new.due_at - new.created_at == timedelta(seconds=60)
    assert Checkout.objects.get().active_states == {"paying"}


def test_a_renamed_state_is_a_clear_error_and_the_timer_is_retried(start, scxml, timer_clock):
    path = scxml(
        """<state id="waiting"><onentry><send event="t" delay="1m"/></onentry>
        <transition event="t" target="end"/></state><final id="end"/>"""
    )
    row = start(path)
    path.write_text(path.read_text().replace("waiting", "pending"))
    timer_clock.raise_errors = False
    [job] = timer_clock.advance("1m")
    assert job.state == "retryable"
    assert f"'{row.timer_scope}' is in, or remembers, the state 'waiting'" in job.last_error
    type(row).objects.in_state("waiting").update(chart_states="pending")
    assert [job.state for job in timer_clock.advance("1m")] == ["delivered"]
    assert type(row).objects.get().active_states == {"end"}


WAITING = """<datamodel><data id="tries" expr="1"/>{data}</datamodel>
    <state id="a">{nested}<onentry><send event="t" delay="1m"/></onentry>
      <transition event="retry"><assign location="tries" expr="tries + 1"/></transition>
      <transition event="t" cond="{cond}" target="end"/></state><final id="end"/>"""


@pytest.mark.parametrize("where", ["data", "nested"])
@pytest.mark.parametrize(
    ("item", "value"),
    [
        ('<data id="limit" expr="3"/>', 3),
        ('<data id="limit" expr="tries + 10"/>', 12),
        ('<data id="limit">[3]</data>', [3]),
        ('<data id="limit"/>', None),
    ],
)
def test_a_data_item_that_a_deploy_adds_gets_its_declared_value(
    item, value, where, start, scxml, timer_clock
):
    parts = {"data": "", "nested": "", "cond": "True"}
    row = start(path := scxml(WAITING.format(**parts)))
    row.send("retry")
    parts[where] = item if where == "data" else f"<datamodel>{item}</datamodel>"
    parts["cond"] = f"limit == {value}"
    path.write_text(scxml(WAITING.format(**parts)).read_text())
    timer_clock.advance("1m")
    row.refresh_from_db()
    assert (row.active_states, row.datamodel) == ({"end"}, {"tries": 2, "limit": value})


def test_a_new_data_item_that_fails_is_an_error_event_and_no_script_runs_again(start, scxml):
    body = """<datamodel><data id="runs" expr="0"/>{}</datamodel><script>runs += 1</script>
        <state id="a"><transition event="error.execution" target="b"/></state><state id="b"/>"""
    row = start(path := scxml(body.format("")), trusted=True)
    added = '<data id="bad" expr="1 / 0"/><data id="me" expr="_sessionid"/>'
    path.write_text(scxml(body.format(added)).read_text())
    row.send("anything")
    assert row.active_states == {"b"}
    assert row.datamodel == {"runs": 1, "bad": None, "me": row.timer_scope}
