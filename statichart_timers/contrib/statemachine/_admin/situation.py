"""What a workflow's page begins with: where it is, since when, and whether it is stuck."""

from datetime import UTC, datetime
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext

from ... import _admin_internals as admin
from ..._internals import clock, error_summary, local_time, message_first, printable, span
from .._repair.stuck import Stuck, why_stuck
from .outlook import label_of_stuck
from .repairing import REPAIRS
from .workflow import Workflow, problem_in_words


def situation(workflow: Workflow) -> dict[str, object]:
    try:
        return _situation(workflow)
    except Exception as error:  # the page must open, so that the row can be put right
        problem = problem_in_words(error)
        return {"tone": "bad", "headline": gettext("It cannot be read"), "problem": problem}


def _situation(workflow: Workflow) -> dict[str, object]:
    machine, is_active = workflow.machine, workflow.row.chart_status == "active"
    lost = _lost_states(workflow) if is_active else []
    stuck = why_stuck(workflow.row) if is_active and not lost else []
    parent = machine.parent.scope if machine.parent else machine.ended_by
    offered = [
        repair
        for repair in REPAIRS.values()
        if is_active and workflow.may_repair and repair.is_offered(workflow, stuck, lost)
    ]
    return {
        "tone": "bad" if stuck or lost else _TONES.get(machine.status if machine.states else ""),
        "headline": _headline(workflow, is_stuck=bool(stuck or lost)),
        "since": machine.since and _since(machine.since),
        "has_started": bool(machine.status),
        "lost": [printable(each) for each in lost],
        "stuck": [_explained(workflow, each) for each in stuck],
        "parent": parent and workflow.relative(parent),
        "children": [each for each in map(workflow.relative, machine.children) if "url" in each],
        "buttons": [
            {"label": repair.label, "url": workflow.repair_url(repair.name)} for repair in offered
        ],
    }


_TONES = {"active": "executing", "done": "good"}


def _lost_states(workflow: Workflow) -> list[str]:
    chart, active = workflow.chart, workflow.machine.states
    return [each for each in active if each not in chart.states] or chart.moved_states(active)


def _headline(workflow: Workflow, *, is_stuck: bool) -> str:
    machine = workflow.machine
    names = {"states": printable(", ".join(machine.states))}
    if not machine.status:
        return gettext("It has not started")
    if machine.status == "active":
        return (gettext("Stuck in %(states)s") if is_stuck else gettext("In %(states)s")) % names
    if machine.ended_by:
        return gettext("Ended by its parent")
    if machine.states:
        return gettext("Ended in %(states)s") % names
    return gettext("Ended without reaching a final state")


def _since(seconds: int) -> dict[str, str]:
    moment = datetime.fromtimestamp(seconds, UTC)
    return {"time": local_time(moment), "span": span(clock.to_utc(timezone.now()) - moment)}


def _explained(workflow: Workflow, stuck: Stuck) -> dict[str, Any]:
    site = workflow.model_admin.admin_site
    timers, has_pages = admin.visible_timers(workflow.request, site, workflow.row)
    job = stuck.timer and timers.filter(pk=stuck.timer.pk).first()
    why, cure = _words(stuck.reason if stuck.label else "not_entered")
    return {
        "why": why % {"label": label_of_stuck(workflow, stuck), "state": printable(stuck.state)},
        "cure": cure,
        "error": job and stuck.reason == "failed" and message_first(error_summary(job.last_error)),
        "timer": job and admin.timer_row(job, site if has_pages else None),
    }


def _words(reason: str) -> tuple[str, str]:
    """What is wrong, and what mends it."""
    return {
        "failed": (
            gettext("“%(label)s” has failed, and no transition of “%(state)s” takes that failure."),
            gettext("Fix the cause and retry, or move to another state."),
        ),
        "cancelled": (
            gettext("“%(state)s” waits for “%(label)s”, whose timer was cancelled."),
            gettext("Retry to start it again, or move to another state."),
        ),
        "child_gone": (
            gettext("“%(state)s” waits for a child that has been deleted: “%(label)s”."),
            gettext("Retry to start a new child, or move to another state."),
        ),
        "not_started": (
            gettext("“%(state)s” invokes “%(label)s”, which was never started."),
            gettext("Retry to start it, or move to another state."),
        ),
        "not_entered": (
            gettext("A migration has moved it to “%(state)s”, which it has yet to enter."),
            gettext("Retry to enter that state, or move to another."),
        ),
        "changed": (
            gettext("“%(state)s” waits for “%(label)s”, which the chart no longer invokes there."),
            gettext("Retry to start what it invokes now, or move to another state."),
        ),
    }[reason]
