"""System checks of when a transition is taken: its `after`, `at`, `every` and `calendar`."""

import inspect
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import models
from django.utils import timezone
from django_fsm import ANY_OTHER_STATE, ANY_STATE, State

from ... import InvalidTimer, parse_duration
from ...schedules import Cron
from .._internals import Timing
from ._machine import Machine, TimedTransition, datetime_fields, plain_state

#: A check's number, what is wrong, and what to do.
Finding = tuple[str, str, str]

# For each key that may be a function of the row: its check, and what the function returns.
_FUNCTIONS = {
    "at": ("E205", "a datetime"),
    "after": ("E206", "a duration"),
    "every": ("W205", "a duration, an Every, a Cron"),
    "calendar": ("W205", "a WorkingHours"),
}


def check_times(model: type[models.Model], timed: TimedTransition) -> Iterator[Finding]:
    """Report the first mistake only, since the others may follow from it."""
    mistake = next(_mistakes(model, timed), None)
    return iter([mistake] if mistake else [])


def _mistakes(model: type[models.Model], timed: TimedTransition) -> Iterator[Finding]:
    custom = timed.custom
    if "after" in custom and "at" in custom:
        yield "E204", f"{timed.name} has both 'after' and 'at'.", "Keep one of them."
    for key, (number, result) in _FUNCTIONS.items():
        if callable(custom.get(key)) and not takes_only_the_row(custom[key]):
            yield (
                number,
                f"{key!r} of {timed.name} cannot be called with the row alone.",
                f"Give a plain function that takes the row and returns {result} or None.",
            )
    fixed = {key: custom[key] for key in _FUNCTIONS if key in custom and not callable(custom[key])}
    if "at" in fixed and fixed["at"] not in (dates := datetime_fields(model)):
        yield (
            "E205",
            f"'at' of {timed.name} is {fixed['at']!r}, which is not a DateTimeField.",
            f"The model has {dates}. A DateField does not say at what time of day; for one, "
            "give a function of the row.",
        )
    try:
        parse_duration(fixed.get("after", "0s"), field=f"'after' of {timed.name}")
    except InvalidTimer as error:
        yield "E206", str(error), "Give a duration, or a function of the row that returns one."
    try:
        timing = Timing(fixed.get("after", "0s"), None, fixed.get("every"), fixed.get("calendar"))
        timing.first(datetime.now(UTC))
    except InvalidTimer as error:
        yield (
            "W205",
            f"{timed.name} cannot be armed: {error}",
            "Until this is corrected, saving a row into one of its sources raises.",
        )


def check_restarts(machine: Machine, timed: TimedTransition) -> Iterator[Finding]:
    """A transition back into its own state restarts every delay of that state."""
    if timed.field not in machine.fields:
        return
    target: Any = timed.transition.target
    goes_anywhere = isinstance(target, State) and not target.allowed_states
    states = machine.states(timed.field) if goes_anywhere else timed.targets
    for state in states:
        if state in (ANY_STATE, ANY_OTHER_STATE) or not machine.applies(timed, state):
            continue
        for other in machine.timed:
            beside = other.field == timed.field and machine.applies(other, state)
            if beside and other.name != timed.name and _may_be_held_off(other, by=timed):
                yield (
                    "W204",
                    f"{timed.name} can lead from {plain_state(state)!r} back to that state, which "
                    f"restarts the delay of {other.name}. So {other.name} may never fire.",
                    f"Give {timed.name} target=None, and call another transition from its method "
                    "when the state should change.",
                )


def takes_only_the_row(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:  # such as `attrgetter`, which has no signature to look at
        pass
    return not inspect.iscoroutinefunction(inspect.unwrap(function))


def _may_be_held_off(timed: TimedTransition, *, by: TimedTransition) -> bool:
    first = timed.custom.get("after", timed.custom.get("every"))
    if "at" in timed.custom or isinstance(first, Cron) or getattr(first, "anchor", None):
        return False  # its times do not depend on when it is armed
    delay, period = _length(first), _length(by.custom.get("every", by.custom.get("after")))
    if delay is not None and period is not None:
        return delay >= period
    # One of the times depends on the row. A reminder is often meant to restart; a timeout is not.
    return timed.transition.target is not None


def _length(value: Any) -> timedelta | None:
    """A duration, or the time between two occurrences of a rule. `None` if it is neither."""
    if hasattr(value, "next_after"):
        first = value.next_after(timezone.now())
        second = first and value.next_after(first)
        return second - first if second else None
    try:
        return parse_duration(value)
    except InvalidTimer:
        return None
