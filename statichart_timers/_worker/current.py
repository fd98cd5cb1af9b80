"""Which timer is being delivered. The top-level package imports this before models can load."""

from typing import TYPE_CHECKING

from .._core.current import delivering

if TYPE_CHECKING:
    from ..models import TimerJob


def current_timer() -> "TimerJob | None":
    """The timer being delivered, or `None` outside a delivery."""
    job: TimerJob | None = delivering.get()
    return job
