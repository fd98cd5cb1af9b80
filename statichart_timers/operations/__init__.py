"""Migration operations that keep stored timers and machines in step with renamed code."""

from ._chart_state import RenameChartState
from ._timers import RenameTimerEvent, RenameTimerHost

__all__ = ["RenameChartState", "RenameTimerEvent", "RenameTimerHost"]

# `squashmigrations` names an operation by its module, and what it writes must go on importing.
RenameChartState.__module__ = RenameTimerEvent.__module__ = RenameTimerHost.__module__ = __name__
