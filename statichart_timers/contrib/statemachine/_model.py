"""A row that holds one machine."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, ClassVar, Self, TypeVar

from asgiref.sync import sync_to_async
from django.core import checks
from django.db import models, router, transaction
from django.db.models import Q, Value
from django.db.models.functions import Concat, StrIndex
from django.db.models.lookups import GreaterThan
from django.db.models.signals import post_save
from django.dispatch import receiver
from django.utils.translation import gettext_lazy as _

from statichart_timers import Delivered, Discarded, Event, Snooze
from statichart_timers.models import TimerHost, TimerJob

from .._internals import handlers_of
from . import _checks, _effects
from ._chart_data import read_datamodel
from ._charts import Chart, chart_class
from ._columns import MachineField, TracksEdits
from ._machine import Machine
from ._stored import Columns, StoredMachine

_Row = TypeVar("_Row", bound="ChartModel")
_Action = Callable[[Machine], bool]

# The machines that are in a step further up the stack, by database and scope.
_stepping: ContextVar[tuple[tuple[tuple[str, str], Machine], ...]] = ContextVar(
    "stepping", default=()
)


class ChartQuerySet(models.QuerySet[_Row]):
    def in_state(self, state: str, *others: str) -> Self:
        """The rows in any of these states, each of which may be a compound one."""
        padded = Concat(Value(" "), "chart_states", Value(" "), output_field=models.TextField())
        # Not `contains`, which on SQLite ignores case.
        found = [
            GreaterThan(StrIndex(padded, Value(f" {getattr(each, 'id', each)} ")), 0)
            for each in (state, *others)
        ]
        return self.filter(Q(*found, _connector=Q.OR))


class ChartModel(TimerHost, TracksEdits):
    """Each row holds one machine of `chart`, whose delayed sends are the row's timers."""

    chart: ClassVar[Chart | None] = None
    chart_trusted: ClassVar[bool] = False
    timer_delivery: ClassVar[str] = "default"

    # All are empty until the machine has started.
    chart_states = MachineField(_("active states"), default="", editable=False)
    chart_status = MachineField(_("machine status"), default="", editable=False)
    chart_data = MachineField(_("machine data"), default="", editable=False)

    objects = ChartQuerySet.as_manager()

    _first_context: Any = None  # the `caller_context` of a save that is under way

    class Meta:
        abstract = True

    def save(self, *, caller_context: Any = None, **options: Any) -> None:
        """Save all but the machine, and start the machine if there is none yet."""
        database = options.get("using") or router.db_for_write(type(self), instance=self)
        self._first_context = caller_context
        try:
            with transaction.atomic(database):
                super().save(**options)  # which calls `_after_save` through `post_save`
                if not post_save.has_listeners(type(self)):  # a test's factory has muted it
                    self._after_save(database, options.get("update_fields"))
        finally:
            vars(self).pop("_first_context", None)

    def get_chart(self) -> Chart | None:
        """Override it for a chart per row."""
        return type(self).chart

    @property
    def active_states(self) -> frozenset[str]:
        return frozenset(self.chart_states.split())

    @property
    def datamodel(self) -> dict[str, Any]:
        """A copy of the chart's variables."""
        return read_datamodel(self.timer_scope, self.chart_data) if self.chart_data else {}

    def timer_status(self) -> str:
        return self.chart_status or "active"

    def send(self, event: str, /, *args: Any, caller_context: Any = None, **kwargs: Any) -> bool:
        """Take one step, in one transaction, and return whether a transition was taken."""

        def send(machine: Machine) -> bool:
            return machine.send(event, args, kwargs, caller_context)

        database = router.db_for_write(type(self), instance=self)
        # From a callback, a step of its own would be overwritten by the one that called it.
        if running := self._running_step(database):
            return send(running)
        return self._lock_and_step(database, send, caller_context)

    async def asend(self, event: str, /, *args: Any, **kwargs: Any) -> bool:
        return await sync_to_async(self.send)(event, *args, **kwargs)

    send.alters_data = asend.alters_data = True  # type: ignore[attr-defined]

    def on_timer(self, event: Event) -> Delivered | Discarded | Snooze | None:
        if event.name in handlers_of(type(self)):
            return super().on_timer(event)

        def fire(machine: Machine) -> bool:
            machine.fire(event)
            return True

        self._step(router.db_for_write(type(self), instance=self), fire, event.caller_context)
        return None

    @classmethod
    def check(cls, **kwargs: Any) -> list[checks.CheckMessage]:
        per_row = cls.get_chart is not ChartModel.get_chart
        return [*super().check(**kwargs), *_checks.check_model(cls, per_row, _NO_CALLBACKS)]

    def _after_save(self, database: str, update_fields: Iterable[str] | None) -> None:
        self._note_stored(update_fields)
        if not self.chart_status and not self._running_step(database):
            self._lock_and_step(database, lambda _: False, self._first_context, in_save=True)

    def _running_step(self, database: str) -> Machine | None:
        return dict(_stepping.get()).get((database, self.timer_scope))

    def _lock_and_step(
        self, database: str, action: _Action, caller_context: Any, *, in_save: bool = False
    ) -> bool:
        """Step on the row as it is now, plus this instance's edits, and refresh this instance."""
        no_key = transaction.get_connection(database).features.has_select_for_no_key_update
        rows = type(self)._base_manager.using(database)
        with transaction.atomic(database):
            row = rows.select_for_update(no_key=no_key).get(pk=self.pk)
            if not in_save:  # or else they are what its `update_fields` has left out
                row._apply_edits(database, self._edits())
            result = row._step(database, action, caller_context, in_save=in_save)
            if row.pk is not None:
                self.refresh_from_db(database)
        return result

    def _step(
        self, database: str, action: _Action, caller_context: Any, *, in_save: bool = False
    ) -> bool:
        """Restore or start the machine, act on it, and store it. The row is locked."""
        scope, timers = self.timer_scope, TimerJob.objects.db_manager(self.timers.all().db)
        chart = chart_class(self.get_chart(), self.chart_trusted)
        machine = StoredMachine(chart, scope, self, _NO_CALLBACKS)
        before = Columns(self.chart_states, self.chart_status, self.chart_data)
        # Timers on another database cannot commit with the row, but do roll back with it.
        with transaction.atomic(timers.db, savepoint=timers.db != database):
            outside = _stepping.set((*_stepping.get(), ((database, scope), machine)))
            try:
                if before.chart_status:
                    machine.restore(before)
                else:
                    machine.engine.progress.sends = _effects.take_over(timers, scope)
                    machine.start(caller_context)
                result = action(machine)
            finally:
                _stepping.reset(outside)
            if self.pk is not None:  # or else a callback has deleted the row
                after = machine.columns()
                _effects.carry_out(timers, scope, machine.take_effects(), self.timer_delivery)
                if after != before or self._edits():
                    self._store(database, after, in_save)
        return result

    def _store(self, database: str, columns: Columns, in_save: bool) -> None:
        """Write only what was changed, so that an `update()` made by a callback stands."""
        vars(self).update(values := columns._asdict())
        if in_save:  # whose `post_save` is still on its way to the host's receivers
            edits = self._edits()
            edited = [each for each in self._meta.fields if each.attname in edits]
            self._update(database, values | {f.attname: f.pre_save(self, False) for f in edited})
            return
        self._update(database, values)
        stamps = [each.name for each in self._meta.fields if getattr(each, "auto_now", False)]
        self.save(using=database, update_fields=[*Columns._fields, *self._edits(), *stamps])


@receiver(post_save)
def _on_post_save(*, instance: Any, raw: bool, using: str, update_fields: Any, **_: Any) -> None:
    """Connected before any chart model exists, and so called before the receivers of one.

    They find the machine started, and a `send` of theirs does not apply an `F()` a second time.
    """
    if isinstance(instance, ChartModel) and not raw:
        instance._after_save(using, update_fields)


# A chart's `on="delete"`, `cond="check"` or event "timer" must not find these on the row.
_NO_CALLBACKS = frozenset(dir(ChartModel))
