"""What any firing process does on the side: rescue, settle late cancels, prune."""

import time
from datetime import timedelta

from django.db import transaction

from .. import signals
from .._announce import announce, logger
from .._conf import config
from .._errors import WorkerLost
from .._store import clock, store_for
from .._store.base import Store
from .._store.states import PENDING, State
from ..models import TimerJob
from ..models._fields import DatabaseNow
from ..models._late_cancel import LateCancel
from . import verdicts
from .outage import Outage
from .time_limit import SERVER_GRACE

EVERY = 1.0
PRUNE_EVERY = 10.0  # unless the last pass left some behind
PRUNE_FOR = 0.1
BATCH = 500


class Upkeep:
    def __init__(self, database: str) -> None:
        self._database = database
        self._next_run = self._next_prune = 0.0
        self._pruning = Outage("prune finished timers")

    def run_if_due(self) -> None:
        if time.monotonic() < self._next_run:
            return
        self._next_run = time.monotonic() + EVERY
        store = store_for(self._database)
        rescue(store)
        settle_late_cancels(self._database)
        if time.monotonic() >= self._next_prune:
            self._next_prune = time.monotonic() + PRUNE_EVERY
            with self._pruning.survived():  # firing must not depend on it
                if not _prune(store):
                    self._next_prune = 0.0


def rescue(store: Store) -> None:
    """Hand back the executing timers that no worker holds."""
    database = store.connection.alias
    suspects = TimerJob.objects.using(database).filter(
        state=State.EXECUTING, attempted_at__lte=DatabaseNow() - store.orphan_after
    )
    if not suspects.exists():
        return
    store.end_overruns(SERVER_GRACE)
    with store.firing() as allowed:
        if allowed:
            with transaction.atomic(database):
                for job in suspects.select_for_update(skip_locked=True)[:BATCH]:
                    _hand_back(store, job)


def _hand_back(store: Store, job: TimerJob) -> None:
    running_for = store.now() - clock.to_utc(job.attempted_at)
    text = f"The worker died or lost its connection during attempt {job.attempts}."
    if job.timeout is not None and running_for > timedelta(seconds=job.timeout):
        text += f" Its timeout of {job.timeout:g} s has passed since, and may be the cause."
    error = WorkerLost(text)
    verdicts.record(store, job, verdicts.orphaned(job, error))
    announce(signals.timer_rescued, job)
    if job.state == State.FAILED:
        verdicts.report(job, error)
    else:
        logger.warning("Rescued %s from a lost worker. It is now %s.", job, job.state)
        verdicts.report(job)


def settle_late_cancels(database: str) -> None:
    """Cancel the timers whose attempt ended before the cancel committed, and drop used records."""
    records = LateCancel.objects.using(database)
    timers = TimerJob.objects.using(database).all()
    executing = timers.filter(state=State.EXECUTING).values("pk")
    while ids := list(
        records.exclude(job_id__in=executing).values_list("job_id", flat=True)[:BATCH]
    ):
        with transaction.atomic(database):
            unsettled = timers.filter(pk__in=ids, state__in=(*PENDING, State.FAILED))
            timers._mark_cancelled(unsettled, skip_locked=True)
            live = timers.filter(pk__in=ids, state__in=(*PENDING, State.FAILED, State.EXECUTING))
            used = records.filter(job_id__in=ids).exclude(job_id__in=live.values("pk"))
            deleted, _ = records.filter(pk__in=used.select_for_update(skip_locked=True)).delete()
        if deleted < BATCH:
            return


def _prune(store: Store) -> bool:
    """Return whether nothing is left to prune."""
    retention = config().retention
    stop_at = time.monotonic() + PRUNE_FOR
    while retention is not None and store.prune(retention, BATCH) == BATCH:
        if time.monotonic() >= stop_at:
            return False
    return True
