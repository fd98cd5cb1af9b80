"""The stored form of a timer's `data` and `caller_context`.

A header gives the format version and says whether a codec was applied, so that timers stored
before a codec was switched on still open: `v1 plain:[...]` or `v1 codec:...`.

Version 2, which release 1.1.0 stored for some timers, has the same body.
"""

import re
from base64 import b64decode, b64encode
from typing import Any, Protocol
from zoneinfo import ZoneInfoNotFoundError

from django.core.exceptions import ImproperlyConfigured

from .._core.errors import CorruptPayload
from . import tagged_json

_HEADER = re.compile(rb"v(\d{1,4}) (plain|codec):")
_EMPTY = tagged_json.dumps(data=None, caller_context=None)


class Codec(Protocol):
    def encode(self, plain: bytes, /) -> bytes: ...
    def decode(self, encoded: bytes, /) -> bytes: ...


def pack(data: object, caller_context: object, codec: Codec | None) -> bytes:
    if data is None and caller_context is None:
        body = _EMPTY
    else:
        body = tagged_json.dumps(data=data, caller_context=caller_context)
    return _sealed(body, codec)


def pack_value(name: str, value: object, codec: Codec | None) -> bytes:
    """A checkpoint or a result, in the same form. `unpack` gives it as the first of its two."""
    return _sealed(tagged_json.dumps(**{name: value, "unused": None}), codec)


def _sealed(body: bytes, codec: Codec | None) -> bytes:
    return b"v1 plain:" + body if codec is None else b"v1 codec:" + codec.encode(body)


def pack_text(text: str, codec: Codec) -> str:
    """`pack`, for a column that holds text."""
    return b64encode(pack(text, None, codec)).decode()


def unpack_text(packed: str, codec: Codec | None) -> str:
    try:
        payload = b64decode(packed)
    except ValueError:
        raise CorruptPayload("The encrypted text is not base64.") from None
    return str(unpack(payload, codec)[0])


def is_encoded(payload: bytes) -> bool:
    """Whether it went through a codec, and so may be a secret."""
    header = _HEADER.match(payload)
    return header is not None and header[2] == b"codec"


def unpack(payload: bytes, codec: Codec | None) -> tuple[Any, Any]:
    """Raise `CorruptPayload` for damage, and anything else for what a deploy can put right."""
    header = _HEADER.match(payload)
    if header is None:
        raise CorruptPayload("The payload does not start with a format version.")
    if header[1] not in (b"1", b"2"):
        raise ImproperlyConfigured(
            f"The payload has format version {int(header[1])}. Upgrade statichart_timers here."
        )
    body = payload[header.end() :]
    if header[2] == b"codec":
        if codec is None:
            raise ImproperlyConfigured(
                "The payload was stored through a codec, and STATICHART_TIMERS['CODEC'] is not set."
            )
        body = codec.decode(body)
    if body == _EMPTY:
        return None, None
    try:
        data, caller_context = tagged_json.loads(body)
    except ZoneInfoNotFoundError:
        raise  # this machine's time zone data is too old
    except Exception as error:
        # The error's own text may quote `caller_context`, which is never logged.
        raise CorruptPayload(f"The payload cannot be read ({type(error).__name__}).") from None
    return data, caller_context
