"""Clearing away what a deleted row leaves that never fires: its suspended timers, and its marks.

Deleting a row with an automatic key costs no query, so they are looked for here, a few at a time.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model, QuerySet

from .._conf import config
from .._core.errors import InvalidTimer
from .._core.states import INTERRUPTED
from .._kinds import kind_named
from ..models import TimerHost, TimerJob, _tenancy
from ..models._marks import Mark
from ..models._scopes import model_of, rows_of, scope_of_pk

BATCH = 500
WINDOW = 20_000  # how many timers one step may pass on its way to the suspended ones


class DeletedRows:
    """Each step goes on from where the last one stopped, and says whether there is more."""

    def __init__(self, database: str) -> None:
        self._database = database
        self._last_mark = self._last_timer = 0

    def drop_marks(self) -> bool:
        marks = Mark.objects.using(self._database)
        following = marks.filter(pk__gt=self._last_mark).order_by("pk")
        scopes = dict(following.values_list("pk", "scope")[:BATCH])
        self._last_mark = max(scopes) if len(scopes) == BATCH else 0
        if gone := self._gone(scopes.values()):
            marks.filter(pk__in=[pk for pk in scopes if scopes[pk] in gone]).delete()
        return self._last_mark > 0

    def cancel_suspended(self) -> bool:
        timers = TimerJob.objects.using(self._database).all()
        suspended = timers.filter(state__in=INTERRUPTED, state="suspended")
        # In the order of their index. `exists()` may read the whole table to find none.
        if not suspended.order_by("attempted_at").values("pk")[:1]:
            return False
        following = timers.filter(pk__gt=self._last_timer).order_by("pk")
        end = following.values_list("pk", flat=True)[WINDOW:].first() or 0
        window = following & suspended.filter(pk__lte=end) if end else following & suspended
        found = list(window.values_list("pk", "scope", "kind", "delivery")[:BATCH])
        self._last_timer = found[-1][0] if len(found) == BATCH else end
        scopes = {pk: scope for pk, scope, kind, alias in found if _goes_to_a_row(kind, alias)}
        if gone := self._gone(scopes.values()):
            ids = [pk for pk in scopes if scopes[pk] in gone]
            suspended.filter(pk__in=ids)._mark_cancelled(skip_locked=True)
        return self._last_timer > 0

    def _gone(self, scopes: Iterable[str]) -> set[str]:
        """Those that name a row which is no longer in its table."""
        by_start = defaultdict(list)
        for scope in scopes:
            by_start[scope.partition(":")[0]].append(scope)
        gone = set[str]()
        for some in by_start.values():
            if _tenancy.current.is_gone(some[0], self._database):
                gone.update(some)
            elif _has_usual_scopes(model_of(some[0])):
                with _tenancy.current.entered(some[0], self._database):
                    gone |= self._missing(some)
        return gone

    def _missing(self, scopes: list[str]) -> set[str]:
        try:
            rows, keys = rows_of(scopes, self._database, Model)
        except LookupError:  # one that names no row must not shield the others
            return set().union(*(self._missing([each]) for each in scopes if len(scopes) > 1))
        model, database = rows.model, rows.db
        stored = QuerySet[Model](model, using=database).filter(pk__in=keys)
        present = {scope_of_pk(model, pk, database) for pk in stored.values_list("pk", flat=True)}
        return {
            scope
            for scope, key in zip(scopes, keys, strict=True)
            if scope_of_pk(model, key, database) not in present
        }


def _has_usual_scopes(model: type[Model] | None) -> bool:
    usual = TimerHost.timer_scope
    return model is not None and getattr(model, "timer_scope", usual) is usual


def _goes_to_a_row(kind: str, alias: str) -> bool:
    """To a backend of the project's own, the scope may mean something else."""
    with suppress(InvalidTimer, ImproperlyConfigured):
        delivery = config().delivery(alias)
        return kind_named(kind).backend(delivery) is delivery.model_backend
    return False
