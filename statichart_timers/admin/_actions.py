"""The admin's actions. Each asks first, and shows what it would change."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import BadRequest, ImproperlyConfigured, PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext

from .._core.errors import InvalidTimer
from .._operating import changes
from .._operating.facts import has_extra
from .._operating.formatting import printable
from .._operating.times import for_display
from ..models import TimerJob, TimerQuerySet
from ..models._changes import (
    CANCEL,
    DISMISS,
    END_SERIES,
    MAKE_DUE,
    RESCHEDULE,
    RESUME,
    RETRY,
    SKIP,
    SUSPEND,
    Change,
)
from . import _cells, _queries, _question
from ._confirmed import Question, carry_out
from ._context import admin_context
from ._selection import latest_of_series, permitted

_SHOWN = 10

ACTIONS = {
    change.name: change
    for change in (RETRY, DISMISS, MAKE_DUE, RESCHEDULE, SUSPEND, RESUME, SKIP, END_SERIES, CANCEL)
}


class _Confirmation(forms.Form):
    # The timers that the question counted. No other is changed, whatever has happened since.
    # It is one field because Django refuses a request with over 1,000.
    ids = forms.RegexField(r"\A[0-9]{1,18}(,[0-9]{1,18})*\Z")
    question = forms.CharField(required=False)


def list_action(name: str) -> Callable[..., HttpResponse | None]:
    @admin.action(permissions=["change"], description=ACTIONS[name].label)
    def action(model_admin: Any, request: HttpRequest, timers: TimerQuerySet) -> Any:
        change, back = ACTIONS[name], request.get_full_path()
        ids, left_out = _some_ids(timers), Counter[str]()
        if not ids:
            problem = gettext(
                "Nothing was changed: the selected timers are no longer in this list."
            )
            return _refuse(request, problem, back)
        if len(ids) > _queries.MOST:  # the limit is on the timers that change
            ids = _some_ids(timers.filter(change.affected))
            if len(ids) > _queries.MOST:
                return _refuse(request, _too_many(), back)
            left_out = changes.preview(change, timers.exclude(change.affected)).skipped
        elif not forms.BooleanField(required=False).clean(request.POST.get("select_across")):
            ticked = set(request.POST.getlist(ACTION_CHECKBOX_NAME))
            left_out["left_the_list"] = len(ticked) - len(ids)
        return _ask(model_admin, request, change, set(ids), left_out, back)

    action.__name__ = name
    return action


def buttons(site: admin.AdminSite, request: HttpRequest, job: TimerJob) -> list[dict[str, str]]:
    """The actions that would do something to this timer, or end its series."""
    timers, back = TimerJob.objects.using(job._state.db), request.get_full_path()
    return [
        {"name": name, "label": change.label, "url": _cells.url(site, "act", name, **query)}
        for name, change in ACTIONS.items()
        if not (change is CANCEL and has_extra(job, "series"))
        for query in [{"ids": job.pk, "back": back}]
        if timers.filter(change.affected, pk__in=_meant(change, timers, {job.pk})).exists()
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
    change, ids = ACTIONS[name], set(map(int, form.cleaned_data["ids"].split(",")))
    if len(ids) > _queries.MOST:
        return _refuse(request, _too_many(), back)
    if request.method != "POST":
        return _ask(model_admin, request, change, ids, Counter(), back)
    question = Question.read(form.cleaned_data["question"])
    if not (options := _question.options_form(change, given)).is_valid():
        return _ask(model_admin, request, change, ids, Counter(question.skipped), back, options)
    try:
        carry_out(model_admin, request, change, ids, question, options.cleaned_data)
    except (InvalidTimer, ImproperlyConfigured) as error:  # such as a rule that cannot be read
        problem = gettext("It was stopped: %(error)s Each timer's history says if it was changed.")
        return _refuse(request, problem % {"error": printable(str(error))}, back)
    return HttpResponseRedirect(back)


def _meant(change: Change, timers: TimerQuerySet, ids: set[int]) -> set[int]:
    """A series can be ended from any of its occurrences."""
    return latest_of_series(timers, ids) if change is END_SERIES else ids


def _ask(
    model_admin: Any,
    request: HttpRequest,
    change: Change,
    chosen: set[int],
    left_out: Counter[str],
    back: str,
    options: forms.Form | None = None,
) -> HttpResponse:
    site, visible = model_admin.admin_site, model_admin.get_queryset(request)
    meant = _meant(change, visible, chosen)
    allowed, refused = permitted(model_admin, request, meant)
    timers = visible._all().filter(pk__in=allowed)
    ids = list(timers.filter(change.affected).order_by("run_at", "pk").values_list("pk", flat=True))
    affected = visible._all().filter(pk__in=ids)
    expected = changes.preview(change, affected)
    left_out += refused + Counter(same_series=len(chosen) - len(meant))
    left_out += changes.preview(change, timers.exclude(pk__in=ids)).skipped
    told = expected if expected.changed else expected.without_running()
    rows = [
        {**_cells.row(job, site), "afterwards": _question.afterwards(change, job)}
        for job in for_display(affected.order_by("run_at", "pk"))[:_SHOWN]
    ]
    context = {
        **admin_context(model_admin, request, change.label),
        "title": _question.title(expected),
        "name": change.name,
        "consequences": list(_question.consequences(expected, affected)),
        "remarks": list(replace(told, skipped=told.skipped + left_out).remarks()),
        "rows": rows,
        "with_afterwards": any(row["afterwards"] for row in rows),
        "has_more": len(ids) > _SHOWN,
        "options": options or _question.options_form(change),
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
