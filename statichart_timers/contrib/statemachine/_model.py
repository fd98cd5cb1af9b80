"""A row that holds one machine."""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import timedelta
from enum import Enum
from typing import Any, ClassVar, Self, TypeVar
from uuid import UUID

from asgiref.sync import sync_to_async
from django.core import checks
from django.db import models, router, transaction
from django.db.models.signals import class_prepared, post_delete, post_save, pre_delete, pre_save
from django.dispatch import receiver
from django.utils.translation import gettext_lazy as _
from statemachine import State

from statichart_timers import Discarded, Event, Retry, Snooze
from statichart_timers.models import TimerHost

from .._internals import handlers_of, renaming
from . import _checks
from ._enums import ActiveStates, event_name, ids_of
from ._errors import ChartError, EndlessChart, Snoozed, UnhandledFailure
from ._invocations import (
    deleting,
    failed,
    fan_out,  # noqa: F401 (it registers its kind of timer)
    messages,
)
from ._invocations.family import Birth
from ._invocations.invocable import Invocable
from ._queryset import ChartQuerySet
from ._readers import ChartSource, read_chart
from ._repair.mending import mend
from ._step import Step, running_step, take_step
from ._storage import history, queries
from ._storage.chart_data import read_data
from ._storage.columns import Columns, MachineField, TracksEdits
from ._storage.reencrypting import reencrypt_rows
from ._storage.renaming import move_addresses, move_relatives
from ._storage.variables import NotesAssignments

_Result = TypeVar("_Result")


class ChartModel(TimerHost, NotesAssignments, TracksEdits):
    """Each row holds one machine of `chart`, whose delayed sends are the row's timers."""

    chart: ClassVar[ChartSource | None] = None
    chart_trusted: ClassVar[bool] = False
    #: What an SCXML chart may name in `<invoke type="python" src="...">`.
    chart_invokes: ClassVar[Mapping[str, Invocable]] = {}
    #: The posted events that are kept until a state takes them.
    chart_defer: ClassVar[Collection[str | Enum]] = ()
    #: How long to keep the steps that `chart_steps()` lists, such as "90d".
    chart_history: ClassVar[str | timedelta | None] = None

    # All are empty until the machine has started.
    chart_states = MachineField(_("active states"), default="", editable=False)
    chart_status = MachineField(_("machine status"), default="", editable=False)
    chart_data = MachineField(_("machine data"), default="", editable=False)

    objects = ChartQuerySet.as_manager()

    _timer_check = f"{__package__}._unserved.ChartCheck"
    _timer_backfill = f"{__package__}._repair.backfill.Backfill"
    _timer_kinds_below = ("invocation", "each", "undo", "wait")
    _timer_pages = f"{__package__}._admin.pages.ChartPages"

    _first_context: Any = None  # the `caller_context` of a save that is under way
    _chart_birth: Birth | None = None  # for the first step of a child
    _chart_is_new = False  # its step is the first, and runs within another instance's save()
    _chart_storing = False  # its step is calling save()
    #: A chart's `on="delete"`, `cond="check"` or event "timer" must not find these on the row.
    _no_callbacks: ClassVar[frozenset[str]]

    class Meta:
        abstract = True

    def save(self, *, caller_context: Any = None, **options: Any) -> None:
        """Save all but the machine, and start the machine if there is none yet."""
        database = options.get("using") or router.db_for_write(type(self), instance=self)
        self._first_context = caller_context
        try:
            with transaction.atomic(database, savepoint=not self._chart_storing):
                super().save(**options)  # which calls `_after_save` through `post_save`
                if not post_save.has_listeners(type(self)):  # a test's factory has muted it
                    self._after_save(database, options.get("update_fields"))
        finally:
            vars(self).pop("_first_context", None)

    def save_base(self, *args: Any, **options: Any) -> None:
        if not (self._chart_storing and self._chart_is_new):
            super().save_base(*args, **options)
            return
        # The caller's own `post_save` is still on its way to the receivers. A second one would
        # reach them first, and report a change to a row that they have not heard of.
        database, names = options["using"], options["update_fields"]
        pre_save.send(type(self), instance=self, raw=False, using=database, update_fields=names)
        fields = [field for field in self._meta.concrete_fields if field.name in names]
        self._this_row(database).update(**{f.attname: f.pre_save(self, False) for f in fields})

    save_base.alters_data = True  # type: ignore[attr-defined]

    def delete(self, using: Any = None, *args: Any, **options: Any) -> Any:
        """Lock the row first, so that no step adds a child after Django has listed them."""
        database = using or router.db_for_write(type(self), instance=self)
        with transaction.atomic(database):
            if self._chart_may_invoke() and not running_step(self, database):
                vars(self).update(self._locked_row(database).values(*Columns._fields).first() or {})
            return super().delete(using, *args, **options)

    def get_chart(self) -> ChartSource | None:
        """Override it for a chart per row."""
        return type(self).chart

    @property
    def active_states(self) -> frozenset[str]:
        """The ids of the active states. `in` also takes a `State` or an enum member."""
        return ActiveStates(self.chart_states.split(), self.get_chart)

    @property
    def datamodel(self) -> dict[str, Any]:
        """A copy of the chart's variables."""
        return read_data(self.timer_scope, self.chart_data).datamodel()

    def timer_status(self) -> str:
        """`"active"`, or `"done"` once the machine has ended."""
        return self.chart_status or "active"

    def send(
        self, event: str | Enum, /, *args: Any, caller_context: Any = None, **kwargs: Any
    ) -> bool:
        """Take one step, in one transaction, and return whether a transition was taken."""

        def send(step: Step) -> bool:
            return step.run.send(event, args, kwargs, caller_context)

        database = router.db_for_write(type(self), instance=self)
        # In a callback, join the running step, which would overwrite a separate one.
        if running := running_step(self, database):
            return send(running)
        return self._lock_and_step(database, send, caller_context)

    async def asend(self, event: str | Enum, /, *args: Any, **kwargs: Any) -> bool:
        """`send`, for async code."""
        return await sync_to_async(self.send)(event, *args, **kwargs)

    send.alters_data = asend.alters_data = True  # type: ignore[attr-defined]

    def chart_post(
        self,
        event: str | Enum,
        /,
        *,
        caller_context: Any = None,
        dedup_key: str | int | UUID | None = None,
        **data: Any,
    ) -> None:
        """Store an event for the machine, in your transaction, without waiting for the row's lock.

        A worker takes the step. `data` is plain data, and its callbacks get it as keywords. A
        second post of this event with the same `dedup_key` is dropped.
        """
        chart = read_chart(self.get_chart(), self.chart_trusted)
        name = event_name(event, chart.declared)
        if isinstance(name, str) and name and not chart.knows_event(name):
            raise ChartError(f"{chart.name} has no transition for {str(name)!r}, in any state.")
        messages.post(self, name, messages.Route(), (), data, caller_context, dedup_key)

    async def chart_apost(self, event: str | Enum, /, **data: Any) -> None:
        """`chart_post`, for async code."""
        await sync_to_async(self.chart_post)(event, **data)

    chart_post.alters_data = chart_apost.alters_data = True  # type: ignore[attr-defined]

    def chart_retry(self, *, caller_context: Any = None) -> int:
        """Set going each invocation that the row is stuck on, and return how many.

        A function that has failed or was cancelled is called again, under the same idempotency
        key. What is missing is started, and what the chart no longer invokes is stopped.
        """
        return self._chart_mend(caller_context, retries=True)

    def chart_move(self, state: State | Enum | str, /, *, caller_context: Any = None) -> None:
        """Leave the active states and enter this one, as a transition would.

        Other regions of an active parallel state go on as they are.
        """
        chart = read_chart(self.get_chart(), self.chart_trusted)
        ids = ids_of(state, chart.declared) if isinstance(state, State | Enum | str) else ()
        if (target := next((each for each in ids if each in chart.states), None)) is None:
            raise ChartError(f"{chart.name} has no state {state!r}. It has {list(chart.states)}.")
        self._intervene(lambda _: None, caller_context, "move", target)

    async def chart_aretry(self, **options: Any) -> int:
        """`chart_retry`, for async code."""
        return await sync_to_async(self.chart_retry)(**options)

    async def chart_amove(self, state: State | Enum | str, /, **options: Any) -> None:
        """`chart_move`, for async code."""
        await sync_to_async(self.chart_move)(state, **options)

    chart_retry.alters_data = chart_aretry.alters_data = True  # type: ignore[attr-defined]
    chart_move.alters_data = chart_amove.alters_data = True  # type: ignore[attr-defined]

    def chart_steps(self) -> list[history.ChartStep]:
        """The steps that `chart_history` has kept, oldest first. They hold no event data."""
        return history.steps_of(self)

    def on_timer(self, event: Event) -> Any:
        """Call the event's `@timer_handler` if there is one, and otherwise take a step."""
        route = messages.route_of(event.data)
        if route is None and event.name in handlers_of(type(self)):
            return super().on_timer(event)

        def receive(step: Step) -> Discarded | Snooze | None:
            return messages.receive(step.run, event)

        database = router.db_for_write(type(self), instance=self)
        try:
            hops = messages.counting_hops(self.timer_scope, event.name, route)
            with hops, transaction.atomic(database):
                cause = history.cause_of(event)
                return take_step(self, database, receive, cause, event.caller_context)
        except Snoozed as snoozed:
            return snoozed.answer
        except UnhandledFailure as error:
            return failed.leave_unhandled(self, error)

    @classmethod
    def check(cls, **kwargs: Any) -> list[checks.CheckMessage]:
        return [*super().check(**kwargs), *_checks.check_model(cls, cls._no_callbacks)]

    @classmethod
    def _timer_retry(cls, event: str) -> Retry | None:
        return super()._timer_retry(event) or Retry(give_up_on=(EndlessChart, UnhandledFailure))

    @classmethod
    def _timer_joins_batches(cls) -> bool:
        return not cls._chart_may_invoke()  # a step locks the rows of its children

    _timer_reencrypt = classmethod(reencrypt_rows)  # `reencrypt` calls it

    def _chart_owner_row(self) -> "ChartModel":
        """The row that invoked functions get."""
        return self

    @classmethod
    def _has_chart_per_row(cls) -> bool:
        return cls.get_chart is not ChartModel.get_chart

    @classmethod
    def _chart_may_invoke(cls) -> bool:
        try:
            return (
                cls._has_chart_per_row() or read_chart(cls.chart, cls.chart_trusted).has_invocations
            )
        except ChartError:
            return True

    def _chart_end_invocation(self, visit: str, caller_context: Any) -> None:
        """Its parent no longer waits for it. End the machine if it still runs."""

        def halt(step: Step) -> None:
            parent = step.run.machine.parent
            # Another row may have taken a deleted child's primary key.
            step.family.must_halt = bool(parent and parent.visit == visit)

        database = self._state.db or ""
        if running := running_step(self, database):
            halt(running)
        elif self.chart_status == "active" and (row := self._locked_row(database).first()):
            take_step(row, database, halt, "parent", caller_context)

    def _chart_mend(self, caller_context: Any, *, retries: bool) -> int:
        def action(step: Step) -> int:
            return mend(step.run, step.family, caller_context, retries=retries)

        return self._intervene(action, caller_context, "retry" if retries else "move")

    def _intervene(
        self,
        action: Callable[[Step], _Result],
        caller_context: Any,
        cause: history.Cause,
        move_to: str | None = None,
    ) -> _Result:
        database = router.db_for_write(type(self), instance=self)
        if running_step(self, database):
            raise ChartError(
                f"A callback of {self.timer_scope!r} calls chart_move() or chart_retry(), within "
                "that row's own step. Send an event that a transition takes."
            )
        return self._lock_and_step(database, action, caller_context, cause=cause, move_to=move_to)

    def _locked_row(self, database: str) -> models.QuerySet[Self]:
        return queries.for_update(self._this_row(database))

    def _after_save(self, database: str, update_fields: Iterable[str] | None) -> None:
        self._note_stored(update_fields)
        if self._chart_storing or running_step(self, database):
            return
        # The instance may be stale, and receivers such as django-simple-history record it.
        for stored in self._this_row(database).values(*Columns._fields):
            vars(self).update(stored)
        if not self.chart_status:
            self._lock_and_step(database, lambda _: False, self._first_context, in_save=True)

    def _lock_and_step(
        self,
        database: str,
        action: Callable[[Step], _Result],
        caller_context: Any,
        *,
        in_save: bool = False,
        cause: history.Cause = "send",
        move_to: str | None = None,
    ) -> _Result:
        """Step on the row as it is now, plus this instance's edits, and refresh this instance."""
        with transaction.atomic(database):
            row = queries.lock(self, database)
            loaded = row._as_stored
            row._chart_is_new, birth = in_save, vars(self).pop("_chart_birth", None)
            # During save(), `update_fields` excluded these edits, so leave them unsaved.
            if not in_save:
                row._apply_edits(database, self._edits())
            result = take_step(row, database, action, cause, caller_context, birth, move_to)
            if row.pk is not None:
                self._refresh_from(row, database, is_current=row._is_current(loaded))
        return result

    def _machine_columns(self) -> Columns:
        return Columns(self.chart_states, self.chart_status, self.chart_data)

    def _store_machine(self, database: str, columns: Columns) -> None:
        """Write the machine, and call `save()` with every field: it may derive any of them."""
        if self._may_be_stale:  # a callback may have called update()
            self._reload_unedited(database)
        vars(self).update(columns._asdict())
        # Code that runs before the write may send to the row, or choose not to save it at all.
        model = type(self)
        is_plain = model.save is ChartModel.save and not pre_save.has_listeners(model)
        if not is_plain:
            self._this_row(database).update(**columns._asdict())
        names = [*Columns._fields, *(field.name for field in self._own_fields())]
        self._chart_storing, self._saves_machine = True, is_plain
        try:
            with self._watching_queries(database, expected=1):
                self.save(using=database, update_fields=names)
        finally:
            self._chart_storing = self._saves_machine = False


@receiver(post_save)
def _on_post_save(*, instance: Any, raw: bool, using: str, update_fields: Any, **_: Any) -> None:
    """Connected before any chart model exists, and so called before the receivers of one.

    They find the machine started, and a `send` of theirs does not apply an `F()` a second time.
    """
    if not isinstance(instance, ChartModel):
        return
    if raw:
        instance._note_stored(update_fields)
    else:
        instance._after_save(using, update_fields)


@receiver(class_prepared)
def _on_class_prepared(sender: type[models.Model], **_: Any) -> None:
    """For each model by itself: a receiver for all would slow down the deletion of every other."""
    if issubclass(sender, ChartModel):
        pre_delete.connect(deleting.end_family, sender=sender)
        post_delete.connect(deleting.delete_latecomers, sender=sender)
        post_delete.connect(history.forget, sender=sender)


renaming.model_renamed.connect(move_relatives)
renaming.scopes_moved.connect(move_addresses)

ChartModel._no_callbacks = frozenset(dir(ChartModel))
