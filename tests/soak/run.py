import random
import time
from collections import Counter
from contextlib import contextmanager, suppress

import psutil
from django.db import connection
from django.db.models import Count

from statichart_timers.models import TimerJob
from tests.apps.purchases.models import Parcel, Purchase, Visit
from tests.apps.sagas import books
from tests.apps.sagas.models import Saga
from tests.apps.soak.models import Booking, Feed, Piece, Reading, Run, Voucher
from tests.support.timers import in_thread
from tests.support.waiting import wait_until

from . import CLUSTERS
from .audit import audit
from .bulk import BulkCaller
from .faults import DECK, WHILE_IDLE, Fleet
from .long_work import LongWorkCaller, wrongs_of_limits
from .sagas import SagaCaller
from .series import SeriesCaller
from .tasks import TaskCaller, end_periodic_job, wrongs_of_tasks
from .workflows import WorkflowCaller
from .workload import Workload


def run(postgresql, pgbouncer, *, timers, bulk, sagas, faults, minutes, seed):
    """Return whether the audit found nothing."""
    began, soak = time.monotonic(), Soak(timers, bulk, sagas, seed)
    with Fleet(postgresql, pgbouncer) as fleet:
        with soak.calling():
            injected = soak.inject(fleet, faults, until=began + 60 * minutes)
        fleet.probe(CLUSTERS)
        soak.series.finish()
        wrongs = end_periodic_job()
        # What is still unfinished after this counts as lost.
        _await_none(TimerJob.objects.filter(finished_at=None), timeout=120)

    wrongs |= audit(soak.single.committed_at) | {"waited for a restart": fleet.stalled}
    wrongs |= wrongs_of_limits(soak.long_work.notes) | wrongs_of_tasks() | books.wrongs()
    tally = sum((caller.tally for caller in soak.callers), Counter())
    print(f"\nSeed {seed}, {time.monotonic() - began:.0f} s.")
    _show(f"{injected.total()} faults", injected)
    _show("Callers", tally)
    _show_timers()
    _show("Audit", {name: len(ids) for name, ids in wrongs.items()})
    for name, ids in wrongs.items():
        if ids:
            print(f"FAILED, {name}: {ids[:10]}")
    return not any(wrongs.values()) and not tally["deadlocks"]


class Soak:
    def __init__(self, timers, bulk, sagas, seed):
        self._seed = seed
        self.single, self.bulk, self.series = Workload(timers), BulkCaller(bulk), SeriesCaller()
        self.long_work = LongWorkCaller()
        self.callers = [self.single, self.bulk, self.series, self.long_work, WorkflowCaller()]
        self.sagas = SagaCaller(sagas)
        self.callers += [TaskCaller(), self.sagas]
        self._threads = []

    @contextmanager
    def calling(self):
        # The single calls get two threads, so that they race each other too. Sagas get three.
        for number, caller in enumerate([self.single, *self.callers, self.sagas, self.sagas]):
            self._threads.append(in_thread(caller.call_until_stopped, f"{self._seed}/{number}"))
        try:
            yield
        finally:
            for caller in self.callers:
                caller.stopping = True
        for thread in self._threads:
            thread.result()

    def inject(self, fleet, faults, until):
        """The deck of faults, shuffled again and again, and spread over the workload."""
        injected, deck, chance = Counter(), [], random.Random(self._seed)
        began = time.monotonic()
        while injected.total() < faults and not fleet.stalled and time.monotonic() < until:
            if any(thread.done() for thread in self._threads):
                break
            time.sleep(chance.uniform(0.1, 0.5))
            self._await_share((injected.total() + 1) / faults)
            deck = deck or chance.sample(DECK, len(DECK))
            fault = deck.pop()
            fleet.await_starts()
            if fault in WHILE_IDLE:
                self._pause(True)
                _await_none(TimerJob.objects.overdue(), timeout=10)
            with suppress(psutil.NoSuchProcess):  # it was gone already, so this does not count
                fault(fleet, chance.randrange(len(fleet.clusters)), chance)
                injected[fault.__name__.replace("_", " ")] += 1
            self._pause(False)
            timers = len(self.single.committed_at) + self.bulk.armed
            seconds = time.monotonic() - began
            print(f"{seconds:5.0f} s {timers:>8} timers: {fault.__name__}", flush=True)
        return injected

    def _await_share(self, share):
        """Until so much of the timers has been set, unless the callers are held up for long."""
        self.single.share = self.bulk.share = self.sagas.share = share
        give_up_at = time.monotonic() + 30
        while time.monotonic() < give_up_at and (
            len(self.single.committed_at) < self.single.wanted * share
            or self.bulk.armed < self.bulk.wanted * share
            or self.sagas.started < self.sagas.wanted * share
        ):
            time.sleep(0.05)

    def _pause(self, pausing):
        for caller in self.callers:
            caller.pausing = pausing


def _await_none(timers, timeout):
    connection.close()
    with suppress(AssertionError):
        wait_until(lambda: not timers.exists(), timeout, every=0.1)


def _show_timers():
    timers = TimerJob.objects.exclude(queue__in=CLUSTERS)
    states = dict(timers.values_list("state").annotate(Count("pk")))
    _show(f"{sum(states.values())} timers", states)
    for title, model in ("Set singly", Booking), ("Set in bulk", Voucher):
        revoked = model.objects.filter(revoked=True).count()
        print(f"{title}: {model.objects.count()}, of which {revoked} were revoked")
    handed_over = Reading.objects.filter(due_at=None).count()
    print(
        f"Series: {Run.objects.count()}, with {Reading.objects.count()} occurrences, "
        f"of which {handed_over} failed and were handed over"
    )
    interrupted = Visit.objects.filter(was_interrupted=True).count()
    print(
        f"Workflows: {Purchase.objects.count()}, with {Parcel.objects.count()} children and "
        f"{Visit.objects.count()} visits, of which {interrupted} were interrupted"
    )
    ends = dict(Saga.objects.values_list("chart_states").annotate(Count("pk")))
    _show(f"{sum(ends.values())} sagas", ends)
    print(f"Long functions: {Feed.objects.count()}, with {Piece.objects.count()} checkpoints")
    print(f"Calls under a limit: {timers.filter(delivery='gateway').count()}")
    for title, kind in ("Tasks", "task"), ("Runs of a periodic job", "periodic"):
        print(f"{title}: {timers.filter(kind=kind, state='delivered').count()}")
    print(f"Rescued: {timers.filter(last_error__startswith='WorkerLost').count()}")


def _show(title, figures):
    print(f"{title}: " + ", ".join(f"{name} {count}" for name, count in sorted(figures.items())))
