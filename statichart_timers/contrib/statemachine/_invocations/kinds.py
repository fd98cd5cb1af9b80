"""The kinds of timer that deliver a message to a machine, and that call its functions."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from django.db import connections
from django.utils.translation import gettext

from statichart_timers import (
    Delivered,
    Discarded,
    Failure,
    InvalidTimer,
    SendDelayed,
    Snooze,
    TimerFunction,
    current_timer,
    fired_event,
)
from statichart_timers.models import TimerHost, TimerJob

from ..._internals import (
    Call,
    FunctionKind,
    HandlerKind,
    find_function,
    find_function_or_none,
    locate,
    logger,
    only_reading,
    register_kind,
    status_of,
    tenancy,
)
from .._storage import calls, history, queries
from .._storage.chart_data import read_data
from . import results
from .functions import may_have_had_effect, note_beginning, wait_for_attempts
from .messages import DONE, FAILED, Route, post
from .posted import is_kept
from .scopes import invocation_scope, number_in, split_invocation_scope

Answer = Delivered | Discarded | Snooze


class Invoked:
    """One timer of an invocation, with its row and its machine as they are now."""

    def __init__(self, scope: str, effect: SendDelayed, database: str) -> None:
        self.row_scope, self.visit = split_invocation_scope(scope)
        self.number, self.job = number_in(scope), current_timer()
        self.event = fired_event(self.row_scope, effect)
        self.timers = TimerJob.objects.db_manager(database)
        model, rows_database, [pk] = locate([self.row_scope], database, TimerHost)
        with only_reading(connections[database]):
            self.row = row = queries.read(model, pk, rows_database)
        # It waits for no lock, so the claim's look for a late cancel still holds.
        status = "terminated" if row is None else status_of(row)
        self.refusal = None if status == "active" else Discarded(status)
        self.machine = read_data(self.row_scope, "" if self.refusal else row.chart_data).machine
        #: `None` once its state was left.
        self.invocation = self.machine.invocation(self.visit)
        self._tenant, self._began = tenancy.current.prefix_in(scope), time.monotonic()

    @property
    def calls(self) -> calls.Calls:
        return calls.Calls(self.row_scope, self.timers.db)

    @property
    def left(self) -> list[str]:
        return [self._tenant + each for each in self.machine.left]

    @property
    def turn(self) -> int | None:
        """`None` if the machine has forgotten it."""
        own = invocation_scope(self.row_scope, self.visit).removeprefix(self._tenant)
        return self.invocation.turn if self.invocation else self.machine.left.get(own)

    def hindrance(self, *, outlives_state: bool) -> Answer | None:
        """Why its function is not to be called now."""
        if self.refusal:
            return self.refusal
        if self.invocation:
            return wait_for_attempts(self.timers, self.left)
        is_open = self.turn is not None and self.job and may_have_had_effect(self.job)
        return None if outlives_state and is_open else Discarded("superseded")

    def begin(self, *, outlives_state: bool) -> Any:
        """Its function is about to be called. Return the row for that."""
        if outlives_state and self.job and self.job._long_attempt:
            note_beginning(self.timers, self.job)
        row = self.row._chart_owner_row()
        row._unlocked_pk = row.pk
        return row

    def finish(self) -> None:
        """End an `Each` or an `Undo`. Its step reads any results, which may be very many."""
        self._post(DONE, {"data": None})

    def record(self, outcome: history.Outcome, error_type: str = "") -> None:
        if not self.refusal:
            history.record_outcome(self.row, self.event.name, outcome, error_type)

    def give_result(self, function: TimerFunction[Any], result: Any) -> None:
        row, job, context = self.row, self.job, self.event.caller_context
        try:
            if not (self.invocation and job and results.may_share_attempt(row, job, function)):
                self._post(DONE, {"data": result})
                return
            message = results.as_message(row, self.row_scope, self.visit, result, context)
        except InvalidTimer as error:  # it has run, and must not run again
            if result is None:
                raise
            logger.warning("The machine gets None as the result of %s: %s", job, error)
            self.give_result(function, None)
        else:
            at_once = results.is_good_moment(self.machine, job, function, self._began)
            results.hand_over(self.timers, row, message, at_once=at_once)

    def pass_on(self, failure: Failure) -> Answer:
        self._post(FAILED, {"error": failure})
        return Delivered() if self.invocation else self.refusal or Discarded("superseded")

    def _post(self, name: str, kwargs: dict[str, Any]) -> None:
        if self.invocation:
            route = Route(visit=self.visit, is_last=True)
            post(self.row, name, route, (), kwargs, self.event.caller_context)


@register_kind
class MessageKind(HandlerKind):
    """An event that was posted to a machine. It goes to `on_timer`, as a delayed send does."""

    name = "message"

    def kept_until(self, job: TimerJob) -> str:
        return gettext("kept until a state takes it") if is_kept(job) else ""


@register_kind
class InvocationKind(FunctionKind):
    """It runs without the row's lock, so as not to hold up its machine, and posts the outcome."""

    name = "invocation"
    row_class = TimerHost
    failed: history.Outcome = "failed"

    def joins_batches(self, scope: str) -> bool:
        return False  # a batch holds rows, and a function may be slow

    def deliver(
        self, scope: str, effect: SendDelayed, failure: Failure | None, database: str
    ) -> Answer:
        if failure is None:
            return self.call_unlocked(scope, effect, database)
        invoked = Invoked(scope, effect, database)
        invoked.record(self.failed, failure.error_type)
        if _is_in_doubt(find_function_or_none(effect.event), failure):
            invoked.timers.filter(scope=scope, state="failed").update(dismissed_at=None)
        return invoked.pass_on(failure)

    def prepare(self, scope: str, effect: SendDelayed, database: str) -> Call | Answer:
        invoked, function = Invoked(scope, effect, database), find_function_or_none(effect.event)
        if hindrance := invoked.hindrance(outlives_state=not function or bool(function._undo)):
            return hindrance
        function = function or find_function(effect.event)  # which says why there is none
        call = partial(function, invoked.begin(outlives_state=bool(function._undo)), invoked.event)
        keep = partial(_keep_result, invoked, function)
        return Call(call, then=partial(self.conclude, invoked, keep))

    def conclude(self, invoked: Invoked, on_success: Any, returned: object) -> None:
        if isinstance(returned, Discarded):  # the state must not wait for ever
            attempts = invoked.job.attempts if invoked.job else 1
            invoked.record(self.failed, "Discarded")
            invoked.pass_on(Failure("Discarded", returned.status, attempts))
        elif not isinstance(returned, Snooze):
            on_success(None if isinstance(returned, Delivered) else returned)

    def has_failure_step(self, scope: str, event: str) -> bool:
        return True  # the machine is told

    def why_put_back(self) -> str:
        return gettext("It is due, and waits for an earlier function of its workflow to end.")

    def row_scope(self, scope: str, event: str) -> str:
        return split_invocation_scope(scope)[0]


def _keep_result(invoked: Invoked, function: TimerFunction[Any], result: Any) -> None:
    visit, number = invoked.visit, invoked.number
    if function._undo and invoked.job and calls.are_kept():
        needs = {"undo": function._undo.name, "turn": invoked.turn, "data": invoked.job.payload}
        invoked.calls.add(visit, number or 0, result, **needs)
    elif number is not None and result is not None:
        invoked.calls.add(visit, number, result)
    if number is None:
        invoked.record("returned")
        invoked.give_result(function, result)
    elif invoked.invocation and invoked.calls.count_down(visit):
        invoked.record("all returned")
        invoked.finish()


def _is_in_doubt(function: TimerFunction[Any] | None, failure: Failure) -> bool:
    """It has an undo and has used up its attempts. Only a person can find out what it did."""
    if not (function and function._undo):
        return False
    expected = function.retry.give_up_on if function.retry else ()
    return not any(failure.error_type in _names_of(each) for each in expected)


def _names_of(error: type[BaseException]) -> Iterator[str]:
    yield error.__name__
    for each in error.__subclasses__():
        yield from _names_of(each)
