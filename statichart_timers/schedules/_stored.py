"""Rules and calendars as plain data, for a timer's `extras`.

This is a stored format: what one release has written, every later one must read. A key whose
value would be null is left out.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from datetime import datetime, timedelta
from reprlib import repr as brief
from typing import Any

from .._core.errors import CorruptPayload, InvalidTimer
from ._cron import Cron
from ._every import Every
from ._time_zones import checked_instant
from ._working_hours import WorkingHours

Rule = Every | Cron

VERSION = 1

_STEPS = ("days", "weeks", "months", "years")


def anchored(rule: Rule, moment: datetime) -> Rule:
    """Give `moment` to an `Every` that has no anchor. Any other rule is returned as it is."""
    if not isinstance(rule, Every) or rule.anchor is not None:
        return rule
    # Not through the constructor, which would refuse a `moment` that is past `until`.
    rule = copy(rule)
    vars(rule)["anchor"] = checked_instant("anchor", moment)
    return rule


def to_data(value: Rule | WorkingHours) -> dict[str, Any]:
    return {"v": VERSION, **_fields(value)}


def _fields(value: Rule | WorkingHours) -> dict[str, Any]:
    if isinstance(value, WorkingHours):
        return {
            "kind": "working_hours",
            "hours": value.hours,
            "holidays": value.holidays,
            "tz": value.tz,
        }
    data: dict[str, Any]
    if isinstance(value, Cron):
        data = {"kind": "cron", "expression": value.expression}
    else:
        data = {
            "kind": "every",
            "microseconds": value.interval and value.interval // timedelta(microseconds=1),
            **{unit: getattr(value, unit) for unit in _STEPS},
            "anchor": _as_text(value.anchor),
        }
    data.update(
        tz=value.tz, until=_as_text(value.until), times=value.times, catch_up=value.catch_up
    )
    return {key: item for key, item in data.items() if item is not None}


def from_data(data: Mapping[str, Any]) -> Rule | WorkingHours:
    """Load what `to_data` made.

    Data of another shape raises `CorruptPayload`. A value that this process refuses raises
    `InvalidTimer`, since a retry can help: it may only lack a zone, or the `holidays` package.
    """
    try:
        return _load(data)
    except InvalidTimer:
        raise
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise CorruptPayload(f"A stored rule or calendar cannot be read: {error!r}.") from error


def _load(data: Mapping[str, Any]) -> Rule | WorkingHours:
    if data["v"] != VERSION:
        raise ValueError(f"unknown version {brief(data['v'])}")
    kind = data["kind"]
    if kind == "working_hours":
        calendar = WorkingHours(data["hours"], tz=data["tz"], holidays=data["holidays"])
        vars(calendar)["_holidays"] = replace(calendar._holidays, is_stored=True)
        return calendar
    if kind not in ("cron", "every"):
        raise ValueError(f"unknown kind {brief(kind)}")
    shared: dict[str, Any] = {
        "tz": data["tz"],
        "until": datetime.fromisoformat(data["until"]) if "until" in data else None,
        "times": data.get("times"),
        "catch_up": data["catch_up"],
    }
    if kind == "cron":
        return Cron._as_stored(data["expression"], **shared)
    interval = timedelta(microseconds=data["microseconds"]) if "microseconds" in data else None
    steps: dict[str, Any] = {unit: data.get(unit) for unit in _STEPS}
    rule = Every(interval, **steps, **shared)
    return anchored(rule, datetime.fromisoformat(data["anchor"])) if "anchor" in data else rule


def _as_text(instant: datetime | None) -> str | None:
    return instant.isoformat(timespec="microseconds") if instant else None
