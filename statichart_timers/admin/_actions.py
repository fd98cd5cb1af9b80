"""Cancel, retry, make due, suspend and resume: ask first, then change, log and report."""

from collections.abc import Callable
from typing import Any, NamedTuple

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext, gettext_lazy, ngettext_lazy

from .._operating import changes
from ..models import TimerJob, TimerQuerySet
from . import _cells, _queries
from ._context import admin_context

_SHOWN = 10


class Action(NamedTuple):
    mutator: str
    label: Any
    question: Any
    consequence: Any
    done: Any


ACTIONS = {
    "retry": Action(
        "retry",
        gettext_lazy("Retry"),
        ngettext_lazy("Retry %d timer?", "Retry %d timers?"),
        gettext_lazy("A failed timer gets a new set of attempts, starting now."),
        ngettext_lazy("Retried %d timer.", "Retried %d timers."),
    ),
    "make_due": Action(
        "make_due",
        gettext_lazy("Make due"),
        ngettext_lazy("Make %d timer due?", "Make %d timers due?"),
        gettext_lazy("The timer fires now, even if its deadline has not come."),
        ngettext_lazy("Made %d timer due.", "Made %d timers due."),
    ),
    "suspend": Action(
        "suspend",
        gettext_lazy("Suspend"),
        ngettext_lazy("Suspend %d timer?", "Suspend %d timers?"),
        gettext_lazy("A suspended timer does not fire until it is resumed."),
        ngettext_lazy("Suspended %d timer.", "Suspended %d timers."),
    ),
    "resume": Action(
        "resume",
        gettext_lazy("Resume"),
        ngettext_lazy("Resume %d timer?", "Resume %d timers?"),
        gettext_lazy("A resumed timer fires at its deadline, or at once if that has passed."),
        ngettext_lazy("Resumed %d timer.", "Resumed %d timers."),
    ),
    "cancel": Action(
        "cancel_pending",
        gettext_lazy("Cancel"),
        ngettext_lazy("Cancel %d timer?", "Cancel %d timers?"),
        gettext_lazy("A cancelled timer never fires. This cannot be undone."),
        ngettext_lazy("Cancelled %d timer.", "Cancelled %d timers."),
    ),
}


class _Confirmation(forms.Form):
    # What was shown is what is changed, whatever has come to match the list's filters since.
    # It is one field because Django refuses a request with over 1,000.
    ids = forms.RegexField(r"\A[0-9]{1,18}(,[0-9]{1,18})*\Z")
    back = forms.CharField(required=False)
    keep_remaining = forms.BooleanField(required=False)


def list_action(name: str) -> Callable[..., HttpResponse | None]:
    @admin.action(permissions=["change"], description=ACTIONS[name].label)
    def action(model_admin: Any, request: HttpRequest, timers: TimerQuerySet) -> Any:
        ids = list(timers.order_by().values_list("pk", flat=True)[: _queries.MOST + 1])
        back = request.get_full_path()
        return _refusal(request, ids, back) or _ask(model_admin, request, name, ids, back)

    action.__name__ = name
    return action


def buttons(site: admin.AdminSite, request: HttpRequest, job: TimerJob) -> list[dict[str, str]]:
    """The actions that would do something to this timer."""
    back = request.get_full_path()
    return [
        {"name": name, "label": action.label, "url": _cells.url(site, "act", name, **query)}
        for name, action in ACTIONS.items()
        for query in [{"ids": job.pk, "back": back}]
        if TimerJob.objects.filter(changes.affected_by(action.mutator), pk=job.pk).exists()
    ]


def act(model_admin: Any, request: HttpRequest, name: str) -> HttpResponse:
    """The view: a GET asks, and a POST is the answer."""
    if not model_admin.has_change_permission(request):
        raise PermissionDenied
    if name not in ACTIONS:
        raise Http404
    form = _Confirmation(request.POST if request.method == "POST" else request.GET)
    if not form.is_valid():
        raise BadRequest("ids must be timer ids, with commas between them.")
    ids, back = list(map(int, form.cleaned_data["ids"].split(","))), form.cleaned_data["back"]
    if not (back.startswith("/") and url_has_allowed_host_and_scheme(back, allowed_hosts=None)):
        back = _cells.url(model_admin.admin_site, "changelist")
    if refusal := _refusal(request, ids, back):
        return refusal
    if request.method != "POST":
        return _ask(model_admin, request, name, ids, back)
    options = {"keep_remaining": form.cleaned_data["keep_remaining"]} if name == "resume" else {}
    _carry_out(request, ACTIONS[name], ids, options)
    return HttpResponseRedirect(back)


def _refusal(request: HttpRequest, ids: list[int], back: str) -> HttpResponse | None:
    if not ids:
        problem = gettext("Nothing was changed: the selected timers are no longer in this list.")
    elif len(ids) > _queries.MOST:
        problem = gettext(
            "Nothing was changed: an action takes at most %(most)s timers. Narrow the selection, "
            "or use a management command, such as timers_retry."
        ) % {"most": _queries.Tally(_queries.MOST)}
    else:
        return None
    messages.error(request, problem)
    return HttpResponseRedirect(back)


def _ask(
    model_admin: Any, request: HttpRequest, name: str, ids: list[int], back: str
) -> HttpResponse:
    action, site = ACTIONS[name], model_admin.admin_site
    timers = TimerJob.objects.filter(pk__in=ids)
    expected = changes.preview(action.mutator, timers)
    affected = timers.filter(changes.affected_by(action.mutator)).order_by("run_at", "pk")
    shown = list(_queries.for_display(affected)[: _SHOWN + 1])
    context = {
        **admin_context(model_admin, request, action.label),
        "title": action.question % expected.changed if shown else gettext("Nothing to change"),
        "name": name,
        "action": action,
        "skipped": list(expected.why_skipped()),
        "rows": [_cells.row(job, site) for job in shown[:_SHOWN]],
        "has_more": len(shown) > _SHOWN,
        "form_url": _cells.url(site, "act", name),
        "ids": ",".join(map(str, ids)),
        "back": back,
    }
    return TemplateResponse(request, "statichart_timers/admin/confirm.html", context)


def _carry_out(
    request: HttpRequest, action: Action, ids: list[int], options: dict[str, bool]
) -> None:
    entry = gettext("Ran the action “%(action)s”.") % {"action": action.label}
    if options.get("keep_remaining"):
        entry += " " + gettext("The time that was left was kept.")
    user: Any = request.user

    def log(batch: TimerQuerySet) -> None:
        LogEntry.objects.log_actions(user.pk, batch.only("event", "scope"), CHANGE, entry)

    timers = TimerJob.objects.filter(pk__in=ids)
    outcome = changes.apply(changes.preview(action.mutator, timers), timers, log, **options)
    level = messages.SUCCESS if outcome.changed else messages.WARNING
    messages.add_message(request, level, action.done % outcome.changed)
    for reason in outcome.why_skipped():
        messages.warning(request, reason)
