"""The list's filters and its search. None of them reads the table for its choices."""

from collections.abc import Iterable
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Q
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from .._conf import config
from .._core.errors import InvalidTimer
from .._core.limits import checked_name
from .._core.states import PENDING
from .._operating.formatting import printable
from .._operating.search import scope_starts_with
from ..models._states import State
from ._queries import waiting_queues


class StateFilter(admin.SimpleListFilter):
    title = _("state")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("pending", _("any pending state")), *State.choices]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if self.value() == "pending":
            return queryset.filter(state__in=PENDING)
        if self.value() not in (None, *State.values):
            raise IncorrectLookupParameters
        return queryset.filter(state=self.value()) if self.value() else queryset


class OverdueFilter(admin.SimpleListFilter):
    title = _("lateness")
    parameter_name = "overdue"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("yes", _("overdue"))]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if self.value() not in (None, "yes"):
            raise IncorrectLookupParameters
        return queryset.overdue() if self.value() else queryset


class _NameFilter(admin.SimpleListFilter):
    """Any name can be asked for in the address, since timers outlive their settings."""

    parameter_name: str

    def names(self) -> Iterable[str]:
        raise NotImplementedError

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        names = {*self.names(), self.value() or ""} - {""}
        return [(name, printable(name)) for name in sorted(names)]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if self.value() is None:
            return queryset
        try:
            name = checked_name(self.parameter_name, self.value())
        except InvalidTimer as error:
            raise IncorrectLookupParameters(error) from error
        return queryset.filter(Q((self.parameter_name, name)))


class QueueFilter(_NameFilter):
    title = _("queue")
    parameter_name = "queue"

    def names(self) -> Iterable[str]:
        return [*(delivery.queue for delivery in config().deliveries.values()), *waiting_queues()]


class DeliveryFilter(_NameFilter):
    title = _("delivery")
    parameter_name = "delivery"

    def names(self) -> Iterable[str]:
        return config().deliveries


def search(term: str) -> Q:
    """The scopes that start with the term or, if it is in double quotes, the one that is it."""
    term = term.strip()
    if len(term) > 2 and term[0] in '"“' and term[-1] in '"”':  # phones curl their quotes
        return Q(scope=term[1:-1])
    return scope_starts_with(term) if term else Q()
