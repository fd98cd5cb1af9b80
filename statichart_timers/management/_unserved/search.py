"""The search: first the pending timers, group by group, and then each model's rows."""

import json
import re
from functools import cache
from typing import Any

from django.db.models import Q

from ..._conf import config
from ..._core.overrides import is_overridden
from ..._kinds import kind_named
from ..._operating.findings import Findings, Group, HostCheck
from ..._operating.stuck import host_rows
from ...deliveries import ModelDelivery
from ...models import TimerJob, _tenancy
from ...models._extras import Extras
from ...models._scopes import model_of
from . import groups
from .groups import IS_FAILURE_STEP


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
        # Each kind but a handler goes through `ModelDelivery`, whichever backend its alias has.
        is_ours = Q(delivery__in=of_models) | (Q(delivery__in=deliveries) & ~Q(kind="handler"))
        for alias, count, example in groups.by_alias(pending.exclude(is_ours)):
            if alias in deliveries:
                self.findings.unchecked += count
            else:
                self.findings.add("no_alias", example, count, name=alias)
        for group in groups.by_receiver(pending.filter(is_ours)):
            self._check_group(group)
        for extras, count, example in groups.by_schedule(pending):
            self._check_schedule(Extras(json.loads(extras)), example, count)
        events = pending.filter(is_ours).exclude(IS_FAILURE_STEP).order_by()
        for rows in host_rows(self.database):
            HostCheck.of(rows.model, self.findings).check_rows(rows, events)
        return self.findings

    def _check_group(self, group: Group) -> None:
        try:
            if self._is_gone(_tenancy.current.prefix_in(group.start)):
                return  # they will be discarded
        except LookupError as error:
            self.findings.add("no_tenant", group.example, group.size, error=error)
            return
        kind = kind_named(group.kind)
        if kind.row_scope(group.example, group.event) is None:
            kind.check(group, None, self.findings)
        elif model := self._model(group, kind.row_class):
            kind.check(group, model, self.findings)

    def _model(self, group: Group, base: type) -> Any:
        """The model that the group's scopes name. If there is none, report that."""
        label = _tenancy.current.without_prefix(group.start).removesuffix(":")
        model = model_of(group.start)
        if model is None or not issubclass(model, base):
            backend = type(config().delivery(group.delivery).model_backend)
            if is_overridden(backend, "deliver") and not re.fullmatch(r"\w+\.\w+", label):
                self.findings.unchecked += group.size  # it may have scopes of another kind
            else:
                self.findings.add_group("no_model", group, model=label)
            return None
        try:
            with _tenancy.current.entered(group.start, self.database):
                _tenancy.current.require_current(group.example, model)
        except LookupError:
            self.findings.add_group("no_tenant", group, model=label)
            return None
        return model

    def _check_schedule(self, extras: Extras, example: str, count: int) -> None:
        try:
            _ = extras.series, extras.calendar
        except Exception as error:
            self.findings.add("unreadable_schedule", example, count, error=error)
