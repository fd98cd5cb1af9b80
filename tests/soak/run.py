import random
import time
from collections import Counter
from contextlib import suppress

import psutil
from django.db import connection
from django.db.models import Count

from statichart_timers.models import TimerJob
from tests.apps.soak.models import Booking
from tests.support.timers import in_thread
from tests.support.waiting import wait_until

from . import CLUSTERS, probes
from .audit import audit
from .faults import FAULTS, WHILE_IDLE, Fleet
from .workload import Workload

CALLERS = 2


def run(postgresql, pgbouncer, *, timers, faults, seed):
    """Return whether the audit found nothing."""
    began, workload = time.monotonic(), Workload()
    with Fleet(postgresql, pgbouncer) as fleet:
        callers = [in_thread(workload.call_until_stopped, f"{seed}/{n}") for n in range(CALLERS)]
        try:
            chance = random.Random(seed)
            injected, stalled = _inject(fleet, workload, callers, timers, faults, chance)
        finally:
            workload.stopping = True
        for caller in callers:
            caller.result()
        _await_idle(120)  # what is still unfinished counts as lost

    wrongs = audit(workload.committed_at) | {"waited for a restart": stalled}
    print(f"\nSeed {seed}, {time.monotonic() - began:.0f} s.")
    _show(f"{injected.total()} faults", injected)
    _show("Callers", workload.tally)
    states = dict(
        TimerJob.objects.filter(queue="timers").values_list("state").annotate(Count("pk"))
    )
    _show(f"{sum(states.values())} timers", states)
    revoked = Booking.objects.filter(revoked=True).count()
    print(f"Booked: {Booking.objects.count()}, of which {revoked} were cancelled or armed again")
    print(f"Rescued: {TimerJob.objects.filter(last_error__startswith='WorkerLost').count()}")
    _show("Audit", {name: len(ids) for name, ids in wrongs.items()})
    for name, ids in wrongs.items():
        if ids:
            print(f"FAILED, {name}: {ids[:10]}")
    return not any(wrongs.values()) and not workload.tally["deadlocks"]


def _await_idle(timeout):
    connection.close()
    with suppress(AssertionError):
        wait_until(lambda: not TimerJob.objects.filter(finished_at=None).exists(), timeout, 0.2)


def _inject(fleet, workload, callers, timers, faults, chance):
    """Each kind in turn, in a shuffled order, spread over the workload.

    Return their count by kind, and the clusters that did not go on by themselves after one.
    """
    injected, deck = Counter(), []
    while injected.total() < faults and not any(caller.done() for caller in callers):
        share = timers * (injected.total() + 1) / faults
        time.sleep(chance.uniform(0.5, 2))
        stalled_at = time.monotonic() + 30
        while len(workload.committed_at) < share and time.monotonic() < stalled_at:
            time.sleep(0.1)
        fleet.await_starts()
        deck = deck or chance.sample(FAULTS, len(FAULTS))
        fault = deck.pop()
        if fault in WHILE_IDLE:
            workload.pausing = True
            _await_idle(30)
        with suppress(psutil.NoSuchProcess):  # it was gone already, so this one does not count
            fault(fleet, chance.randrange(len(fleet.clusters)), chance)
            injected[fault.__name__.replace("_", " ")] += 1
        print(f"{len(workload.committed_at):>8} timers: {fault.__name__}", flush=True)
        workload.pausing = False
        fleet.await_starts()
        if stalled := probes.stalled(CLUSTERS):
            return injected, [f"{name}, after {fault.__name__}" for name in stalled]
    return injected, []


def _show(title, figures):
    print(f"{title}: " + ", ".join(f"{name} {count}" for name, count in sorted(figures.items())))
