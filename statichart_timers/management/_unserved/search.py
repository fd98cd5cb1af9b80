"""The search. The database groups the timers, so that none is loaded, nor any payload."""

import re
from functools import cache
from typing import Any, NamedTuple

from django.apps import apps
from django.db import router
from django.db.models import Count, Min, Model, QuerySet, Value
from django.db.models.functions import StrIndex, Substr

from ..._conf import config
from ...deliveries import ModelDelivery
from ...models import TimerHost, TimerJob, _tenancy
from ...models._scopes import model_of
from .findings import Findings
from .hosts import HostCheck, is_overridden


class Group(NamedTuple):
    """Pending timers that the same code would serve."""

    start: str  # of their scopes, up to the key: "shop.order:"
    delivery: str
    event: str
    size: int
    example: str


class Search:
    def __init__(self, database: str) -> None:
        self.database = database
        self.findings = Findings()
        self._is_gone = cache(lambda prefix: _tenancy.current.is_gone(prefix, database))

    def run(self) -> Findings:
        pending = _tenancy.current.visible(TimerJob.objects.using(self.database).pending())
        deliveries = config().deliveries
        of_models = [
            alias for alias, each in deliveries.items() if isinstance(each.backend, ModelDelivery)
        ]
        others = pending.exclude(delivery__in=of_models).order_by().values_list("delivery")
        for alias, count, example in others.annotate(size=Count("*"), example=Min("scope")):
            if alias in deliveries:
                self.findings.unchecked += count
            else:
                self.findings.add("no_alias", example, count, name=alias)
        timers = pending.filter(delivery__in=of_models).order_by()
        for group in _groups(timers):
            self._check_group(group)
        for model in apps.get_models():
            if issubclass(model, TimerHost) and not model._meta.proxy:
                self._check_rows(model, timers)
        return self.findings

    def _check_group(self, group: Group) -> None:
        tenancy = _tenancy.current
        start = tenancy.without_prefix(group.start)
        if self._is_gone(group.start.removesuffix(start)):
            return  # they will be discarded
        model, label = model_of(group.start), start.removesuffix(":")
        if model is None or not issubclass(model, TimerHost):
            backend = type(config().delivery(group.delivery).backend)
            if is_overridden(backend, "deliver") and not re.fullmatch(r"\w+\.\w+", label):
                self.findings.unchecked += group.size  # it may have scopes of another kind
            else:
                self.findings.add("no_model", group.example, group.size, model=label)
            return
        try:
            with tenancy.entered(group.start, self.database):
                tenancy.require_current(group.example, model)
        except LookupError:
            self.findings.add("no_tenant", group.example, group.size, model=label)
        else:
            self._check_for(model).check_event(group.event, group.example, group.size)

    def _check_rows(self, model: type[Model], timers: QuerySet[Any]) -> None:
        # As in a delivery: rows on another database than the usual one have their timers there.
        is_usual = self.database == router.db_for_write(TimerJob)
        database = router.db_for_write(model) if is_usual else self.database
        for prefix in _tenancy.current.prefixes(model):
            with _tenancy.current.entered(prefix, database):
                if router.allow_migrate_model(database, model):
                    rows = model._base_manager.using(database).order_by()
                    self._check_for(model).check_rows(rows, timers)

    def _check_for(self, model: type[Model]) -> HostCheck:
        """Bases are known by name, since the libraries behind them need not be installed."""
        bases = {base.__name__ for base in model.__mro__ if ".contrib." in base.__module__}
        if "ChartModel" in bases:
            from .charts import ChartCheck

            return ChartCheck(model, self.findings)
        if "TimedFSM" in bases:
            from .transitions import TransitionCheck

            return TransitionCheck(model, self.findings)
        return HostCheck(model, self.findings)


def _groups(timers: QuerySet[Any]) -> list[Group]:
    start = Substr("scope", 1, StrIndex("scope", Value(":")))
    groups = timers.annotate(start=start).values_list("start", "delivery", "event")
    return sorted(map(Group._make, groups.annotate(size=Count("*"), example=Min("scope"))))
