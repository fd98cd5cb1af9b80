"""Finding timers by what someone has in hand: a scope, an order's number, an id, a key."""

import re
from collections.abc import Iterable
from uuid import UUID

from django.apps import apps
from django.db.models import Model, Q
from django.utils.translation import gettext

from ..models import TimerJob, TimerQuerySet, _tenancy
from ..models._job import idempotency_key
from ..models._scopes import of_rows, scope_starts_with

_QUOTED = re.compile(r'["“](.+)["”]')  # phones curl their quotes
_ID = re.compile(r"#?([0-9]{1,18})")
_MODEL_AND_KEY = re.compile(r"([^:]+?)\s*:\s*(.+)|(.+?)(?:\s*#\s*|\s+)(\S+)|(.*\D)([0-9]+)")


def of_models(models: Iterable[type[Model]]) -> Q:
    """The timers of any row of these models."""
    return Q(Q(pk__in=[]), *map(scope_starts_with, _scope_starts(models)), _connector=Q.OR)


def search(timers: TimerQuerySet, term: str) -> Q:
    """What a term stands for. A whole scope never stands for longer ones: "select all" follows."""
    if not (term := term.strip()):
        return Q()
    if quoted := _QUOTED.fullmatch(term):
        return of_rows([quoted[1]])
    if term.endswith(("*", ":")):
        return _by_prefix(term.removesuffix("*"))
    if number := _ID.fullmatch(term):
        timer_id = int(number[1])
        return Q(pk=timer_id) | of_rows([term, *_scopes_of_any_row(str(timer_id))])
    if key := as_uuid(term):
        return of_rows([term, *_scopes_of_any_row(key)])
    if timers.filter(scope=term).exists():
        return of_rows([term])
    if named := _MODEL_AND_KEY.fullmatch(term):
        name, key = filter(None, named.groups())
        if name.lower() == "timer" and _ID.fullmatch(key):
            return Q(pk=int(key.removeprefix("#")))
        if models := _models_named(name):
            scopes = [start + (as_uuid(key) or key) for start in _scope_starts(models)]
            # "order2" may just as well be an event.
            return of_rows(scopes) | (Q(event__iexact=term) if named[5] else Q())
    spaced = " ".join(term.split())
    as_event = Q(event=term) | Q(event__iexact=spaced) | Q(event__iendswith=f".{spaced}")
    if ":" in term:
        return as_event | of_rows([term.lower(), _bare(term)])
    starts = map(scope_starts_with, {term, spaced, spaced.lower()})
    return Q(as_event, *starts, of_models(_models_named(term)), _connector=Q.OR)


def why_found(job: TimerJob, term: str) -> str:
    """What of this timer the search for `term` matched."""
    if _bare(term).removeprefix("timer").removeprefix("#").lstrip("0") == str(job.pk):
        return gettext("found by its id")
    if f".{_bare(job.event)}".endswith(f".{_bare(term)}"):
        return gettext("found by its event")
    if as_uuid(term) == job.idempotency_key:
        return gettext("found by its idempotency key")
    return gettext("found by its scope")


def _bare(text: str) -> str:
    return "".join(text.lower().split())


def as_uuid(text: str) -> str | None:
    """As an idempotency key or a scope has it, however it was typed."""
    try:
        return str(UUID(text.strip()))
    except ValueError:
        return None


def id_of_idempotency_key(timers: TimerQuerySet, key: str) -> int | None:
    """A key is a hash that is not stored, so this works out each timer's until one matches."""
    rows = timers.values_list("pk", "key_scope", "scope", "ordinal", "created_at")
    for pk, key_scope, scope, ordinal, created_at in rows.iterator():
        if idempotency_key(key_scope or scope, ordinal, created_at) == key:
            return int(pk)
    return None


def _by_prefix(prefix: str) -> Q:
    name, colon, key = prefix.partition(":")
    starts = [start + key.strip() for start in _scope_starts(_models_named(name))] if colon else []
    return Q(*map(scope_starts_with, {prefix, *starts}), _connector=Q.OR)


def _models_named(name: str) -> list[type[Model]]:
    """By label, class name or verbose name, in any case and with any spaces."""
    return [
        model
        for model in apps.get_models()
        for meta in [model._meta]
        if _bare(name) in (meta.label_lower, meta.model_name, _bare(str(meta.verbose_name)))
    ]


def _label(model: type[Model]) -> str:
    return (model._meta.concrete_model or model)._meta.label_lower


def _scope_starts(models: Iterable[type[Model]]) -> list[str]:
    return [
        f"{prefix}{_label(model)}:"
        for model in models
        for prefix in _tenancy.current.prefixes(model)
    ]


def _scopes_of_any_row(key: str) -> list[str]:
    return [f"{_tenancy.current.prefix()}{_label(model)}:{key}" for model in apps.get_models()]
