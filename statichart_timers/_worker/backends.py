"""The calls from a worker to a timer's delivery backend."""

from collections.abc import Iterator
from contextlib import contextmanager

from .._conf import config
from .._core.current import delivering
from .._core.delivery import DeliveryBackend, Discarded
from .._core.effects import SendDelayed
from .._core.errors import CorruptPayload
from .._core.log import logger
from .._core.retry import Retry, checked_retry
from ..models import TimerJob, _tenancy


def deliver(job: TimerJob) -> object:
    """Deliver the timer or, if it is a failure step, its failure. Return the backend's answer."""
    tenancy, database = _tenancy.current, job._state.db or ""
    if tenancy.is_gone(job.scope, database):
        return Discarded("terminated")
    with _as_current(job), tenancy.entered(job.scope, database):
        backend = _backend(job)
        if job.extras is None or (failure := job.failure) is None:
            return backend.deliver(job.scope, job.effect)
        return backend.deliver_failure(job.scope, _readable_effect(job), failure)


def policy(job: TimerJob) -> tuple[Retry, bool]:
    """The retry policy of a timer whose attempt has failed, and whether it has a failure step.

    A failure step has neither. If the backend cannot say, the timer is retried by the settings.
    """
    try:
        backend = _backend(job) if job.failure is None else None
    except Exception:  # such as an unknown alias, which the attempt has reported already
        backend = None
    try:
        with _as_current(job):
            # A backend need not be a subclass of ours, so it may lack these methods.
            retry = getattr(backend, "get_retry", _nothing)(job.scope, job.event)
            has_step = getattr(backend, "has_failure_step", _nothing)(job.scope, job.event)
        return checked_retry(retry) or Retry(), bool(has_step)
    except Exception:
        logger.exception("The backend could not give a retry policy for %s.", job)
        return Retry(), False


def _backend(job: TimerJob) -> DeliveryBackend:
    delivery = config().delivery(job.delivery)
    return delivery.function_backend if job._extras.is_function else delivery.backend


def _readable_effect(job: TimerJob) -> SendDelayed:
    """A damaged payload is itself a failure to hand over, so the step goes on without it."""
    try:
        return job.effect
    except CorruptPayload:
        return job._effect_with(None, None)


def _nothing(scope: str, event: str) -> None:
    return None


@contextmanager
def _as_current(job: TimerJob) -> Iterator[None]:
    outside = delivering.set(job)
    try:
        yield
    finally:
        delivering.reset(outside)
