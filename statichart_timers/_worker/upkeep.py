"""What any firing process does on the side: rescue, settle late cancels, prune."""

import time
from collections.abc import Callable
from datetime import timedelta

from .._conf import config
from .._store import store_for
from .._store.base import Store
from ..models import TimerJob
from ..models._limits import Start
from ..models._long_functions import Lease
from .deleted_rows import DeletedRows
from .outage import Outage
from .rescue import rescue, settle_late_cancels

PRUNE_EVERY = 20.0  # unless the last pass left some behind
PRUNE_FOR = 0.1
BATCH = 500
_LEASE_IS_OVER = timedelta(seconds=10)

#: Gets the most rows that it may delete, and returns whether it has more to do.
Pruner = Callable[[int], bool]
#: Integrations add the pruning of their own tables. Each entry makes a `Pruner` for a database.
pruners: list[Callable[[str], Pruner]] = []


class Upkeep:
    def __init__(self, database: str, every: float = 1.0) -> None:
        self._database = database
        self._every = every
        self._next_run = self._next_rescue = self._next_prune = 0.0
        self._pruning = Outage("prune finished timers")
        self._deleted_rows = DeletedRows(database)
        self._clearing = Outage("clear away what deleted rows have left")
        self._other_pruners = [make_pruner(database) for make_pruner in pruners]
        self._pruning_others = Outage("prune the history of charts")

    def run_if_due(self) -> None:
        if time.monotonic() < self._next_run:
            return
        self._next_run = time.monotonic() + self._every
        store = store_for(self._database)
        if time.monotonic() >= self._next_rescue:
            if store.has_open_attempts():
                rescue(store)
                settle_late_cancels(self._database)
            else:  # no attempt can be an orphan any sooner
                self._next_rescue = time.monotonic() + store.orphan_after.total_seconds()
        if time.monotonic() >= self._next_prune:
            self._next_prune = time.monotonic() + PRUNE_EVERY
            with self._pruning.survived():  # firing must not depend on it
                if not _prune(store):
                    self._next_prune = 0.0
            with self._clearing.survived():
                self._deleted_rows.cancel_suspended()
                self._deleted_rows.drop_marks()
            with self._pruning_others.survived():
                if not _prune_others(self._other_pruners):
                    self._next_prune = 0.0


def _prune_others(others: list[Pruner]) -> bool:
    """Return whether nothing is left to prune."""
    stop_at = time.monotonic() + PRUNE_FOR
    for prune in others:
        while prune(BATCH):
            if time.monotonic() >= stop_at:
                return False
    return True


def _prune(store: Store) -> bool:
    """Return whether nothing is left to prune."""
    _forget_starts_and_leases(store)
    retention = config().retention
    stop_at = time.monotonic() + PRUNE_FOR
    while retention is not None and store.prune(retention, BATCH) == BATCH:
        if time.monotonic() >= stop_at:
            return False
    return True


def _forget_starts_and_leases(store: Store) -> None:
    database, now = store.connection.alias, store.now()
    held = TimerJob.objects.using(database).filter(state="executing").values("claim")
    for old in (
        Start.objects.using(database).filter(keep_until__lt=now),
        Lease.objects.using(database)
        .filter(renewed_at__lt=now - _LEASE_IS_OVER)
        .exclude(pk__in=held),
    ):
        if old.exists():  # an idle cluster takes no write lock
            old.delete()
