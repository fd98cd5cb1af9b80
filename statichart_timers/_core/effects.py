"""What a machine asks for, and the event that it gets back: plain values, with no Django."""

from dataclasses import dataclass, field
from typing import Any

from .current import delivering
from .errors import InvalidTimer
from .limits import MAX_DELAY_MS, checked_int, checked_name

SCXML_EVENT_PROCESSOR = "http://www.w3.org/TR/scxml/#SCXMLEventProcessor"


@dataclass(frozen=True, kw_only=True, slots=True)
class SendDelayed:
    """A request to send `event` after `delay_ms`, like SCXML's `<send delay>`.

    Pass it to `TimerJob.objects.schedule`. `send_id` is the name by which it can be cancelled.
    `ordinal` is the machine's own count of its delayed sends: a step that runs again must give the
    same number, and then stores no second timer. `data` and `caller_context` reach the handler
    unchanged. Set `id_from_author` to false if your interpreter made up the `send_id`.
    """

    event: str
    delay_ms: int
    send_id: str
    ordinal: int
    data: Any = field(default=None, repr=False)  # error trackers record the repr of each variable
    caller_context: Any = field(default=None, repr=False)
    id_from_author: bool = True

    def __post_init__(self) -> None:
        assign = object.__setattr__
        assign(self, "event", checked_name("event", self.event))
        assign(self, "send_id", checked_name("send_id", self.send_id))
        delay_ms = checked_int("delay_ms", self.delay_ms, 0, MAX_DELAY_MS, "from 0 to 100 years")
        assign(self, "delay_ms", delay_ms)
        # The effect of an armed timer lies above 2**53, so `schedule` checks the callers' range.
        assign(self, "ordinal", checked_int("ordinal", self.ordinal, 1, 2**63, "from 1 to 2**53"))
        if not isinstance(self.id_from_author, bool):
            raise InvalidTimer(f"id_from_author must be a bool, not {self.id_from_author!r}.")


def stored_effect(**fields: Any) -> SendDelayed:
    """A `SendDelayed` from all its fields, which were checked when its timer was stored."""
    effect = object.__new__(SendDelayed)
    for name, value in fields.items():
        object.__setattr__(effect, name, value)
    return effect


@dataclass(frozen=True, slots=True)
class Cancel:
    """A request to cancel the pending timers with this `send_id`, like SCXML's `<cancel>`."""

    send_id: str

    def __post_init__(self) -> None:
        checked_name("send_id", self.send_id)


@dataclass(frozen=True, kw_only=True, slots=True)
class Event:
    """What a handler gets when its timer fires. The fields follow SCXML's `_event`.

    `name`, `data` and `caller_context` are what the timer was armed with. `send_id` is `None` if an
    interpreter made it up. `origin` is `"#_scxml_"` and then the scope.
    """

    name: str
    data: Any = field(default=None, repr=False)  # error trackers record the repr of each variable
    type: str = "external"
    send_id: str | None = None
    origin: str | None = None
    origin_type: str = SCXML_EVENT_PROCESSOR
    caller_context: Any = field(default=None, repr=False)
    #: The same on every attempt at this timer. Pass it to a payment provider or another service.
    idempotency_key: str | None = field(default=None, compare=False)


def fired_event(scope: str, effect: SendDelayed) -> Event:
    """Make the `Event` for a timer that has come due. A backend calls this in `deliver`."""
    job = delivering.get()
    return event_with_key(scope, effect, job and job.idempotency_key)


def event_with_key(scope: str, effect: SendDelayed, idempotency_key: str | None) -> Event:
    return Event(
        name=effect.event,
        data=effect.data,
        send_id=effect.send_id if effect.id_from_author else None,
        origin=f"#_scxml_{scope}",
        caller_context=effect.caller_context,
        idempotency_key=idempotency_key,
    )
