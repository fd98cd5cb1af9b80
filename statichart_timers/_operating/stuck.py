"""Counting the rows that wait for something which will never come. Each model finds its own."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.db import router
from django.db.models import Model, QuerySet

from ..models import TimerHost, TimerJob, _tenancy
from .findings import Findings, HostCheck


def stuck_counts(database: str) -> dict[type[Model], int]:
    """Of the models that have any, among the rows whose timers are in `database`."""
    counts: Counter[type[Model]] = Counter()
    for rows in host_rows(database):
        counts[rows.model] += HostCheck.of(rows.model, Findings()).count_stuck(rows)
    return dict(+counts)


def host_rows(database: str) -> Iterator[QuerySet[Any]]:
    """The rows of each `TimerHost`, schema by schema. Read each before asking for the next."""
    # As in a delivery: rows on another database than the usual one have their timers there.
    is_usual = database == router.db_for_write(TimerJob)
    for model in apps.get_models():
        if not issubclass(model, TimerHost) or model._meta.proxy:
            continue
        own = router.db_for_write(model) if is_usual else database
        for prefix in _tenancy.current.prefixes(model):
            with _tenancy.current.entered(prefix, own):
                if router.allow_migrate_model(own, model):
                    yield model._base_manager.using(own).order_by()
