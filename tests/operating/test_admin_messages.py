"""An action's question and its message are true, whatever happens between the two."""

from datetime import UTC, datetime, timedelta
from threading import Barrier

import pytest
from django.contrib.admin.models import LogEntry
from django.test import Client

from statichart_timers._operating import changes
from statichart_timers.admin import TimerJobAdmin
from statichart_timers.models import TimerJob
from tests.apps.fsm.models import Charge
from tests.support.timers import fire, fresh, in_thread, scripted
from tests.support.waiting import wait_until

from .pages import LIST, agree, ask, page_of, told, words
from .rows import run, timer

pytestmark = pytest.mark.django_db


def test_changed_and_skipped_add_up_to_what_was_ticked(admin_client):
    jobs = [timer(name) for name in ("stays", "leaves", "pruned early", "pruned late")]
    TimerJob.objects.filter(scope="leaves").suspend()
    TimerJob.objects.filter(scope="pruned early").delete()
    question = ask(admin_client, "cancel", jobs, "?state=scheduled")
    TimerJob.objects.filter(scope="pruned late").delete()
    assert told(agree(admin_client, question)) == [
        "Cancelled 1 timer.",
        "2 skipped: no longer in this list.",
        "1 skipped: no longer there.",
    ]


def test_a_question_that_another_tab_has_overtaken_says_that_nothing_changed(admin_client):
    stale = ask(admin_client, "suspend", [job := timer()])
    for action in ("suspend", "resume"):
        agree(admin_client, ask(admin_client, action, [job]))
    done, why = told(agree(admin_client, stale))
    assert (done, "nothing changed" in why) == ("Suspended 0 timers.", True)
    assert fresh(job).state == "scheduled"


@pytest.mark.once
def test_a_timer_that_the_user_may_not_change_is_skipped(admin_client, monkeypatch):
    own, kept = timer("own"), timer("kept")
    monkeypatch.setattr(
        TimerJobAdmin,
        "has_change_permission",
        lambda _, request, obj=None: obj != kept,
        raising=False,
    )
    assert admin_client.get(page_of(kept)).context["buttons"] == []
    question, expected = (
        ask(admin_client, "cancel", [own, kept]),
        "1 skipped: you may not change it.",
    )
    assert told(agree(admin_client, question)) == ["Cancelled 1 timer.", expected]
    answer = admin_client.post(f"{LIST}act/cancel/", {"ids": kept.pk}, follow=True)
    assert told(answer) == ["Cancelled 0 timers.", expected]
    assert fresh(kept).state == "scheduled"


@pytest.mark.once
def test_the_history_does_not_say_which_timers_exist(staff):
    client = staff()
    for pk in (timer().pk, 10**9):
        assert client.get(f"{LIST}{pk}/history/").status_code == 403


def test_reschedule_moves_timers_once_and_asks_again_after_bad_input(admin_client, settings):
    settings.TIME_ZONE = "Europe/Paris"
    question = ask(admin_client, "reschedule", [job := timer(), timer(state="delivered")])
    for given, problem in [
        ({}, "Give either a time or a duration."),
        ({"by": "1h", "at": "2031-01-01T09:00"}, "Give either a time or a duration."),
        ({"by": "soon"}, "'soon'"),
        ({"at": "2031-03-30T02:30"}, "may be ambiguous or it may not exist"),
        ({"at": "9999-01-01T09:00"}, "errorlist"),
    ]:
        question = agree(admin_client, question, **{"at": "", "by": ""} | given)
        assert problem in words(question) + question.text
    assert fresh(job).due_at == job.due_at
    for _ in range(2):
        shown = words(agree(admin_client, question, at="", by=" -30 minutes "))
        assert ("Rescheduled 1 timer." in shown, "1 skipped" in shown) == (True, True)
    assert fresh(job).due_at == job.due_at - timedelta(minutes=30)
    assert LogEntry.objects.get().change_message.endswith("It was moved by -30 minutes.")
    agree(admin_client, ask(admin_client, "reschedule", [job]), at="2031-01-01T09:00")
    assert fresh(job).due_at == datetime(2031, 1, 1, 8, tzinfo=UTC)


@pytest.mark.postgresql
@pytest.mark.django_db(transaction=True)
def test_two_clicks_that_run_together_move_a_timer_once(admin_user, monkeypatch):
    clients, both_ready, apply = [Client(), Client()], Barrier(2, timeout=60), changes.apply
    for client in clients:
        client.force_login(admin_user)
    question = ask(clients[0], "reschedule", [job := timer()])

    def apply_together(*arguments, **options):
        both_ready.wait()
        return apply(*arguments, **options)

    monkeypatch.setattr(changes, "apply", apply_together)
    for click in [in_thread(lambda c=client: agree(c, question, by="1h")) for client in clients]:
        assert "Rescheduled 1 timer." in words(click.result(60))
    assert fresh(job).due_at == job.due_at + timedelta(hours=1)


@pytest.mark.postgresql
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("action", "title", "then", "state"),
    [
        ("cancel", "Cancel 1 executing timer?", ["throw"], "cancelled"),
        ("end_series", "End 1 series?", ["sleep", 0], "delivered"),
    ],
)
def test_an_action_during_an_attempt_says_what_happens(
    admin_client, tmp_path, action, title, then, state
):
    gate = tmp_path / "gate"
    job = TimerJob.objects.arm(
        "a", "b", every="1h", data=[["gate", str(gate)], then], delivery="script"
    )
    TimerJob.objects.all().make_due()
    attempt = in_thread(fire)
    try:
        wait_until(gate.exists)
        question = ask(admin_client, action, [job])
        assert question.context["title"] == title
        assert "runs on, and counts as delivered if that attempt succeeds" in words(question)
        assert "skipped" not in words(question)
        assert told(agree(admin_client, question)) == ["1 executing timer ends with its attempt."]
    finally:
        gate.unlink(missing_ok=True)
        attempt.result(60)
    assert (fresh(job).state, TimerJob.objects.pending().count()) == (state, 0)


def test_a_timer_that_got_through_shows_its_error_as_a_past_one(admin_client):
    job = scripted("a", ["first_time", "throw"])
    fire(), TimerJob.objects.all().make_due(), fire()
    page = admin_client.get(page_of(job))
    assert "after an earlier attempt had gone wrong" in words(page)
    assert ("Last error" in page.text, 'class="timers-bad"' in page.text) == (False, False)
    assert "delivered after an error" in words(admin_client.get(LIST))
    assert "The error of an earlier attempt:" in run("timers_show", job.pk)


def test_a_transition_that_took_its_on_error_says_so(admin_client, timer_clock, monkeypatch):
    monkeypatch.setattr(Charge, "work", lambda self: 1 / 0)
    Charge.objects.create()
    [job] = timer_clock.advance("1h")
    page = admin_client.get(page_of(job))
    assert "so the row went to its on_error state, “failed”." in words(page)
    assert ("Last error ZeroDivisionError" in words(page), page.context["tone"]) == (True, "warn")
    assert "delivered on_error: failed" in words(admin_client.get(LIST))
