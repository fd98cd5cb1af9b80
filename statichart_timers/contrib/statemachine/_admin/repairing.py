"""Mending one workflow from its page. A GET asks and says what will follow, and a POST does it."""

from collections.abc import Collection
from hashlib import sha256
from typing import Any

from django.contrib import messages
from django.contrib.admin.models import LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.db import router, transaction
from django.http import HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext, gettext_lazy

from ..._internals import logger, manager_for, printable
from .._errors import ChartError
from .._repair.moving import transition_to
from .._repair.stuck import Stuck, why_stuck
from . import outlook, rendering
from .workflow import Workflow, problem_in_words


class _Unchanged(Exception):
    """Its text says why."""


class Repair:
    name: str
    label: Any
    #: Takes the row's name.
    question: Any
    consequence: Any

    def is_offered(self, workflow: Workflow, stuck: list[Stuck], lost: Collection[str]) -> bool:
        return not lost and bool(self.choices(workflow))

    def choices(self, workflow: Workflow) -> Collection[str]:
        raise NotImplementedError

    def follows(self, workflow: Workflow, choice: str) -> list[str]:
        raise NotImplementedError

    def make(self, row: Any, choice: str) -> str:
        """Return what was done, for the row's history."""
        raise NotImplementedError


class Retry(Repair):
    name, label = "retry", gettext_lazy("Retry")
    question = gettext_lazy("Retry what %(row)s is stuck on?")
    consequence = gettext_lazy(
        "A function is called again with a new set of attempts, under the same idempotency key as "
        "long as its timer is kept. What is missing is started. The state stays as it is."
    )

    def is_offered(self, workflow: Workflow, stuck: list[Stuck], lost: Collection[str]) -> bool:
        return bool(stuck)

    def choices(self, workflow: Workflow) -> Collection[str]:
        return [""] if why_stuck(workflow.row) else []

    def follows(self, workflow: Workflow, choice: str) -> list[str]:
        return [
            gettext("%(label)s, of the state %(state)s")
            % {"label": outlook.label_of_stuck(workflow, each), "state": printable(each.state)}
            for each in why_stuck(workflow.row)
        ]

    def make(self, row: Any, choice: str) -> str:
        if not row.chart_retry():
            raise _Unchanged(gettext("it is not stuck."))
        return gettext("Retried what it was stuck on.")


class Send(Repair):
    name, label = "send", gettext_lazy("Send an event")
    question = gettext_lazy("Send an event to %(row)s?")
    consequence = gettext_lazy(
        "It is sent with no data. The chart's callbacks run, as if the application had sent it."
    )

    def choices(self, workflow: Workflow) -> Collection[str]:
        return outlook.events_it_takes(workflow)

    def follows(self, workflow: Workflow, choice: str) -> list[str]:
        return list(outlook.after_event(workflow, choice))

    def make(self, row: Any, choice: str) -> str:
        if not row.send(choice):
            raise _Unchanged(gettext("no transition took it, since no condition held."))
        return gettext("Sent the event “%(event)s”.") % {"event": printable(choice)}


class Move(Repair):
    name, label = "move", gettext_lazy("Move to a state")
    question = gettext_lazy("Move %(row)s to a state?")
    consequence = gettext_lazy(
        "No condition is checked. The callbacks for leaving and entering the states run. What the "
        "states in between would have done is not done, and nothing is undone."
    )

    def is_offered(self, workflow: Workflow, stuck: list[Stuck], lost: Collection[str]) -> bool:
        return True

    def choices(self, workflow: Workflow) -> Collection[str]:
        return [each.id for each in workflow.chart.states.values() if not each.is_history]

    def follows(self, workflow: Workflow, choice: str) -> list[str]:
        move = transition_to(workflow.chart.states[choice], outlook.active_states(workflow))
        return [outlook.after_transition(workflow, move)]

    def make(self, row: Any, choice: str) -> str:
        names = {"old": printable(", ".join(row.chart_states.split())), "new": printable(choice)}
        row.chart_move(choice)
        return gettext("Moved it from %(old)s to %(new)s.") % names


REPAIRS: dict[str, Repair] = {each.name: each for each in (Retry(), Send(), Move())}


def repair(workflow: Workflow, how: Repair) -> HttpResponse:
    request = workflow.request
    try:
        if request.method != "POST":
            return _ask(workflow, how, request.GET.get("to"))
        messages.success(request, _carry_out(workflow, how))
    except Exception as error:  # a chart's callbacks may raise anything
        messages.error(request, gettext("Nothing was changed: %(why)s") % {"why": why_not(error)})
    return HttpResponseRedirect(workflow.page_url)


def why_not(error: Exception) -> str:
    if isinstance(error, _Unchanged | ChartError):
        return printable(str(error))
    logger.exception("A repair from the admin has failed.")
    return problem_in_words(error)


def _ask(workflow: Workflow, how: Repair, chosen: str | None) -> HttpResponse:
    choices = _choices(workflow, how)
    return rendering.page(
        "repair.html",
        workflow.model_admin,
        workflow.request,
        how.question % {"row": printable(str(workflow.row))},
        consequence=how.consequence,
        choices=[
            {
                "value": each,
                "name": printable(each),
                "follows": how.follows(workflow, each),
                "is_chosen": each == chosen or len(choices) == 1,
            }
            for each in choices
        ],
        hidden={"seen": _as_it_is(workflow)},
        form_url=workflow.repair_url(how.name),
        back=workflow.page_url,
    )


def _choices(workflow: Workflow, how: Repair) -> Collection[str]:
    if workflow.row.chart_status != "active":
        raise _Unchanged(gettext("it is not running."))
    if not (choices := how.choices(workflow)):
        raise _Unchanged(gettext("that does not apply to it now."))
    return choices


def _carry_out(asked: Workflow, how: Repair) -> str:
    request, owners = asked.request, asked.model_admin
    database = router.db_for_write(type(asked.row), instance=asked.row)
    with transaction.atomic(database), transaction.atomic(manager_for(asked.row).db):
        row = asked.row._locked_row(database).first()
        workflow = row and Workflow(request, owners, asked.owner, row)
        if not (row and workflow and request.POST.get("seen") == _as_it_is(workflow)):
            raise _Unchanged(gettext("it has moved, or been mended, since the question."))
        if (choice := request.POST.get("to", "")) not in _choices(workflow, how):
            raise _Unchanged(gettext("choose one of those that the question offers."))
        done = how.make(row, choice)
        is_child = asked.row is not asked.owner
        about = gettext("Child chart %(id)s:") % {"id": asked.row.pk} if is_child else ""
        owners.log_change(request, asked.owner, f"{about} {done}".strip())
    if row.pk is None:
        return done
    words = gettext("It is in %(states)s.") if row.chart_status == "active" else None
    states = {"states": printable(", ".join(row.chart_states.split()))}
    return f"{done} {words % states if words else gettext('It has ended.')}"


def _as_it_is(workflow: Workflow) -> str:
    """It changes when the machine moves, and with each repair, so a double click does one."""
    entries = LogEntry.objects.using(router.db_for_write(LogEntry)).filter(
        content_type=get_content_type_for_model(workflow.owner), object_id=str(workflow.owner.pk)
    )
    machine = workflow.machine
    return sha256(repr((machine.states, machine.since, entries.count())).encode()).hexdigest()
