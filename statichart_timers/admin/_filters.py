"""The list's filters and its search. None of them reads the whole table for its choices."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from django.apps import apps
from django.contrib import admin, messages
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Q
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from .._conf import config
from .._core.errors import InvalidTimer
from .._core.limits import checked_name
from .._core.states import READY
from .._operating.errors import with_error
from .._operating.figures import STATE_NAMES, counted_as, ready_lanes, with_hold
from .._operating.formatting import error_summary, printable
from .._operating.search import as_uuid, id_of_idempotency_key, of_models, search
from ..models import TimerHost, TimerQuerySet
from ..models._fields import DatabaseNow
from ..models._handlers import handlers_of
from ..models._holds import HELD, PAUSED
from ..models._scopes import model_of, scope_starts_with
from ..models._states import State
from . import _queries
from ._cells import hold_label
from ._errors import message_id

_SAMPLE = 1000  # the latest timers, whose events and models are offered
_CHOICES = 30


class StateFilter(admin.SimpleListFilter):
    title = _("state")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("pending", _("any pending state")), *State.choices, ("dismissed", _("dismissed"))]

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
        return [("yes", _("overdue")), (HELD, hold_label(HELD)), (PAUSED, hold_label(PAUSED))]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if (value := self.value()) is None:
            return queryset
        if value not in ("yes", HELD, PAUSED):
            raise IncorrectLookupParameters
        due = queryset._uncancelled(*READY).filter(run_at__lte=DatabaseNow())
        return due.filter(with_hold("" if value == "yes" else value))


class _NameFilter(admin.SimpleListFilter):
    """Any name can be asked for in the address, since timers outlive their settings."""

    parameter_name: str

    def names(self, timers: TimerQuerySet) -> Iterable[str]:
        raise NotImplementedError

    def matching(self, name: str) -> Q:
        return Q((self.parameter_name, name))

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
        return queryset.filter(self.matching(name))


class QueueFilter(_NameFilter):
    title = _("queue")
    parameter_name = "queue"

    def names(self, timers: TimerQuerySet) -> Iterable[str]:
        configured = [delivery.queue for delivery in config().deliveries.values()]
        return [*configured, *(lane.queue for lane in ready_lanes(timers))]


class DeliveryFilter(_NameFilter):
    title = _("delivery")
    parameter_name = "delivery"

    def names(self, timers: TimerQuerySet) -> Iterable[str]:
        return config().deliveries


class EventFilter(_NameFilter):
    title = _("event")
    parameter_name = "event"

    def names(self, timers: TimerQuerySet) -> Iterable[str]:
        handled = [event for model in _hosts() for event in handlers_of(model)]
        return [*handled, *_commonest_of_latest(timers, "event")]


class ModelFilter(_NameFilter):
    title = _("model")
    parameter_name = "model"

    def names(self, timers: TimerQuerySet) -> Iterable[str]:
        seen = filter(None, map(model_of, _commonest_of_latest(timers, "scope")))
        return [model._meta.label_lower for model in (*_hosts(), *seen)]

    def matching(self, name: str) -> Q:
        model = model_of(f"{name}:")
        return of_models([model]) if model else scope_starts_with(f"{name}:")


class ErrorFilter(_NameFilter):
    """It is set by a link in the overview or on a timer's page, and shows only then."""

    title = _("error")
    parameter_name = "error"

    def names(self, timers: TimerQuerySet) -> Iterable[str]:
        return []

    def matching(self, name: str) -> Q:
        return with_error(name)


class MessageFilter(admin.SimpleListFilter):
    """It is set by a link in the overview, and shows only then."""

    title = _("message")
    parameter_name = "message"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        self.timers = model_admin.get_queryset(request)
        return [(value, _("just one"))] if (value := self.value()) else []

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if not self.value():
            return queryset
        state = request.GET.get("state", "")
        # The timers that the overview has grouped. The other filters would read the whole table.
        timers = _queries.in_state(self.timers, state if state in STATE_NAMES else State.FAILED)
        latest = timers.values_list("pk", flat=True)
        if len(among := list(latest[: _queries.MOST])) == _queries.MOST:
            note = _("That message is looked for among the latest %(most)s timers of that state.")
            messages.info(request, note % {"most": _queries.Tally(_queries.MOST)})
        errors = self.timers.filter(pk__in=among).values_list("pk", "last_error")
        ids = [pk for pk, error in errors if message_id(error_summary(error)) == self.value()]
        return queryset.filter(pk__in=ids)


def search_list(request: HttpRequest, timers: TimerQuerySet, term: str) -> TimerQuerySet:
    """The timers that the search box finds."""
    found = timers.filter(search(timers, term))
    if (key := as_uuid(term)) is None or found.exists():
        return found
    # Someone has a key only once its timer has been tried.
    for state in (State.EXECUTING, State.RETRYABLE, State.FAILED, State.DELIVERED):
        latest = _queries.latest_in(timers.filter(state=state), state)[: _queries.MOST]
        if pk := id_of_idempotency_key(latest, key):
            return timers.filter(pk=pk)
    note = _(
        "An idempotency key is looked for among the latest %(most)s timers that are executing, "
        "retrying, failed or delivered. The command timers_show looks among all."
    )
    messages.info(request, note % {"most": _queries.Tally(_queries.MOST)})
    return found


def _hosts() -> list[Any]:
    return [m for m in apps.get_models() if issubclass(m, TimerHost) and not m._meta.proxy]


def _commonest_of_latest(timers: TimerQuerySet, column: str) -> list[str]:
    latest = Counter(timers.order_by("-pk").values_list(column, flat=True)[:_SAMPLE])
    return [value for value, _count in latest.most_common(_CHOICES)]
