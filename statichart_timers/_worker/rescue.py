"""Finishing what a lost worker or a late cancel has left undone."""

from datetime import timedelta

from django.db import transaction
from django.db.models import Q

from .. import signals
from .._core.errors import WorkerLost
from .._core.log import logger
from .._core.states import IN_TRANSACTION, PENDING
from .._store import clock
from .._store.base import Store
from ..models import TimerJob, TimerQuerySet
from ..models._fields import DatabaseNow
from ..models._late_cancel import LateCancel
from ..models._signals import send_on_commit
from ..models._states import State
from . import reporting, results
from .time_limit import SERVER_GRACE

BATCH = 500


def rescue(store: Store) -> None:
    """Hand back the executing timers that no worker holds, by a lock or by a lease."""
    database = store.connection.alias
    suspects = TimerJob.objects.using(database).filter(
        state=State.EXECUTING, attempted_at__lte=DatabaseNow() - store.orphan_after
    )
    runners = set(suspects.order_by().values_list("runner", flat=True).distinct())
    if IN_TRANSACTION in runners:
        store.end_overruns(SERVER_GRACE)
        with store.firing() as allowed:
            if allowed:
                _hand_back_all(store, suspects.filter(runner=IN_TRANSACTION))
    if runners - {IN_TRANSACTION} and (expired := store.expired_leases()):
        _hand_back_all(store, suspects.filter(claim__in=expired))


def _hand_back_all(store: Store, orphans: TimerQuerySet) -> None:
    with transaction.atomic(orphans.db):
        for job in orphans.select_for_update(skip_locked=True)[:BATCH]:
            _hand_back(store, job)


def _hand_back(store: Store, job: TimerJob) -> None:
    running_for = store.now() - clock.to_utc(job.attempted_at)
    text = f"The worker died or lost its connection during attempt {job.attempts}."
    if job.timeout is not None and running_for > timedelta(seconds=job.timeout):
        text += f" Its timeout of {job.timeout:g} s has passed since, and may be the cause."
    error = WorkerLost(text)
    [callbacks] = results.record(store, [(job, results.orphaned(job, error))])
    for callback in callbacks:
        callback()  # each only queues a signal for the commit
    send_on_commit(signals.timer_rescued, job)
    if job.state == State.FAILED:
        reporting.report(job, error)
    else:
        logger.warning("Rescued %s from a lost worker. It is now %s.", job, job.state)
        reporting.report(job)


def settle_late_cancels(database: str) -> None:
    """Cancel the timers whose attempt ended before the cancel committed, and drop used records."""
    records = LateCancel.objects.using(database)
    timers = TimerJob.objects.using(database).all()
    executing = timers.filter(state=State.EXECUTING).values("pk")
    unsettled = Q(state__in=(*PENDING, State.FAILED))
    while ended := list(records.exclude(job_id__in=executing)[:BATCH]):
        chain_ids = [record.chain_id for record in ended if record.chain_id]
        reached = timers.filter(
            Q(pk__in=[record.job_id for record in ended]) | Q(chain_id__in=chain_ids)
        )
        with transaction.atomic(database):
            reached.filter(unsettled)._mark_cancelled(skip_locked=True)
            # In one query, so that a chain that passes to its next timer meanwhile is still seen.
            live = reached.filter(unsettled | Q(state=State.EXECUTING))
            needed = list(live.values_list("pk", "chain_id"))
            used = (
                records.filter(pk__in=[record.pk for record in ended])
                .exclude(job_id__in=[pk for pk, _ in needed])
                .exclude(chain_id__in=[chain_id for _, chain_id in needed if chain_id])
            )
            deleted, _ = records.filter(pk__in=used.select_for_update(skip_locked=True)).delete()
        if deleted < BATCH:
            return
