"""Which timer this thread is delivering. `current_timer()` is the typed way to ask."""

from contextvars import ContextVar
from typing import Any

delivering: ContextVar[Any] = ContextVar("delivering", default=None)
