"""The `STATICHART_TIMERS` setting: read once, and again when a test overrides it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from difflib import get_close_matches
from functools import cache, cached_property
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from ._core.delivery import DeliveryBackend
from ._core.durations import parse_duration, parse_timeout
from ._core.errors import InvalidTimer
from ._core.limits import MAX_ATTEMPTS, MAX_BATCH, checked_int, checked_name
from ._core.rates import parse_rate
from ._payload.envelope import Codec

SETTING = "STATICHART_TIMERS"
DEFAULTS: dict[str, Any] = {"DELIVERIES": {}, "RETENTION": timedelta(days=7), "CODEC": None}
DELIVERY_DEFAULTS: dict[str, Any] = {
    "BACKEND": "statichart_timers.deliveries.ModelDelivery",
    "OPTIONS": {},
    "QUEUE": "timers",
    "TIMEOUT": 60,
    "MAX_ATTEMPTS": 20,
    "BACKOFF": "statichart_timers.backoff.exponential",
    "BATCH": 1,
    "RATE": None,
    "CONCURRENCY": None,
}
CODEC_DEFAULTS: dict[str, Any] = {"BACKEND": None, "OPTIONS": {}}


class BadSetting(ImproperlyConfigured):
    def __init__(self, problem: str, hint: str) -> None:
        super().__init__(f"{problem} {hint}")
        self.problem = problem
        self.hint = hint


class Delivery:
    """One entry of `DELIVERIES`. What it names is imported on first use."""

    def __init__(self, alias: str, given: object) -> None:
        self._where = f"{SETTING}['DELIVERIES'][{alias!r}]"
        self._entry = entry = over_defaults(self._where, given, DELIVERY_DEFAULTS)
        with reading(self._where, example="'QUEUE': 'timers', 'TIMEOUT': 60, 'MAX_ATTEMPTS': 20"):
            self.alias = checked_name("the alias", alias)
            self.queue = checked_name("QUEUE", entry["QUEUE"])
            self.timeout = parse_timeout(entry["TIMEOUT"], field="TIMEOUT")
            self.max_attempts = checked_int(
                "MAX_ATTEMPTS", entry["MAX_ATTEMPTS"], 1, MAX_ATTEMPTS, "from 1 to 2**31 - 1"
            )
            self.batch = checked_int(
                "BATCH", entry["BATCH"], 1, MAX_BATCH, f"from 1 to {MAX_BATCH}"
            )
        with reading(self._where, example="'RATE': '5/s', 'CONCURRENCY': 2"):
            self.rate = parse_rate(entry["RATE"])
            self.concurrency: int | None = entry["CONCURRENCY"]
            if self.concurrency is not None:
                checked_int("CONCURRENCY", self.concurrency, 1, MAX_ATTEMPTS, "from 1 up")

    @cached_property
    def backend(self) -> DeliveryBackend:
        backend = _build(self._where, self._entry, needs=["deliver"])
        if not isinstance(backend, DeliveryBackend):
            raise BadSetting(
                f"{self._where}['BACKEND'] = {self._entry['BACKEND']!r} is not a DeliveryBackend.",
                "Make it a subclass of statichart_timers.DeliveryBackend.",
            )
        return backend

    @cached_property
    def model_backend(self) -> DeliveryBackend:
        """Most kinds of timer need `ModelDelivery`. A subclass, such as a traced one, is kept."""
        model_delivery = import_string(DELIVERY_DEFAULTS["BACKEND"])
        backend: DeliveryBackend = (
            self.backend if isinstance(self.backend, model_delivery) else model_delivery()
        )
        return backend

    @cached_property
    def grace(self) -> timedelta:
        with reading(f"the backend of {self._where}", example="grace = '60s'"):
            return parse_duration(self.backend.grace or "0s", field="grace")

    @cached_property
    def backoff(self) -> Callable[[int], timedelta]:
        backoff: Callable[[int], timedelta] = _load(self._where, self._entry, "BACKOFF")
        return backoff


class Config:
    def __init__(self, given: object) -> None:
        entry = over_defaults(SETTING, given, DEFAULTS)
        deliveries = {"default": {}, **_mapping(f"{SETTING}['DELIVERIES']", entry["DELIVERIES"])}
        self.deliveries = {alias: Delivery(alias, each) for alias, each in deliveries.items()}
        #: Those that have a `RATE` or a `CONCURRENCY`.
        self.limited = {
            a: each for a, each in self.deliveries.items() if each.rate or each.concurrency
        }
        self.retention = None
        if entry["RETENTION"] is not None:
            with reading(SETTING, example="'RETENTION': '7 days'"):
                self.retention = parse_duration(entry["RETENTION"], field="RETENTION")
        self._codec = None
        if entry["CODEC"] is not None:
            self._codec = over_defaults(f"{SETTING}['CODEC']", entry["CODEC"], CODEC_DEFAULTS)

    @cached_property
    def codec(self) -> Codec | None:
        if self._codec is None:
            return None
        codec: Codec = _build(f"{SETTING}['CODEC']", self._codec, needs=["encode", "decode"])
        return codec

    def delivery(self, alias: str) -> Delivery:
        if checked_name("delivery", alias) not in self.deliveries:
            raise InvalidTimer(
                f"delivery {alias!r} is not in {SETTING}['DELIVERIES'], "
                f"which has {sorted(self.deliveries)}."
            )
        return self.deliveries[alias]

    def retry_policy(self, alias: str) -> Delivery:
        """A timer whose alias has gone from the settings is retried like a default one."""
        return self.deliveries.get(alias, self.deliveries["default"])


@cache
def config() -> Config:
    return Config(getattr(settings, SETTING, {}))


@receiver(setting_changed)
def _forget(*, setting: str, **_: object) -> None:
    if setting == SETTING:
        config.cache_clear()


def _mapping(where: str, given: object) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise BadSetting(f"{where} is a {type(given).__name__}.", f"Write {where} = {{...}}.")
    return given


def over_defaults(where: str, given: object, defaults: dict[str, Any]) -> dict[str, Any]:
    entry = _mapping(where, given)
    for key in entry:
        if key not in defaults:
            meant = get_close_matches(str(key).upper(), defaults, n=1)
            hint = f"Write {meant[0]!r}." if meant else f"The keys here are {list(defaults)}."
            raise BadSetting(f"{where} has the unknown key {key!r}.", hint)
    return {**defaults, **entry}


@contextmanager
def reading(where: str, *, example: str) -> Iterator[None]:
    try:
        yield
    except InvalidTimer as error:
        raise BadSetting(f"In {where}, {error}", f"For example: {example}.") from None


def _load(where: str, entry: dict[str, Any], key: str) -> Any:
    try:
        loaded = import_string(entry[key]) if isinstance(entry[key], str) else entry[key]
        if not callable(loaded):
            raise TypeError(f"{loaded!r} cannot be called")
    except Exception as error:
        raise BadSetting(
            f"{where}[{key!r}] = {entry[key]!r} cannot be loaded: {error}.",
            f"Give a dotted path that imports, such as {DELIVERY_DEFAULTS[key]!r}.",
        ) from error
    return loaded


def _build(where: str, entry: dict[str, Any], *, needs: list[str]) -> Any:
    factory = _load(where, entry, "BACKEND")
    try:
        built = factory(**entry["OPTIONS"])
        for method in needs:
            getattr(built, method)
    except Exception as error:
        raise BadSetting(
            f"{where}['BACKEND'] = {entry['BACKEND']!r} cannot be set up: {error}.",
            f"It must take 'OPTIONS' as keyword arguments, and have {' and '.join(needs)}.",
        ) from error
    return built
