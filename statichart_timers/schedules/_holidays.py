"""Days off: dates, and codes for the `holidays` package."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache
from itertools import islice
from reprlib import repr as brief

from .._core.errors import InvalidTimer

MAX_HOLIDAYS = 40_000  # as text, about half of what a payload can hold
MAX_CODES = 10

_CODE = re.compile(r"([A-Za-z]{2,3})(?:[-_ \u2010-\u2015]([\w' -]{1,60}))?")


@dataclass(frozen=True)
class Holidays:
    codes: frozenset[str]
    dates: frozenset[date]

    def __contains__(self, day: date) -> bool:
        return day in self.dates or any(day in _in_year(code, day.year) for code in self.codes)

    def as_text(self) -> list[str]:
        """What `parse_holidays` reads as the same holidays."""
        return sorted(self.codes) + [day.isoformat() for day in sorted(self.dates)]


def parse_holidays(value: object) -> Holidays:
    if value is None or isinstance(value, str | date):
        value = [value] if value else []
    # The package's own calendars are dicts that stay empty until a date is looked up.
    if isinstance(value, Mapping | bytes) or not isinstance(value, Iterable):
        raise InvalidTimer(
            "holidays must be a code such as 'FR' or 'US-CA', or a list of dates, "
            f"not {type(value).__name__}."
        )
    items = list(islice(value, MAX_HOLIDAYS + 1))
    if len(items) > MAX_HOLIDAYS:
        raise InvalidTimer(f"holidays must have at most {MAX_HOLIDAYS:,} items.")
    parsed = {_parse_item(item) for item in items}
    codes = frozenset(item for item in parsed if isinstance(item, str))
    if len(codes) > MAX_CODES:
        raise InvalidTimer(f"holidays must have at most {MAX_CODES} codes, not {len(codes)}.")
    for code in codes:
        _in_year(code, 2025)  # any year shows whether the package knows the code
    return Holidays(codes, frozenset(item for item in parsed if isinstance(item, date)))


def _parse_item(item: object) -> date | str:
    if isinstance(item, datetime):
        raise InvalidTimer(f"holidays cannot have {item}: give a date, not a datetime.")
    if isinstance(item, date):
        return item
    if isinstance(item, str):
        if code := _CODE.fullmatch(item.strip()):
            country, region = code.groups()
            if region and len(region) > 3:  # a name, such as "DE-Augsburg"
                return f"{country.upper()}-{region}"
            return "-".join(filter(None, code.groups())).upper()
        try:
            return date.fromisoformat(item.strip())
        except ValueError:
            pass
    raise InvalidTimer(
        f"holidays cannot have {brief(item)}: give a date such as '2030-12-25', "
        "or a code such as 'FR' or 'US-CA'."
    )


@lru_cache(maxsize=2048)
def _in_year(code: str, year: int) -> frozenset[date]:
    try:
        from holidays import country_holidays
    except ImportError as error:
        raise InvalidTimer(
            f"holidays cannot have {code!r} without the holidays package. "
            "Install statichart-timers[holidays]."
        ) from error
    country, _, region = code.partition("-")
    try:
        return frozenset(country_holidays(country, subdiv=region or None, years=year))
    # A TypeError means that the code is the name of one of the package's constants, like "MON".
    except (NotImplementedError, TypeError):
        raise InvalidTimer(
            f"holidays cannot have {code!r}: the holidays package knows no such country or region."
        ) from None
