"""The options that pick timers, the same in every command."""

from collections.abc import Mapping
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.db.models import Q

from .._core.limits import checked_int, checked_name
from .._operating.errors import with_error
from .._operating.figures import STATE_NAMES, counted_as
from ..models import TimerJob, TimerQuerySet
from ..models._scopes import of_rows, scope_starts_with

_FILTERS: dict[str, dict[str, Any]] = {
    "id": {"type": int, "help": "The timer with this id."},
    "scope": {"help": "This scope, such as shop.order:42, and the functions that it invokes."},
    "scope_prefix": {"metavar": "PREFIX", "help": "Scopes with this start, such as shop.order:"},
    "event": {"help": "Timers that send this event."},
    "send_id": {"help": "Timers under this send id."},
    "queue": {"help": "Timers in this queue."},
    "delivery": {"metavar": "ALIAS", "help": "Timers with this delivery."},
    "error": {
        "metavar": "TYPE",
        "help": "Timers whose last error was of this type, such as TimeoutError. "
        "TimeoutError@gateway.py:charge also says where it was raised.",
    },
    "state": {
        "type": str.lower,
        "choices": STATE_NAMES,
        "metavar": "STATE",
        "help": f"One of: {', '.join(STATE_NAMES)}. pending means any of the next four.",
    },
    "overdue": {"action": "store_true", "help": "Due, and waiting only for a worker."},
}


def add_filters(parser: CommandParser, *only: str) -> None:
    group = parser.add_argument_group(
        "filters", "A timer has to match all that are given. Repeat one to match any of its values."
    )
    for name in only or _FILTERS:
        group.add_argument(_flag(name), **{"action": "append", **_FILTERS[name]})


def add_safeguards(parser: CommandParser) -> None:
    parser.add_argument("--all", action="store_true", help="Go ahead without a filter.")
    parser.add_argument(
        "--dry-run", action="store_true", help="Report what would happen, and change nothing."
    )


def is_filtered(options: Mapping[str, Any]) -> bool:
    return any(values_of(name, options) for name in _FILTERS)


def require_filter(options: Mapping[str, Any], example: str) -> None:
    if not options["all"] and not is_filtered(options):
        raise CommandError(
            f"No filter was given, so nothing was changed. Give one, such as {example}, or --all. "
            "--dry-run shows what would happen."
        )


def values_of(name: str, options: Mapping[str, Any]) -> list[Any]:
    """`call_command(scope="a")` passes its value by the parser, so it is checked here."""
    given = options[name]
    if given is None or given is False:
        return []
    values = list(given) if isinstance(given, list | tuple | set) else [given]
    if not values:
        raise CommandError(f"{_flag(name)} is an empty list. Give it a value, or leave it out.")
    if name == "overdue":
        return values
    if name == "id":
        return [checked_int("--id", value, 1, 2**63 - 1, "a timer's id") for value in values]
    if name == "state" and not {*values} <= {*STATE_NAMES}:
        states = ", ".join(STATE_NAMES)
        raise CommandError(f"--state cannot be {given!r}. The states are {states}.")
    # An empty prefix, as from an unset shell variable, would match every timer.
    return [checked_name(_flag(name), value) for value in values]


def selected(database: str, options: Mapping[str, Any]) -> TimerQuerySet:
    timers = TimerJob.objects.using(database)
    for name in _FILTERS:
        if values := values_of(name, options):
            timers = timers.overdue() if name == "overdue" else timers.filter(_any(name, values))
    return timers


def _any(name: str, values: list[Any]) -> Q:
    if name == "scope":
        return of_rows(values)
    if name == "scope_prefix":
        return Q(*map(scope_starts_with, values), _connector=Q.OR)
    if name == "error":
        return Q(*map(with_error, values), _connector=Q.OR)
    if name == "state":
        return Q(*map(counted_as, values), _connector=Q.OR)
    return Q((f"{name}__in", values))


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
