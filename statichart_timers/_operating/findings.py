"""What `timers_check` finds, grouped. The kinds are public, since `--json` shows them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db.models import Model, QuerySet
from django.utils.module_loading import import_string

from .._core.overrides import is_overridden
from ..models._handlers import handlers_of

#: For each kind: what is counted, and what is wrong with it.
KINDS = {
    "no_alias": ("timer", "the delivery {name!r} is not in DELIVERIES"),
    "no_kind": ("timer", "no installed app runs timers of the kind {name!r}"),
    "no_model": ("timer", "{model!r} is not an installed model with timers"),
    "no_tenant": ("timer", "the schema that the scope names is missing, or lacks the model"),
    "no_handler": ("timer", "{model} has no handler for {name!r}"),
    "no_chart_event": ("timer", "the chart of {model} has no transition for {name!r}"),
    "no_function": ("timer", "there is no timer function {name!r}"),
    "no_task": ("timer", "there is no task {name!r}"),
    "no_periodic_job": ("timer", "the periodic job {name!r} is no longer declared"),
    "no_failure_handler": ("timer", "{model} has no failure handler for {name!r}"),
    "unreadable_schedule": ("timer", "the rule or the calendar does not load"),
    "no_state": ("row", "{model} has no state {name!r}"),
    "moved_state": ("row", "the state {name!r} of {model} has another parent or new children"),
    "unreadable_machine": ("row", "the chart or the stored machine of {model} does not load"),
    "no_undo": ("row", "the undo {name!r}, which {model} may yet need, is gone"),
    "stuck_not_started": (
        "row",
        "stuck in {name!r} of {model}, whose invocation never started",
    ),
    "stuck_changed": ("row", "stuck in {name!r} of {model}, which now invokes something else"),
    "stuck_stopped": (
        "row",
        "stuck in {name!r} of {model}, on what failed or was cancelled",
    ),
}
#: How many of a finding's rows are named: in all, and in its text.
MOST_ROWS, _MOST_SHOWN = 10_000, 100


class Group(NamedTuple):
    """Timers that the same code would serve."""

    start: str  # of their scopes, up to the key: "shop.order:"
    delivery: str
    event: str
    kind: str
    is_failure_step: bool
    size: int
    example: str  # a scope


@dataclass
class Finding:
    kind: str
    model: str
    name: str  # of the alias, the event, the function or the state
    count: int
    example: str  # a scope
    error: str  # what the example raised, if anything
    rows: list[str] = field(default_factory=list)  # their scopes, if it counts rows

    def __str__(self) -> str:
        counted, problem = KINDS[self.kind]
        counted = f"{self.count:,} {counted}{'' if self.count == 1 else 's'}"
        problem = problem.format(model=self.model or "the project", name=self.name)
        which = f"Example: {self.example}"
        if len(shown := self.rows[:_MOST_SHOWN]) > 1:
            rest = f", and {self.count - len(shown):,} more" if self.count > len(shown) else ""
            which = f"They are: {', '.join(shown)}{rest}"
        return f"{counted}: {problem}. {which}  {self.error}".rstrip()


class Findings:
    def __init__(self) -> None:
        self._groups: dict[tuple[str, str, str], Finding] = {}
        #: How many timers go to code of the project's own, which may take any event.
        self.unchecked = 0

    def add(
        self,
        kind: str,
        example: str,
        count: int = 1,
        *,
        model: str = "",
        name: str = "",
        error: Exception | None = None,
        rows: Sequence[str] = (),
    ) -> None:
        summary = f"{type(error).__name__}: {error}" if error else ""
        first = Finding(kind, model, name, 0, example, summary)
        finding = self._groups.setdefault((kind, model, name), first)
        finding.count += count
        finding.rows += rows[: MOST_ROWS - len(finding.rows)]

    def add_group(self, kind: str, group: Group, **details: Any) -> None:
        self.add(kind, group.example, group.size, **details)

    def in_order(self) -> list[Finding]:
        kinds = list(KINDS)
        return sorted(self._groups.values(), key=lambda f: (kinds.index(f.kind), f.model, f.name))


class HostCheck:
    """Checks one model. A model names a subclass of its own in `_timer_check`."""

    def __init__(self, model: type[Model], findings: Findings) -> None:
        self.model: Any = model
        self.label = model._meta.label_lower
        self.findings = findings

    @staticmethod
    def of(model: Any, findings: Findings) -> "HostCheck":
        check = import_string(model._timer_check) if model._timer_check else HostCheck
        return check(model, findings)

    def check_event(self, event: str, example: str, count: int) -> None:
        """Report `count` pending timers, unless the model takes their event."""
        if event not in handlers_of(self.model):
            self.report_event("no_handler", event, example, count)

    def check_rows(self, rows: QuerySet[Any], timers: QuerySet[Any]) -> None:
        """Report the rows that could not take a step. `timers` are all the pending ones."""

    def count_stuck(self, rows: QuerySet[Any]) -> int:
        """How many of them wait for something that will never come."""
        return 0

    def report_event(self, kind: str, event: str, example: str, count: int = 1) -> None:
        if is_overridden(self.model, "on_timer"):
            self.findings.unchecked += count
        else:
            self.findings.add(kind, example, count, model=self.label, name=event)
