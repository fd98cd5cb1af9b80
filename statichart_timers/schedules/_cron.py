"""A rule that repeats by a cron expression."""

import re
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache
from reprlib import repr as brief
from typing import Any, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from .._core.errors import InvalidTimer
from .._core.limits import checked_name
from ._rule import BaseRule
from ._time_zones import first_instant, instants_showing, offset_at, wall_time

_ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_FIELDS = (range(60), range(24), range(1, 32), range(1, 13), range(7))
_MINUTE, _HOUR, _DAY, _MONTH, _WEEKDAY = range(5)
_NAMES = {
    _MONTH: [
        "-",
        "JAN",
        "FEB",
        "MAR",
        "APR",
        "MAY",
        "JUN",
        "JUL",
        "AUG",
        "SEP",
        "OCT",
        "NOV",
        "DEC",
    ],
    _WEEKDAY: ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"],
}
_RANGE = re.compile(r"(\w+)-(\w+)(?:/(0*[1-9]\d*))?", re.ASCII)
_STEP = re.compile(r"/(\d+)", re.ASCII)
# Whether an expression is valid must not depend on today's date.
_ANY_DAY = datetime(2000, 1, 1)


@dataclass(frozen=True, init=False, repr=False)
class Cron(BaseRule):
    """Repeat when the clock in `tz` (by default `TIME_ZONE`) matches a cron expression.

        Cron("0 9 * * MON-FRI", tz="Europe/Paris", catch_up=False)

    `expression` has five fields (minute, hour, day of the month, month, day of the week), or is
    an alias such as `@daily`. `L` is the last day of a month, `5L` its last Friday, and `MON#2` its
    second Monday. A range may wrap around, as `FRI-MON` does, and `?` is any day.

    A time that daylight saving skips fires when the clock jumps past it. One that it repeats fires
    the first time. A rule for all 24 hours, such as `*/5 * * * *`, keeps its pace instead: it fires
    whenever the clock matches.

    The series ends after `until` (inclusive), or after `times` occurrences. As a date, `until` is
    the end of that day in `tz`. The attribute is in UTC. After an outage every missed occurrence
    fires or, with `catch_up=False`, one does.
    """

    expression: str

    def __init__(
        self,
        expression: str,
        *,
        tz: str | ZoneInfo | None = None,
        until: datetime | date | None = None,
        times: int | None = None,
        catch_up: bool = True,
    ) -> None:
        vars(self).update(expression=_five_fields(checked_name("expression", expression)))
        _refuse_long_steps(self.expression)
        super().__init__(tz, until, times, catch_up)

    @classmethod
    def _as_stored(cls, expression: str, **options: Any) -> Self:
        """A stored series goes on, even with a step that is refused in a new rule."""
        rule = cls("@daily", **options)
        vars(rule).update(expression=_five_fields(checked_name("expression", expression)))
        return rule

    def _next_instant(self, after: datetime) -> datetime | None:
        # cronsim gets naive times only. Given a zone, it drops a skipped time and doubles a
        # repeated one when the minute or the hour starts with "*", as in "0 */2 * * *".
        zone = self._zone
        # If the clock is about to go back, times that it has just shown will come again.
        start = after.replace(tzinfo=None) + offset_at(wall_time(after, zone), zone, fold=1)
        matches = CronSim(_for_cronsim(self.expression), start)
        every_hour = len(matches.hours) == 24
        later: list[datetime] = []
        for wall in matches:
            instants = instants_showing(wall, zone) if every_hour else [first_instant(wall, zone)]
            later += [instant for instant in instants if instant > after]
            if instants and instants[0] > after:
                break  # every further match comes later than this one
        return min(later, default=None)

    def _in_words(self) -> str:
        # cronsim explains in English only, so the expression is there for other readers.
        fields = _for_cronsim(self.expression).split()
        matches = CronSim(" ".join(fields), _ANY_DAY)
        # "*/45" starts again each hour, so it is "minutes 0 and 45" and not "every 45th minute".
        for field, values in (_MINUTE, matches.minutes), (_HOUR, matches.hours):
            if any(len(_FIELDS[field]) % int(step) for step in _STEP.findall(fields[field])):
                fields[field] = ",".join(map(str, sorted(values)))
        words = CronSim(" ".join(fields), _ANY_DAY).explain()
        return f"{words[0].lower()}{words[1:]} ({self.expression})"


@lru_cache(maxsize=1024)
def _five_fields(text: str) -> str:
    """The expression in its stored form: no alias, upper case and single spaces."""
    fields = _ALIASES.get(text.strip().lower(), text).upper().split()
    expression = " ".join(fields)
    if len(fields) == 6:
        reason = (
            "six fields are ambiguous, as the extra one may be seconds or years; "
            "give five, or use Every for less than a minute"
        )
    elif len(fields) != 5:
        reason = (
            "give five fields (minute, hour, day of the month, month, day of the week), "
            f"or one of {', '.join(_ALIASES)}"
        )
    else:
        try:
            next(CronSim(_for_cronsim(expression), _ANY_DAY))
        except CronSimError as error:
            reason = str(error).lower()
        except AssertionError:  # how cronsim refuses "MON#1/2"
            reason = "bad day-of-week"
        except StopIteration:  # cronsim has looked 50 years ahead
            reason = "no date ever matches it"
        else:
            return expression
    raise InvalidTimer(f"expression cannot be {brief(text)}: {reason}.")


def _refuse_long_steps(expression: str) -> None:
    """Cron starts a step again with each hour, day, month, year or week."""
    for field, text in enumerate(expression.split()):
        for step in map(int, _STEP.findall(text)):
            if step > len(_FIELDS[field]):
                every = (
                    f"'{step}m'",
                    f"'{step}h'",
                    f"days={step}",
                    f"months={step}",
                    f"days={step}",
                )
                raise InvalidTimer(
                    f"expression cannot be {brief(expression)}: a step of {step} is longer than "
                    f"its field, so it would fire too often. Write Every({every[field]})."
                )


@lru_cache(maxsize=1024)
def _for_cronsim(expression: str) -> str:
    """The same times, without `?` and without a range that wraps around."""
    return " ".join(
        "*"
        if text == "?" and field in (_DAY, _WEEKDAY)
        else ",".join(_unwrapped(field, term) for term in text.split(","))
        for field, text in enumerate(expression.split())
    )


def _unwrapped(field: int, term: str) -> str:
    if not (found := _RANGE.fullmatch(term)):
        return term
    values, names, step = list(_FIELDS[field]), _NAMES.get(field, []), int(found[3] or 1)
    try:
        first, last = (names.index(end) if end in names else int(end) for end in found.groups()[:2])
        if first <= last or (field == _DAY and step > 1):  # months differ in length
            return term
        start = 0 if (field, first) == (_WEEKDAY, 7) else values.index(first)  # 7 is Sunday too
        turned = values[start:] + values[:start]
        return ",".join(map(str, turned[: turned.index(last) + 1 : step]))
    except ValueError:
        return term  # cronsim names what is wrong with it
