"""From the timers that an operator chose to those that an action is for.

Each one that is left out is counted under its reason, so the figures add up to what was chosen.
"""

from collections import Counter
from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from .._core.states import COMMITTED
from .._store import store_for
from ..models import TimerQuerySet
from ..models._changes import IN_A_SERIES
from ..models._states import State


def permitted(
    model_admin: Any, request: HttpRequest, ids: set[int]
) -> tuple[set[int], Counter[str]]:
    """The ids of the timers that are there, and that this user may change."""
    timers = model_admin.get_queryset(request).filter(pk__in=ids)
    if type(model_admin).has_change_permission is admin.ModelAdmin.has_change_permission:
        answers = dict.fromkeys(timers.values_list("pk", flat=True), True)  # it ignores the object
    else:
        answers = {job.pk: model_admin.has_change_permission(request, job) for job in timers}
    allowed = {pk for pk, may in answers.items() if may}
    return allowed, +Counter(gone=len(ids) - len(answers), forbidden=len(answers) - len(allowed))


def latest_of_series(timers: TimerQuerySet, ids: set[int]) -> set[int]:
    """`ids`, with the latest timer of its series in place of each occurrence that has fired."""
    fired = timers.filter(IN_A_SERIES, pk__in=ids, state__in=(*COMMITTED, State.FAILED))
    keys = {
        pk: (scope, send_id) for pk, scope, send_id in fired.values_list("pk", "scope", "send_id")
    }
    newest = {key: store_for(timers.db).newest(*key) for key in set(keys.values())}
    # The send id may have been armed again since, for something else.
    in_series = timers.filter(IN_A_SERIES, pk__in=filter(None, newest.values()))
    found = set(in_series.values_list("pk", flat=True))
    moved = {pk: latest for pk, key in keys.items() if (latest := newest[key]) and latest in found}
    return {moved.get(pk, pk) for pk in ids}
