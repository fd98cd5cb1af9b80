"""What the commands write: tables, counts, and a timer as JSON."""

from collections.abc import Iterator, Sequence

from .._operating.formatting import printable
from ..models import TimerJob

FIELDS = (
    *("id", "state", "scope", "ordinal", "send_id", "event", "queue", "delivery", "attempts"),
    *("created_at", "due_at", "run_at", "finished_at", "discard_status", "last_error"),
    "dismissed_at",
)


def document(job: TimerJob) -> dict[str, object]:
    """A timer under `--json`. Its payload is never part of it."""
    return {name: getattr(job, name) for name in FIELDS}


def table(*rows: Sequence[object]) -> Iterator[str]:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def timers_in_words(count: int) -> str:
    return "1 timer" if count == 1 else f"{count} timers"
