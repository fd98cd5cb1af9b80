"""Deleting a row ends its invocations, and fails its parent's."""

from typing import Any

from statichart_timers import Failure

from ._family import Family
from ._links import Links


def end_family(*, instance: Any, using: str, origin: Any = None, **_: Any) -> None:
    """A receiver of `pre_delete`, which Django sends inside the deletion's transaction."""
    if running := instance._running_step(using):
        family = running.engine.family
    elif '"family"' in instance.chart_data or type(instance)._chart_may_invoke():
        if not isinstance(instance, getattr(origin, "model", type(origin))):
            _lock_ancestors(instance, using)
        row = instance._locked_row(using).first()  # the instance may be stale
        if row is None:
            return
        family = Family(row, Links.from_column(row.timer_scope, row.chart_data))
    else:
        return
    family.end_all()
    if family.row.chart_status != "done":
        family.report_failure(Failure("ChildDeleted", f"{family.scope} was deleted.", 1))


def _lock_ancestors(row: Any, database: str) -> None:
    """A cascade reaches a child before its parent, and a step locks them the other way round."""
    family = Family(row, Links.from_column(row.timer_scope, row.chart_data))
    if family.links.parent and (parent := family.relative(family.links.parent.scope)):
        _lock_ancestors(parent, database)
        parent._locked_row(database).first()
