import os
from pathlib import Path
from typing import Any, Self, cast

from django.db import models
from django.utils.translation import gettext_lazy as _

from ..._internals import manager_for, row_of, tenancy
from .._errors import ChartError
from .._interpreter.machine import Document
from .._model import ChartModel
from .._step import running_step


class ChildChart(ChartModel):
    """A machine that an SCXML `<invoke>` has started, from a file or from its `<content>`."""

    #: The scope of the nearest ancestor that is a row of the project's own.
    chart_owner = models.CharField(_("owner"), max_length=255, editable=False)
    #: The file, or the file that holds the `<content>`, relative to the folder of the owner's.
    chart_path = models.TextField(_("file"), editable=False)
    #: The `<content>`. It is empty for a chart that has a file to itself.
    chart_source = models.TextField(_("source"), default="", editable=False)

    _timer_pages = "statichart_timers.contrib.statemachine._admin.pages.ChildChartPages"
    _chart_owner: ChartModel | None = None

    class Meta:
        app_label = "statichart_timers_charts"
        verbose_name = _("child chart")
        verbose_name_plural = _("child charts")

    def __str__(self) -> str:
        return f"{self.chart_path} of {self.chart_owner}"

    def get_chart(self) -> Document:
        path = Path(os.path.normpath(_folder_of(self._chart_owner_row()) / self.chart_path))
        return Document(path, self.chart_source)

    @property
    def chart_trusted(self) -> bool:  # type: ignore[override]
        return self._chart_owner_row().chart_trusted

    @property
    def timer_delivery(self) -> str:  # type: ignore[override]
        return self._chart_owner_row().timer_delivery

    @classmethod
    def _for(cls, parent: ChartModel, document: Document) -> Self:
        """A row that is not saved yet."""
        owner = parent._chart_owner_row()
        child = cls(
            chart_owner=tenancy.current.without_prefix(owner.timer_scope),
            chart_path=os.path.relpath(document.path, _folder_of(owner)),
            chart_source=document.source,
        )
        child._chart_owner = owner
        return child

    def _chart_owner_row(self) -> ChartModel:
        if self._chart_owner is None:
            scope = tenancy.current.prefix_in(self.timer_scope) + self.chart_owner
            self._chart_owner = row_of(scope, manager_for(self).db).first()
        if self._chart_owner is None:
            raise ChartError(
                f"{self.timer_scope!r} belongs to {self.chart_owner!r}, which is gone."
            )
        return self._chart_owner

    def _chart_end_invocation(self, visit: str, caller_context: Any) -> None:
        """Nothing but its parent knows of the row, so it goes too."""
        super()._chart_end_invocation(visit, caller_context)
        if not running_step(self, self._state.db or ""):
            self.timers.all().filter(scope=self.timer_scope).cancel_pending()
            self.delete()


def _folder_of(owner: ChartModel) -> Path:
    return Path(cast(str, owner.get_chart())).parent
