"""Cancel, retry, make due, suspend and resume: ask first, then change, log and report."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext

from .._operating import changes
from ..models import TimerJob, TimerQuerySet
from ..models._changes import CANCEL, MAKE_DUE, RESUME, RETRY, SUSPEND, Change
from . import _cells, _queries
from ._context import admin_context

_SHOWN = 10

ACTIONS = {change.name: change for change in (RETRY, MAKE_DUE, SUSPEND, RESUME, CANCEL)}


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
        if TimerJob.objects.filter(action.affected, pk=job.pk).exists()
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
    expected = changes.preview(action, timers)
    affected = timers.filter(action.affected).order_by("run_at", "pk")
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
    request: HttpRequest, action: Change, ids: list[int], options: dict[str, bool]
) -> None:
    entry = gettext("Ran the action “%(action)s”.") % {"action": action.label}
    if options.get("keep_remaining"):
        entry += " " + gettext("The time that was left was kept.")
    user: Any = request.user

    def log(batch: TimerQuerySet) -> None:
        LogEntry.objects.log_actions(user.pk, batch.only("event", "scope"), CHANGE, entry)

    timers = TimerJob.objects.filter(pk__in=ids)
    outcome = changes.apply(changes.preview(action, timers), timers, log, **options)
    level = messages.SUCCESS if outcome.changed else messages.WARNING
    messages.add_message(request, level, action.done % outcome.changed)
    for reason in outcome.why_skipped():
        messages.warning(request, reason)
