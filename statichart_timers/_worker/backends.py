"""The calls from a worker to a timer's delivery backend."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from asgiref.sync import sync_to_async

from .._conf import config
from .._core.current import delivering
from .._core.delivery import DeliveryBackend, Discarded
from .._core.effects import SendDelayed
from .._core.errors import CorruptPayload
from .._core.retry import Retry, checked_retry
from .._core.states import ON_EVENT_LOOP, ON_THREAD
from .._kinds import kind_of
from ..models import TimerJob, _tenancy
from .reporting import report_error


def deliver(job: TimerJob) -> object:
    """Deliver the timer or, if it is a failure step, its failure. Return the backend's answer."""
    tenancy, database = _tenancy.current, job._state.db or ""
    if tenancy.is_gone(job.scope, database):
        return Discarded("terminated")
    with as_current(job), tenancy.entered(job.scope, database):
        backend = _backend(job)
        if job.extras is None or (failure := job.failure) is None:
            return backend.deliver(job.scope, job.effect)
        return backend.deliver_failure(job.scope, _readable_effect(job), failure)


async def adeliver(job: TimerJob) -> object:
    """`deliver`, on the event loop."""
    tenancy, database = _tenancy.current, job._state.db or ""
    if tenancy.prefix_in(job.scope) and await sync_to_async(tenancy.is_gone)(job.scope, database):
        return Discarded("terminated")
    backend: Any = _backend(job)
    with as_current(job), tenancy.entered(job.scope, database):
        return await backend._adeliver(job, job.effect)


def runner(job: TimerJob) -> str:
    """Where the timer has to run. That can differ from what was stored, after a deploy."""
    with suppress(Exception):  # its delivery meets the same error, and reports it
        wanted = kind_of(job).runner(job)
        if wanted == ON_EVENT_LOOP and not _backend(job)._takes_coroutines():
            return ON_THREAD
        return wanted
    return job.runner


def joins_batches(job: TimerJob) -> bool:
    return kind_of(job).joins_batches(job.scope)


def batch_keys(jobs: list[TimerJob]) -> list[Hashable | None]:
    """Timers with one key go to one batch handler together. `None` is an ordinary delivery."""
    takes_batches: dict[Hashable, bool] = {}
    keys: list[Hashable | None] = []
    for job in jobs:
        key = job.scope.partition(":")[0], job.event  # its tenant and model, and its event
        try:
            is_plain = job.kind == "handler" and (job.extras is None or not job.failure)
            if is_plain and key not in takes_batches:
                database = job._state.db or ""
                with _tenancy.current.entered(job.scope, database):
                    takes_batches[key] = _backend(job)._takes_batches(
                        job.scope, job.event, database
                    )
            keys.append(key if is_plain and takes_batches[key] else None)
        except Exception:  # its delivery meets the same error, and reports it
            keys.append(None)
    return keys


def deliver_together(jobs: list[TimerJob]) -> list[object]:
    """Deliver timers that have one key in `batch_keys`. Return an answer for each."""
    first = jobs[0]
    tenancy, database = _tenancy.current, first._state.db or ""
    if tenancy.is_gone(first.scope, database):
        return [Discarded("terminated")] * len(jobs)
    backend: Any = _backend(first)
    with as_current(first if len(jobs) == 1 else None), tenancy.entered(first.scope, database):
        return list(backend._deliver_together(jobs, [job.effect for job in jobs]))


def policy(job: TimerJob) -> tuple[Retry, bool]:
    """The retry policy of a timer whose attempt has failed, and whether it has a failure step.

    A failure step has neither. If the backend cannot say, the timer is retried by the settings.
    """
    try:
        if job.failure is not None:
            return Retry(), False
        backend = _backend(job)
    except Exception:  # such as an unknown alias, which the attempt has reported already
        return Retry(), False
    try:
        with as_current(job):
            retry = checked_retry(backend.get_retry(job.scope, job.event))
            return retry or Retry(), bool(backend.has_failure_step(job.scope, job.event))
    except Exception as error:
        report_error(job, error, "The backend could not give a retry policy for %s.", job)
        return Retry(), False


def _backend(job: TimerJob) -> DeliveryBackend:
    return kind_of(job).backend(config().delivery(job.delivery))


def _readable_effect(job: TimerJob) -> SendDelayed:
    """A damaged payload is itself a failure to hand over, so the step goes on without it."""
    try:
        return job.effect
    except CorruptPayload:
        return job._effect_with(None, None)


@contextmanager
def as_current(job: TimerJob | None) -> Iterator[None]:
    outside = delivering.set(job)
    try:
        yield
    finally:
        delivering.reset(outside)
