"""Days off: dates, and codes for the `holidays` package."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import lru_cache, partial
from itertools import islice
from reprlib import repr as brief
from typing import Any

from .._core.errors import InvalidTimer
from .._core.log import logger

MAX_HOLIDAYS = 40_000  # as text, about half of what a payload can hold
MAX_CODES = 10

_CODE = re.compile(r"([A-Za-z]{2,3})(?:[-_ \u2010-\u2015]([\w' -]{1,60}))?")


@dataclass(frozen=True)
class Holidays:
    codes: frozenset[str]
    dates: frozenset[date]
    #: A year that the package has no data for is refused, but must not break a stored series.
    is_stored: bool = field(default=False, compare=False)

    def __contains__(self, day: date) -> bool:
        return day in self.dates or any(
            day in _in_year(code, day.year, self.is_stored) for code in self.codes
        )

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
        _calendar(code)  # refuses an unknown one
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
def _in_year(code: str, year: int, is_stored: bool) -> frozenset[date]:
    known = (calendar := _calendar(code))()
    if not known.start_year <= year <= known.end_year:
        problem = (
            f"holidays has no data for {code!r} in {year}: the holidays package covers "
            f"{known.start_year} to {known.end_year}. Upgrade it, or give the dates yourself."
        )
        if not is_stored:
            raise InvalidTimer(problem)
        logger.error("%s A stored timer counts that year without them.", problem)
    return frozenset(calendar(years=year))


@lru_cache(maxsize=256)
def _calendar(code: str) -> Callable[..., Any]:
    """What makes the package's calendar of a code. A region may be a name, in any case."""
    try:
        from holidays import country_holidays
    except ImportError as error:
        raise InvalidTimer(
            f"holidays cannot have {code!r} without the holidays package. "
            "Install statichart-timers[holidays]."
        ) from error
    country, _, region = code.partition("-")
    try:
        whole = country_holidays(country)
        regions = {
            name.upper(): name for name in (*whole.subdivisions_aliases, *whole.subdivisions)
        }
        subdiv = regions.get(region.upper(), region) or None
        country_holidays(country, subdiv=subdiv)
    # A TypeError means that the code is the name of one of the package's constants, like "MON".
    except (NotImplementedError, TypeError):
        raise InvalidTimer(
            f"holidays cannot have {code!r}: the holidays package knows no such country or region."
        ) from None
    return partial(country_holidays, country, subdiv=subdiv)
