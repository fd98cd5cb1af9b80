"""The default backend: it delivers to a row of a model, or to a timer function."""

from collections.abc import Callable
from itertools import takewhile
from typing import Any

from django.db import connections, router, transaction
from django.db.models import QuerySet

from .._core.delivery import (
    Answer,
    Delivered,
    DeliveryBackend,
    Discarded,
    RunAlone,
    SnoozeKeepingWrites,
)
from .._core.effects import SendDelayed, fired_event
from .._core.retry import Failure, Retry
from .._functions import TimerFunction, find, find_or_none
from .._worker.current import current_timer
from .._worker.transaction import AttemptTransaction
from ..models import TimerHost, TimerJob
from ..models._handlers import call_handler, failure_handlers_of
from ..models._invocations import split_invocation_scope
from ..models._scopes import key_of_scope, model_of, row_of
from . import _batch

#: Gives the event to a row or a text key.
_Receiver = Callable[[Any], Answer | None]


class ModelDelivery(DeliveryBackend):
    """The default backend. It locks the row that the scope names, and calls its handler.

    The timer is discarded if the row is gone, or if its `timer_status()` is not `"active"`. This
    backend also calls timer functions.
    """

    def deliver(self, scope: str, effect: SendDelayed) -> Answer:
        job, event = current_timer(), fired_event(scope, effect)
        database = (job and job._state.db) or router.db_for_write(TimerJob)
        failure = job.failure if job else None
        if job and job._extras.is_invocation:
            return _to_invocation(scope, database, effect, failure)
        if job and job._extras.is_function:
            function = find(effect.event)

            def call(target: object) -> Answer | None:
                if failure:
                    return call_handler(function._require_on_failure(), target, event, failure)
                return call_handler(function, target, event)

            if (key := key_of_scope(function.name, scope)) is not None:
                return _hand_over(key, call)
            return _to_row(row_of(scope, database), database, call)
        rows = row_of(scope, database, TimerHost)
        if failure:
            return _to_row(rows, database, lambda host: host._on_timer_failure(event, failure))
        return _to_row(rows, database, lambda host: host.on_timer(event))

    def deliver_failure(self, scope: str, effect: SendDelayed, failure: Failure) -> Answer:
        # Through `deliver`, so that whatever a subclass puts around it surrounds this too.
        return self.deliver(scope, effect)

    def get_retry(self, scope: str, event: str) -> Retry | None:
        match _owner(scope, event):
            case TimerFunction() as function:
                return function.retry
            case None:
                return None
            case host:
                return host._timer_retry(event)

    def has_failure_step(self, scope: str, event: str) -> bool:
        if (job := current_timer()) and job._extras.is_invocation:
            return True  # the machine is told
        match _owner(scope, event):
            case TimerFunction() as function:
                return function._on_failure is not None
            case None:
                return False
            case host:
                model: type = host
                return event in failure_handlers_of(model)

    def _takes_batches(self, job: TimerJob) -> bool:
        """A `deliver` of the host's own has to see every timer, so it gets them one by one."""
        if any(
            "deliver" in vars(base) and "_deliver_together" not in vars(base)
            for base in takewhile(lambda base: base is not ModelDelivery, type(self).__mro__)
        ):
            return False
        return _batch.takes_batches(job.scope, job.event, job._state.db or "")

    def _deliver_together(self, jobs: list[TimerJob], effects: list[SendDelayed]) -> list[Answer]:
        return _batch.deliver_together(jobs, effects)


def _owner(scope: str, event: str) -> TimerFunction[Any] | type[TimerHost] | None:
    """The function or the model that the current timer is for, if this process has it."""
    if (job := current_timer()) and job._extras.is_function:
        return find_or_none(event)
    model = model_of(scope)
    return model if model and issubclass(model, TimerHost) else None


def _to_invocation(
    scope: str, database: str, effect: SendDelayed, failure: Failure | None
) -> Answer:
    """The row is not locked: a slow function must not hold up its machine."""
    row_scope, visit = split_invocation_scope(scope)
    event = fired_event(row_scope, effect)
    row = row_of(row_scope, database, TimerHost).first()
    if failure:
        return _hand_over(row, lambda host: host._chart_function_failed(visit, event, failure))
    return _hand_over(row, lambda host: host._chart_run_function(visit, find(event.name), event))


def _to_row(rows: QuerySet[Any], timers_database: str, receive: _Receiver) -> Answer:
    if rows.db == timers_database:
        with transaction.atomic(rows.db, savepoint=False):
            return _to_locked_row(rows, receive)
    # A row on another database gets a transaction there, which commits before the timer's.
    with AttemptTransaction(connections[rows.db]) as on_other:
        answer = _to_locked_row(rows, receive)
        callbacks = on_other.take_callbacks()
        if not isinstance(answer, Delivered | Discarded | SnoozeKeepingWrites):
            transaction.set_rollback(True, using=rows.db)
            return answer
    # They wait for the timer's commit, or one that raised would have the delivery repeated.
    for callback in callbacks:
        transaction.on_commit(callback, using=timers_database)
    return answer


def _to_locked_row(rows: QuerySet[Any], receive: _Receiver) -> Answer:
    # The weaker lock still excludes every other writer, and lets foreign keys be checked.
    no_key = connections[rows.db].features.has_select_for_no_key_update
    # A batch holds other rows, so it must not wait for this one.
    in_batch = bool((job := current_timer()) and job._is_in_batch)
    row = next(iter(rows.order_by().select_for_update(no_key=no_key, skip_locked=in_batch)), None)
    if row is None and in_batch and rows.exists():
        return RunAlone()
    return _hand_over(row, receive)


def _hand_over(target: Any, receive: _Receiver) -> Answer:
    if target is None:
        return Discarded("terminated")
    if hasattr(target, "timer_status") and (status := target.timer_status()) != "active":
        return Discarded(status)
    # Asked only now that the row is locked, so that a cancel by whoever locked it first is seen.
    if (job := current_timer()) and job.cancel_requested():
        return Discarded("superseded")
    answer = receive(target)
    return Delivered() if answer is None else answer
