"""Multi-table inheritance: a row has a scope for each of its models, and one set of timers.

A timer stays in the scope that it was armed in, and so goes to that model. Each call on a send id
also reaches the row's other scopes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from django.apps import apps
from django.db import router, transaction
from django.db.models import Manager

from .._store import store_for
from .._store.base import Armed, Arming, NewTimer, Once
from . import _tenancy
from ._changes import CANCEL, RESUME
from ._keys import BAD_KEY, text_to_key
from ._marks import Mark
from ._queryset import under_key


def ancestors_of(model: Any) -> Iterator[Any]:
    """The concrete models whose primary key this one shares, from its parent up."""
    while (link := model._meta.pk.remote_field) and link.parent_link:
        model = link.model._meta.concrete_model
        yield model


def other_scopes(scope: str) -> list[str]:
    """The same row, as each of its model's ancestors and descendants. It makes no query."""
    start, colon, key = scope.partition(":")
    tenant, slash, label = start.rpartition("/")
    return [f"{tenant}{slash}{other}{colon}{key}" for other in _relatives().get(label, ())]


def with_other_scopes(scopes: Iterable[str]) -> list[str]:
    return list({each: None for scope in scopes for each in (scope, *other_scopes(scope))})


def used_among(timers: Manager[Any], scopes: list[str], send_id: str, once: Once) -> set[str]:
    """The scopes that have what `once` refuses."""
    if once == "series":
        live = timers.filter(under_key(scopes, send_id), CANCEL.affected, chain_id__isnull=False)
        return set(live.filter(extras__has_key="series").values_list("scope", flat=True))
    return {
        scope
        for stored in (timers, Mark.objects.using(timers.db))
        for (scope,) in stored.filter(scope__in=scopes, send_id=send_id).values_list("scope")
    }


def arm(
    timers: Manager[Any], timer: NewTimer, armings: list[Arming], once: Once | None, marks: bool
) -> Armed:
    """`Store.arm`, which also replaces, or is refused by, what is in each row's other scopes."""
    store, send_id = store_for(timers.db), timer.send_id
    others = {each.scope: found for each in armings if (found := other_scopes(each.scope))}
    if not others:
        return store.arm(timer, armings, once, marks)

    def others_of(some: list[Arming]) -> list[str]:
        return list({scope: None for each in some for scope in others.get(each.scope, ())})

    with transaction.atomic(timers.db, savepoint=False):
        _lock_rows(timers, list(others))
        taken = used_among(timers, others_of(armings), send_id, once) if once else set()
        wanted = []
        for each in armings:
            if taken.isdisjoint(others.get(each.scope, ())):
                wanted.append(each)
                taken.add(each.scope)  # a row that is given through two models is armed once
        replaced = timers.filter(under_key(others_of(wanted), send_id))
        suspended = list(replaced.filter(RESUME.reach).values_list("scope", flat=True))
        cancelled = [] if once == "ever" else store.cancel(others_of(wanted), send_id)
        ids, cancelled_ids, columns = store.arm(timer, wanted, once, marks)
        if suspended:
            armed: Any = timers.filter(pk__in=ids, scope__in=with_other_scopes(suspended))
            armed.suspend()
            columns = columns and {**columns, **armed.values("state", "suspended_at").get()}
        return Armed(ids, cancelled_ids + cancelled, columns)


def _lock_rows(timers: Manager[Any], scopes: list[str]) -> None:
    """No unique index spans two scopes, so the topmost table's row lines up concurrent calls."""
    by_start = defaultdict(list)
    for scope in scopes:
        start, _, key = scope.partition(":")
        by_start[start].append(key)
    for start, texts in by_start.items():
        model = apps.get_model(start.rpartition("/")[2])
        top = [model, *ancestors_of(model)][-1]
        if router.db_for_write(top) != router.db_for_write(timers.model):
            continue
        keys = []
        with suppress(*BAD_KEY):  # the delivery reports it
            keys = [text_to_key(top, text, timers.db) for text in texts]
        with _tenancy.current.entered(f"{start}:", timers.db):
            rows = top._base_manager.using(timers.db).filter(pk__in=keys).order_by("pk")
            list(rows.select_for_update(no_key=True).values_list("pk"))


@cache
def _relatives() -> dict[str, list[str]]:
    relatives = defaultdict(list)
    for model in apps.get_models():
        for ancestor in () if model._meta.proxy else ancestors_of(model):
            relatives[model._meta.label_lower].append(ancestor._meta.label_lower)
            relatives[ancestor._meta.label_lower].append(model._meta.label_lower)
    return dict(relatives)
