from collections.abc import Mapping
from typing import Any

from django.core.management.base import CommandError, CommandParser

from ..._core.durations import parse_duration
from ..._operating.figures import LATE
from ..._operating.formatting import local_time, printable, span
from ...models._holds import PAUSED, holds_in
from ...status import Figures, Status, get_status
from .. import _filters
from .._command import TimersCommand
from .._output import table, timers_in_words

_COUNTS = ("pending", "overdue", "retrying", "suspended", "executing", "failed", "paused", "held")
_MAX_LAG = f"{LATE.total_seconds():g}s"


class Command(TimersCommand):
    help = "Say whether timers are firing, and count the overdue, retrying and failed ones."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        _filters.add_filters(parser)
        parser.add_argument(
            "--check",
            action="store_true",
            help="Exit with status 1 if a due timer has waited longer than --max-lag.",
        )
        parser.add_argument(
            "--max-lag",
            metavar="DURATION",
            help=f"Such as 90s or 5m. It implies --check. Default: {_MAX_LAG}.",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        given = options["max_lag"]
        max_lag = parse_duration(_MAX_LAG if given is None else given, field="--max-lag")
        status = get_status(_filters.selected(self.database, options))
        queues = _asked_for(status, _filters.values_of("queue", options))
        # A workflow is in no queue, and a check with a filter should stay quick.
        stuck = None if _filters.is_filtered(options) else status.stuck
        self.report(
            {
                "now": status.now,
                **_document(status),
                "stuck": stuck,
                "queues": {queue: _document(each) for queue, each in queues.items()},
            },
            *table(
                [name.upper() for name in ("queue", *_COUNTS, "lag")],
                *(_row(queue, each) for queue, each in queues.items()),
            ),
            "",
            _waiting(status),
            *_troubles(status),
            *_stuck(stuck),
            *_holds(self.database),
        )
        if (options["check"] or given is not None) and status.lag > max_lag:
            raise CommandError(f"{_waiting(status)} That is more than {given or _MAX_LAG}.")


def _asked_for(status: Status, names: list[str]) -> Mapping[str, Figures]:
    for name in names:
        if name not in status.queues:  # a check on a misspelt queue would pass for ever
            raise CommandError(
                f"--queue {name!r} is in no entry of DELIVERIES, and holds no such timer. "
                f"The queues are {list(status.queues)}."
            )
    return {name: status.queues[name] for name in names} or status.queues


def _document(figures: Figures) -> dict[str, object]:
    return {
        **{name: getattr(figures, name) for name in (*_COUNTS, "waiting_since")},
        "lag_seconds": figures.lag.total_seconds(),
    }


def _row(queue: str, figures: Figures) -> list[object]:
    lag = span(figures.lag) if figures.waiting_since else "-"
    return [queue, *(getattr(figures, name) for name in _COUNTS), lag]


def _waiting(figures: Figures) -> str:
    if figures.waiting_since is None:
        return "No timer is overdue."
    since = local_time(figures.waiting_since)
    if figures.awaits_rescue:
        return (
            f"A timer is still executing past its timeout, and has waited {span(figures.lag)} for "
            f"a rescue, since {since}. Is a cluster running?"
        )
    return f"The oldest due timer has waited {span(figures.lag)}, since {since}."


def _troubles(figures: Figures) -> list[str]:
    return [
        f"{timers_in_words(count)} {trouble}: see timers_list --state {state}"
        for count, trouble, state in (
            (figures.retrying, "will be retried after an error", "retryable"),
            (figures.failed, "failed for good", "failed"),
        )
        if count
    ]


def _stuck(count: int | None) -> list[str]:
    counted = "1 workflow is" if count == 1 else f"{count or 0:,} workflows are"
    return [f"{counted} stuck: see timers_check"] if count else []


def _holds(database: str) -> list[str]:
    return [
        f"The delivery “{printable(alias)}” is "
        + ("paused, until timers_unpause." if reason == PAUSED else "at its limit.")
        for alias, reason in sorted(holds_in(database).reasons.items())
    ]
