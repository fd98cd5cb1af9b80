"""System checks: every timed transition can be armed, and then be taken."""

import inspect
from collections.abc import Callable, Container, Iterator, Sequence
from datetime import UTC, datetime
from difflib import get_close_matches
from itertools import islice
from typing import Any

from django.apps import AppConfig, apps
from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.db import models
from django_fsm import ANY_STATE, State

from ... import InvalidTimer, Retry, parse_duration
from ...schedules import WorkingHours
from .._internals import Timing, handlers_of
from ._machine import TIME_KEYS, Machine, TimedTransition, datetime_fields, machine_of
from ._model import TimedFSM

#: A check's number, what is wrong, and what to do.
Finding = tuple[str, str, str]

# For each key that may be a function of the row: its check, and what the function returns.
_FUNCTIONS = {
    "at": ("E205", "a datetime"),
    "after": ("E206", "a duration"),
    "every": ("W205", "a duration, an Every, a Cron"),
    "calendar": ("W205", "a WorkingHours"),
}


@register(Tags.models, "statichart_timers")
def check_timed_models(app_configs: Sequence[AppConfig] | None, **_: Any) -> list[CheckMessage]:
    chosen = apps.get_app_configs() if app_configs is None else app_configs
    return [
        (Error if number.startswith("E") else Warning)(
            problem, hint=hint, obj=model, id=f"statichart_timers.{number}"
        )
        for app in chosen
        for model in app.get_models()
        if issubclass(model, TimedFSM)
        # A transition with several sources is reported once.
        for number, problem, hint in dict.fromkeys(_check_model(model))
    ]


def _check_model(model: type[TimedFSM]) -> Iterator[Finding]:
    machine = machine_of(model)
    if model._meta.proxy:
        if Machine(model).timed != machine.timed or not issubclass(machine.model, TimedFSM):
            yield (
                "E201",
                "A proxy cannot add TimedFSM, nor add or change a timed transition.",
                f"Timers are delivered to {machine.model._meta.label}, so declare it there.",
            )
        return
    if model.__mro__.index(TimedFSM) > model.__mro__.index(models.Model):
        yield (
            "E202",
            "TimedFSM comes after models.Model, so saving arms nothing.",
            f"Write class {model.__name__}(TimedFSM, models.Model).",
        )
    if not machine.fields:
        yield "E203", "The model has no FSM field.", "Add one, or use TimerHost."
    for timed in machine.timed:
        yield from islice(_check_times(model, timed), 1)  # the others may follow from the first
        yield from _check_method(machine, timed, handlers_of(model))
        yield from _check_retry(machine, timed)
    for name, method in machine.methods.items():
        for transition in method.transitions.values():
            yield from _check_keys(name, transition.custom)


def _check_method(
    machine: Machine, timed: TimedTransition, handled: Container[str]
) -> Iterator[Finding]:
    if timed.field not in machine.fields:
        yield (
            "E203",
            f"{timed.name} is a transition of {timed.field!r}, which is not an FSM field.",
            f"The model's FSM fields are {list(machine.fields)}.",
        )
    if not _takes_only_the_row(getattr(machine.model, timed.name)):
        yield (
            "E207",
            f"A timer cannot call {timed.name}, which needs arguments or is async.",
            "Make it a plain method, with a default for every argument.",
        )
    if timed.name in handled:
        yield (
            "E208",
            f"{timed.name!r} is both a timed transition and the event of a @timer_handler.",
            "Rename one of them.",
        )
    target = timed.transition.target
    if (
        timed.transition.source == ANY_STATE
        and target is not None
        and "every" not in timed.custom
        and not isinstance(target, State)
    ):
        yield (
            "E210",
            f"{timed.name} is timed from every state, so it would fire for ever in its target.",
            "Write source='+' for every other state, or list the sources. To repeat, use 'every'.",
        )


def _check_retry(machine: Machine, timed: TimedTransition) -> Iterator[Finding]:
    declared, used = timed.custom.get("retry"), machine.retry_of(timed.name)
    if not isinstance(declared, Retry | None):
        yield (
            "W206",
            f"'retry' of {timed.name} is {declared!r}, which is not a Retry, so it is ignored.",
            "Write Retry(attempts=3), or use another key for a value of your own.",
        )
    elif declared != used:
        yield (
            "W206",
            f"The sources of {timed.name} differ in 'retry', and all of them get the first one.",
            "Give each the same Retry, or write two methods.",
        )
    if used and timed.transition.on_error and not used.give_up_on:
        yield (
            "W207",
            f"A timer never takes {timed.name} to its on_error state: with a 'retry', only the "
            "errors in give_up_on go there.",
            f"Name them in give_up_on, or write a @failure_handler({timed.name!r}).",
        )


def _check_keys(name: str, custom: dict[str, Any]) -> Iterator[Finding]:
    """`custom` may hold any key of the host's own, so only likely mistakes are reported."""
    is_timed = custom.keys() & TIME_KEYS
    known = [*TIME_KEYS, "calendar", "retry"] if is_timed else [*TIME_KEYS]
    for key, value in custom.items():
        if not is_timed and isinstance(value, Retry | WorkingHours):
            yield (
                "W203",
                f"{name} has {key!r} in custom, and nothing that says when it is taken.",
                "Add 'after', 'at' or 'every'.",
            )
        for meant in get_close_matches(str(key).lower(), known, 1, 0.8):
            if meant not in custom:
                yield (
                    "W203",
                    f"{name} has {key!r} in custom, which is ignored.",
                    f"Write {meant!r}.",
                )


def _check_times(model: type[models.Model], timed: TimedTransition) -> Iterator[Finding]:
    custom = timed.custom
    if "after" in custom and "at" in custom:
        yield "E204", f"{timed.name} has both 'after' and 'at'.", "Keep one of them."
    for key, (number, result) in _FUNCTIONS.items():
        if callable(custom.get(key)) and not _takes_only_the_row(custom[key]):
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


def _takes_only_the_row(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:  # such as `attrgetter`, which has no signature to look at
        pass
    return not inspect.iscoroutinefunction(inspect.unwrap(function))
