"""The operations that rename what timers hold."""

import re
from collections.abc import Iterator

from django.apps import apps
from django.db.migrations.state import ProjectState

from .._core.limits import checked_name
from .._operating.renaming import (
    RenameRefused,
    has_timers,
    model_renamed,
    move_scopes,
    rename_event,
)
from ..models import _tenancy
from ._base import Rename, concrete_model


class MoveTimers(Rename):
    """Moves timers from one model's label to another's."""

    def rename(
        self, app_label: str, database: str, state: ProjectState, old: str, new: str
    ) -> None:
        move_scopes(database, _scope_start(old), _scope_start(new))
        old, new = f"{_as_in_scopes(old)}:", f"{_as_in_scopes(new)}:"
        model_renamed.send(None, database=database, state=state, old=old, new=new)

    def describe(self) -> str:
        return f"Move the timers of {self.old_name} to {self.new_name}"


class RenameTimerHost(MoveTimers):
    """Carries a model's timers along when it moves to another app.

    `RenameTimerHost("old_app.Order", "new_app.Order")`. Idempotency keys do not change.
    Django's `RenameModel` needs none.
    """

    def __init__(self, old_name: str, new_name: str) -> None:
        for name in old_name, new_name:
            if not isinstance(name, str) or not re.fullmatch(r"\w+\.\w+", name):
                raise ValueError(f"RenameTimerHost takes labels like 'shop.Order', not {name!r}.")
        super().__init__(old_name, new_name)

    def rename(
        self, app_label: str, database: str, state: ProjectState, old: str, new: str
    ) -> None:
        labels = {".".join(key) for key in state.models}
        labels.update(model._meta.label_lower for model in apps.get_models())
        # Backwards, the old model may come back only in a later step.
        is_misspelt = new == self.new_name and _as_in_scopes(new) not in labels
        if is_misspelt and has_timers(database, _scope_start(old)):
            raise RenameRefused(
                f"Cannot move the timers of {old} to {new}: there is no such model. "
                "Check its name, and that this migration depends on the one that makes it."
            )
        super().rename(app_label, database, state, old, new)


class RenameTimerEvent(Rename):
    """Renames an event in the timers of a model, and of the models that inherit from it.

    `RenameTimerEvent("order", "expire", "lapse")`. A timer whose send id equals its event gets the
    new name as its send id too.
    """

    def __init__(self, model_name: str, old_name: str, new_name: str) -> None:
        super().__init__(checked_name("old_name", old_name), checked_name("new_name", new_name))
        self.model_name = model_name

    def rename(
        self, app_label: str, database: str, state: ProjectState, old: str, new: str
    ) -> None:
        label = concrete_model(state, app_label, self.model_name)._meta.label_lower
        rename_event(database, scope_starts(state, label), old, new)

    def describe(self) -> str:
        return f"Rename the timer event {self.old_name} on {self.model_name} to {self.new_name}"


def scope_starts(state: ProjectState, label: str) -> list[str]:
    """How the scopes of a model start, and those of the models that inherit from it."""
    return [_scope_start(each) for each in {label, *_children(state, label)}]


def _children(state: ProjectState, label: str) -> Iterator[str]:
    """The installed models count too, since a migration may not see those of other apps."""
    for model in [*state.apps.get_models(), *apps.get_models()]:
        if any(parent._meta.label_lower == label for parent in model._meta.get_parent_list()):
            yield model._meta.label_lower


def _as_in_scopes(label: str) -> str:
    app_label, _, model_name = label.partition(".")
    return f"{app_label}.{model_name.lower()}"  # an app's label keeps its case


def _scope_start(label: str) -> str:
    """The colon keeps `shop.order` from catching `shop.orderline`."""
    return f"{_tenancy.current.prefix()}{_as_in_scopes(label)}:"
