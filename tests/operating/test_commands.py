"""The commands that list and change timers."""

import os
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, load_command_class
from django.db import transaction

from statichart_timers.models import TimerJob
from tests.support.timers import (
    effect,
    fire,
    fresh,
    in_thread,
    scripted,
    wait_for_lock_waiter,
    wait_for_state,
)
from tests.support.waiting import wait_until

from .rows import one_of_each, report, run, states, timer

pytestmark = pytest.mark.django_db

CHANGES = {
    "timers_cancel": dict.fromkeys(
        ["scheduled", "available", "retryable", "suspended"], "cancelled"
    ),
    "timers_suspend": dict.fromkeys(["scheduled", "available", "retryable"], "suspended"),
    "timers_resume": {"suspended": "scheduled"},
    "timers_retry": {"failed": "available"},
}
FILTERS = ["id", "scope", "scope-prefix", "event", "send-id", "queue", "delivery", "state"]
DAY = 86400


def listed(*arguments, **options):
    return sorted(job["scope"] for job in report("timers_list", *arguments, **options))


@pytest.mark.parametrize("command", CHANGES)
def test_a_change_reaches_its_states_accounts_for_the_rest_and_matches_its_dry_run(command):
    one_of_each()
    before = states()
    dry = report(command, "--all", "--dry-run")
    assert states() == before
    assert report(command, "--all") == dry | {"dry_run": False}
    assert states() == before | CHANGES[command]
    assert dry["changed"] == len(CHANGES[command])
    assert dry["skipped"] == dict.fromkeys(before.keys() - CHANGES[command].keys(), 1)


@pytest.mark.parametrize("command", [*CHANGES, "timers_prune"])
def test_a_change_without_a_real_filter_is_refused(command):
    one_of_each(due_in=-30 * DAY)
    before = states()
    with pytest.raises(CommandError, match=r"No filter was given.*--all"):
        run(command)
    with pytest.raises(CommandError, match="--scope-prefix must be 1 to 255"):
        run(command, "--scope-prefix", "")
    with pytest.raises(CommandError, match="--scope is an empty list"):
        run(command, scope=[])
    assert states() == before


@pytest.mark.parametrize("command", [*CHANGES, "timers_prune", "timers_list", "timers_status"])
def test_every_command_has_the_same_filters_and_explains_each_option(command):
    parser = load_command_class("statichart_timers", command).create_parser("manage.py", command)
    words = parser.format_help().split()
    assert {f"--{name}" for name in (*FILTERS, "overdue", "database", "json")} <= {*words}
    assert all(action.help for action in parser._actions)


def test_filters_narrow_each_other_and_a_repeated_one_widens():
    first = timer("a:1", event="expire", send_id="pay", queue="money", delivery="script")
    timer("a:10", "suspended", due_in=-60)
    timer("A:1", "failed")
    timer("a%", due_in=-60)
    assert listed("--id", str(first.pk)) == listed("--scope", "a:1") == ["a:1"]
    assert listed("--event", "expire") == listed("--send-id", "pay") == ["a:1"]
    assert listed("--queue", "money") == listed(delivery="script") == ["a:1"]
    assert listed("--scope-prefix", "a:1") == ["a:1", "a:10"]
    assert listed("--scope-prefix", "a%") == listed("--overdue") == ["a%"]
    assert listed("--state", "pending") == ["a%", "a:1", "a:10"]
    assert listed("--state", "Failed", "--state", "suspended") == ["A:1", "a:10"]
    assert listed("--scope-prefix", "a:", "--state", "scheduled") == ["a:1"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["timers_list", "--state", "faild"], "invalid choice"),
        (["timers_list", "--scope", "a\0"], "--scope must not hold NUL"),
        (["timers_list", "--id", "9" * 30], "--id must be a timer's id"),
        (["timers_list", "--limit", "0"], "--limit must be from 1"),
        (["timers_list", "--database", "nowhere"], "invalid choice"),
        (["timers_prune", "--older-than", "30"], "--older-than"),
        (["timers_status", "--max-lag", "30"], "--max-lag"),
    ],
)
def test_bad_input_is_named(arguments, complaint):
    with pytest.raises(CommandError, match=complaint):
        run(*arguments)


@pytest.mark.django_db(databases=["default", "other"])
def test_database_picks_the_database():
    here, there = timer("here"), timer("there", using="other")
    assert listed("--database", "other") == ["there"]
    assert run("timers_cancel", "--all", "--database", "other") == "Cancelled 1 timer.\n"
    assert (fresh(here).state, fresh(there).state) == ("scheduled", "cancelled")
    assert report("timers_status", "--database", "other")["pending"] == 0


def test_a_filter_that_matches_nothing_says_so():
    timer("a")
    assert run("timers_cancel", "--scope", "b") == "No timer matches.\n"
    assert run("timers_list", "--scope", "b") == "No timer matches.\n"


def test_retry_says_why_it_leaves_a_timer_that_was_cancelled_since():
    timer("a", "failed")
    TimerJob.objects.cancel("a", "t")
    assert run("timers_retry", "--all").splitlines() == [
        "Retried 0 timers.",
        "1 skipped: failed, and cancelled or armed again since.",
    ]


def test_cancel_is_remembered_for_an_executing_timer():
    job = timer("a", "executing")
    run("timers_cancel", "--scope", "a", "--dry-run")
    assert not job.cancel_requested()
    assert "1 skipped: already executing, but cancelled if" in run("timers_cancel", "--scope", "a")
    assert job.cancel_requested()
    assert report("timers_cancel", "--scope", "a")["skipped"] == {"cancel_requested": 1}


@pytest.mark.postgresql
@pytest.mark.django_db(transaction=True)
def test_a_timer_that_is_claimed_during_a_change_is_not_reported_as_changed():
    job = timer("a")
    with transaction.atomic():
        TimerJob.objects.update(state="executing")
        suspending = in_thread(report, "timers_suspend", "--all")
        wait_for_lock_waiter()
    outcome = suspending.result(30)
    assert (outcome["changed"], outcome["skipped"]) == (0, {"changed_meanwhile": 1})
    assert fresh(job).state == "executing"


def test_resume_can_keep_the_time_that_was_left():
    job = timer("a", "suspended")
    TimerJob.objects.update(suspended_at=job.suspended_at - timedelta(hours=2))
    run("timers_resume", "--all", "--keep-remaining")
    assert round((fresh(job).due_at - job.due_at) / timedelta(hours=1), 1) == 2


def test_a_long_change_shows_progress_on_a_terminal_alone():
    TimerJob.objects.schedule_many((f"s{n}", effect()) for n in range(1100))
    assert run("timers_suspend", "--all", stderr=(pipe := StringIO())) == "Suspended 1100 timers.\n"
    assert pipe.getvalue() == ""
    screen, line = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(line, "w") as terminal:
        assert run("timers_resume", "--all", stderr=terminal) == "Resumed 1100 timers.\n"
        print("end", file=terminal, flush=True)
        assert b"Resumed: 500 of 1,100" in shown.readline()


def test_list_shows_the_earliest_first_with_the_error_and_no_payload():
    timer("later", due_in=300, data="private", context="private")
    scripted("broken", ["throw", "ValueError", "no such card"])
    fire()
    heading, broken, later = run("timers_list").splitlines()
    assert heading.split() == ["ID", "STATE", "SCOPE", "EVENT", "DUE", "ATTEMPTS", "QUEUE", "NOTE"]
    assert broken.split()[1:3] == ["retryable", "broken"]
    assert broken.endswith("ValueError: no such card")
    assert "in 5 min" in later
    assert "private" not in later + run("timers_list", "--json")


def test_list_says_when_it_stops_short():
    one_of_each()
    assert len(report("timers_list", "--limit", "2", stderr=(notes := StringIO()))) == 2
    assert "These are the first 2" in notes.getvalue()


def test_control_characters_never_reach_the_terminal():
    text = "a\x1b[2J\r\x9b\u202eé"
    timer(text, "failed", event=text, queue=text, last_error=text)
    for arguments in (["timers_list"], ["timers_status"], ["timers_list", "--json"]):
        assert run(*arguments).replace("\n", "").isprintable()
    assert r"a\x1b[2J\r\x9b\u202eé" in run("timers_list")
    assert listed() == [text]


@pytest.mark.parametrize("narrowing", [["--all"], ["--queue", "timers"]])
def test_prune_deletes_what_is_past_retention_and_nothing_pending_or_failed(narrowing):
    old = one_of_each(due_in=-8 * DAY)
    timer("recent", "delivered", due_in=-6 * DAY)
    assert report("timers_prune", *narrowing, "--dry-run")["deleted"] == 3
    assert len(states()) == 10
    assert report("timers_prune", *narrowing)["deleted"] == 3
    assert states().keys() == {*old, "recent"} - {"delivered", "discarded", "cancelled"}


def test_prune_takes_an_age_and_a_filter(settings):
    settings.STATICHART_TIMERS = {"RETENTION": None}
    for scope in "ab":
        timer(scope, "delivered", due_in=-2 * DAY)
    with pytest.raises(CommandError, match="RETENTION is None"):
        run("timers_prune", "--all")
    assert run("timers_prune", "--older-than", "1 day", "--scope", "a").startswith(
        "Deleted 1 timer"
    )
    assert states() == {"b": "delivered"}


def test_prune_goes_on_past_one_batch():
    TimerJob.objects.schedule_many((f"s{n}", effect()) for n in range(1100))
    run("timers_cancel", "--all")
    assert report("timers_prune", "--older-than", "0s")["deleted"] == 1100


def test_fire_can_be_held_to_a_scope_and_reports_as_json():
    scripted("a"), scripted("a", ["throw"], ordinal=2), scripted("b")
    assert report("timers_fire", "--scope", "a") == {"fired": {"delivered": 1, "retryable": 1}}
    assert states()["b"] == "scheduled"


def test_fire_goes_on_until_all_that_was_due_has_fired():
    for scope in "abc":
        scripted(scope, ["sleep", 0.55])
    assert fire() == "Fired: 3 delivered.\n"


@pytest.mark.django_db(transaction=True)
def test_fire_forever_finishes_its_delivery_on_sigterm(start_command, tmp_path):
    job = scripted("a", ["gate", str(gate := tmp_path / "gate")])
    command = start_command("timers_fire", "--forever")
    wait_until(gate.exists)
    command.process.terminate()
    gate.unlink()
    assert command.wait() == 0
    assert wait_for_state(job, "delivered").attempts == 1
