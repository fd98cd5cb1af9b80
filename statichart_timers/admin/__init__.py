"""The timers' own admin, and a mixin for the admin of a model that has timers."""

from django.contrib import admin

from ..models import TimerJob
from ._host import TimerHostAdminMixin
from ._timers import TimerJobAdmin

__all__ = ["TimerHostAdminMixin", "TimerJobAdmin"]

admin.site.register(TimerJob, TimerJobAdmin)
