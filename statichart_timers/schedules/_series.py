"""Where a series has got to, and which occurrence comes next. All instants here are in UTC."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from ._every import Every
from ._stored import Rule
from ._time_zones import checked_instant
from ._working_hours import WorkingHours


@dataclass(frozen=True)
class Series:
    rule: Rule
    #: With a calendar, the rule's interval is working time.
    calendar: WorkingHours | None
    #: When the rule says that this occurrence is due. Moving its timer does not change this.
    occurrence: datetime
    #: How many occurrences have had a timer, this one included.
    number: int = 1
    #: Past suspensions. An occurrence after a start and up to its end is skipped.
    suspensions: tuple[tuple[datetime, datetime], ...] = ()

    def following(self, now: datetime) -> Self | None:
        """The occurrence after this one, or `None` if the series ends here."""
        if self.rule.times is not None and self.number >= self.rule.times:
            return None
        after = self.occurrence if self.rule.catch_up else max(self.occurrence, now)
        return self._moved_past(after, self.number + 1)

    def skipped(self) -> Self | None:
        """The next occurrence, in place of this one."""
        return self._moved_past(self.occurrence, self.number)

    def with_suspension(self, start: datetime, end: datetime) -> Self:
        return replace(self, suspensions=(*self.suspensions, (start, end)))

    def moved_to(self, due_at: datetime) -> Self:
        """With its timer rescheduled. The occurrences that it has passed are skipped."""
        return self.with_suspension(self.occurrence, due_at) if due_at > self.occurrence else self

    def _moved_past(self, moment: datetime, number: int) -> Self | None:
        found = self._next_after(moment)
        for start, end in sorted(self.suspensions):
            if found and start < found <= end:
                found = self._next_after(end)
        if found is None:
            return None
        ahead = tuple((start, end) for start, end in self.suspensions if end > found)
        return replace(self, occurrence=found, number=number, suspensions=ahead)

    def _next_after(self, moment: datetime) -> datetime | None:
        # The first occurrence may be an `at` that is out of step with the anchor.
        known = self.occurrence if self.number > 1 else None
        return next_occurrence(self.rule, self.calendar, moment, known)


def next_occurrence(
    rule: Rule, calendar: WorkingHours | None, moment: datetime, known: datetime | None = None
) -> datetime | None:
    """The first occurrence after `moment`.

    Working time is counted day by day, so a `known` occurrence saves counting from the anchor.
    """
    if calendar is None or not isinstance(rule, Every) or rule.interval is None:
        found = rule.next_after(moment)
        return found and checked_instant("occurrence", found)
    found = known = known or rule.anchor or moment
    if known <= moment:
        steps = calendar.between(known, moment) // rule.interval + 1
        found = checked_instant("occurrence", calendar.add(known, steps * rule.interval))
    return None if rule.until and found > rule.until else found
