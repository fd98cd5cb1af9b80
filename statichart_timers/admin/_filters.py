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
from .._operating.figures import STATE_NAMES, counted_as, ready_queues
from .._operating.formatting import printable
from .._operating.search import scope_starts_with
from ..models import TimerQuerySet
from ..models._states import State


class StateFilter(admin.SimpleListFilter):
    title = _("state")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("pending", _("any pending state")), *State.choices]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if (name := self.value()) is None:
            return queryset
        if name not in STATE_NAMES:
            raise IncorrectLookupParameters
        return queryset.filter(counted_as(name))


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

    def names(self, timers: TimerQuerySet) -> Iterable[str]:
        raise NotImplementedError

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        names = {*self.names(model_admin.get_queryset(request)), self.value() or ""} - {""}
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

    def names(self, timers: TimerQuerySet) -> Iterable[str]:
        configured = [delivery.queue for delivery in config().deliveries.values()]
        return [*configured, *ready_queues(timers)]


class DeliveryFilter(_NameFilter):
    title = _("delivery")
    parameter_name = "delivery"

    def names(self, timers: TimerQuerySet) -> Iterable[str]:
        return config().deliveries


def search(term: str) -> Q:
    """The scopes that start with the term or, if it is in double quotes, the one that is it."""
    term = term.strip()
    if len(term) > 2 and term[0] in '"“' and term[-1] in '"”':  # phones curl their quotes
        return Q(scope=term[1:-1])
    return scope_starts_with(term) if term else Q()
