"""Periodic jobs: series that are declared in code, one for the whole site."""

import inspect
import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import cache, update_wrapper
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar
from zoneinfo import ZoneInfo

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.utils.module_loading import module_has_submodule

from .._core.durations import Duration, parse_duration
from .._core.errors import CorruptPayload, InvalidTimer
from .._core.limits import MAX_CALLER_ORDINAL, checked_name
from .._core.log import logger
from .._core.options import Options
from .._core.retry import Failure, Retry
from .._functions import path_of
from .._store import clock, store_for
from .._store.base import NewTimer
from ..schedules import Cron, Every
from ..schedules._series import Series, next_occurrence
from ..schedules._stored import anchored, to_data

if TYPE_CHECKING:
    from ..models import TimerJob, TimerQuerySet

_OnFailure = TypeVar("_OnFailure", bound=Callable[[Failure], object])

_SEND_ID = "periodic"
_registry: dict[str, "PeriodicJob"] = {}


class PeriodicJob:
    """What `@periodic` makes of a function. Calling it calls the function."""

    def __init__(
        self, function: Callable[[], object], name: str, rule: Cron | Every, options: Options
    ) -> None:
        update_wrapper(self, function)
        self._function, self._options = function, options
        self._on_failure: Callable[[Failure], object] | None = None
        #: What its timers store as their event: the `name=`, or else its dotted path.
        self.name = name
        self.rule = rule
        #: The scope of its timers.
        self.scope = checked_name("name", f"periodic:{name}")

    def __call__(self) -> Any:
        return self._function()

    def __repr__(self) -> str:
        return f"<periodic job {self.name!r}>"

    def on_failure(self, handler: _OnFailure) -> _OnFailure:
        """Decorate a function `(failure)`. It runs when a run of the job has failed for good."""
        self._on_failure = handler
        return handler

    def start(self) -> None:
        """Store its series, or give the stored one today's rule and options.

        A cluster does this when it starts. Call it in a test, to have `TimerClock` run the job.
        """
        from ..models import TimerJob
        from ..models._timing import Timing

        with transaction.atomic(TimerJob.objects.db):
            for newest in self._live()._newest_in_chains():
                for job in newest.filter(finished_at=None):
                    newest.filter(pk=job.pk).update(**self._changes(job))
                    return
            # Clusters that come here together replace each other's timer, so one is left.
            TimerJob.objects._arm(self._new_timer(), Timing(every=self.rule), once=False)

    def run_now(self) -> "TimerJob":
        """Have it run once more, at once, and return that timer. The series stays as it is.

        If such a run is waiting already, that is returned. Two runs never overlap.
        """
        from ..models import TimerJob

        waiting = self._live().filter(chain_id=None, state="scheduled").first()
        ordinal = secrets.randbelow(MAX_CALLER_ORDINAL) + 1
        return waiting or TimerJob.objects._schedule(self._new_timer()._replace(ordinal=ordinal))

    def _live(self) -> "TimerQuerySet":
        from ..models import TimerJob
        from ..models._changes import CANCEL
        from ..models._queryset import under_key

        return TimerJob.objects.filter(under_key([self.scope], _SEND_ID), CANCEL.affected)

    def _new_timer(self) -> NewTimer:
        from ..models._arguments import timer_to_arm

        options = self._options
        timer = timer_to_arm(
            self.scope, self.name, _SEND_ID, delivery=options.delivery, kind="periodic"
        )
        return timer._replace(
            runner=options.runner(self._function), timeout=options.timeout or timer.timeout
        )

    def _changes(self, job: "TimerJob") -> dict[str, Any]:
        """In place, since `arm` would cancel a run that is due, executing or being retried."""
        timer, series = self._new_timer(), job._extras.series
        changes = {name: getattr(timer, name) for name in ("queue", "delivery", "timeout")}
        if series is None or to_data(self.rule) == _without_anchor(series):
            return changes
        now = store_for(job._state.db or "").now()
        if job.attempted_at or clock.to_utc(job.run_at) <= now:
            series = replace(series, rule=anchored(self.rule, min(series.occurrence, now)))
            if job.state == "executing":
                changes["resumed_at"] = now  # so its worker reads the series again
        else:
            rule = anchored(self.rule, now)
            first = next_occurrence(rule, None, now) or now
            series = Series(rule, None, first, series.number)
            changes.update(due_at=first, run_at=first)
        return {**changes, "extras": job._extras.with_series(series).stored}


def periodic(
    *,
    cron: str | None = None,
    tz: str | ZoneInfo | None = None,
    every: Duration | None = None,
    name: str | None = None,
    retry: Retry | None = None,
    delivery: str = "default",
    timeout: Duration | float | None = None,
    atomic: bool = True,
) -> Callable[[Callable[[], object]], PeriodicJob]:
    """Run a function with no arguments by a `cron` expression in `tz`, or `every` so often::

        @periodic(cron="@daily", tz="Europe/Paris")
        def clean_up(): ...

    An installed app's `models`, `timers` or `tasks` module has to define or import it. After an
    outage it runs once. The other arguments are those of `timer_function`.
    """
    if (cron is None) == (every is None):
        raise InvalidTimer("cron or every must be given, and not both.")
    if cron is None and tz is not None:
        raise InvalidTimer("tz is for cron. every is elapsed time, which has no time zone.")
    if every is not None:
        parse_duration(every, field="every")  # so that an error names this argument
    rule = Every(every, catch_up=False) if cron is None else Cron(cron, tz=tz, catch_up=False)
    options = Options(retry, timeout, atomic, delivery).checked()

    def decorate(function: Callable[[], object]) -> PeriodicJob:
        if hasattr(function, "enqueue"):
            raise InvalidTimer(
                "A @task cannot be @periodic. Leave @task out, or enqueue it from a periodic job."
            )
        path = path_of(function)
        try:
            inspect.signature(function).bind()
        except TypeError as error:
            raise InvalidTimer(f"{path} must be a function with no arguments: {error}.") from None
        stored = path if name is None else checked_name("name", name)
        if (other := _registry.get(stored)) and path_of(other._function) != path:
            raise InvalidTimer(f"name {stored!r} is taken by {path_of(other._function)}.")
        _registry[stored] = PeriodicJob(function, stored, rule, options)
        return _registry[stored]

    return decorate


def declared() -> dict[str, PeriodicJob]:
    """Every periodic job in today's code, by name."""
    _import_modules()
    return _registry


def find_job(name: str) -> PeriodicJob:
    if name not in declared():
        raise LookupError(
            f"No installed app's models, timers or tasks module has a @periodic job {name!r}. If "
            "it has moved, pass that as its name=. If it has gone, end its series: "
            f"timers_cancel --scope periodic:{name}"
        )
    return _registry[name]


def start_all() -> None:
    """A job that is set up wrongly keeps no other from starting. An outage raises."""
    for job in list(declared().values()):
        try:
            job.start()
        except (InvalidTimer, CorruptPayload, ImproperlyConfigured):
            logger.exception("The periodic job %r cannot be started.", job.name)


@cache
def _import_modules() -> None:
    """Not `autodiscover_modules`: one app's `tasks` may need a queue that is not installed."""
    for app in apps.get_app_configs():
        for name in "timers", "tasks":
            try:
                if module_has_submodule(app.module, name):
                    import_module(f"{app.name}.{name}")
            except Exception:
                logger.exception("Cannot look for periodic jobs in %s.%s.", app.name, name)


def _without_anchor(series: Series) -> dict[str, Any]:
    return {key: part for key, part in to_data(series.rule).items() if key != "anchor"}
