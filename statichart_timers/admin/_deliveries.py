"""The page of deliveries: each one's limits, their use, what waits, and its pause."""

from datetime import datetime, timedelta
from typing import Any

from django.contrib import messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.utils.translation import gettext

from .._conf import config
from .._operating.figures import ready_lanes
from .._operating.formatting import exact_span, printable
from .._store import store_for
from .._store.base import Lane
from ..models import TimerJob, TimerQuerySet
from ..models._holds import PAUSED, holds_in
from ..models._limits import Pause, recent_starts
from ..models._states import State
from ._cells import hold_label, url
from ._context import admin_context
from ._queries import in_delivery, waiting


def deliveries(model_admin: Any, request: HttpRequest) -> HttpResponse:
    if not model_admin.has_view_or_change_permission(request):
        raise PermissionDenied
    site, timers = model_admin.admin_site, model_admin.get_queryset(request)
    now, lanes = store_for(timers.db).now(), list(ready_lanes(timers))
    reasons = holds_in(timers.db).reasons
    may_pause = model_admin.has_pause_permission(request)
    rows = [
        {
            "alias": printable(alias),
            "reason": reasons.get(alias),
            "label": hold_label(reasons[alias]) if alias in reasons else gettext("open"),
            "url": url(site, "changelist", delivery=alias, state="pending"),
            "switch_url": may_pause
            and (is_paused or alias in config().deliveries)
            and url(site, "unpause" if is_paused else "pause", delivery=alias),
            **_use(alias, timers, in_delivery(lanes, alias), now),
        }
        # A pause and timers can outlive their entry in the settings.
        for alias in sorted({*config().deliveries, *reasons, *(lane.delivery for lane in lanes)})
        for is_paused in [reasons.get(alias) == PAUSED]
    ]
    context = {**admin_context(model_admin, request, gettext("Deliveries")), "deliveries": rows}
    return TemplateResponse(request, "statichart_timers/admin/deliveries.html", context)


def switch(model_admin: Any, request: HttpRequest, *, pause: bool) -> HttpResponse:
    """A GET asks, and a POST is the answer."""
    if not model_admin.has_pause_permission(request):
        raise PermissionDenied
    alias, back = request.GET.get("delivery", ""), url(model_admin.admin_site, "deliveries")
    was_paused = holds_in(TimerJob.objects.db).reasons.get(alias) == PAUSED
    if alias not in config().deliveries and (pause or not was_paused):
        raise Http404
    words = {key: text % {"alias": printable(alias)} for key, text in _words(pause).items()}
    if request.method != "POST":
        context = {**admin_context(model_admin, request, words["question"]), **words, "back": back}
        return TemplateResponse(request, "statichart_timers/admin/question.html", context)
    change = TimerJob.objects.pause_delivery if pause else TimerJob.objects.unpause_delivery
    with transaction.atomic(TimerJob.objects.db):
        if changed := change(alias):
            user: Any = request.user
            LogEntry.objects.log_actions(user.pk, [Pause(alias)], CHANGE, words["done"])
    if changed:
        messages.success(request, words["done"])
    else:
        messages.warning(request, words["same"])
    return HttpResponseRedirect(back)


def _words(pause: bool) -> dict[str, str]:
    if pause:
        return {
            "question": gettext("Pause the delivery “%(alias)s”?"),
            "consequence": gettext(
                "No cluster begins an attempt of it until it is unpaused. Running attempts finish. "
                "Its timers wait, also new ones, and so do those that follow them in their scopes."
            ),
            "done": gettext("Paused the delivery “%(alias)s”."),
            "same": gettext("Nothing was changed: “%(alias)s” is paused already."),
        }
    return {
        "question": gettext("Unpause the delivery “%(alias)s”?"),
        "consequence": gettext("Its due timers fire now, as fast as its limits allow."),
        "done": gettext("Unpaused the delivery “%(alias)s”."),
        "same": gettext("Nothing was changed: “%(alias)s” is not paused."),
    }


def _use(alias: str, timers: TimerQuerySet, lanes: list[Lane], now: datetime) -> dict[str, object]:
    use: dict[str, object] = {
        "due": waiting(timers, lanes, None, now),
        "coming": waiting(timers, lanes, now, now + timedelta(hours=1)),
        "running": timers.filter(state=State.EXECUTING, delivery=alias).count(),
    }
    if delivery := config().deliveries.get(alias):
        use |= {"queue": printable(delivery.queue), "concurrency": delivery.concurrency}
        if delivery.rate:
            use |= {
                "rate": delivery.rate.attempts,
                "window": exact_span(timedelta(seconds=delivery.rate.seconds)),
            }
            if not timers.query.has_filters():  # starts are counted for all timers together
                use["started"] = str(max(0, recent_starts(timers.db, alias)))
    return use
