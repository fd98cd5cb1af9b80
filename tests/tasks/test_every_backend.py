"""What Django's documentation of tasks promises, on our backend and on django-tasks-db's."""

import signal
import uuid
from datetime import datetime, timedelta
from functools import partial

import pytest
from asgiref.sync import async_to_sync
from django.core.management import call_command
from django.db import transaction
from django.utils import timezone

from statichart_timers._tasks.framework import InvalidTask, exceptions, signals, task_backends
from tests.support.timers import fire

from . import functions
from .functions import anote, as_key, echo, in_transaction, leave, look, mail, note, refuse

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.pairing]

OURS, THEIRS = "statichart_timers.tasks.TimerBackend", "django_tasks_db.DatabaseBackend"


@pytest.fixture(autouse=True, params=[OURS, THEIRS], ids=["ours", "django-tasks-db"])
def backend(request, settings):
    settings.TASKS = {"default": {"BACKEND": request.param, "QUEUES": ["default", "emails"]}}
    return request.param


@pytest.fixture
def work(backend, monkeypatch):
    """Run what is due, and refresh these results."""

    def run(*results):
        if backend == OURS:
            fire()
        else:
            monkeypatch.setattr(signal, "signal", lambda *_: None)  # it never puts them back
            call_command("db_worker", "--batch", "--no-startup-delay", "--queue-name=*")
        for result in results:
            result.refresh()
        return results[0] if results else None

    return run


def test_it_supports_everything_and_passes_its_checks():
    backend = task_backends["default"]
    flags = [f"supports_{each}" for each in ("defer", "async_task", "get_result", "priority")]
    assert ([getattr(backend, flag) for flag in flags], list(backend.check())) == ([True] * 4, [])


def test_a_result_before_and_after_its_task(work):
    result = echo.enqueue(1, (2, 3), b"text", sizes={4: None})
    assert (result.args, list(result.kwargs)) == ([1, [2, 3], "text"], ["sizes"])
    assert (result.status, result.is_finished, result.attempts) == ("READY", False, 0)
    assert (result.task, result.backend, result.errors) == (echo, "default", [])
    assert (result.started_at, result.last_attempted_at, result.finished_at) == (None,) * 3
    with pytest.raises(ValueError, match="has not finished"):
        _ = result.return_value
    work()
    assert result.status == "READY"  # until it is refreshed
    result.refresh()
    assert (result.status, result.is_finished, result.attempts) == ("SUCCESSFUL", True, 1)
    assert result.return_value == [[1, [2, 3], "text"], {"sizes": {"4": None}}]
    assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
    assert (len(result.worker_ids), result.errors) == (1, [])


def test_a_task_with_a_queue_and_a_priority_sends_mail(work, mailoutbox):
    result = work(mail.using(priority=10).enqueue(to=["a@example.com"]))
    assert (result.return_value, [each.to for each in mailoutbox]) == (1, [["a@example.com"]])
    stored = mail.get_result(result.id).task
    assert (stored.priority, stored.queue_name, mail.priority) == (10, "emails", 2)


def test_an_error_fails_it_after_one_attempt_and_its_writes_stay(work, notes):
    result = work(refuse.enqueue())
    [error] = result.errors
    assert (result.status, result.attempts, error.exception_class) == ("FAILED", 1, ValueError)
    assert error.traceback.endswith("ValueError: out of stock\n")
    assert notes() == ["before the error"]
    with pytest.raises(ValueError, match="Task failed"):
        _ = result.return_value


@pytest.mark.parametrize(
    ("task", "arguments", "error"),
    [(leave, [], SystemExit), (as_key, [(1, 2)], TypeError), (functions.unstorable, [], TypeError)],
    ids=["an exit", "a tuple that became a list", "a result that is not JSON"],
)
def test_other_ways_to_fail(work, task, arguments, error):
    result = work(task.enqueue(*arguments))
    assert (result.status, [each.exception_class for each in result.errors]) == ("FAILED", [error])


def test_it_runs_in_no_transaction(work):
    assert work(in_transaction.enqueue()).return_value is False


def test_the_context_has_the_attempt_and_the_running_result(work):
    result = work(look.enqueue())
    assert result.return_value == [1, result.id, "RUNNING", "RUNNING", 1]


def test_two_enqueues_are_two_tasks_and_one_that_is_rolled_back_is_none(work, notes):
    assert note.enqueue("same").id != note.enqueue("same").id
    with transaction.atomic():
        transaction.on_commit(partial(note.enqueue, key="on commit"))
    with transaction.atomic():
        lost = note.enqueue("rolled back")
        transaction.set_rollback(True)
    work()
    assert sorted(notes()) == ["on commit", "same", "same"]
    with pytest.raises(exceptions.TaskResultDoesNotExist):
        lost.refresh()


def test_run_after(work):
    times = [timezone.now() + timedelta(hours=hours) for hours in (-1, 1)]
    results = [echo.using(run_after=each).enqueue() for each in times]
    work(*results)
    assert [each.status for each in results] == ["SUCCESSFUL", "READY"]
    assert [echo.get_result(each.id).task.run_after for each in results] == times


def test_a_higher_priority_goes_first(work, notes):
    for priority in 0, -100, 100, 1, -1:
        functions.note_atomically.using(priority=priority).enqueue(str(priority))
    work()
    assert notes() == ["100", "1", "0", "-1", "-100"]


def test_the_async_twins(work, notes):
    result = async_to_sync(anote.aenqueue)("key")
    work()
    async_to_sync(result.arefresh)()
    assert async_to_sync(anote.aget_result)(result.id).return_value == result.return_value == "key"
    assert notes() == ["key"]


def test_a_missing_or_a_foreign_result():
    result = echo.enqueue()
    assert task_backends["default"].get_result(result.id).task == echo
    with pytest.raises(exceptions.TaskResultMismatch):
        note.get_result(result.id)
    for result_id in str(uuid.uuid4()), "", "1", "no\0such":
        with pytest.raises(exceptions.TaskResultDoesNotExist):
            echo.get_result(result_id)


def test_what_is_refused():
    with pytest.raises(TypeError, match="datetime"):
        echo.enqueue(datetime.now())
    for wrong in {"queue_name": "other"}, {"priority": 101}, {"run_after": datetime.now()}:
        with pytest.raises(InvalidTask):
            echo.using(**wrong)


@pytest.mark.parametrize(("task", "end"), [(echo, "SUCCESSFUL"), (refuse, "FAILED")])
def test_the_signals(work, task, end, request, caplog):
    heard = []

    def hear(signal, task_result, **_):
        stored = task.get_result(task_result.id)
        heard.append((signal, task_result.status, stored.status, task_result.attempts))

    for each in signals.task_enqueued, signals.task_started, signals.task_finished:
        each.connect(hear)
        request.addfinalizer(partial(each.disconnect, hear))
    work(task.enqueue())
    assert heard == [
        (signals.task_enqueued, "READY", "READY", 0),
        (signals.task_started, "RUNNING", "RUNNING", 1),
        (signals.task_finished, end, end, 1),
    ]
    logged = [
        each.exc_info[0] for each in caplog.records if each.exc_info and "Task id" in each.msg
    ]
    assert logged == ([ValueError] if end == "FAILED" else [])
