"""The `last_error` column. This is a stored format.

It holds a traceback. With a codec it holds only the last frame and the type, by which errors are
grouped, and then `ENCRYPTED` and the whole traceback as `envelope.pack_text` writes it.
"""

import re
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.models.query_utils import DeferredAttribute

from .._conf import config
from .._payload import envelope

ENCRYPTED = ": (encrypted) "
_STORED = re.compile(rf"((?:  File [^\n]*\n)?[^ \n]*){re.escape(ENCRYPTED)}([\w+/=]+)")

if TYPE_CHECKING:
    _TextField = models.TextField[Any, Any]
else:
    _TextField = models.TextField


class DecryptedError(str):
    """A traceback that keeps its encrypted form, so that no save or dump writes it in plain."""

    stored: str
    #: What kept it from being decrypted. Then the text is only the frame and the type.
    problem: Exception | None = None


def decrypted(stored: Any) -> Any:
    if type(stored) is not str or not (found := _STORED.fullmatch(stored)):
        return stored
    try:
        error = DecryptedError(envelope.unpack_text(found[2], config().codec))
    except Exception as problem:
        error = DecryptedError(f"{found[1]}{ENCRYPTED}{problem}")
        error.problem = problem
    error.stored = stored
    return error


class _Decrypting(DeferredAttribute):
    """For the jobs that a worker builds from raw rows."""

    def __get__(self, instance: Any, cls: Any = None) -> Any:
        return decrypted(super().__get__(instance, cls))

    def __set__(self, instance: Any, value: Any) -> None:
        instance.__dict__[self.field.attname] = value


class ErrorField(_TextField):
    descriptor_class = _Decrypting

    def from_db_value(self, value: str | None, *_: object) -> Any:
        return decrypted(value)

    def get_prep_value(self, value: Any) -> Any:
        return super().get_prep_value(getattr(value, "stored", value))

    def value_to_string(self, obj: models.Model) -> Any:
        return self.get_prep_value(self.value_from_object(obj))

    def deconstruct(self) -> Any:
        name, _, args, kwargs = super().deconstruct()
        return name, "django.db.models.TextField", args, kwargs  # the column is an ordinary one
