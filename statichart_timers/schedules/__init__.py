"""Rules for timers that repeat, and calendars of working hours. They are plain, frozen values."""

from ._cron import Cron
from ._every import Every
from ._working_hours import WorkingHours

__all__ = ["Cron", "Every", "WorkingHours"]
