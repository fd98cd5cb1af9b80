"""How do I put it right?"""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connections
from django.test import Client

from statichart_timers._operating import changes as operating
from statichart_timers.admin import _queries
from statichart_timers.models import TimerJob
from tests.support.timers import effect, fire, fresh, scripted

from .pages import LIST, agree, ask, page_of, words
from .rows import one_of_each, states, timer

pytestmark = pytest.mark.django_db

READY = ["scheduled", "available", "retryable"]
ACTIONS = {
    "cancel": dict.fromkeys([*READY, "suspended"], "cancelled"),
    "retry": {"failed": "available"},
    "dismiss": {"failed": "failed"},
    "make_due": {"scheduled": "available", "retryable": "available"},
    "suspend": dict.fromkeys(READY, "suspended"),
    "resume": {"suspended": "scheduled"},
}


@pytest.mark.parametrize("action", ACTIONS)
def test_an_action_asks_then_changes_logs_and_says_what_it_skipped(staff, action):
    client, jobs, changes = staff("change_timerjob"), one_of_each(), ACTIONS[action]
    bystander, before = timer("bystander"), states()
    question = ask(client, action, jobs.values())
    assert f" {len(changes)} timer" in question.context["title"]
    assert (states(), LogEntry.objects.count()) == (before, 0)

    answer = agree(client, question)
    assert states() == before | changes
    done, *skipped = map(str, answer.context["messages"])
    assert f" {len(changes)} timer" in done
    assert len(skipped) == 9 - len(changes)
    assert "1 skipped: in the state “delivered”." in skipped
    assert all(reason in words(question) for reason in skipped)
    affected = [*changes, "executing"] if action == "cancel" else changes
    logged = LogEntry.objects.filter(user__username="staff").values_list("object_id", flat=True)
    assert sorted(map(int, logged)) == sorted(jobs[state].pk for state in affected)
    assert fresh(bystander).state == "scheduled"


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.once
def test_an_action_needs_the_change_permission(staff, action):
    client, jobs = staff("view_timerjob"), one_of_each().values()
    before = states()
    assert 'id="timers-page"' not in ask(client, action, jobs).text
    ids = ",".join(str(job.pk) for job in jobs)
    assert client.post(f"{LIST}act/{action}/", {"ids": ids}).status_code == 403
    assert not any(client.get(page_of(job)).context["buttons"] for job in jobs)
    assert states() == before


@pytest.mark.once
def test_an_action_needs_its_csrf_token(admin_user):
    (client := Client(enforce_csrf_checks=True)).force_login(admin_user)
    assert client.post(f"{LIST}act/cancel/", {"ids": timer().pk}).status_code == 403


def test_a_failed_timer_is_retried_from_its_page_and_its_history_says_so(admin_client):
    job = scripted()
    TimerJob.objects.update(state="failed", finished_at=job.due_at)
    button, _dismiss = admin_client.get(page_of(job)).context["buttons"]
    question = admin_client.get(button["url"])
    assert fresh(job).state == "failed"
    assert agree(admin_client, question).redirect_chain == [(page_of(job), 302)]
    assert fire() == "Fired: 1 delivered.\n"
    assert "Ran the action “Retry”." in words(admin_client.get(f"{LIST}{job.pk}/history/"))


def test_select_all_changes_what_was_asked_about_and_no_newcomer(admin_client):
    jobs = TimerJob.objects.schedule_many((f"a{n}", effect()) for n in range(1100))
    timer("b")
    question = ask(admin_client, "suspend", jobs[:1], "?q=a", select_across=1)
    timer("a newcomer")
    answer = agree(admin_client, question)
    assert "Suspended 1100 timers." in words(answer)
    assert answer.redirect_chain == [(f"{LIST}?q=a", 302)]
    assert (states()["a newcomer"], states()["b"]) == ("scheduled", "scheduled")


def test_a_timer_that_fires_while_the_question_is_open_is_skipped(admin_client):
    question = ask(admin_client, "cancel", [scripted()])
    fire()
    shown = words(agree(admin_client, question))
    assert "Cancelled 0 timers. 1 skipped: in the state “delivered”." in shown
    assert not LogEntry.objects.exists()


@pytest.mark.once
def test_too_large_a_selection_is_refused(admin_client, monkeypatch):
    monkeypatch.setattr(_queries, "MOST", 2)
    jobs = [timer() for _ in range(3)]
    assert "at most 2 timers" in words(ask(admin_client, "cancel", jobs[:1], select_across=1))


def test_resume_can_keep_the_time_that_was_left(admin_client):
    job = timer(state="suspended")
    TimerJob.objects.update(suspended_at=job.suspended_at - timedelta(hours=2))
    agree(admin_client, ask(admin_client, "resume", [job]), keep_remaining="on")
    assert round((fresh(job).due_at - job.due_at) / timedelta(hours=1), 1) == 2


@pytest.mark.once
def test_a_bad_confirmation_changes_nothing_and_leads_nowhere_else(admin_client):
    job = timer()
    for ids in ("", f"{job.pk},x", "9" * 30):
        assert admin_client.post(f"{LIST}act/cancel/", {"ids": ids}).status_code == 400
    assert admin_client.post(f"{LIST}act/delete/", {"ids": job.pk}).status_code == 404
    for back in ("//elsewhere.invalid/", "javascript:void(0)", "nowhere", ""):
        assert admin_client.post(f"{LIST}act/retry/", {"ids": job.pk, "back": back}).url == LIST
    assert fresh(job).state == "scheduled"


@pytest.mark.once
def test_the_limit_is_on_the_timers_that_change(admin_client, monkeypatch):
    monkeypatch.setattr(_queries, "MOST", 3)
    jobs = [timer(f"s{n}", "delivered" if n < 5 else "failed") for n in range(8)]
    question = ask(admin_client, "retry", jobs[:1], select_across=1)
    assert "Retry 3 timers?" in words(question)
    assert "5 skipped: in the state “delivered”." in words(question)
    assert "Retried 3 timers. 5 skipped" in words(agree(admin_client, question))


def test_no_more_is_changed_than_was_shown(admin_client):
    jobs = [timer("shown"), *(timer("skipped", "suspended") for _ in range(4))]
    question = ask(admin_client, "make_due", jobs)
    TimerJob.objects.all().resume()
    assert "Made 1 timer due. 4 skipped" in words(agree(admin_client, question))
    assert [fresh(job).state for job in jobs] == ["available", *["scheduled"] * 4]


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.once
def test_a_second_click_reports_what_the_first_did(admin_client, action):
    question = ask(admin_client, action, one_of_each().values())
    first = list(map(str, agree(admin_client, question).context["messages"]))
    entries = LogEntry.objects.count()
    second = list(map(str, agree(admin_client, question).context["messages"]))
    assert second.pop(1) == "It was confirmed twice, and carried out the first time."
    assert (second, LogEntry.objects.count()) == (first, entries)


@pytest.mark.postgresql
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(("action", "state"), [("retry", "failed"), ("cancel", "scheduled")])
def test_two_clicks_that_run_together_both_report_it_all(admin_user, monkeypatch, action, state):
    clients, both_ready, apply = [Client(), Client()], Barrier(2, timeout=60), operating.apply
    for client in clients:
        client.force_login(admin_user)
    question = ask(clients[0], action, [timer(f"s{n}", state) for n in range(6)])

    def apply_together(*arguments, **options):
        both_ready.wait()
        return apply(*arguments, **options)

    def click(client):
        try:
            return words(agree(client, question))
        finally:
            connections.close_all()

    monkeypatch.setattr(operating, "BATCH", 2)
    monkeypatch.setattr(operating, "apply", apply_together)
    with ThreadPoolExecutor(2) as threads:
        for shown in threads.map(click, clients):
            assert ("ed 6 timers." in shown, "skipped" in shown) == (True, False)


def test_a_second_click_does_not_retry_what_has_failed_again(admin_client):
    job = timer(state="failed")
    agree(admin_client, question := ask(admin_client, "retry", [job]))
    TimerJob.objects.update(state="failed", finished_at=job.finished_at)
    agree(admin_client, question)
    assert fresh(job).state == "failed"
    assert "Retried 1 timer." in words(agree(admin_client, ask(admin_client, "retry", [job])))
    assert fresh(job).state == "available"


@pytest.mark.once
def test_a_sign_in_that_expires_leads_back_to_the_list(admin_client, admin_user):
    question = ask(admin_client, "cancel", [job := timer()], "?state=scheduled")
    admin_client.logout()
    after_login = agree(admin_client, question).context["next"]
    admin_client.force_login(admin_user)
    answer = admin_client.get(after_login, follow=True)
    assert answer.redirect_chain == [(f"{LIST}?state=scheduled", 302)]
    assert "Nothing was changed: you had to sign in again." in words(answer)
    assert fresh(job).state == "scheduled"
