"""Which timer is being delivered. The top-level package imports this before models can load."""

from typing import TYPE_CHECKING

from .._core.current import delivering

if TYPE_CHECKING:
    from ..models import TimerJob


def current_timer() -> "TimerJob | None":
    """The `TimerJob` whose handler is running now, or `None` outside a handler.

    It is also `None` in a batch handler that has more than one timer.
    """
    job: TimerJob | None = delivering.get()
    return job
