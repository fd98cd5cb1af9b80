from datetime import UTC, datetime

from tests.apps.plans.models import Entry


def entries(field="kind", **filters):
    """What the handlers have written, in order."""
    return list(Entry.objects.filter(**filters).order_by("pk").values_list(field, flat=True))


def states(row):
    return list(row.timers.all().order_by("pk").values_list("state", flat=True))


def january(day, hour=9, minute=0):
    return datetime(2030, 1, day, hour, minute, tzinfo=UTC)
