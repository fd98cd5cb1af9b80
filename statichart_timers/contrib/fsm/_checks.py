"""System checks: every timed transition can be armed, and then be taken."""

import inspect
from collections.abc import Callable, Container, Iterator, Sequence
from datetime import timedelta
from difflib import get_close_matches
from typing import Any

from django.apps import AppConfig, apps
from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.db import models, router
from django_fsm import ANY_OTHER_STATE, ANY_STATE, State

from ... import InvalidTimer, parse_duration
from ...models import TimerJob
from .._internals import BadSetting, config, handlers_of
from ._machine import Machine, TimedTransition, datetime_fields, machine_of, plain_state
from ._model import TimedFSM

#: A check's number, what is wrong, and what to do.
Finding = tuple[str, str, str]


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
    try:
        config().delivery(model.timer_delivery)
    except InvalidTimer as error:
        yield "E209", f"In timer_delivery, {error}", "Add that entry, or name another."
    except BadSetting:
        pass  # E001 reports it
    if (own := router.db_for_write(model)) != (timers := router.db_for_write(TimerJob)):
        yield (
            "W202",
            f"The model is in the database {own!r} and timers are in {timers!r}, so a save that "
            "rolls back still arms and cancels them.",
            "Route both to one database.",
        )
    for timed in machine.timed:
        yield from _check_deadline(model, timed)
        yield from _check_method(machine, timed, handlers_of(model))
        yield from _check_restarts(machine, timed)
    for name, key, meant in _misspelt_keys(machine):
        yield "W203", f"{name} has {key!r} in custom, which times nothing.", f"Write {meant!r}."


def _check_deadline(model: type[TimedFSM], timed: TimedTransition) -> Iterator[Finding]:
    custom = timed.transition.custom
    if "after" in custom and "at" in custom:
        yield "E204", f"{timed.name} has both 'after' and 'at'.", "Keep one of them."
    elif "at" in custom:
        if custom["at"] not in (dates := datetime_fields(model)):
            yield (
                "E205",
                f"'at' of {timed.name} is {custom['at']!r}, which names no DateTimeField.",
                f"The model's are {dates}. A DateField does not say at what time of day.",
            )
    elif callable(custom["after"]):
        if not _takes_only_the_row(custom["after"]):
            yield (
                "E206",
                f"'after' of {timed.name} cannot be called with the row alone.",
                "Give a plain function that takes the row and returns a duration or None.",
            )
    else:
        try:
            parse_duration(custom["after"], field=f"'after' of {timed.name}")
        except InvalidTimer as error:
            yield "E206", str(error), "Give a duration, or a function of the row that returns one."


def _check_method(
    machine: Machine, timed: TimedTransition, handled: Container[str]
) -> Iterator[Finding]:
    if timed.field not in machine.fields:
        yield (
            "E203",
            f"{timed.name} is a transition of {timed.field!r}, which is no FSM field.",
            f"The model's are {list(machine.fields)}.",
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
        and not isinstance(target, State)
    ):
        yield (
            "W201",
            f"{timed.name} is timed from every state, so it fires again in its target.",
            "Write source='+' for every other state, or list the sources.",
        )


def _check_restarts(machine: Machine, timed: TimedTransition) -> Iterator[Finding]:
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


def _may_be_held_off(timed: TimedTransition, *, by: TimedTransition) -> bool:
    if "after" not in timed.transition.custom:
        return False  # a date stays where it is
    delay, other_delay = _fixed_delay(timed), _fixed_delay(by)
    if delay is not None and other_delay is not None:
        return delay >= other_delay
    # One of the times depends on the row. A reminder is often meant to restart; a timeout is not.
    return timed.transition.target is not None


def _fixed_delay(timed: TimedTransition) -> timedelta | None:
    try:
        return parse_duration(timed.transition.custom.get("after", ""))
    except InvalidTimer:  # a date, a function, or a mistake that E206 reports
        return None


def _misspelt_keys(machine: Machine) -> Iterator[tuple[str, str, str]]:
    for name, method in machine.methods.items():
        for transition in method.transitions.values():
            if not transition.custom.keys() & {"after", "at"}:
                for key in transition.custom:
                    for meant in get_close_matches(str(key).lower(), ["after", "at"], 1, 0.8):
                        yield name, key, meant


def _takes_only_the_row(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:  # such as `attrgetter`, which has no signature to look at
        pass
    return not inspect.iscoroutinefunction(inspect.unwrap(function))
