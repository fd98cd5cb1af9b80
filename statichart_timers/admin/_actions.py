"""The admin's actions. Each asks first, and shows what it would change."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext

from .._operating import changes
from .._operating.times import for_display
from ..models import TimerJob, TimerQuerySet
from ..models._changes import CANCEL, DISMISS, MAKE_DUE, RESUME, RETRY, SUSPEND, Change
from . import _cells, _queries
from ._confirmed import Question, carry_out
from ._context import admin_context

_SHOWN = 10

ACTIONS = {change.name: change for change in (RETRY, DISMISS, MAKE_DUE, SUSPEND, RESUME, CANCEL)}


class _Confirmation(forms.Form):
    # The timers that the question counted. No other is changed, whatever has happened since.
    # It is one field because Django refuses a request with over 1,000.
    ids = forms.RegexField(r"\A[0-9]{1,18}(,[0-9]{1,18})*\Z")
    question = forms.CharField(required=False)
    keep_remaining = forms.BooleanField(required=False)


def list_action(name: str) -> Callable[..., HttpResponse | None]:
    @admin.action(permissions=["change"], description=ACTIONS[name].label)
    def action(model_admin: Any, request: HttpRequest, timers: TimerQuerySet) -> Any:
        return _ask(model_admin, request, ACTIONS[name], timers, request.get_full_path())

    action.__name__ = name
    return action


def buttons(site: admin.AdminSite, request: HttpRequest, job: TimerJob) -> list[dict[str, str]]:
    """The actions that would do something to this timer."""
    back = request.get_full_path()
    return [
        {"name": name, "label": action.label, "url": _cells.url(site, "act", name, **query)}
        for name, action in ACTIONS.items()
        for query in [{"ids": job.pk, "back": back}]
        if TimerJob.objects.using(job._state.db).filter(action.affected, pk=job.pk).exists()
    ]


def act(model_admin: Any, request: HttpRequest, name: str) -> HttpResponse:
    """The view: a GET asks, and a POST is the answer."""
    if not model_admin.has_change_permission(request):
        raise PermissionDenied
    if name not in ACTIONS:
        raise Http404
    given = request.POST if request.method == "POST" else request.GET
    back = given.get("back", "")
    if not (back.startswith("/") and url_has_allowed_host_and_scheme(back, allowed_hosts=None)):
        back = _cells.url(model_admin.admin_site, "changelist")
    if request.method != "POST" and "ids" not in given:  # the login page sends a POST on as a GET
        problem = gettext("Nothing was changed: you had to sign in again. Please repeat it.")
        return _refuse(request, problem, back)
    if not (form := _Confirmation(given)).is_valid():
        raise BadRequest("ids must be timer ids, with commas between them.")
    ids = list(map(int, form.cleaned_data["ids"].split(",")))
    if len(ids) > _queries.MOST:
        return _refuse(request, _too_many(), back)
    change, timers = ACTIONS[name], model_admin.get_queryset(request).filter(pk__in=ids)
    if request.method != "POST":
        return _ask(model_admin, request, change, timers, back)
    options = {"keep_remaining": form.cleaned_data["keep_remaining"]} if change is RESUME else {}
    carry_out(request, change, ids, timers, Question.read(form.cleaned_data["question"]), options)
    return HttpResponseRedirect(back)


def _ask(
    model_admin: Any, request: HttpRequest, change: Change, selected: TimerQuerySet, back: str
) -> HttpResponse:
    site, ids = model_admin.admin_site, _some_ids(selected)
    if not ids:
        problem = gettext("Nothing was changed: the selected timers are no longer in this list.")
        return _refuse(request, problem, back)
    # The limit is on the timers that change. Past it, the others are not even counted.
    if uncounted := len(ids) > _queries.MOST:
        ids = _some_ids(selected.filter(change.affected))
        if len(ids) > _queries.MOST:
            return _refuse(request, _too_many(), back)
    timers = selected._all().filter(pk__in=ids)
    ids = list(timers.filter(change.affected).order_by("run_at", "pk").values_list("pk", flat=True))
    affected = selected._all().filter(pk__in=ids)
    expected = changes.preview(change, affected)
    left_out = changes.preview(change, timers.exclude(pk__in=ids)).skipped
    skipped = list(replace(expected, skipped=expected.skipped + left_out).why_skipped())
    if uncounted:
        skipped.append(gettext("The other selected timers are skipped: it does not apply to them."))
    shown = for_display(affected.order_by("run_at", "pk"))[:_SHOWN]
    context = {
        **admin_context(model_admin, request, change.label),
        "title": change.question % expected.changed if ids else gettext("Nothing to change"),
        "name": change.name,
        "action": change,
        "skipped": skipped,
        "rows": [_cells.row(job, site) for job in shown],
        "has_more": len(ids) > _SHOWN,
        # `back` is in the address too, since only that survives a new sign-in.
        "form_url": _cells.url(site, "act", change.name, back=back),
        "ids": ",".join(map(str, ids)),
        "question": Question.now(left_out).signed(),
        "back": back,
    }
    return TemplateResponse(request, "statichart_timers/admin/confirm.html", context)


def _some_ids(timers: TimerQuerySet) -> list[int]:
    """All of their ids, or else one more than an action takes."""
    return list(timers.order_by().values_list("pk", flat=True)[: _queries.MOST + 1])


def _too_many() -> str:
    return gettext(
        "Nothing was changed: an action changes at most %(most)s timers. Narrow the selection, "
        "or use a management command, such as timers_retry."
    ) % {"most": _queries.Tally(_queries.MOST)}


def _refuse(request: HttpRequest, problem: str, back: str) -> HttpResponse:
    messages.error(request, problem)
    return HttpResponseRedirect(back)
