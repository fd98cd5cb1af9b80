"""Migration operations that keep stored timers and machines in step with renamed code."""

from ._chart_state import MoveChartState, RenameChartState
from ._timers import RenameTimerEvent, RenameTimerHost

__all__ = ["MoveChartState", "RenameChartState", "RenameTimerEvent", "RenameTimerHost"]

# `squashmigrations` names an operation by its module, and what it writes must go on importing.
MoveChartState.__module__ = RenameChartState.__module__ = __name__
RenameTimerEvent.__module__ = RenameTimerHost.__module__ = __name__
