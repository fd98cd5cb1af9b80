"""Calling a `@batch_handler`, and reading what it answers."""

from collections.abc import Mapping
from reprlib import repr as brief
from typing import Any

from django.db.models import Model

from .._core.delivery import Answer, Delivered, Discarded, Snooze, SnoozeKeepingWrites, as_answer
from .._core.effects import Event
from ._handlers import Handler, call_handler


def call_batch_handler(handler: Handler, fired: list[tuple[Any, Event]]) -> list[Answer]:
    """An answer for each `(row, event)`, in order."""
    # Noted first, because the handler may sort its list, and deleting a row clears its key.
    model, position = type(fired[0][0]), {row.pk: index for index, (row, _) in enumerate(fired)}
    given = call_handler(handler, fired)
    if isinstance(given, list | tuple) and any(isinstance(x, Discarded | Snooze) for x in given):
        raise TypeError(f"A batch handler must answer with {{row: answer}}, not {brief(given)}.")
    if not isinstance(given, Mapping):
        return [_as_answer(given)] * len(position)
    answers: list[Answer] = [Delivered()] * len(position)
    for row, answer in given.items():
        if isinstance(row, model) and row.pk in position:
            answers[position[row.pk]] = _as_answer(answer)
        elif isinstance(row, Model) or isinstance(answer, Discarded | Snooze):
            raise TypeError(f"A batch handler answered for {brief(row)}, which it was not given.")
    return answers


def _as_answer(returned: object) -> Answer:
    answer = as_answer(returned)
    return SnoozeKeepingWrites(answer.delay) if isinstance(answer, Snooze) else answer
