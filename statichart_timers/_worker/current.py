"""Which timer is being delivered. The top-level package imports this before models can load."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..models import TimerJob

delivering: "ContextVar[TimerJob | None]" = ContextVar("delivering", default=None)


def current_timer() -> "TimerJob | None":
    """The timer being delivered, or `None` outside a delivery."""
    return delivering.get()
