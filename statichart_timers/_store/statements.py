"""What becomes of the statements with which a delivery steers its transaction."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import TransactionManagementError

from .base import SAVEPOINT

_IN_ERROR = 3  # libpq's PQTRANS_INERROR
_ENDS_TRANSACTION = re.compile(r"\s*(COMMIT|END|ABORT|ROLLBACK)\b(?!.*\bTO\b)", re.IGNORECASE)
_OF_ATOMIC = re.compile(r'(RELEASE |ROLLBACK TO |)SAVEPOINT ("s\d+_x\d+")')


class DeliveryStatements:
    """An execute wrapper. It refuses a raw `COMMIT`, as Django refuses `commit()` in `atomic()`.

    On PostgreSQL it also saves the two round trips of a delivery's first `atomic()`:

    - If nothing has been sent yet, the block shares the store's savepoint.
    - Its savepoint is released only with the store's. So is the second's, as of a workflow's step.
    """

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self._connection, self._driver = connection, connection.connection
        self._unreleased: list[str] = []  # the names of the first blocks' savepoints
        self._shared: str | None = None
        self.overlooks_next = False
        # Not a proxy of the driver, such as a tracer's, which might send past us.
        self._has_sent_nothing = type(self._driver).__module__ == "psycopg"
        if self._has_sent_nothing:
            # Whatever psycopg sends, it waits for here: also a COPY, which passes no wrapper.
            self._driver.wait = self._wait

    def __call__(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        if not isinstance(sql, str):
            return execute(sql, *rest)
        if found := _ENDS_TRANSACTION.match(sql):
            raise TransactionManagementError(
                f"A delivery cannot {found[1].upper()}: its writes commit with its timer. For work "
                "that commits as it goes, use a timer function with atomic=False."
            )
        if (found := _OF_ATOMIC.fullmatch(sql)) and self._connection.vendor == "postgresql":
            sql = self._in_place_of(sql, *found.groups())
        return None if found and not sql else execute(sql, *rest)

    def stop_watching(self) -> None:
        if self._has_sent_nothing:
            vars(self._driver).pop("wait", None)
            self._has_sent_nothing = False

    def _wait(self, *args: Any, **kwargs: Any) -> Any:
        if not self.overlooks_next:
            self.stop_watching()
        self.overlooks_next = False
        return type(self._driver).wait(self._driver, *args, **kwargs)

    def _in_place_of(self, sql: str, verb: str, name: str) -> str:
        if not verb and len(self._unreleased) < 2:
            if self._has_sent_nothing and not self._unreleased:
                self._shared = name
            self._unreleased.append(name)
        if name not in self._unreleased:
            return sql
        if verb == "RELEASE ":
            return sql if is_aborted(self._connection) else ""  # Django needs to hear of that
        if name == self._shared:
            return verb and f"ROLLBACK TO SAVEPOINT {SAVEPOINT}"
        return sql


@contextmanager
def only_reading(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """For one query of ours that writes and locks nothing, so a rollback past it loses nothing.

    If more is sent, such as a tenant's `SET search_path`, that counts as usual.
    """
    ours = [each for each in connection.execute_wrappers if isinstance(each, DeliveryStatements)]
    for each in ours:
        each.overlooks_next = True
    try:
        yield
    finally:
        for each in ours:
            each.overlooks_next = False


def is_aborted(connection: BaseDatabaseWrapper) -> bool:
    """Django does not notice an error in a plain query, but PostgreSQL's driver does."""
    driver = connection.connection
    return connection.vendor == "postgresql" and driver.pgconn.transaction_status == _IN_ERROR
