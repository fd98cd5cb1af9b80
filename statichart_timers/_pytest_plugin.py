"""The `timer_clock` fixture. pytest imports this in every project, before Django is set up."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .testing import TimerClock


@pytest.fixture
def timer_clock(db: None) -> "Iterator[TimerClock]":
    """A running `TimerClock`, with access to the database."""
    from .testing import TimerClock

    with TimerClock() as clock:
        yield clock
