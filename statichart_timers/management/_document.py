"""A timer under `--json`. Its payload is never part of it."""

from ..models import TimerJob

FIELDS = (
    *("id", "state", "scope", "ordinal", "send_id", "event", "queue", "delivery", "attempts"),
    *("created_at", "due_at", "run_at", "finished_at", "discard_status", "last_error"),
    "dismissed_at",
)


def document(job: TimerJob) -> dict[str, object]:
    return {name: getattr(job, name) for name in FIELDS}
