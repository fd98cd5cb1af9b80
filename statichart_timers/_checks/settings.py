"""Is `STATICHART_TIMERS` spelt right, and does all that it names load?"""

from collections.abc import Iterator
from difflib import get_close_matches

from django.conf import settings
from django.core.checks import CheckMessage, Error

from .._conf import SETTING, BadSetting, Config, config


def check_settings(**_: object) -> list[CheckMessage]:
    try:
        return [*_misspelt_name(), *_unloadable(config())]
    except BadSetting as error:
        return [Error(error.problem, hint=error.hint, id="statichart_timers.E001")]


def _misspelt_name() -> Iterator[CheckMessage]:
    if not hasattr(settings, SETTING):
        for name in get_close_matches(SETTING, dir(settings), n=1, cutoff=0.9):
            yield Error(
                f"The setting {name} is unknown, and has no effect.",
                hint=f"Write {SETTING}.",
                id="statichart_timers.E001",
            )


def _unloadable(loaded: Config) -> Iterator[CheckMessage]:
    parts: list[tuple[object, str]] = [(loaded, "codec")]
    # Reading a delivery's grace builds its backend.
    parts += [(each, part) for each in loaded.deliveries.values() for part in ("grace", "backoff")]
    for owner, part in parts:
        try:
            getattr(owner, part)
        except BadSetting as error:
            yield Error(error.problem, hint=error.hint, id="statichart_timers.E002")
