"""Calling a transition off, before django-fsm-2 changes the state or sends `post_transition`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from django_fsm import FSMFieldMixin

from ... import Discarded, Snooze
from ._rows import TimedRow

_change_state = FSMFieldMixin.change_state


class _CalledOff(BaseException):
    """It passes django-fsm-2, which catches `Exception`."""


@contextmanager
def taking(row: TimedRow, name: str) -> Iterator[None]:
    """A timer calls this method of the row."""
    vars(row)["_fsm_taking"] = name
    try:
        yield
    finally:
        del vars(row)["_fsm_taking"]


def change_state(field: Any, instance: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """In place of `FSMFieldMixin.change_state`, which every transition goes through."""
    if not isinstance(instance, TimedRow):
        return _change_state(field, instance, method, *args, **kwargs)
    source = field.get_state(instance)

    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            result = method(*args, **kwargs)
        except Exception as error:
            if vars(instance).get("_fsm_taking") != method.__name__:
                raise
            raise _CalledOff(error) from None  # the delivery decides on `on_error`, and says so
        if isinstance(result, Snooze | Discarded):
            raise _CalledOff(result)
        return result

    try:
        return _change_state(field, instance, call, *args, **kwargs)
    except _CalledOff as called_off:
        [outcome] = called_off.args
    if not isinstance(outcome, Exception):
        return outcome
    if on_error := method._django_fsm.exception_state(source):
        field.set_state(instance, on_error)
    raise outcome
