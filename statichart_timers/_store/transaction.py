"""The transaction of an attempt. No other module touches Django's private transaction state.

`tests/release/test_django_contracts.py` holds each fact about Django that this file leans on.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from .statements import DeliveryStatements, is_aborted

Callback = Callable[[], object]

_LOCK_CONFLICTS = ("40P01", "55P03")  # the SQLSTATEs of a deadlock and of a lock timeout


class AttemptTransaction:
    """`atomic()`, made safe against whatever a delivery does inside it."""

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self._connection = connection
        # A test's transaction may have callbacks of its own. They are not ours to take.
        self._earlier_callbacks = len(connection.run_on_commit)

    def __enter__(self) -> Self:
        connection = self._connection
        with ExitStack() as stack:
            # `close_old_connections()` would close the connection under us, and django-q2's ORM
            # broker calls it in `async_task()`. An attribute of the instance hides the method.
            if "close_if_unusable_or_obsolete" not in vars(connection):
                vars(connection)["close_if_unusable_or_obsolete"] = lambda: None
                stack.callback(vars(connection).pop, "close_if_unusable_or_obsolete")
            stack.enter_context(transaction.atomic(connection.alias))
            self._exit = stack.pop_all()
        self._depth = len(connection.atomic_blocks), len(connection.savepoint_ids)
        return self

    def __exit__(self, *error: Any) -> None:
        self._exit.__exit__(*error)

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """Around a delivery, which the store has just set its savepoint for."""
        wrappers = self._connection.execute_wrappers
        statements = DeliveryStatements(self._connection)
        wrappers.append(statements)
        try:
            yield
        finally:
            wrappers.remove(statements)  # not the last, if a timeout has left another there
            statements.stop_watching()

    def require_unbroken(self) -> None:
        """Raise if the delivery swallowed a database error, so that it cannot commit."""
        connection = self._connection
        connection.validate_no_broken_transaction()
        if is_aborted(connection):
            raise transaction.TransactionManagementError(
                "The delivery caught a database error outside atomic(), so the current transaction "
                "is aborted. Put the query that may fail inside `with transaction.atomic():`."
            )

    def end_delivery(self) -> list[Callback]:
        """Put Django's state back as it was before the delivery, and return its callbacks.

        The caller then keeps the delivery's writes, or rolls them back to the store's savepoint.
        """
        connection = self._connection
        # A timeout can interrupt the exit from an inner `atomic()`.
        del connection.atomic_blocks[self._depth[0] :], connection.savepoint_ids[self._depth[1] :]
        connection.needs_rollback = False
        return self.take_callbacks()

    def take_callbacks(self) -> list[Callback]:
        """Take the new `on_commit` callbacks, so that Django does not run them."""
        waiting = self._connection.run_on_commit
        callbacks = [callback for _, callback, _ in waiting[self._earlier_callbacks :]]
        del waiting[self._earlier_callbacks :]
        return callbacks


def depth(connection: BaseDatabaseWrapper) -> int:
    """How many `atomic()` blocks are open."""
    return len(connection.atomic_blocks)


def is_waiting_for_commit(connection: BaseDatabaseWrapper, callback: Callback) -> bool:
    """Whether this `on_commit` callback has neither run, nor been dropped by a rollback."""
    return any(waiting is callback for _, waiting, _ in connection.run_on_commit)


def is_lock_conflict(error: BaseException | None) -> bool:
    """Django wraps the driver's error, and a handler may wrap Django's."""
    seen = set()
    while error is not None and id(error) not in seen:
        if getattr(error, "sqlstate", None) in _LOCK_CONFLICTS:
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False
