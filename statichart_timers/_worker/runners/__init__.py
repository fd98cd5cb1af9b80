"""The ways to run what was claimed: in the timer's transaction, in a batch, or under a lease.

Each gives `Attempt`s, which `results.record` writes. A lease is for the lanes of long functions.
"""

from ...models import TimerJob
from .batch import BatchSizes, deliver_batch
from .leased import THREADS, LongFunctions, run_here
from .single import Attempt, Deliverer, after_commit

__all__ = [
    "THREADS",
    "Attempt",
    "BatchSizes",
    "Deliverer",
    "LongFunctions",
    "after_commit",
    "run",
    "run_here",
]


def run(deliverer: Deliverer, jobs: list[TimerJob], sizes: BatchSizes) -> list[Attempt]:
    if len(jobs) > 1:
        return deliver_batch(deliverer, jobs, sizes)
    return [deliverer.one(jobs[0])]
