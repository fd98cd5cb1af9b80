"""Calling a `@batch_handler`, and reading what it answers."""

from collections.abc import Mapping
from reprlib import repr as brief
from typing import Any

from .._core.delivery import Answer, Delivered, Discarded, Snooze, SnoozeKeepingWrites
from .._core.effects import Event
from ._handlers import Handler, call_handler

_DELIVERED = Delivered()


def call_batch_handler(handler: Handler, fired: list[tuple[Any, Event]]) -> list[Answer]:
    """An answer for each `(row, event)`, in order."""
    # Noted first, because the handler may sort its list, and deleting a row clears its key.
    rows, keys = [row for row, _ in fired], [row.pk for row, _ in fired]
    given: object = call_handler(handler, fired)
    answers: list[Answer] = [_DELIVERED] * len(rows)
    if given is None:
        return answers
    if not isinstance(given, Mapping):
        raise TypeError(f"A batch handler must return None or {{row: answer}}, not {brief(given)}.")
    position = {key: index for index, key in enumerate(keys)}
    for row, answer in given.items():
        if not isinstance(row, type(rows[0])) or row.pk not in position:
            raise TypeError(f"A batch handler answered for {brief(row)}, which it was not given.")
        answers[position[row.pk]] = _checked(answer)
    return answers


def _checked(answer: object) -> Answer:
    if answer is None:
        return _DELIVERED
    if isinstance(answer, Snooze):
        return SnoozeKeepingWrites(answer.delay)
    if isinstance(answer, Delivered | Discarded):
        return answer
    raise TypeError(
        f"A batch handler answered {brief(answer)} for a row. "
        "It must answer Delivered(), Discarded(status) or Snooze(delay)."
    )
