"""The system variables, by section 5.10 of the standard."""

from typing import Any

from statemachine.event_data import TriggerData

from .._fields import ORIGIN_TYPE, SCXML_PROCESSOR, Fields
from .._invoking import Arrival


def io_processors(address: str) -> Fields:
    return Fields({name: Fields({"location": address}) for name in (SCXML_PROCESSOR, "scxml")})


def system_event(trigger: TriggerData) -> Fields:
    name = trigger.event
    assert name is not None
    arrival = trigger if isinstance(trigger, Arrival) else None
    is_last = bool(arrival and arrival.is_last)
    if name in ("error.execution", "error.communication") and (name.internal or is_last):
        kind = "platform"
    else:
        kind = "internal" if name.internal else "external"
    return Fields(
        {
            "name": name,
            "type": kind,
            "sendid": trigger.send_id,
            "origin": (arrival and arrival.origin) or "",
            "origintype": ORIGIN_TYPE if kind == "external" else "",
            "invokeid": (arrival and arrival.invoke_id) or "",
            "data": _data(trigger, is_last),
        }
    )


def _data(trigger: TriggerData, is_last: bool) -> Any:
    if is_last and "data" in trigger.kwargs:  # callbacks get a result by that name
        result = trigger.kwargs["data"]
        return Fields(result) if isinstance(result, dict) else result
    if trigger.kwargs:
        return Fields(trigger.kwargs)
    return trigger.args[0] if len(trigger.args) == 1 else trigger.args or None
