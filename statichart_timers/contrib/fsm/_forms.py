"""A form posts back the state and the dates that it showed, and a timer may have changed them."""

from datetime import UTC, datetime
from functools import partial
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext

from ._machine import Machine
from ._rows import TimedRow


def guard_form_fields(sender: type[models.Model], **_: Any) -> None:
    """A receiver of `class_prepared`."""
    if issubclass(sender, TimedRow):
        for field in Machine(sender).watched:
            vars(field)["formfield"] = partial(_formfield, field)


def _formfield(field: Any, **options: Any) -> Any:
    form_field = type(field).formfield(field, **options)
    if form_field is not None:
        form_field.show_hidden_initial = True  # so the form also posts what it showed
        form_field._clean_bound_field = partial(_clean, field)
    return form_field


def _clean(model_field: Any, bound: Any) -> Any:
    field, form, name = bound.field, bound.form, bound.html_initial_name
    value = type(field)._clean_bound_field(field, bound)
    row = getattr(form, "instance", None)
    if not isinstance(row, TimedRow) or row._state.adding or field.disabled:
        return value
    hidden = field.hidden_widget()
    if not hidden.value_omitted_from_data(form.data, form.files, name):
        shown = hidden.value_from_datadict(form.data, form.files, name)
        if _differs(field, form.get_initial_for_field(field, bound.name), shown):
            message = gettext("This has changed since you opened the page. Load the page again.")
            raise ValidationError(message, code="stale")
    # A widget drops the microseconds of a date, and that would count as a new date.
    date = getattr(row, model_field.name) if isinstance(model_field, models.DateTimeField) else None
    return date if date and date.replace(microsecond=0) == value else value


def _differs(field: Any, stored: Any, shown: Any) -> bool:
    # Dates are compared as the clock shows them: Django cannot read one in a repeated hour.
    if isinstance(stored, datetime) and timezone.is_aware(stored):
        stored = timezone.localtime(stored).replace(tzinfo=UTC)
    with timezone.override(UTC):
        return bool(field.has_changed(stored, shown))
