"""A model's list of workflows: counts and filters by state and by "stuck", and Retry."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from django.contrib import admin as django_admin
from django.contrib import messages
from django.contrib.admin.options import IncorrectLookupParameters
from django.core import signing
from django.core.exceptions import BadRequest, PermissionDenied
from django.db import router, transaction
from django.db.models import Count, Model, Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse
from django.utils.translation import gettext, gettext_lazy, ngettext

from ... import _admin_internals as admin
from ..._internals import manager_for, printable, tenancy
from .._errors import ChartError
from .._interpreter.chart import State, is_valid_id
from .._queryset import ChartQuerySet
from .._readers import read_chart
from .._repair.search import IsStuck, stuck
from . import rendering
from .repairing import REPAIRS, why_not

#: Seconds. A web server may kill a request at 30, and then nobody would be told what was done.
PATIENCE = 20
_MOST_TILES = 24
_SHOWN = 10  # rows in the question, and reasons in the report


#: Past so many running rows, the stuck ones are counted only when someone asks for them. The
#: search takes far longer where each row may have a chart of its own.
MOST_SEARCHED, MOST_SEARCHED_ONE_BY_ONE = 50_000, 1000


class _Census:
    """Of all the rows that this user may see. Django asks a filter several times in a request."""

    def __init__(self, rows: QuerySet[Any]) -> None:
        self.rows = _plain(rows)
        self.is_stuck = IsStuck(self.rows, once=True)

    @classmethod
    def of(cls, request: HttpRequest, model_admin: Any) -> "_Census":
        taken: dict[Any, _Census] = vars(request).setdefault("_chart_census", {})
        if model_admin not in taken:
            taken[model_admin] = cls(model_admin.get_queryset(request))
        return taken[model_admin]

    @cached_property
    def by_state(self) -> Counter[str]:
        counts = Counter[str]()
        for states, count in self.rows.values_list("chart_states").annotate(chart_rows=Count("*")):
            counts.update(dict.fromkeys(states.split(), count))
        return counts


def count_stuck(rows: QuerySet[Any]) -> int | None:
    """`None` if the search would hold up a page."""
    most = MOST_SEARCHED_ONE_BY_ONE if rows.model._has_chart_per_row() else MOST_SEARCHED
    running = rows.filter(chart_status="active").values("pk")[: most + 1].count()
    return None if running > most else running and stuck(rows).count()


class StuckFilter(django_admin.SimpleListFilter):
    title = gettext_lazy("progress")
    parameter_name = "chart_progress"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        self.census = _Census.of(request, model_admin)
        return [
            ("stuck", gettext("stuck")),
            ("active", gettext("running")),
            ("done", gettext("ended")),
        ]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if (value := self.value()) is None:
            return queryset
        if value not in ("stuck", "active", "done"):
            raise IncorrectLookupParameters
        return queryset.filter(self.census.is_stuck if value == "stuck" else Q(chart_status=value))


class StateFilter(django_admin.SimpleListFilter):
    """It offers the states that rows are in, since a chart may differ by row, or have changed."""

    title = gettext_lazy("state")
    parameter_name = "chart_state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        self.declared = _declared(model_admin.model)
        self.census = _Census.of(request, model_admin)
        found = {*self.census.by_state, self.value() or ""} - {""}
        names = [each for each in self.declared if each in found]
        return [(name, printable(name)) for name in (*names, *sorted(found.difference(names)))]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if not (value := self.value()):
            return queryset
        if not is_valid_id(value):
            raise IncorrectLookupParameters
        return ChartQuerySet.in_state(queryset, value)


def _declared(model: Any) -> dict[str, State]:
    with suppress(ChartError):  # the system check reports it
        if not model._has_chart_per_row():
            return read_chart(model.chart, model.chart_trusted).states
    return {}


def _plain(rows: QuerySet[Any]) -> QuerySet[Any]:
    """The same rows, each of them once, whatever the admin has joined or annotated."""
    plain: QuerySet[Any] = rows.model._base_manager.using(rows._db).order_by()  # type: ignore[attr-defined]
    return plain.filter(pk__in=rows.values("pk")) if rows.query.has_filters() else plain


def counts(changelist: Any) -> list[dict[str, object]]:
    """Of all the rows that this user may see, whatever the list is filtered by."""
    by_state = next((f for f in changelist.filter_specs if isinstance(f, StateFilter)), None)
    if by_state is None or changelist.is_popup:
        return []

    def tile(
        label: object, count: int | None, tone: str, name: str, value: str
    ) -> dict[str, object]:
        url = changelist.get_query_string({name: value}, remove=[""])
        return {
            "label": label,
            "tally": admin.Tally(count or 0, count is None),
            "tone": tone,
            "url": url,
        }

    def tone(name: str) -> str:
        if state := by_state.declared.get(name):
            return "good" if state.kind == "final" else "executing"
        return "bad" if by_state.declared else "executing"

    census, is_asked_for = by_state.census, changelist.params.get("chart_progress") == "stuck"
    count = (
        census.rows.filter(census.is_stuck).count() if is_asked_for else count_stuck(census.rows)
    )
    return [
        tile(gettext("stuck"), count, "bad" if count else "none", "chart_progress", "stuck"),
        *(
            tile(label, census.by_state[name], tone(name), "chart_state", name)
            for name, label in by_state.lookup_choices[:_MOST_TILES]
        ),
    ]


def stuck_url(request: HttpRequest, site: django_admin.AdminSite, model: type[Model]) -> str:
    model_admin: Any = site.is_registered(model) and site.get_model_admin(model)
    if not (model_admin and model_admin.has_view_or_change_permission(request)):
        return ""
    has_filter = StuckFilter in model_admin.get_list_filter(request)
    return f"{_url(model_admin, 'changelist')}?chart_progress=stuck" if has_filter else ""


@django_admin.action(permissions=["change"], description=gettext_lazy("Retry those that are stuck"))
def retry_stuck(model_admin: Any, request: HttpRequest, chosen: QuerySet[Any]) -> HttpResponse:
    back, chosen = request.get_full_path(), _plain(chosen)
    rows = list(stuck(chosen).order_by("pk")[: admin.MOST + 1])
    if not 0 < len(rows) <= admin.MOST:
        too_many = gettext("it retries at most %(most)s at once. Narrow the selection.")
        why = too_many % {"most": admin.Tally(admin.MOST)} if rows else gettext("none is stuck.")
        messages.error(request, gettext("Nothing was changed: %(why)s") % {"why": why})
        return HttpResponseRedirect(back)
    skipped = {gettext("not stuck."): max(0, chosen.count() - len(rows))}
    keys = [row.timer_scope.partition(":")[2] for row in rows]
    title = ngettext("Retry %d stuck workflow?", "Retry %d stuck workflows?", len(rows))
    names = [printable(str(row)) for row in rows[:_SHOWN]] + ["…"] * (len(rows) > _SHOWN)
    return rendering.page(
        "repair.html",
        model_admin,
        request,
        title % len(rows),
        consequence=REPAIRS["retry"].consequence,
        remarks=list(_remarks(Counter(skipped))),
        choices=[{"follows": names}],
        hidden={
            "rows": signing.dumps([keys, skipped, back], salt=_salt(model_admin), compress=True)
        },
        form_url=_url(model_admin, "chart_retry"),
        back=back,
    )


def retry_confirmed(model_admin: Any, request: HttpRequest) -> HttpResponse:
    """It retries no other rows than the question counted, each in a transaction of its own."""
    if not model_admin.has_change_permission(request):
        raise PermissionDenied
    if request.method != "POST":  # the login page sends a POST on as a GET
        problem = gettext("Nothing was changed: you had to sign in again. Please repeat it.")
        messages.error(request, problem)
        return HttpResponseRedirect(_url(model_admin, "changelist"))
    try:
        keys, left_out, back = signing.loads(request.POST.get("rows", ""), salt=_salt(model_admin))
    except signing.BadSignature as error:
        raise BadRequest("rows must be as the confirmation page gave it.") from error
    end, too_late = time.monotonic() + PATIENCE, gettext("time ran out. Run it again for the rest.")
    outcomes = Counter(
        _retry(model_admin, request, key) if time.monotonic() < end else too_late for key in keys
    )
    done = outcomes.pop("", 0)
    told = ngettext("Retried %d workflow.", "Retried %d workflows.", done) % done
    messages.add_message(request, messages.SUCCESS if done else messages.WARNING, told)
    for remark in _remarks(outcomes + Counter(left_out)):
        messages.warning(request, remark)
    return HttpResponseRedirect(back)


def _retry(model_admin: Any, request: HttpRequest, key: str) -> str:
    """Return why it was skipped, if it was."""
    if (row := model_admin.get_object(request, key)) is None:
        return gettext("no longer there.")
    if not model_admin.has_change_permission(request, row):
        return gettext("you may not change it.")
    database = router.db_for_write(type(row), instance=row)
    try:
        with transaction.atomic(database), transaction.atomic(manager_for(row).db):
            model_admin.log_change(request, row, REPAIRS["retry"].make(row, ""))
    except Exception as error:  # one row's trouble must not keep the others stuck
        return why_not(error)
    return ""


def _remarks(skipped: Counter[str]) -> Iterator[str]:
    reasons = (+skipped).most_common(_SHOWN)
    if others := skipped.total() - sum(count for _, count in reasons):
        reasons.append((gettext("for other reasons."), others))
    for reason, count in reasons:
        words = ngettext("%(count)d skipped: %(why)s", "%(count)d skipped: %(why)s", count)
        yield words % {"count": count, "why": reason}


def _salt(model_admin: Any) -> str:
    return f"{__name__} {tenancy.current.prefix()}{model_admin.opts.label}"


def _url(model_admin: Any, view: str) -> str:
    name = f"admin:{model_admin.opts.app_label}_{model_admin.opts.model_name}_{view}"
    return reverse(name, current_app=model_admin.admin_site.name)
