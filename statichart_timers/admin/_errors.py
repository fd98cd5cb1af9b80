"""The overview's errors, in groups that each lead to their timers."""

from collections import Counter, defaultdict
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

from django.contrib.admin import AdminSite
from django.utils.text import Truncator

from .._operating.errors import ErrorKind
from .._operating.formatting import error_summary, from_now, message_first, printable
from .._store import clock
from ..models import TimerQuerySet
from ..models._states import State
from . import _queries
from ._cells import state_label, url
from ._queries import Tally

_SHOWN = 6
_MESSAGES = 3  # of a group
#: Tracebacks of a group. They may be encrypted, so the database cannot compare them.
_MOST_READ = 500


class Message(NamedTuple):
    tally: Tally
    text: str
    url: str


class ErrorGroup(NamedTuple):
    tally: Tally
    state: str
    event: str
    #: Its message if all of its timers have the same one, and otherwise its type.
    summary: str
    raised_in: str
    when: str
    url: str
    #: If they differ: the commonest, and how many more there are.
    messages: list[Message]
    more_messages: int


class _Key(NamedTuple):
    state: str
    event: str
    error: str


def message_id(summary: str) -> str:
    """Stands for a message in an address, where the text itself would end up in logs."""
    return sha256(summary.encode()).hexdigest()[:12]


def error_groups(
    site: AdminSite, timers: TimerQuerySet, counts: dict[str, Tally], now: datetime
) -> dict[str, object]:
    """The largest groups, each of one state, one event and one kind of error."""
    states = [state for state in (State.FAILED, State.RETRYABLE) if counts[state].count]
    found: defaultdict[_Key, list[int]] = defaultdict(list)
    for state in states:
        latest = _queries.in_state(timers, state).values("pk")[: _queries.MOST]
        rows = timers._all().filter(pk__in=latest).values_list("pk", "event", ErrorKind())
        for pk, event, error in rows:
            found[_Key(state, event, error)].append(pk)
    largest = sorted(found, key=lambda key: (-len(found[key]), -max(found[key])))[:_SHOWN]
    return {
        "groups": [
            _group(site, timers._all(), key, found[key], counts[key.state].capped, now)
            for key in largest
        ],
        "not_shown": len(found) - len(largest),
        "most_read": any(counts[state].capped for state in states) and Tally(_queries.MOST),
    }


def _group(
    site: AdminSite, timers: TimerQuerySet, key: _Key, ids: list[int], capped: bool, now: datetime
) -> ErrorGroup:
    sample = timers.filter(pk__in=sorted(ids)[-_MOST_READ:]).order_by("-pk")
    read = list(sample.values_list("last_error", "attempted_at"))
    summaries = Counter(error_summary(traceback) for traceback, _ in read)
    is_partial = capped or len(ids) > _MOST_READ
    messages = [
        Message(
            Tally(count, is_partial),
            _shortened(summary),
            url(site, "changelist", **key._asdict(), message=message_id(summary)),
        )
        for summary, count in summaries.most_common(_MESSAGES)
    ]
    # The timers that were not read may have other messages.
    is_uniform = len(summaries) == 1 and len(ids) <= _MOST_READ
    error_type, _, raised_in = key.error.partition("@")
    last = max((clock.to_utc(moment) for _, moment in read if moment), default=now)
    return ErrorGroup(
        tally=Tally(len(ids), capped),
        state=state_label(key.state),
        event=Truncator(printable(key.event)).chars(60),
        summary=messages[0].text if is_uniform else _shortened(printable(error_type)),
        raised_in=Truncator(printable(raised_in)).chars(60),
        when=from_now(min(last, now) - now),
        url=url(site, "changelist", **key._asdict()),
        messages=[] if is_uniform else messages,
        more_messages=len(summaries) - len(messages),
    )


def _shortened(summary: str) -> str:
    return Truncator(message_first(summary)).chars(160)
