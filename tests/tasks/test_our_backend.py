"""What a task gets from being a timer."""

from datetime import timedelta
from io import StringIO

import pytest
from cryptography.fernet import Fernet
from django.core.management import CommandError, call_command
from django.db import transaction

from statichart_timers import DeliveryTimeout, InvalidTimer, Retry, TimerCancelled, WorkerLost
from statichart_timers._store.base import TimerFilter
from statichart_timers._tasks.framework import InvalidTask, exceptions, task_backends
from statichart_timers._worker.loop import Worker
from statichart_timers.contrib.fernet import reencrypt
from statichart_timers.models import TimerJob
from statichart_timers.status import get_status
from tests.apps.uploads.timers import work
from tests.operating.pages import LIST, page_of, words
from tests.support.sql import sql
from tests.support.timers import fire
from tests.support.waiting import wait_until

from . import functions as tasks
from .functions import echo, note, refuse, task

timers = TimerJob.objects


def now(result):
    result.refresh()
    return result


def errors(result):
    return [each.exception_class for each in now(result).errors]


def use_options(settings, **options):
    settings.TASKS = {"default": settings.TASKS["default"] | {"OPTIONS": options}}


def test_each_attempt_leaves_its_error_and_its_worker(clock):
    result = tasks.third_time_lucky.enqueue()
    clock.advance("1s")
    assert errors(result) == [ConnectionError, TimeoutError]
    assert (result.status, result.return_value, result.attempts) == ("SUCCESSFUL", 3, 3)
    assert len(set(result.worker_ids)) == 1
    assert timers.get().result == 3


def test_the_options_are_defaults_and_a_task_is_ready_between_attempts(clock, settings, notes):
    use_options(settings, RETRY=Retry(30, backoff="1m"), ATOMIC=True, TIMEOUT="5m")
    result, began = refuse.enqueue(), clock.now()
    clock.advance("90s")
    assert (now(result).status, result.attempts, timers.get().timeout) == ("READY", 2, 300)
    clock.advance("1h")
    assert (len(errors(result)), result.attempts, result.status) == (20, 30, "FAILED")
    assert (result.started_at, result.last_attempted_at) == (began, began + timedelta(minutes=29))
    assert notes() == []
    settings.STATICHART_TIMERS = {"DELIVERIES": {"mail": {"QUEUE": "slow"}}}
    tasks.slowly.enqueue(), tasks.mail.enqueue([])
    stored = timers.pending().order_by("pk").values_list("delivery", "queue", "timeout")
    assert list(stored) == [("mail", "slow", None), ("default", "emails", 300)]


@pytest.mark.parametrize(
    ("options", "named"),
    [({"retry": 3}, "'RETRY'"), ({"RETRY": 3}, "a Retry"), ({"DELIVERY": "post"}, "'post'")],
)
def test_wrong_options_are_reported_by_the_system_check(settings, options, named):
    use_options(settings, **options)
    [error] = task_backends["default"].check()
    assert named in f"{error.msg} {error.hint}"


def test_what_could_never_run_is_refused_at_once(db):
    with pytest.raises(InvalidTask, match="atomic must be True or False"):
        task(atomic="yes")(tasks.undecorated)
    with pytest.raises(InvalidTask, match=r"no @task .*undecorated"):
        tasks.renamed.enqueue()
    with pytest.raises(InvalidTimer, match=r"arguments of .*echo.*1 MiB"):
        echo.enqueue("x" * 2**20)
    with pytest.raises(InvalidTimer, match="'mail' is not in"):
        tasks.slowly.enqueue()
    assert not timers.exists()


@pytest.mark.parametrize(("kind", "error"), [("object", TypeError), ("text", ValueError)])
def test_a_result_that_cannot_be_stored_fails_it_and_never_repeats_it(clock, notes, kind, error):
    result = tasks.too_much.enqueue(kind)
    clock.advance("1h")
    assert (errors(result), result.status, notes()) == ([error], "FAILED", ["ran"])


@pytest.mark.parametrize(
    "name", [f"{tasks.__name__}.undecorated", "os.abort", "__main__.x", "gone"]
)
def test_a_stored_name_leads_only_to_a_task_and_waits_for_a_deploy(clock, notes, name):
    echo.enqueue()
    timers.update(event=name)
    [job] = clock.advance("0s")
    assert (job.state, notes()) == ("retryable", [])
    with pytest.raises(CommandError):
        call_command("timers_check", stdout=(output := StringIO()))
    assert f"1 timer: there is no task {name!r}" in output.getvalue()


def test_run_after_and_checkpoints_under_the_clock(clock, notes):
    tasks.count_to.using(run_after=clock.now() + timedelta(days=1)).enqueue(3)
    assert clock.advance(timedelta(days=1, milliseconds=-1)) == []
    clock.advance("1ms")
    assert notes() == ["0", "1", "2"]


def test_an_operator_sees_cancels_and_retries_tasks(clock, admin_client):
    failing, waiting = refuse.using(priority=-3).enqueue(), echo.enqueue()
    call_command("timers_cancel", "--event", echo.module_path, verbosity=0)
    [job] = clock.advance("0s")
    assert (errors(waiting), waiting.status, waiting.attempts) == ([TimerCancelled], "FAILED", 0)
    page = words(admin_client.get(page_of(job))).lower()
    assert f"task {refuse.module_path} result id {failing.id} priority -3" in page
    assert " refuse (task) ValueError" in words(admin_client.get(LIST))
    call_command("timers_retry", "--event", refuse.module_path, verbosity=0)
    assert (now(failing).status, failing.finished_at) == ("READY", None)
    clock.advance("0s")
    assert (errors(failing), failing.attempts) == ([ValueError] * 2, 2)


def test_limits_pauses_and_figures(clock, settings):
    settings.STATICHART_TIMERS = {"DELIVERIES": {"mail": {"RATE": "2/m"}}}
    results = [tasks.slowly.using(priority=n).enqueue() for n in range(5)]
    timers.pause_delivery("mail")
    assert clock.advance("1h") == []
    assert (get_status().pending, get_status().paused) == (5, 5)
    timers.unpause_delivery("mail")
    clock.advance("30s")
    assert [now(each).is_finished for each in results] == [False, False, False, True, True]


def test_it_is_encrypted_and_kept_for_the_retention(clock, settings):
    def use_keys(*keys):
        codec = {"BACKEND": "statichart_timers.contrib.fernet.FernetCodec"}
        settings.STATICHART_TIMERS = {"CODEC": codec | {"OPTIONS": {"keys": list(keys)}}}

    old, new = (Fernet.generate_key().decode() for _ in range(2))
    use_keys(old)
    good, bad = echo.enqueue("out of stock"), refuse.enqueue()
    clock.advance("0s")
    for row in sql("SELECT payload, stored_result, last_error FROM statichart_timers_timerjob"):
        assert "out of stock" not in str([bytes(row[0]), bytes(row[1]), row[2]])
    use_keys(new, old)
    reencrypt(timers.all())
    use_keys(new)
    assert (now(good).return_value, errors(bad)) == ([["out of stock"], {}], [ValueError])
    clock.advance("8d")
    call_command("timers_prune", "--older-than=7d", verbosity=0)
    with pytest.raises(exceptions.TaskResultDoesNotExist):
        good.refresh()


def test_a_timeout(transactional_db):
    result = tasks.hurry.enqueue()
    fire()
    assert errors(result) == [DeliveryTimeout]


def test_on_threads_a_higher_priority_goes_first_and_timers_get_their_turn(transactional_db):
    with transaction.atomic():
        for priority in [0, 5, -5] * 4:
            note.using(priority=priority).enqueue(str(priority))
        for number in range(4):
            work.arm(str(number), after="0s")
    Worker("default", TimerFilter(), threads=1).fire_what_is_due()
    began = list(timers.order_by("attempted_at").values_list("rank", flat=True))
    assert [rank - 101 for rank in began if rank] == [5] * 4 + [0] * 4 + [-5] * 4
    assert began[:8].count(0) == 4


@pytest.mark.parametrize(("function", "writes"), [(tasks.steps, 2), (tasks.steps_atomically, 1)])
def test_a_task_whose_worker_dies_runs_again(start_cluster, gate, notes, function, writes):
    result = function.enqueue(["once", f"{gate.path}.passed", *gate.step])
    start_cluster(q={"timer_workers": 1, "workers": 1})
    process = gate.reached()
    assert (now(result).status, result.attempts) == ("RUNNING", 1)
    process.kill()
    wait_until(lambda: now(result).is_finished, every=0.1)
    assert (result.status, errors(result), result.attempts) == ("SUCCESSFUL", [WorkerLost], 2)
    assert notes() == ["began"] * writes
