"""The machine that a page is about, and who is looking at it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest

from ... import _admin_internals as admin
from ..._internals import printable, tenancy
from .._interpreter.chart import Chart
from .._interpreter.machine import Machine
from .._model import ChartModel
from .._readers import read_chart
from .._storage.chart_data import read_columns


@dataclass
class Workflow:
    request: HttpRequest
    #: The admin of `owner`, whose permissions apply.
    model_admin: Any
    #: `row` itself, unless that is a child chart, which has no admin of its own.
    owner: ChartModel
    row: ChartModel

    @cached_property
    def chart(self) -> Chart:
        """It may raise anything, since `get_chart` is the project's code."""
        return read_chart(self.row.get_chart(), self.row.chart_trusted)

    @cached_property
    def machine(self) -> Machine:
        return read_columns(self.row.timer_scope, self.row._machine_columns()).machine

    @property
    def may_repair(self) -> bool:
        return bool(self.model_admin.has_change_permission(self.request, self.owner))

    @property
    def page_url(self) -> str:
        if self.row is self.owner:
            return self._url("change")
        return self._url("child_chart", self.row.pk)

    def repair_url(self, name: str, **query: object) -> str:
        if self.row is not self.owner:
            query["child"] = self.row.pk
        return f"{self._url('chart_repair', name)}?{urlencode(query)}".removesuffix("?")

    def relative(self, stored_scope: str) -> dict[str, object]:
        """Of a row that this user may not see, only the scope is shown."""
        scope = tenancy.current.prefix_in(self.row.timer_scope) + stored_scope
        link = admin.link_to_row(self.request, self.model_admin.admin_site, scope, ChartModel)
        if link is None or link.row is None:
            return {"name": printable(scope)}
        return {"name": link.name, "url": link.url, "states": badges(link.row)}

    def _url(self, view: str, *more: object) -> str:
        site, opts = self.model_admin.admin_site, self.model_admin.opts
        return admin.row_url(site, opts, view, self.owner, *more)


def badges(row: ChartModel) -> list[dict[str, str]]:
    """Its active states, in the colour of a machine that runs or has ended."""
    tone = "good" if row.chart_status == "done" else "executing"
    return [{"name": printable(each), "tone": tone} for each in row.chart_states.split()]


def problem_in_words(error: Exception) -> str:
    return printable(f"{type(error).__name__}: {error}")
