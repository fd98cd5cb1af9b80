"""A timer for a task of `django.tasks`. `_tasks/stored.py` says what its columns hold."""

from contextlib import suppress
from functools import partial
from typing import Any

from django.db import transaction
from django.utils.translation import gettext

from .._core.delivery import Answer, Delivered
from .._core.effects import SendDelayed
from .._core.errors import InvalidTimer
from .._core.log import logger
from .._core.options import Options, options_of
from .._core.retry import Failure, Retry
from .._operating.findings import Findings, Group
from .._operating.formatting import short_name
from .._tasks import framework, stored
from .._worker.current import current_timer
from ..models import TimerJob
from ..models._handlers import call_handler
from .base import Kind, register_kind

_ONE_ATTEMPT = Retry(attempts=1)


@register_kind
class TaskKind(Kind):
    name = "task"
    is_spared_losses = reports = True

    def runner(self, job: TimerJob) -> str:
        return _options(job).runner(stored.find_task(job.event).func)

    def joins_batches(self, scope: str) -> bool:
        return True

    def deliver(
        self, scope: str, effect: SendDelayed, failure: Failure | None, database: str
    ) -> Answer:
        job = _job()
        result = stored.task_result(job, stored.this_worker())
        framework.signals.task_started.send(_sender(result), task_result=result)
        return _answer(job, call_handler(_call, result))

    async def adeliver(self, scope: str, effect: SendDelayed, database: str) -> Answer:
        job = _job()
        result = stored.task_result(job, stored.this_worker())
        await framework.signals.task_started.asend(_sender(result), task_result=result)
        return _answer(job, await _call(result))

    def get_retry(self, scope: str, event: str) -> Retry | None:
        if _job()._has_returned:
            return _ONE_ATTEMPT
        try:
            return _options(_job()).retry or _ONE_ATTEMPT
        except Exception:  # it never started, and a worker with other code may be able to run it
            return None

    def result_after(self, job: TimerJob, error: BaseException) -> bytes | None:
        with suppress(Exception):  # such as a codec that is down. The error is in `last_error` too.
            return stored.after_attempt(job, None, error)
        return None

    def report(self, job: TimerJob, error: BaseException | None) -> None:
        if job.finished_at:
            transaction.on_commit(partial(_send_finished, job, error), job._state.db)

    def title(self, job: TimerJob) -> str:
        return gettext("%(name)s (task)") % {"name": short_name(job.event)}

    def describe(self, job: TimerJob) -> list[tuple[str, object]]:
        return [
            (gettext("task"), job.event),
            (gettext("result id"), stored.id_of(job)),
            (gettext("priority"), job.rank - stored.RANK_OFFSET),
        ]

    def check(self, group: Group, model: Any, findings: Findings) -> None:
        try:
            stored.find_task(group.event)
        except Exception as error:  # importing its module may raise anything
            findings.add_group("no_task", group, name=group.event, error=error)


def _job() -> TimerJob:
    job = current_timer()
    assert job  # the kind was found through it
    return job


def _options(job: TimerJob) -> Options:
    return options_of(stored.find_task(job.event), framework.task_backends[stored.alias_of(job)])


def _sender(result: Any) -> type:
    return type(result.task.get_backend())


def _call(result: Any) -> Any:
    function = result.task.func
    if result.task.takes_context:
        function = partial(function, framework.base.TaskContext(task_result=result))
    return function(*result.args, **result.kwargs)


def _answer(job: TimerJob, returned: object) -> Answer:
    answer = returned if isinstance(returned, Answer) else None
    try:
        job.stored_result = stored.after_attempt(job, None if answer else stored.as_json(returned))
    except Exception as error:
        job._has_returned = True
        if isinstance(error, InvalidTimer):
            error = ValueError("The result is too large, or too deep. At most 1 MiB is kept.")
        error.add_note("The task has run, and what it returned cannot be stored.")
        raise error from None
    return answer or Delivered()


def _send_finished(job: TimerJob, error: BaseException | None) -> None:
    try:
        result = stored.task_result(job)
    except Exception:  # so it could not start either, which has been reported
        logger.debug("No task_finished is sent for %s.", job, exc_info=True)
        return
    send = partial(framework.signals.task_finished.send_robust, _sender(result), task_result=result)
    if error is None:
        send()
        return
    try:
        raise error
    except BaseException:  # Django's own receiver logs the error that is being handled
        send()
