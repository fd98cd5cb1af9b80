"""The ways to run what was claimed. Each gives `Attempt`s, which `fire` records in one way."""

from ...models import TimerJob
from .batch import BatchSizes, deliver_batch
from .single import Attempt, Deliverer

__all__ = ["Attempt", "BatchSizes", "Deliverer", "run"]


def run(deliverer: Deliverer, jobs: list[TimerJob], sizes: BatchSizes) -> list[Attempt]:
    if len(jobs) > 1:
        return deliver_batch(deliverer, jobs, sizes)
    return [deliverer.one(jobs[0])]
