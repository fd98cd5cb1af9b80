"""What an active machine waits for: invocations, times and events. And what it keeps."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Count
from django.utils.translation import gettext, ngettext

from ....models import TimerJob
from ... import _admin_internals as admin
from ..._internals import from_now, printable, scope_starts_with, short_name, timer_offset
from .._interpreter.machine import Invocation
from .._invocations.scopes import invocation_scope, unfinished_under
from .._invocations.undoing import undo_in_words
from .._storage.calls import Calls
from .outlook import events_it_takes, label_of
from .workflow import Workflow

_MOST = 10  # of its times, of its kept events, and of the children of an `Each`


def waits(workflow: Workflow) -> dict[str, object]:
    lines, may_repair = _Lines(workflow), workflow.may_repair
    return {
        "lines": [*lines.invocations(), *lines.times(), *lines.kept()],
        "events": [
            {"name": printable(name), "url": may_repair and workflow.repair_url("send", to=name)}
            for name in events_it_takes(workflow)
        ],
    }


class _Lines:
    """Each has a `name`, what it `is`, and perhaps a `url`, a `timer`, `states` or `progress`."""

    def __init__(self, workflow: Workflow) -> None:
        self.workflow, self.machine = workflow, workflow.machine
        self.scope, site = workflow.row.timer_scope, workflow.model_admin.admin_site
        self.timers, has_pages = admin.visible_timers(workflow.request, site, workflow.row)
        self.site = site if has_pages else None

    def invocations(self) -> Iterator[dict[str, Any]]:
        for each in self.machine.invocations:
            state = {"state": printable(each.state)}
            if each.kind == "child":
                yield self._child(each.target, each)
            elif each.kind == "timeout":
                job = self._latest(self.timers.filter(scope=self.scope, send_id=each.send_id))
                name = printable(job.event) if job else label_of(self.workflow, each)
                yield self._line(name, gettext("timeout of the state %(state)s") % state, job)
            elif each.kind == "each":
                yield from self._each(each)
            elif each.kind == "undo":
                yield self._undo(each)
            else:
                what = gettext("function of the state %(state)s") % state
                yield self._line(short_name(each.target), what, self._latest(self._under(each)))

    def times(self) -> Iterator[dict[str, Any]]:
        shown = [*self.machine.kept, *(each.send_id for each in self.machine.invocations)]
        own = self.timers.filter(scope=self.scope, finished_at=None).exclude(send_id__in=shown)
        for job in own.order_by("run_at", "pk")[:_MOST]:
            what = gettext("posted event") if job.kind == "message" else gettext("timer")
            yield self._line(printable(job.event), what, job)

    def kept(self) -> Iterator[dict[str, Any]]:
        send_ids = self.machine.kept
        kept = self.timers.filter(scope=self.scope, send_id__in=send_ids[:_MOST]).pending()
        for job in kept.order_by("due_at", "pk"):
            what = gettext("posted %(when)s, and kept until a state takes it")
            what %= {"when": from_now(timer_offset(job, job.created_at))}
            url = admin.timer_row(job, self.site)["url"]
            yield {"name": printable(job.event), "is": what, "url": url}
        if (more := len(send_ids) - _MOST) > 0:
            yield {"is": ngettext("%d more event is kept", "%d more events are kept", more) % more}

    def _each(self, each: Invocation) -> Iterator[dict[str, Any]]:
        calls = Calls(self.scope, self.timers.db)
        done, total = calls.progress(each.visit)
        what = gettext("items of the state %(state)s") % {"state": printable(each.state)}
        under = self.timers.filter(scope_starts_with(invocation_scope(self.scope, each.visit)))
        troubled = under.filter(state__in=("retryable", "failed")).order_by()
        counts = dict(troubled.values_list("state").annotate(Count("pk")))
        words = [gettext("%(done)s of %(total)s done") % _tallies(done=done, total=total)]
        if count := counts.get("retryable"):
            words.append(gettext("%(count)s retrying") % _tallies(count=count))
        if count := counts.get("failed"):
            words.append(gettext("%(count)s failed") % _tallies(count=count))
        progress = {"done": str(done), "total": str(total or 1), "words": ", ".join(words)}
        yield {"name": label_of(self.workflow, each), "is": what, "progress": progress}
        for child in () if each.target else calls.running_children(each.visit, _MOST):
            yield self._child(child, each)

    def _undo(self, undo: Invocation) -> dict[str, Any]:
        job = self._latest(self._under(undo))
        left = Calls(self.scope, self.timers.db).left_to_undo(undo.since, undo.turn).count()
        what = gettext("in the state %(state)s, with %(left)s still to undo")
        what %= {"state": printable(undo.state), **_tallies(left=left)}
        is_calling = job and job.kind == "undo"
        name = undo_in_words(job.event) if job and is_calling else label_of(self.workflow, undo)
        return self._line(name, what, job)

    def _child(self, stored_scope: str, invocation: Invocation) -> dict[str, Any]:
        what = gettext("child of the state %(state)s") % {"state": printable(invocation.state)}
        return self.workflow.relative(stored_scope) | {"is": what}

    def _under(self, invocation: Invocation) -> Any:
        scope = invocation_scope(self.scope, invocation.visit)
        live = self.timers.filter(unfinished_under([scope]))
        return live if live.exists() else self.timers.filter(scope_starts_with(scope))

    def _latest(self, timers: Any) -> TimerJob | None:
        """A failure step says less than the timer that has failed."""
        jobs: list[TimerJob] = list(timers.order_by("-pk")[:2])
        return next((job for job in jobs if "failure" not in (job.extras or {})), None)

    def _line(self, name: str, what: str, job: TimerJob | None) -> dict[str, Any]:
        line: dict[str, Any] = {"name": name, "is": what}
        if job:
            line["timer"] = admin.timer_row(job, self.site)
            line["url"] = line["timer"]["url"]
        if job and job.progress is not None:
            line["progress"] = {"done": str(job.progress), "total": "1"}
        return line


def _tallies(**counts: int) -> dict[str, object]:
    return {name: admin.Tally(count) for name, count in counts.items()}
