"""Deleting a row ends its invocations, and fails its parent's."""

from typing import Any

from django.db.models.deletion import Collector

from statichart_timers import Failure

from .._step import running_step
from .._storage.chart_data import read_data
from .family import Family


def end_family(*, instance: Any, using: str, origin: Any = None, **_: Any) -> None:
    """A receiver of `pre_delete`, which Django sends inside the deletion's transaction."""
    if running := running_step(instance, using):
        family = running.family
    elif '"family"' in instance.chart_data or type(instance)._chart_may_invoke():
        if not isinstance(instance, getattr(origin, "model", type(origin))):
            _lock_ancestors(instance, using)
        row = instance._locked_row(using).first()  # the instance may be stale
        if row is None:
            return
        instance._chart_has_stepped = row.chart_data != instance.chart_data
        family = _family_of(row)
    else:
        return
    while family.machine.invocations:
        family.stop(family.machine.invocations.pop(0))
    family.end()
    if family.row.chart_status != "done":
        family.report_failure(Failure("ChildDeleted", f"{family.scope} was deleted.", 1))


def delete_latecomers(*, instance: Any, using: str, origin: Any = None, **_: Any) -> None:
    """A receiver of `post_delete`. Django lists what points at a row before anyone locks that.

    A step may have come in between, and added a child. Foreign keys are checked at the commit.
    """
    if vars(instance).pop("_chart_has_stepped", False):
        collector = Collector(using, origin)
        collector.collect([instance], keep_parents=True)
        collector.data[type(instance)].discard(instance)  # type: ignore[union-attr]
        collector.delete()


def _lock_ancestors(row: Any, database: str) -> None:
    """A cascade reaches a child before its parent, and a step locks them the other way round."""
    family = _family_of(row)
    if (link := family.machine.parent) and (parent := family.relative(link.scope)):
        _lock_ancestors(parent, database)
        parent._locked_row(database).first()


def _family_of(row: Any) -> Family:
    return Family(row, read_data(row.timer_scope, row.chart_data).machine)
