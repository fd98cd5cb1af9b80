"""Paused, and held by a limit, are not late. A dead cluster still is."""

from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.contrib.admin.models import LogEntry
from django.core.management import CommandError
from django.db.models import F
from django.utils import timezone

from statichart_timers._payload import envelope
from statichart_timers.models import TimerJob
from statichart_timers.models._limits import Pause, Start
from statichart_timers.status import get_status
from tests.support.timers import deliveries, fire, fresh, scripted

from .pages import LIST, agree, page_of, scopes, words
from .rows import report, run, timer

pytestmark = pytest.mark.django_db

DELIVERIES = f"{LIST}deliveries/"
HOUR = timedelta(hours=1)


def backlog(count):
    jobs = [scripted(f"s{number}") for number in range(count)]
    TimerJob.objects.update(
        **{name: F(name) - 3 * HOUR for name in ("due_at", "run_at", "created_at")}
    )
    return jobs


def figures():
    status = get_status()
    assert TimerJob.objects.overdue().count() == status.overdue
    return status.overdue, status.paused, status.held, round(status.lag / timedelta(minutes=1))


def test_the_commands_pause_and_unpause():
    job = scripted()
    assert run("timers_pause", "script").startswith("Paused the delivery 'script'.")
    assert report("timers_pause", "script") == {"delivery": "script", "changed": False}
    fire()
    assert fresh(job).attempts == 0
    assert run("timers_unpause", "script") == "Unpaused the delivery 'script'.\n"
    assert "is not paused" in run("timers_unpause", "script")
    assert fire() == "Fired: 1 delivered.\n"
    for command in ("timers_pause", "timers_unpause"):
        with pytest.raises(CommandError, match=r"'scirpt' is not in .* which has"):
            run(command, "scirpt")


def test_paused_timers_and_their_followers_are_not_late(admin_client):
    job, _ = backlog(2)
    follower, later = timer("s0", due_in=-600), timer("later", delivery="script")
    TimerJob.objects.pause_delivery("script")
    assert figures() == (0, 3, 0, 0)
    assert "“script” is paused, until timers_unpause." in run("timers_status", "--check")
    assert "It is due, but its delivery, “script”, is paused." in run("timers_show", job.pk)
    assert "follows a timer of its scope whose delivery is" in run("timers_show", follower.pk)
    assert "But its delivery, “script”, is paused" in run("timers_show", later.pk)
    overview = admin_client.get(LIST)
    assert "On time, but a delivery is paused No timer is overdue." in words(overview)
    assert "The delivery “script” is paused. Due and waiting: 2." in words(overview)
    assert overview.context_data["overview"]()["chart"]["bars"][0].kind == "coming"
    assert "scheduled overdue" not in words(overview)
    assert admin_client.get(page_of(job)).context["tone"] != "bad"
    assert scopes(admin_client, overdue="paused") == ["s0", "s1", "s0"]

    timer("s1", due_in=-4 * 3600), timer("s0", due_in=-600, runner="thread")  # they follow nobody
    assert figures() == (2, 3, 0, 240)
    assert scopes(admin_client, overdue="yes") == ["s1", "s0"]


def test_after_an_unpause_lag_counts_from_it(admin_client):
    [job] = backlog(1)
    TimerJob.objects.pause_delivery("script"), TimerJob.objects.unpause_delivery("script")
    assert figures() == (1, 0, 0, 0)
    assert "Timers are on time" in words(admin_client.get(LIST))
    Pause.objects.update(unpaused_at=timezone.now() - timedelta(minutes=5))
    assert figures() == (1, 0, 0, 5)
    assert "has waited 5 min for a worker" in run("timers_show", job.pk)


def test_a_rate_holds_timers_until_nobody_takes_its_room(settings, admin_client):
    settings.STATICHART_TIMERS = deliveries(RATE="2/h", CONCURRENCY=1)
    jobs = backlog(5)
    assert figures() == (5, 0, 0, 180)
    assert fire() == "Fired: 2 delivered.\n"
    assert figures() == (0, 0, 3, 0)
    assert "held by a limit of its delivery, “script”" in run("timers_show", jobs[4].pk)
    assert "scheduled held by a limit" in words(admin_client.get(LIST))
    assert (
        "script held by a limit queue timers rate 2 of 2 in 1 h executing 0 of 1 due and waiting 3"
    ) in words(admin_client.get(DELIVERIES))
    Start.objects.update(at=F("at") - HOUR - timedelta(minutes=2))
    assert figures() == (3, 0, 0, 2)


@pytest.mark.parametrize(
    ("running", "expected"),
    [
        ({"timeout": 3600}, (0, 0, 1, 0)),
        ({"timeout": 60}, (0, 0, 1, 9)),
        ({"timeout": None}, (1, 0, 0, 180)),
        ({"timeout": 3600, "runner": "thread", "claim": 1}, (1, 0, 0, 180)),
    ],
    ids=["within its timeout", "past it", "with none", "a lease that nobody renews"],
)
def test_a_dead_workers_slot_does_not_hide_lateness(settings, running, expected):
    settings.STATICHART_TIMERS = deliveries(CONCURRENCY=1)
    backlog(1)
    timer("running", "executing", due_in=-600, delivery="script", **running)
    assert figures() == expected


def test_a_backlog_far_below_its_concurrency_is_late(settings):
    settings.STATICHART_TIMERS = deliveries(CONCURRENCY=50)
    backlog(2)
    fire("--scope", "s0")
    assert figures() == (1, 0, 0, 180)


def test_overdue_makes_no_query_until_it_is_read(settings, django_assert_num_queries):
    settings.STATICHART_TIMERS = deliveries(RATE="2/h")
    backlog(1)
    with django_assert_num_queries(0):
        overdue = TimerJob.objects.overdue()
    assert async_to_sync(overdue.acount)() == 1
    TimerJob.objects.pause_delivery("script")
    assert overdue.count() == 0


@pytest.mark.once
def test_the_button_asks_first_and_is_logged(staff):
    client, job = staff("change_timerjob"), scripted()
    assert DELIVERIES in client.get(LIST).text
    for done, fired in ("Paused", 0), ("Unpaused", 1):
        button = client.get(DELIVERIES).context["deliveries"][1]["switch_url"]
        before = list(Pause.objects.values())
        question = client.get(button)
        assert list(Pause.objects.values()) == before
        assert f"{done} the delivery “script”." in words(agree(client, question))
        assert "Nothing was changed" in words(agree(client, question))
        fire()
        assert fresh(job).attempts == fired
    assert sorted(LogEntry.objects.values_list("user__username", "change_message")) == [
        ("staff", "Paused the delivery “script”."),
        ("staff", "Unpaused the delivery “script”."),
    ]
    assert client.get("/admin/").status_code == 200
    assert client.post(f"{DELIVERIES}pause/?delivery=other").status_code == 404


@pytest.mark.once
def test_pausing_needs_the_change_permission(staff):
    assert staff().get(DELIVERIES).status_code == 403
    client = staff("view_timerjob")
    assert "Pause" not in words(client.get(DELIVERIES))
    assert client.post(f"{DELIVERIES}pause/?delivery=script").status_code == 403
    assert not Pause.objects.exists()


def test_progress_and_result_are_shown_as_text(admin_client):
    running = timer("a", "executing", runner="thread", progress=0.579, due_in=-1)
    assert "executing 57% done" in words(admin_client.get(LIST))
    assert "It is 57% done." in words(admin_client.get(page_of(running)))
    assert report("timers_show", running.pk)["progress"] == 0.579

    def with_result(packed):
        job = timer("b", "delivered", stored_result=packed)
        return admin_client.get(page_of(job)).text, run("timers_show", job.pk)

    page, shown = with_result(envelope.pack_value("result", {"a": "<i>\x1b"}, None))
    assert ("&lt;i&gt;" in page, "<i>" in page) == (True, False)
    assert shown.endswith("Result:\n{'a': '<i>\\x1b'}\n")
    page, shown = with_result(envelope.pack_value("result", "x" * 500_000, None))
    assert (max(len(page), len(shown)) < 50_000, "only the start" in page) == (True, True)
    for packed in (b"damaged", b"v1 codec:sealed"):
        assert all("cannot be shown: The payload" in text for text in with_result(packed))
