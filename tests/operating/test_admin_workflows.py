"""Finding a workflow in the admin, reading where it stands, and mending it."""

# Its tests take the fixtures that it imports.
# ruff: noqa: F811

import re

import pytest
from django.contrib.admin.models import LogEntry
from django.db.models import Count
from statemachine import State, StateChart

from statichart_timers import current_timer
from statichart_timers.contrib import _admin_internals
from statichart_timers.contrib.statemachine import Child, Each
from statichart_timers.contrib.statemachine._admin import listing
from statichart_timers.contrib.statemachine._repair import search
from statichart_timers.models import TimerJob
from tests.apps.charts.models import Run
from tests.apps.purchases.models import Parcel, Purchase
from tests.charts.conftest import scxml, start  # noqa: F401
from tests.charts.sagas import (  # noqa: F401
    CALLS,
    KEYS,
    SCRIPT,
    a,
    b,
    clock,
    fresh_script,
    long,
    plain,
    saga,
    states,
)
from tests.support.gate import Gate
from tests.support.timers import fire, in_thread

from .pages import LIST, agree, page_of, told, words
from .workflows import MachineAdmin, part, text, url_of

pytestmark = [pytest.mark.django_db, pytest.mark.urls("tests.operating.workflows")]

RUNS, PURCHASES = "/admin/charts/run/", "/admin/purchases/purchase/"


def line(what=plain):
    """No transition takes its failure."""

    class Line(StateChart):
        catch_errors_as_events = False

        working = State(initial=True, invoke=what)
        waiting = State(invoke=b)
        broken = State()
        over = State(final=True)

        done_invoke_working = working.to(waiting)
        skip = working.to(waiting)
        never = working.to(over, cond="is_never")
        crash = working.to(broken)
        finish = over.from_(waiting, broken)

        def is_never(self):
            return False

    return Line


@pytest.fixture
def stuck(start, clock):
    def create():
        SCRIPT["plain"] = [KeyError("<b>no card</b>")]
        row = start(line())
        clock.advance("1s")
        return row

    return create


def top(client, row):
    return text(part(client.get(url_of(row)), "timers-workflow"))


def question(client, row, name):
    return client.get(url_of(row).replace("change/", f"chart/{name}/"), follow=True)


def logged():
    return list(LogEntry.objects.order_by("pk").values_list("object_id", "change_message"))


def tiles(client, url):
    counts = part(client.get(url), "timers-overview")
    return {text(each): url + each.get("href") for each in counts.iter("a")}


def listed(client, url):
    return set(client.get(url).context["cl"].result_list)


def retry_all(client, query=""):
    form = {"action": "retry_stuck", "index": 0, "select_across": 1, "_selected_action": 1}
    return client.post(RUNS + query, form, follow=True)


def test_a_list_is_counted_and_filtered_by_state_and_by_stuck(clock, admin_client):
    shipping = [Purchase.objects.create(shipping_ms=10**6) for _ in range(2)]
    declined = Purchase.objects.create(is_declined=True)
    clock.advance("1s")
    Parcel.objects.filter(purchase=shipping[0]).delete()
    clock.advance("1s")
    found = tiles(admin_client, PURCHASES)
    assert {name: listed(admin_client, url) for name, url in found.items()} == {
        "1 stuck": {shipping[0]},
        "2 shipping": set(shipping),
        "1 declined": {declined},
    }
    assert listed(admin_client, f"{PURCHASES}?chart_progress=done") == {declined}
    assert listed(admin_client, f"{PURCHASES}?chart_state=charging") == set()
    for query in "chart_state=%00", "chart_progress=x":
        assert admin_client.get(f"{PURCHASES}?{query}").url.endswith("?e=1")
    overview = part(admin_client.get(LIST), "timers-stuck")
    assert (text(overview[1]), overview.xpath(".//a/@href")) == ("1 purchase", [found["1 stuck"]])
    assert "waits for a child that has been deleted" in top(admin_client, shipping[0])


def test_a_large_table_is_searched_only_when_asked_and_then_once(stuck, admin_client, monkeypatch):
    rows, searched, stuck_rows = {stuck(), stuck()}, [], search.stuck_rows
    monkeypatch.setattr(listing, "MOST_SEARCHED_ONE_BY_ONE", 1)
    monkeypatch.setattr(
        search, "stuck_rows", lambda rows: searched.append(rows.model) or stuck_rows(rows)
    )
    url = tiles(admin_client, RUNS)["? stuck"]
    assert "Too many runs are running" in words(admin_client.get(LIST))
    assert Run not in searched
    page = admin_client.get(url)
    assert (set(page.context["cl"].result_list), searched.count(Run)) == (rows, 1)
    assert "2 stuck" in words(page)


def test_the_counts_are_of_the_rows_that_the_admin_gives(clock, admin_client, monkeypatch):
    own, _other = (Purchase.objects.create(shipping_ms=10**6) for _ in range(2))
    clock.advance("1s")
    own.send("again")  # so a join gives it twice
    rows = Purchase.objects.filter(pk=own.pk).annotate(parcels=Count("parcel"))
    monkeypatch.setattr(MachineAdmin, "get_queryset", lambda *_: rows.all(), raising=False)
    assert list(tiles(admin_client, PURCHASES)) == ["0 stuck", "1 shipping"]


def test_a_page_begins_with_why_it_is_stuck_and_retry_mends_it(stuck, clock, admin_client):
    row = stuck()
    clock.advance("3d")
    page = admin_client.get(url_of(row))
    assert page.text.index("timers-situation") < page.text.index("<fieldset")
    assert re.match(
        "Stuck in working Since .*, which is 3 days ago. “plain” has failed, and no transition of "
        r"“working” takes that failure. KeyError: '<b>no card</b>' Timer \d+ Fix the cause",
        top(admin_client, row),
    )
    asked = question(admin_client, row, "retry")
    assert ("plain, of the state working" in words(asked), CALLS) == (True, ["plain"])
    assert told(agree(admin_client, asked)) == ["Retried what it was stuck on. It is in working."]
    assert told(agree(admin_client, asked))[0].startswith("Nothing was changed")
    clock.advance("1m")
    assert (CALLS, len(KEYS["plain"])) == (["plain", "plain", "b"], 1)
    assert re.match("In waiting Since .*, which is 6[01] s ago. Send an", top(admin_client, row))
    assert logged() == [(str(row.pk), "Retried what it was stuck on.")]


def test_a_search_finds_a_rows_functions_and_lists_them_under_it(stuck, admin_client):
    row = stuck()
    for term, why in (f"run {row.pk}", "scope"), ("Plain", "event"):
        shown = text(part(admin_client.get(LIST, {"q": term}), "result_list"))
        assert f"failed {row.timer_scope} found by its {why} plain KeyError" in shown


def test_a_cancelled_function_is_said_to_be(start, clock, admin_client):
    row = start(line())
    TimerJob.objects.all().cancel_pending()
    assert "“working” waits for “plain”, whose timer was cancelled." in top(admin_client, row)


def test_an_event_is_offered_with_what_follows_and_is_sent_once(stuck, admin_client):
    asked = question(admin_client, row := stuck(), "send")
    assert [text(each) for each in part(asked, "timers-page").iter("label")] == [
        "crash It leaves working and enters broken. It no longer waits for plain.",
        "never If is_never holds: It leaves working and enters over. It no longer waits for plain. "
        "That ends the workflow for good.",
        "skip It leaves working and enters waiting. It no longer waits for plain. It starts b.",
    ]
    for event, why in [
        ("never", "no transition took it"),
        ("finish", "choose one of those"),
        ("done.invoke.working", "choose one of those"),
        ("crash", "RuntimeError: the row's callback failed"),
    ]:
        assert f"Nothing was changed: {why}" in told(agree(admin_client, asked, to=event))[0]
    assert (states(row), logged()) == ("working", [])
    assert told(agree(admin_client, asked, to="skip")) == [
        "Sent the event “skip”. It is in waiting."
    ]
    assert "since the question" in told(agree(admin_client, asked, to="finish"))[0]
    assert (states(row), len(logged())) == ("waiting", 1)


def test_a_row_is_moved_out_of_a_state_that_the_chart_has_lost(stuck, clock, admin_client):
    row = stuck()
    Run.objects.update(chart_states="old")
    assert "Move it to another state. Move to a state Waiting" in top(admin_client, row)
    asked = question(admin_client, row, "move")
    assert "waiting It leaves old and enters waiting." in words(asked)
    agree(admin_client, asked, to="waiting")
    clock.advance("1s")
    assert (states(row), CALLS[-1]) == ("waiting", "b")
    assert logged() == [(str(row.pk), "Moved it from old to waiting.")]


def test_a_move_is_refused_if_the_workflow_has_gone_on_meanwhile(start, clock, admin_client):
    asked = question(admin_client, row := start(line()), "move")
    clock.advance("1s")
    assert "since the question" in told(agree(admin_client, asked, to="over"))[0]
    assert states(row) == "waiting"


@pytest.mark.parametrize(("name", "to"), [("retry", ""), ("send", "skip"), ("move", "over")])
@pytest.mark.once
def test_a_repair_needs_the_change_permission_on_that_row(name, to, stuck, staff, monkeypatch):
    row = stuck()
    asked = question(staff("change_run"), row, name)
    client = staff("view_run", "change_timerjob")
    assert "/chart/" not in client.get(url_of(row)).text
    assert question(client, row, name).status_code == 403
    assert agree(client, asked, to=to).status_code == 403
    with monkeypatch.context() as patch:
        patch.setattr(MachineAdmin, "has_change_permission", lambda _, r, obj=None: not obj, False)
        assert agree(client, asked, to=to).status_code == 403
    assert logged() == []
    client = staff("change_run")
    assert "no card" not in top(client, row)
    agree(client, asked, to=to)
    assert len(logged()) == 1


def test_an_inline_child_is_mended_from_its_own_page(start, admin_client):
    row = start("""<state id="s"><invoke><content><scxml><state id="a">
        <transition event="go" target="b"/></state><state id="b"/></scxml></content></invoke>
        </state>""")
    [url] = part(admin_client.get(url_of(row)), "timers-waits").xpath(".//a/@href")
    [send] = part(admin_client.get(url), "timers-events").xpath(".//a/@href")
    assert "In b Since" in words(agree(admin_client, admin_client.get(send), to="go"))
    [(object_id, entry)] = logged()
    assert (object_id, entry.startswith("Child chart")) == (str(row.pk), True)
    other = send.replace(f"/{row.pk}/", f"/{start(line()).pk}/", 1)
    assert "no such child chart" in words(admin_client.get(other, follow=True))


def test_retry_takes_a_filtered_list_and_adds_up(stuck, start, clock, admin_client, monkeypatch):
    retried, mended, deleted, forbidden, unlisted = (stuck() for _ in range(5))
    start(line()).timers.all().suspend()
    Run.objects.filter(pk=unlisted.pk).update(note="other")
    asked = retry_all(admin_client, "?note=&chart_state=working")
    assert re.search("Retry 4 stuck workflows.* 1 skipped: not stuck", words(asked))
    later = stuck()
    mended.chart_retry(), deleted.delete()
    monkeypatch.setattr(
        MachineAdmin, "has_change_permission", lambda _, r, obj=None: obj != forbidden, False
    )
    assert sorted(told(agree(admin_client, asked))) == [
        "1 skipped: it is not stuck.",
        "1 skipped: no longer there.",
        "1 skipped: not stuck.",
        "1 skipped: you may not change it.",
        "Retried 1 workflow.",
    ]
    assert set(Run.objects.stuck()) == {forbidden, unlisted, later}
    assert logged() == [(str(retried.pk), "Retried what it was stuck on.")]


@pytest.mark.once
def test_retry_of_a_list_has_its_guards(stuck, staff, monkeypatch):
    stuck(), stuck()
    asked = retry_all(client := staff("change_run"), "?chart_progress=stuck")
    assert agree(client, asked, rows="1").status_code == 400
    monkeypatch.setattr(listing, "PATIENCE", 0)
    assert told(agree(client, asked))[1].startswith("2 skipped: time ran out")
    monkeypatch.setattr(_admin_internals, "MOST", 1)
    assert "at most 1 at once" in told(retry_all(client))[0]
    assert agree(staff("view_run"), asked).status_code == 403
    assert Run.objects.stuck().count() == 2


def test_the_history_has_each_outcome_and_outlasts_the_timers(
    start, clock, admin_client, monkeypatch
):
    monkeypatch.setattr(Run, "chart_history", "90d")
    SCRIPT["b"] = [KeyError("a secret")]
    row = start(saga(Each(a, over=lambda row: [1, 2]), b))
    clock.advance("1h")
    assert not re.search("[0-9a-f]{16}", words(admin_client.get(url_of(row))))
    TimerJob.objects.all().delete()
    entries = part(admin_client.get(url_of(row)), "timers-steps").iter("li")
    undo = "a was undone"
    assert [text(each[0]) for each in entries] == [
        *("→ one", "a returned for every item", "one → two", "b failed with KeyError"),
        *("two → undoing", undo, undo, "undoing → undone"),
    ]
    assert len(row.chart_steps()) == 4


def test_it_shows_how_far_an_each_and_an_undo_have_come(start, clock, admin_client):
    SCRIPT["a 3"], SCRIPT["-a 2"] = [OSError("later")], [OSError("later")]
    row = start(saga(Each(a, over=lambda row: [1, 2, 3]), b))
    clock.advance("1s")
    assert "Each(a) items of the state one 2 of 3 done, 1 retrying" in top(admin_client, row)
    row.send("cancel")
    assert "Undo() in the state undoing, with 2 still to undo" in top(admin_client, row)
    clock.advance("90s")
    assert "undo of a in the state undoing, with 2 still to undo retryable" in top(
        admin_client, row
    )


def test_it_shows_the_children_of_an_each(start, clock, admin_client):
    purchase = Purchase.objects.create(shipping_ms=10**6)
    fields = {"purchase": purchase, "visit": purchase.visit}
    row = start(line(Each(Child(Parcel, fields=fields), over=lambda row: [1, 2])))
    clock.advance("0s")
    first, second = Parcel.objects.filter(chart_data__contains=row.timer_scope).order_by("pk")
    first.send("arrive")
    waits = part(admin_client.get(url_of(row)), "timers-waits")
    assert ("1 of 2 done" in text(waits), waits.xpath(".//a/@href")[0]) == (True, url_of(second))


def test_it_shows_a_long_functions_progress_and_what_is_kept(start, clock, admin_client):
    def half(row):
        current_timer().save_checkpoint(1, progress=0.5)
        raise OSError

    SCRIPT["long"] = [half]
    row = start(line(long))
    row.chart_post("finish")
    row.timers.arm("skip", after="14d")
    clock.advance("10s")
    waits = part(admin_client.get(url_of(row)), "timers-waits")
    assert waits.xpath(".//progress/@value") == ["0.5"]
    assert re.search(
        "skip timer scheduled in 14 days .* finish posted 10 s ago, and kept until a state takes "
        "it crash , never , skip events that it can take now",
        text(waits),
    )
    for url in url_of(row), page_of(TimerJob.objects.get(event="finish")):
        assert not re.search(r"in 10\d\d\d days", words(admin_client.get(url)))


@pytest.mark.postgresql
@pytest.mark.django_db(transaction=True)
def test_a_move_during_an_attempt_does_not_wait_for_it(admin_client, tmp_path, monkeypatch):
    monkeypatch.setattr("statichart_timers._worker.loop._LONGEST_ROW_WAIT", 0)
    gate = Gate(tmp_path / "gate")
    purchase = Purchase.objects.create(stops_at="function", gate=gate.step[1])
    attempt = in_thread(fire)
    try:
        gate.reached()
        assert re.match(
            "In charging .* charge function of the state charging executing",
            top(admin_client, purchase),
        )
        assert "does not apply" in told(question(admin_client, purchase, "retry"))[0]
        answer = agree(admin_client, question(admin_client, purchase, "move"), to="charging")
        assert told(answer) == ["Moved it from charging to charging. It is in charging."]
        fire()
        page = admin_client.get(page_of(TimerJob.objects.pending().get()))
        assert "waits for an earlier function of its workflow" in words(page)
        answer = agree(admin_client, question(admin_client, purchase, "move"), to="cancelled")
        assert told(answer) == ["Moved it from charging to cancelled. It has ended."]
    finally:
        gate.open()
        attempt.result(60)
    fire()
    assert (states(purchase), Parcel.objects.count()) == ("cancelled", 0)
