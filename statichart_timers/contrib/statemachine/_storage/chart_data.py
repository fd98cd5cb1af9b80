"""A machine in its three columns. This is a stored format: see docs/reference/charts.md."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Q

from statichart_timers import InvalidTimer

from ..._internals import config, tagged_json
from .._errors import ChartError
from .._interpreter.machine import Invocation, Machine, Parent
from .columns import Columns
from .plain import Rebuilder

_HEADER = "v3:"
_READABLE = ("v1:", "v2:", _HEADER)  # each only adds to the one before
#: What follows is the variables, through the `CODEC` and in base64. JSON has no line breaks.
ENCODED = "\ncodec:"

IS_FROM_RELEASE_1 = ~Q(chart_data__startswith=_HEADER)
HAS_MOVES = Q(chart_data__startswith=f'{_HEADER}[["dict","moves",')
#: The rows that remember no state, told by how their `chart_data` starts.
HAS_NO_HISTORY = Q(
    chart_data__regex=r'^v[123]:\[\["dict","progress",\[[^]]*\],"history",\["dict"\]'
)

_WORK = ("turn", "entered", "left", "has_calls")
_FOR_THE_ADMIN = ("since", "children", "ended_by")

#: Flattened values by name, for each object that holds some.
Values = dict[str, dict[str, Any]]


@dataclass
class Stored:
    """The variables are decoded only when they are asked for, so most readers need no key."""

    scope: str
    machine: Machine = field(default_factory=Machine)
    #: The attributes that a step has deleted, for each object.
    deleted: dict[str, list[str]] = field(default_factory=dict)
    encoded: bytes = b""
    _variables: Values = field(default_factory=dict, repr=False)
    _decoded: bytes = field(default=b"", repr=False)

    @property
    def variables(self) -> Values:
        if self.encoded and not self._decoded:
            if (codec := config().codec) is None:
                raise ImproperlyConfigured(
                    f"The variables of {self.scope!r} were stored through a codec, and "
                    "STATICHART_TIMERS['CODEC'] is not set."
                )
            with reporting_damage(self.scope):
                decoded = codec.decode(self.encoded)
                self._variables = _checked_values(*tagged_json.loads(decoded))
            self._decoded = decoded
        return self._variables

    def set_variables(self, variables: Values) -> None:
        """A codec may give another text each time, so unchanged variables keep theirs."""
        codec, self._variables = config().codec, variables
        if codec is None or not any(variables.values()):
            self.encoded = self._decoded = b""
        elif (decoded := self._dumps(variables)) != self._decoded:
            self.encoded, self._decoded = codec.encode(decoded), decoded

    def encode_afresh(self) -> None:
        variables, self._decoded = self.variables, b""
        self.set_variables(variables)

    def datamodel(self) -> dict[str, Any]:
        rebuild, variables = Rebuilder(None, None, None, readable=True), self.variables
        with reporting_damage(self.scope):
            return {name: rebuild(value) for name, value in variables.get("model", {}).items()}

    def columns(self) -> Columns:
        machine = self.machine
        data: dict[str, Any] = {
            "progress": {"sends": machine.sends, "ids": machine.ids},
            "history": machine.history,
            "variables": {} if self.encoded else self._variables,
            "deleted": self.deleted,
        }
        if machine.unbound:
            data["unbound"] = machine.unbound
        if machine.kept:
            data["kept"] = machine.kept
        if machine.ended or not machine.knows_ended:
            data["ended"] = machine.ended if machine.knows_ended else None
        if machine.moves:
            data = {"moves": machine.moves} | data  # first, for `HAS_MOVES`
        if machine.parent or machine.invocations:
            invocations = list(map(vars, machine.invocations))
            parent = machine.parent and vars(machine.parent)
            data["family"] = {"parent": parent, "invocations": invocations}
        if machine.entered or machine.left or machine.has_calls or machine.invocations:
            data["work"] = {name: getattr(machine, name) for name in _WORK}
        data |= {name: value for name in _FOR_THE_ADMIN if (value := getattr(machine, name))}
        # No database takes a lone surrogate, and JSON reads its escape.
        text = self._dumps(data).decode("utf-8", "surrogatepass")
        text = _HEADER + text.encode("utf-8", "backslashreplace").decode()
        if self.encoded:
            text += ENCODED + b64encode(self.encoded).decode()
        return Columns(" ".join(machine.states), machine.status, text)

    def _dumps(self, data: object) -> bytes:
        try:
            return tagged_json.dumps(chart_data=data)
        except InvalidTimer as error:
            culprit = error
        for kind, values in self._variables.items():
            for name, value in values.items():
                with naming_variable(self.scope, kind, name):
                    tagged_json.dumps(it=[[[value]]])
        raise ChartError(f"{self.scope!r} cannot be stored: {culprit}")


def read_columns(scope: str, columns: Columns) -> Stored:
    """`scope` names the row in errors."""
    stored = read_data(scope, columns.chart_data if columns.chart_status else "")
    machine = stored.machine
    machine.status, machine.states = columns.chart_status, columns.chart_states.split()
    if machine.status and not (
        columns.chart_data and machine.status in ("done", machine.states and "active")
    ):
        raise ChartError(
            f"The machine of {scope!r} is damaged: its status is {machine.status!r}, its states "
            f"are {machine.states}, and its chart_data has {len(columns.chart_data)} characters."
        )
    return stored


def read_data(scope: str, chart_data: str) -> Stored:
    """A machine without its states and its status."""
    if not chart_data:
        return Stored(scope)
    if not chart_data.startswith(_READABLE):
        raise ChartError(
            f"The chart_data of {scope!r} starts with {chart_data[:8]!r}, and this release reads "
            f"up to {_HEADER!r}. If that is a later format version, upgrade statichart_timers here."
        )
    text, _, encoded = chart_data[len(_HEADER) :].partition(ENCODED)
    with reporting_damage(scope):
        [data] = tagged_json.loads(text.encode())
        family = data.get("family", {"parent": None, "invocations": []})
        machine = Machine(
            history=_lists_of_names(data["history"]),
            sends=_of_type(int, data["progress"]["sends"]),
            ids=_of_type(int, data["progress"]["ids"]),
            unbound=_names(data.get("unbound", [])),
            kept=_names(data.get("kept", [])),
            ended=[Invocation.at(each).place for each in _names(data.get("ended") or [])],
            knows_ended=chart_data.startswith(_HEADER) and data.get("ended", []) is not None,
            moves={_of_type(str, k): _of_type(str, v) for k, v in data.get("moves", {}).items()},
            since=_of_type(int, data.get("since", 0)),
            children=_names(data.get("children", [])),
            ended_by=_of_type(str, data.get("ended_by", "")),
            parent=None if family["parent"] is None else _record(Parent, family["parent"]),
            invocations=[_record(Invocation, each) for each in family["invocations"]],
        )
        if "work" in data:
            work = data["work"]
            machine.turn = _of_type(int, work["turn"])
            machine.has_calls = _of_type(bool, work["has_calls"])
            machine.entered, machine.left = _turns(work["entered"]), _turns(work["left"])
        deleted, variables = _lists_of_names(data["deleted"]), _checked_values(data["variables"])
        return Stored(scope, machine, deleted, b64decode(encoded, validate=True), variables)


@contextmanager
def reporting_damage(scope: str) -> Iterator[None]:
    try:
        yield
    except ImproperlyConfigured:
        raise  # a deploy can put that right
    except Exception as error:  # its text may quote a variable
        raise ChartError(
            f"The chart_data of {scope!r} is damaged ({type(error).__name__})."
        ) from None


@contextmanager
def naming_variable(scope: str, kind: str, name: str) -> Iterator[None]:
    try:
        yield
    except InvalidTimer as error:
        problem = str(error).partition(" ")[2]  # it starts with the name of an argument
        raise ChartError(
            f"{scope!r} cannot be stored: the variable {name!r} of its {kind} {problem} What is "
            "no part of the machine's memory can be a class attribute or a property."
        ) from None


def _of_type(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError
    return value


def _names(names: Any) -> list[str]:
    return [_of_type(str, each) for each in _of_type(list, names)]


def _lists_of_names(lists: Any) -> dict[str, list[str]]:
    return {_of_type(str, key): _names(names) for key, names in lists.items()}


def _turns(turns: Any) -> dict[str, int]:
    return {_of_type(str, key): _of_type(int, turn) for key, turn in turns.items()}


def _checked_values(variables: Any) -> Values:
    for values in variables.values():
        _names(list(_of_type(dict, values)))
    return variables  # type: ignore[no-any-return]


def _record(kind: Any, fields: Any) -> Any:
    for name, value in fields.items():
        annotated = kind.__annotations__[name]
        _of_type(annotated if annotated in (int, bool) else str, value)
    return kind(**fields)
