"""Rows that are in their table, but soft-deleted or otherwise hidden by the default manager."""

from functools import cache
from typing import Any, Literal

from django.conf import settings

from .._core.errors import HiddenRow
from .._core.overrides import is_overridden

HiddenRows = Literal["fire", "discard"]
CHOICE = (
    '"discard" if such a row has been removed, or to "fire" if it may still need its timers, as a '
    "draft does."
)

# Known by their names, since neither library need be installed.
_SAFEDELETE = "safedelete.models.SafeDeleteModel"
_MODEL_UTILS = "model_utils.models.SoftDeletableModel"
_THEIR_FILTERS = ("SafeDeleteManager.get_queryset", "SoftDeletableManagerMixin.get_queryset")


def status_of(row: Any, hidden_rows: HiddenRows | None = None) -> str:
    """`"active"`, or the word to discard its timer under. `hidden_rows` is a function's choice."""
    if hasattr(row, "timer_status") and (status := row.timer_status()) != "active":
        return status  # type: ignore[no-any-return]
    model: Any = type(row)
    choice = hidden_rows or getattr(model, "timer_hidden_rows", None)
    if choice == "fire" or not hasattr(model, "_meta"):  # a text key
        return "active"
    if (field := _deleted_field(model)) and getattr(row, field):
        return "deleted"
    must_look = hides_rows(model) and (choice or not is_overridden(model, "timer_status"))
    if not must_look or model._default_manager.using(row._state.db).filter(pk=row.pk).exists():
        return "active"
    if choice == "discard":
        return "hidden"
    raise HiddenRow(
        f"The default manager of {model._meta.label} hides this row. Set the function's "
        f"hidden_rows, or the model's timer_hidden_rows, to {CHOICE} Then retry the timer."
    )


@cache
def hides_rows(model: Any) -> bool:
    """Whether the default manager hides rows that a delivery finds, besides soft-deleted ones."""
    manager = model._default_manager
    if _deleted_field(model) and manager.get_queryset.__qualname__ in _THEIR_FILTERS:
        return False
    return _filters(manager) and not _filters(model._base_manager)


def _filters(manager: Any) -> bool:
    try:
        rows = manager.all()
        rows.query.get_compiler(rows.db)  # django-safedelete adds its filter only now
    except Exception:  # it may need a request, or a current tenant
        return False
    return bool(rows.query.where)


@cache
def _deleted_field(model: type) -> str | None:
    bases = {f"{base.__module__}.{base.__name__}" for base in model.__mro__}
    if _SAFEDELETE in bases:
        return getattr(settings, "SAFE_DELETE_FIELD_NAME", "deleted")
    return "is_removed" if _MODEL_UTILS in bases else None
