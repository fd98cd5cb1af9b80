"""Payloads encrypted with Fernet, under keys that can be rotated.

The stored form is `fernet1:<key id>:<token>:<checksum>`. Fernet alone cannot tell a wrong key
from damage. The key id tells them apart, and the checksum shows damage to the id itself.
"""

import hashlib
import re
import zlib
from base64 import b64encode, urlsafe_b64decode
from collections.abc import Sequence
from typing import Any

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db.models import BinaryField, Q
from django.db.models.functions import Substr
from django.db.models.lookups import Exact
from django.utils.encoding import force_bytes

from .. import CorruptPayload
from ..models import TimerJob, TimerQuerySet
from ._internals import config, envelope, logger, stored_error

try:
    from cryptography.fernet import Fernet, InvalidToken
except ImportError as error:
    raise ImportError(
        "FernetCodec needs cryptography. Install statichart-timers[fernet]."
    ) from error

__all__ = ["FernetCodec", "reencrypt", "timers_under_key"]

_STORED = re.compile(rb"fernet1:(\w+):(.+)")
_KEY = re.compile(rb"[\w+/-]{43}=")
#: The binary columns that hold what `envelope.pack` writes.
_PACKED = ["payload", "stored_result", "stored_checkpoint"]
_CHUNK = 100  # payloads of up to 1 MiB each


class FernetCodec:
    """Encrypts with the first of `keys`, and decrypts with whichever a payload names."""

    def __init__(self, keys: Sequence[str | bytes]) -> None:
        if not isinstance(keys, list | tuple) or not keys:
            raise ValueError("keys must be a list of one or more keys, the newest first")
        ids = [_key_id(key, f"keys[{index}]") for index, key in enumerate(keys)]
        self._fernets = dict(zip(ids, map(Fernet, keys), strict=True))
        self._newest = ids[0]

    def encode(self, plain: bytes) -> bytes:
        """Encrypt a payload with the first key."""
        body = b"fernet1:%b:%b" % (self._newest, self._fernets[self._newest].encrypt(plain))
        return b"%b:%b" % (body, _checksum(body))

    def decode(self, encoded: bytes) -> bytes:
        """Decrypt a payload. Raises `CorruptPayload` if it is damaged."""
        body, _, checksum = encoded.rpartition(b":")
        if not body or checksum != _checksum(body):
            raise CorruptPayload("The encrypted payload does not match its checksum.")
        if not (stored := _STORED.fullmatch(body)):
            raise ImproperlyConfigured(
                "The payload is encrypted in a later format. Upgrade statichart_timers here."
            )
        key_id, token = stored.groups()
        if key_id not in self._fernets:
            raise ImproperlyConfigured(
                f"The payload is encrypted with the key whose id is {key_id.decode()}, and the "
                f"codec has only {b', '.join(self._fernets).decode()}. Add that key to 'keys'."
            )
        try:
            return self._fernets[key_id].decrypt(token)
        except InvalidToken:
            raise CorruptPayload("The encrypted payload has been altered.") from None


def timers_under_key(key: str | bytes) -> TimerQuerySet:
    """The timers that need `key` for anything. Once there are none, the key can be dropped."""
    header = b"v1 codec:fernet1:%b:" % _key_id(key, "key")
    as_text = b64encode(header).decode()  # 30 bytes, so it is the start of the whole text
    return TimerJob.objects.filter(
        Q(
            # From the third byte, which is after "v1" or "v2".
            *(
                Exact(Substr(each, 3, 28, output_field=BinaryField()), header[2:])
                for each in _PACKED
            ),
            last_error__contains=as_text,
            extras__failure__encrypted_message__startswith=as_text,
            _connector=Q.OR,
        )
    )


def reencrypt(timers: TimerQuerySet) -> int:
    """Store these timers' payloads and errors again under the newest key, and return how many.

    It does the same for the variables of all charts. It is safe while timers fire. A damaged
    payload is logged and left as it is.
    """
    codec = config().codec
    if not isinstance(codec, FernetCodec):
        raise ImproperlyConfigured("Set STATICHART_TIMERS['CODEC'] to a FernetCodec first.")
    count = last = 0
    while chunk := list(timers.filter(pk__gt=last).order_by("pk")[:_CHUNK]):
        for job in chunk:
            try:
                count += _store_again(job, codec)
            except CorruptPayload as error:
                logger.error("%s was left as it is. %s", job, error)
        last = chunk[-1].pk
    for model in apps.get_models():
        if hasattr(model, "_timer_reencrypt"):
            model._timer_reencrypt(timers.db, b"fernet1:%b:" % codec._newest)
    return count


def _store_again(job: TimerJob, codec: FernetCodec) -> bool:
    """What has been replaced since it was read, by `arm` or an attempt, stands."""
    new: dict[str, Any] = {
        name: envelope.pack(*envelope.unpack(bytes(getattr(job, name)), codec), codec)
        for name in _PACKED
        if getattr(job, name)
    }
    if problem := getattr(job.last_error, "problem", None):
        raise problem
    if job.last_error:
        new["last_error"] = stored_error(job.last_error)
    if job.failure:
        new["extras"] = job._extras.with_failure(job.failure).stored
    timer = TimerJob.objects.using(job._state.db).filter(pk=job.pk)
    changed = [timer.filter((name, getattr(job, name))).update(**{name: new[name]}) for name in new]
    return any(changed)


def _key_id(key: str | bytes, name: str) -> bytes:
    # Fernet itself would take two keys in one string for the first of them.
    if not _KEY.fullmatch(force_bytes(key).strip()):
        # The value is a secret, or nearly one, so it is not shown.
        raise ValueError(
            f"{name} is not one Fernet key of 44 characters, as Fernet.generate_key() makes"
        )
    digest = hashlib.sha256(b"statichart_timers key id:" + urlsafe_b64decode(key))
    return digest.hexdigest()[:12].encode()


def _checksum(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)
