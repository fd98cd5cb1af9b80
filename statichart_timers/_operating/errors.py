"""Which errors are the same: those of one type that were raised in one function.

The kind is read from the stored traceback, so it needs no column and suits every release's rows.
It looks like `smtplib.SMTPException@mail.py:send`. The message is no part of it, nor are the line
and the folder, which change with a deploy.
"""

import re
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Func, Q, TextField
from django.db.models.lookups import Exact, Regex

from .._conf import config
from .._payload import envelope
from ..models._errors import ENCRYPTED

_LAST_FRAME = '\n  File "'
_GROUP_MARGIN = "\n  | "  # of the outermost ExceptionGroup
_TYPE = r"\n([^ \n:]+)"
_MOST = 120  # characters in each half, so that a kind is as short as a name must be

# `kind_of`, for PostgreSQL. `OFFSET 0` keeps it from working out `tail` anew for each use.
_KIND_SQL = f"""(
    SELECT left(coalesce(substring(tail FROM %s), ''), {_MOST}) || '@' || left(
        CASE frame WHEN '' THEN '' ELSE
        split_part(translate(split_part(frame, '"', 1), chr(92), '/'), '/', -1)
        || ':' || split_part(frame, ', in ', 2) END, {_MOST})
    FROM (SELECT split_part(replace(chr(10) || {{}}, %s, chr(10)), %s, -1) AS tail OFFSET 0) AS t,
        split_part(tail, chr(10), 1) AS frame)"""


def kind_of(traceback: str) -> str:
    tail = f"\n{traceback}".replace(_GROUP_MARGIN, "\n").rpartition(_LAST_FRAME)[2]
    frame, found = tail.partition("\n")[0], re.search(_TYPE, tail)
    file = frame.partition('"')[0].replace("\\", "/").rpartition("/")[2]
    place = frame and f"{file}:{frame.partition(', in ')[2]}"
    return f"{found[1][:_MOST] if found else ''}@{place[:_MOST]}"


def as_stored(traceback: str) -> str:
    """With a codec it is encrypted, behind just enough plain text to be of the same kind."""
    error_type, _, place = kind_of(traceback).partition("@")
    file, _, function = place.rpartition(":")
    plain = f'  File "{file}", in {function}\n{error_type}' if place else error_type
    try:
        codec = config().codec
        return f"{plain}{ENCRYPTED}{envelope.pack_text(traceback, codec)}" if codec else traceback
    except Exception as error:  # the attempt has to be recorded all the same
        return f"{plain}: (not stored, since the codec raised {type(error).__name__})"


class ErrorKind(Func):
    """`kind_of` a timer's last error, worked out by the database."""

    function = "statichart_timers_error_kind"
    output_field = TextField()

    def __init__(self) -> None:
        super().__init__("last_error")

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        column, _ = compiler.compile(self.source_expressions[0])
        return _KIND_SQL.format(column), (_TYPE, _GROUP_MARGIN, _LAST_FRAME)


def teach_sqlite(*, connection: BaseDatabaseWrapper, **_: object) -> None:
    """A receiver of `connection_created`."""
    if connection.vendor == "sqlite":
        connection.connection.create_function(ErrorKind.function, 1, kind_of, deterministic=True)


def with_error(name: str) -> Q:
    """The timers whose last error is of this kind, or of this type, with or without its module."""
    error_type, is_kind, _ = name.partition("@")
    if is_kind:
        matches = Q(Exact(ErrorKind(), name))
    else:
        matches = Q(Regex(ErrorKind(), rf"^([^@]*\.)?{re.escape(name)}@"))
    # The cheap test comes first, and spares most rows the costly one.
    return Q(last_error__contains=error_type) & matches
