"""Making up sagas, and holding how they ended against the service's own ledger."""

from statichart_timers.contrib.statemachine.models import StoredCall
from statichart_timers.models import TimerJob

from .gateway import Ledger
from .models import Saga


def calls_of(lines):
    return [*(f"reserve {line}" for line in range(lines)), "charge"]


def random_fields(chance, mishaps):
    calls = calls_of(lines := chance.randint(0, 3))
    plan = {
        what: chance.choices(mishaps, k=chance.randint(1, 2))
        for what in calls + [f"undo {each}" for each in calls]
        if chance.random() < 0.35
    }
    refused = chance.choice(calls) if chance.random() < 0.15 else ""
    return {"lines": lines, "is_long": chance.random() < 0.5, "plan": plan, "refused": refused}


def wrongs():
    """The ids behind each kind of wrong. Ask once each saga has had its webhook, and is at rest."""
    found = {name: [] for name in ("unfinished", "wrong effects", "wrong writes", "wrong end")}
    for saga in Saga.objects.prefetch_related("entries").iterator(500):
        if wrong := _wrong_with(saga):
            found[wrong].append(saga.pk)
    alerts = TimerJob.objects.failed().filter(scope__startswith="sagas.saga:")
    kept = StoredCall.objects.filter(scope__startswith="sagas.saga:")
    for name, rows in ("alerts", alerts), ("calls left over", kept):
        found[name] = list(rows.values_list("pk", flat=True))
    return {f"saga: {name}": ids for name, ids in found.items()}


def _wrong_with(saga):
    if saga.chart_status != "done":
        return "unfinished"
    is_complete, effects = saga.chart_states == "complete", Ledger(saga).effects()
    if is_complete == bool(saga.was_cancelled or saga.refused):
        return "wrong end"
    if is_complete:
        is_right = sorted(effects) == sorted(calls_of(saga.lines)) and effects[-1] == "charge"
    else:
        done, undone = effects[: len(effects) // 2], effects[len(effects) // 2 :]
        is_right = sorted(undone) == [f"undo {each}" for each in sorted(set(done))]
        is_right &= "charge" not in done or undone[0] == "undo charge"
    if not is_right:
        return "wrong effects"
    written = sorted(entry.what for entry in saga.entries.all())
    return (
        None if written == sorted(each for each in effects if "reserve" in each) else "wrong writes"
    )
