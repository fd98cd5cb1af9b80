from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _

__all__ = ["TimerChartsConfig"]


class TimerChartsConfig(AppConfig):
    """Holds the tables of a chart's history, its calls, and the children of SCXML charts."""

    name = "statichart_timers.contrib.statemachine"
    label = "statichart_timers_charts"  # python-statemachine's own app is called "statemachine"
    verbose_name = _("Charts")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from ._storage.history_upkeep import connect

        connect()
