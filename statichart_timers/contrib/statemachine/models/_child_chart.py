from django.db import models
from django.utils.translation import gettext_lazy as _

from .._model import ChartModel


class ChildChart(ChartModel):
    """A machine that an SCXML `<invoke>` has started, from a file or from its `<content>`."""

    #: The scope of the nearest ancestor that is a row of the project's own.
    chart_owner = models.CharField(_("owner"), max_length=255, editable=False)
    #: The file, or the file that holds the `<content>`, relative to the folder of the owner's.
    chart_path = models.TextField(_("file"), editable=False)
    #: The `<content>`. It is empty for a chart that has a file to itself.
    chart_source = models.TextField(_("source"), default="", editable=False)

    class Meta:
        app_label = "statichart_timers_charts"
        verbose_name = _("child chart")
        verbose_name_plural = _("child charts")

    def get_chart(self) -> str:
        return self.chart_path
