"""The search: first the pending timers, group by group, and then each model's rows."""

import json
import re
from functools import cache
from typing import Any

from django.apps import apps
from django.db import router
from django.db.models import Model, Q, QuerySet
from django.utils.module_loading import import_string

from ..._conf import config
from ..._core.overrides import is_overridden
from ..._functions import find
from ..._operating.findings import Findings, HostCheck
from ...deliveries import ModelDelivery
from ...models import TimerHost, TimerJob, _tenancy
from ...models._extras import Extras
from ...models._handlers import failure_handlers_of
from ...models._scopes import key_of_scope, model_of
from . import groups
from .groups import IS_FAILURE_STEP, IS_FUNCTION, Group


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
        # A function's timer goes through `ModelDelivery`, whichever backend its alias has.
        is_ours = Q(delivery__in=of_models) | (Q(delivery__in=deliveries) & IS_FUNCTION)
        for alias, count, example in groups.by_alias(pending.exclude(is_ours)):
            if alias in deliveries:
                self.findings.unchecked += count
            else:
                self.findings.add("no_alias", example, count, name=alias)
        for group in groups.by_receiver(pending.filter(is_ours)):
            self._check_group(group)
        for extras, count, example in groups.by_schedule(pending):
            self._check_schedule(Extras(json.loads(extras)), example, count)
        events = pending.filter(is_ours).exclude(IS_FUNCTION | IS_FAILURE_STEP).order_by()
        for model in apps.get_models():
            if issubclass(model, TimerHost) and not model._meta.proxy:
                self._check_rows(model, events)
        return self.findings

    def _check_group(self, group: Group) -> None:
        if self._is_gone(_tenancy.current.prefix_in(group.start)):
            return  # they will be discarded
        label = _tenancy.current.without_prefix(group.start).removesuffix(":")
        if group.is_function:
            if key_of_scope(group.event, group.example) is not None or self._model(group, label):
                self._check_function(group)
        elif model := self._model(group, label, base=TimerHost):
            if not group.is_failure_step:
                self._check_for(model).check_event(group.event, group.example, group.size)
            elif group.event not in failure_handlers_of(model):
                self._report("no_failure_handler", group, model=label, name=group.event)

    def _model(self, group: Group, label: str, base: type = Model) -> Any:
        """The model that the group's scopes name. If there is none, report that."""
        model = model_of(group.start)
        if model is None or not issubclass(model, base):
            backend = type(config().delivery(group.delivery).function_backend)
            if is_overridden(backend, "deliver") and not re.fullmatch(r"\w+\.\w+", label):
                self.findings.unchecked += group.size  # it may have scopes of another kind
            else:
                self._report("no_model", group, model=label)
            return None
        try:
            with _tenancy.current.entered(group.start, self.database):
                _tenancy.current.require_current(group.example, model)
        except LookupError:
            self._report("no_tenant", group, model=label)
            return None
        return model

    def _check_function(self, group: Group) -> None:
        try:
            function = find(group.event)
        except Exception as error:  # importing its module may raise anything
            self._report("no_function", group, name=group.event, error=error)
        else:
            if group.is_failure_step and function._on_failure is None:
                self._report("no_failure_handler", group, name=group.event)

    def _check_schedule(self, extras: Extras, example: str, count: int) -> None:
        try:
            _ = extras.series, extras.calendar
        except Exception as error:
            self.findings.add("unreadable_schedule", example, count, error=error)

    def _check_rows(self, model: type[Model], timers: QuerySet[Any]) -> None:
        # As in a delivery: rows on another database than the usual one have their timers there.
        is_usual = self.database == router.db_for_write(TimerJob)
        database = router.db_for_write(model) if is_usual else self.database
        for prefix in _tenancy.current.prefixes(model):
            with _tenancy.current.entered(prefix, database):
                if router.allow_migrate_model(database, model):
                    rows = model._base_manager.using(database).order_by()
                    self._check_for(model).check_rows(rows, timers)

    def _check_for(self, model: Any) -> HostCheck:
        check = import_string(model._timer_check) if model._timer_check else HostCheck
        return check(model, self.findings)

    def _report(self, kind: str, group: Group, **details: Any) -> None:
        self.findings.add(kind, group.example, group.size, **details)
