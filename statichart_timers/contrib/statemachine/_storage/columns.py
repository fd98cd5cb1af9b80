"""The columns that hold a machine, and the edits of a row's other fields."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from django.db import connections, models

from . import queries
from .snapshots import copy_of, is_edited, is_expression, snapshot

if TYPE_CHECKING:
    _TextField = models.TextField[str, str]
else:
    _TextField = models.TextField


class Columns(NamedTuple):
    chart_states: str
    chart_status: str
    chart_data: str


class _Loaded:
    """Answers the query of `refresh_from_db` with a row that is in memory."""

    def __init__(self, row: models.Model) -> None:
        self._row = row

    def filter(self, *_: object, **__: object) -> Self:
        return self

    using = only = filter

    def get(self) -> models.Model:
        return self._row


class MachineField(_TextField):
    """`save()` leaves it as it is in the database, so a stale instance cannot rewind a machine."""

    def pre_save(self, model_instance: models.Model, add: bool) -> Any:
        if not isinstance(model_instance, TracksEdits):
            # django-simple-history copies the field to a model of its own, where it is plain text.
            return super().pre_save(model_instance, add)
        if not add:
            is_stored = model_instance._saves_machine
            return getattr(model_instance, self.attname) if is_stored else models.F(self.attname)
        if self.attname == "chart_data":
            model_instance._note_stored(None)  # bulk_create() calls no other method of the row
        # A copy of a row has none of its timers, so it gets a machine of its own.
        setattr(model_instance, self.attname, "")
        return ""

    def deconstruct(self) -> Any:
        """To migrations it is plain text, which a data migration can rewrite."""
        name, _, args, kwargs = super().deconstruct()
        return name, "django.db.models.TextField", args, kwargs


class TracksEdits(models.Model):
    """Knows which fields were edited since the instance was last loaded or saved."""

    _as_stored: dict[str, Any] | None = None  # a snapshot of each loaded field
    _saves_machine = False  # only a step sets it
    _unlocked_pk: Any = None  # it was given to an invoked function, and steps go on meanwhile
    _may_be_stale = False  # a query has run that may have changed the locked row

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
        super().refresh_from_db(using, fields, vars(self).pop("_refresh_with", from_queryset))
        self._note_stored(fields)

    def _refresh_from(self, row: Self, database: str, *, is_current: bool) -> None:
        """A model's own `refresh_from_db` runs either way, since it may drop what it has cached."""
        if is_current:
            self._refresh_with = _Loaded(row)
        try:
            self.refresh_from_db(database)
        finally:
            vars(self).pop("_refresh_with", None)

    def _is_current(self, loaded: object) -> bool:
        """Whether it holds just what the database does. That may round or derive a saved value."""
        is_derived = any(field.generated for field in self._meta.concrete_fields)
        return self._as_stored == loaded and not (self._may_be_stale or is_derived)

    @contextmanager
    def _watching_queries(self, database: str, expected: int = 0) -> Iterator[None]:
        counter = count(1)

        def watch(execute: Callable[..., Any], *arguments: Any) -> Any:
            self._may_be_stale |= next(counter) > expected
            return execute(*arguments)

        with connections[database].execute_wrapper(watch):
            yield

    @contextmanager
    def _not_watching(self) -> Iterator[None]:
        """For queries on timers alone, which cannot change the row."""
        was_stale = self._may_be_stale
        yield
        self._may_be_stale = was_stale

    def _do_update(
        self,
        base_qs: Any,
        using: Any,
        pk_val: Any,
        values: Any,
        update_fields: Any,
        *rest: Any,
        **options: Any,
    ) -> Any:
        """Write only the edits: a step need not write more, and an invoked function must not."""
        is_unlocked = self._unlocked_pk is not None and self._unlocked_pk == self.pk
        if self._saves_machine or (is_unlocked and update_fields is None):
            stored = self._as_stored or {}
            values = [
                (field, model, value)
                for field, model, value in values
                if field.attname not in stored or is_edited(field, stored[field.attname], value)
            ]
        if self._saves_machine and queries.write(self, using, [(f, v) for f, _, v in values]):
            return [()]  # one row was updated, and it returns no field
        done = super()._do_update(base_qs, using, pk_val, values, update_fields, *rest, **options)
        if is_unlocked and not done:  # Django would insert it, and its machine would start again
            raise self.DoesNotExist(f"{self._meta.label} {self.pk!r} has been deleted.")
        return done

    def _edits(self) -> dict[str, Any]:
        """The edited values, by the fields' attribute names."""
        if (stored := self._as_stored) is None:  # built by hand: its defaults are not edits
            return {}
        # A related object that was saved after it was assigned has a key only now.
        self._prepare_related_fields_for_save("save")  # type: ignore[attr-defined]
        return {
            field.attname: value
            for field, value in self._loaded_values().items()
            if field.attname not in stored or is_edited(field, stored[field.attname], value)
        }

    def _apply_edits(self, database: str, edits: dict[str, Any]) -> None:
        """Take another instance's edits. The row is locked, and an `F()` becomes its value."""
        # Copies, so that a step that fails leaves the other instance as it was.
        vars(self).update({name: copy_of(value) for name, value in edits.items()})
        if computed := {name: value for name, value in edits.items() if is_expression(value)}:
            self._this_row(database).update(**computed)
            super().refresh_from_db(database, list(computed))  # not noted: they are still edits

    def _reload_unedited(self, database: str) -> None:
        """Take what an `update()` has written meanwhile, so that a `save()` does not undo it."""
        edits, stored = self._edits(), self._as_stored or {}
        for field, value in self._this_row(database).get()._loaded_values().items():
            name = field.attname
            if name in stored and name not in edits and is_edited(field, stored[name], value):
                setattr(self, name, value)

    def _this_row(self, database: str) -> "models.QuerySet[Self]":
        return type(self)._base_manager.using(database).filter(pk=self.pk)

    def _note_stored(self, names: Iterable[str] | None) -> None:
        """These fields, or all of them, now hold what the database holds."""
        wanted = None if names is None else set(names)
        self._as_stored = (self._as_stored or {}) | {
            field.attname: snapshot(value)
            for field, value in self._loaded_values().items()
            if wanted is None or field.name in wanted or field.attname in wanted
        }

    def _loaded_values(self) -> "dict[models.Field[Any, Any], Any]":
        values = vars(self)
        return {
            field: values[field.attname] for field in self._own_fields() if field.attname in values
        }

    @classmethod
    @lru_cache(maxsize=256)
    def _own_fields(cls) -> "list[models.Field[Any, Any]]":
        """The fields that `save()` can update, without the machine's."""
        return [
            field
            for field in cls._meta.concrete_fields
            if not (field.primary_key or field.generated or isinstance(field, MachineField))
            and field not in cls._meta.pk_fields
        ]
