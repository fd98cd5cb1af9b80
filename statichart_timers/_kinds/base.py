"""What the worker, the admin and `timers_check` ask of a timer's kind."""

from typing import Any, TypeVar

from django.db.models import Model
from django.utils.translation import gettext

from .._conf import Delivery
from .._core.delivery import Answer, DeliveryBackend
from .._core.effects import SendDelayed
from .._core.retry import Failure, Retry
from .._operating.findings import Findings, Group
from ..models import TimerJob

_Kind = TypeVar("_Kind", bound="Kind")
_kinds: dict[str, "Kind"] = {}


class Kind:
    """This base class also stands in for a kind that this process does not have."""

    name = ""
    #: What the model of its row has to be a subclass of.
    row_class: type = Model
    #: Whether a lost worker costs it no attempt at first, even if it ran in a transaction.
    is_spared_losses = False
    #: Whether it has a `report`.
    reports = False

    # How it runs. `ModelDelivery` passes its own calls on to the last four.

    def runner(self, job: TimerJob) -> str:
        """Where today's code wants it to run: see `_core/states.py`."""
        return job.runner

    def backend(self, delivery: Delivery) -> DeliveryBackend:
        return delivery.model_backend

    def joins_batches(self, scope: str) -> bool:
        """Whether it may share a transaction with other timers."""
        return False

    def deliver(
        self, scope: str, effect: SendDelayed, failure: Failure | None, database: str
    ) -> Answer:
        """Run the timer or, with a `failure`, its failure step. `database` is the timer's."""
        raise LookupError(
            "No installed app runs this kind of timer. Is it from a newer release, or is its "
            "app missing from INSTALLED_APPS?"
        )

    async def adeliver(self, scope: str, effect: SendDelayed, database: str) -> Answer:
        """`deliver`, on the event loop."""
        return self.deliver(scope, effect, None, database)

    def get_retry(self, scope: str, event: str) -> Retry | None:
        return None

    def has_failure_step(self, scope: str, event: str) -> bool:
        return False

    def result_after(self, job: TimerJob, error: BaseException) -> bytes | None:
        """What to keep as its `stored_result` after a failed attempt. This must not raise."""
        return None

    def report(self, job: TimerJob, error: BaseException | None) -> None:
        """Tell whoever listens of an attempt that has been recorded."""

    # How it is shown and checked.

    def row_scope(self, scope: str, event: str) -> str | None:
        """The scope of the row that it is for, if it is for one."""
        return None

    def title(self, job: TimerJob) -> str:
        """What a list calls it."""
        return str(job.event)

    def kept_until(self, job: TimerJob) -> str:
        """In words, if it is pending and waits for something other than its time."""
        return ""

    def why_put_back(self) -> str:
        """A sentence for a due timer whose last try ended with `RowIsLocked`."""
        return gettext("It is due, and waits for its row, which another transaction has locked.")

    def describe(self, job: TimerJob) -> list[tuple[str, object]]:
        """Labels and values that say what it is for."""
        return [(gettext("event"), job.event)]

    def check(self, group: Group, model: Any, findings: Findings) -> None:
        """Report these pending timers if today's code cannot run them. `model` is their row's."""
        findings.add_group("no_kind", group, name=group.kind)


def register_kind(kind: type[_Kind]) -> type[_Kind]:
    _kinds[kind.name] = kind()
    return kind


def kind_named(name: str) -> Kind:
    return _kinds.get(name) or Kind()


def kind_of(job: TimerJob | None) -> Kind:
    """With no timer, as when a test calls a backend itself, that is a handler."""
    return kind_named(job.kind if job else "handler")
