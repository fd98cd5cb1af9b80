"""What `save()` may write, and what a step has to."""

from collections.abc import Iterable
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self

from django.db import models

if TYPE_CHECKING:
    _TextField = models.TextField[str, str]
else:
    _TextField = models.TextField


class MachineField(_TextField):
    """`save()` leaves it as it is in the database, so a stale instance cannot rewind a machine."""

    def pre_save(self, model_instance: models.Model, add: bool) -> Any:
        if not add:
            return models.F(self.attname)
        # A copy of a row has none of its timers, so it gets a machine of its own.
        setattr(model_instance, self.attname, "")
        return ""

    def deconstruct(self) -> Any:
        """To migrations it is plain text, which a data migration can rewrite."""
        name, _, args, kwargs = super().deconstruct()
        return name, "django.db.models.TextField", args, kwargs


class TracksEdits(models.Model):
    """Knows which fields were changed since the instance last met the database."""

    _as_stored: dict[str, Any] | None = None

    class Meta:
        abstract = True

    @classmethod
    def from_db(cls, *args: Any, **kwargs: Any) -> Self:
        row = super().from_db(*args, **kwargs)
        row._note_stored(None)
        return row

    def refresh_from_db(
        self, using: str | None = None, fields: Any = None, from_queryset: Any = None
    ) -> None:
        super().refresh_from_db(using, fields, from_queryset)
        self._note_stored(fields)

    def _edits(self) -> dict[str, Any]:
        if (stored := self._as_stored) is None:  # it comes from `bulk_create`
            return {}
        return {
            name: value
            for name, value in self._loaded(None).items()
            if name not in stored or (value is not stored[name] and value != stored[name])
        }

    def _apply_edits(self, database: str, edits: dict[str, Any]) -> None:
        """Take another instance's edits. The row is locked, and an `F()` becomes its value."""
        vars(self).update(edits)
        if computed := {k: v for k, v in edits.items() if hasattr(v, "resolve_expression")}:
            self._update(database, computed)
            super().refresh_from_db(database, list(computed))  # not noted: they are still edits

    def _update(self, database: str, values: dict[str, Any]) -> None:
        type(self)._base_manager.using(database).filter(pk=self.pk).update(**values)

    def _note_stored(self, names: Iterable[str] | None) -> None:
        self._as_stored = (self._as_stored or {}) | {
            name: deepcopy(value) if isinstance(value, dict | list) else value
            for name, value in self._loaded(names).items()
        }

    def _loaded(self, names: Iterable[str] | None) -> dict[str, Any]:
        wanted = None if names is None else set(names)
        return {
            field.attname: vars(self)[field.attname]
            for field in self._meta.concrete_fields
            if field.attname in vars(self)
            and not (
                field in self._meta.pk_fields or field.generated or isinstance(field, MachineField)
            )
            and (wanted is None or {field.name, field.attname} & wanted)
        }
