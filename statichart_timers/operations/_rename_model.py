"""Making Django's `RenameModel` carry timers along, much as it does content types."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.apps import AppConfig
from django.db.migrations import Migration, RenameModel, SeparateDatabaseAndState
from django.db.migrations.operations.base import Operation
from django.db.models.signals import post_migrate, pre_migrate

from .._operating.renaming import finish_moves
from ._timers import MoveTimers


def follow_model_renames(app: AppConfig) -> None:
    pre_migrate.connect(_add_moves, sender=app)
    post_migrate.connect(_finish_moves, sender=app)


def _add_moves(*, plan: Sequence[tuple[Migration, bool]] | None = None, **_: Any) -> None:
    for migration, backwards in plan or ():
        app, operations = migration.app_label, list[Operation]()
        for operation in migration.operations:
            moves = [
                MoveTimers(f"{app}.{rename.old_name}", f"{app}.{rename.new_name}")
                for rename in _renames_in(operation)
            ]
            # The timers move first, in either direction. If that is refused, even a migration
            # that is not atomic has not renamed its table yet.
            operations += [operation, *moves] if backwards else [*moves, operation]
        migration.operations = operations


def _renames_in(operation: Operation) -> Iterator[RenameModel]:
    if isinstance(operation, RenameModel):
        yield operation
    elif isinstance(operation, SeparateDatabaseAndState):
        for each in operation.state_operations:  # a scope names the model, and not its table
            yield from _renames_in(each)


def _finish_moves(*, using: str, **_: Any) -> None:
    finish_moves(using)
