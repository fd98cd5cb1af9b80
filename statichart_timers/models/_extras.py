"""The `extras` column: what makes a timer more than a single event at a fixed time.

This is a stored format. An ordinary timer has NULL. Any other has a JSON object with `"v": 1`, and
those of these keys that apply:

- `"series"`: its `rule`, and the `occurrence`, `number` and `suspensions` of `Series`;
- `"calendar"`: its working hours;
- `"failure"`: the fields of `Failure`, if it is a failure step. With a codec, it has an
  `encrypted_message` in place of its `message`;
- `"error_state"`: the `on_error` state that its timed transition went to;
- `"durable"`: its claim is on the disk before its attempt begins.
"""

from datetime import datetime
from functools import cached_property
from typing import Any, cast

from django.core.exceptions import ImproperlyConfigured

from .._conf import config
from .._core.retry import Failure
from .._payload import envelope
from ..schedules import WorkingHours
from ..schedules._series import Series
from ..schedules._stored import Rule, from_data, to_data

VERSION = 1
DURABLE = {"v": VERSION, "durable": True}


class Extras:
    """Each part is read when it is first used, so one that cannot be read spoils no other."""

    def __init__(self, stored: dict[str, Any] | None = None) -> None:
        #: The column's value.
        self.stored = stored

    @cached_property
    def series(self) -> Series | None:
        if (series := self._part("series")) is None:
            return None
        instant = datetime.fromisoformat
        return Series(
            cast(Rule, from_data(series["rule"])),
            self.calendar,
            instant(series["occurrence"]),
            series["number"],
            tuple((instant(start), instant(end)) for start, end in series["suspensions"]),
        )

    @cached_property
    def calendar(self) -> WorkingHours | None:
        calendar = self._part("calendar")
        return None if calendar is None else cast(WorkingHours, from_data(calendar))

    @property
    def failure(self) -> Failure | None:
        if (failure := self._part("failure")) is None:
            return None
        if (message := failure.get("message")) is None:
            message = envelope.unpack_text(failure["encrypted_message"], config().codec)
        return Failure(failure["error_type"], message, failure["attempts"])

    @property
    def has_failure(self) -> bool:
        """This needs no codec."""
        return self._part("failure") is not None

    def with_series(self, series: Series | None) -> "Extras":
        return self._with(
            series=series
            and {
                "rule": to_data(series.rule),
                "occurrence": series.occurrence.isoformat(),
                "number": series.number,
                "suspensions": [[a.isoformat(), b.isoformat()] for a, b in series.suspensions],
            }
        )

    def with_calendar(self, calendar: WorkingHours | None) -> "Extras":
        return self._with(calendar=calendar and to_data(calendar))

    def with_failure(self, failure: Failure | None) -> "Extras":
        names = "error_type", "message", "attempts"
        fields = failure and {name: getattr(failure, name) for name in names}
        if fields and (codec := config().codec):
            fields["encrypted_message"] = envelope.pack_text(fields.pop("message"), codec)
        return self._with(failure=fields)

    def with_error_state(self, state: str) -> "Extras":
        return self._with(error_state=state)

    def _part(self, key: str) -> Any:
        if self.stored is None:
            return None
        if self.stored["v"] != VERSION:
            raise ImproperlyConfigured(
                f"The timer's extras have format version {self.stored['v']!r}. "
                "Upgrade statichart_timers here."
            )
        return self.stored.get(key)

    def _with(self, **parts: object) -> "Extras":
        merged = {"v": VERSION, **(self.stored or {}), **parts}
        stored = {key: part for key, part in merged.items() if part is not None}
        return Extras(stored if len(stored) > 1 else None)
