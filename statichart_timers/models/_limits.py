"""What all clusters share to keep a delivery's limits: its recent starts, and its pause."""

from datetime import timedelta
from typing import Any

from django.db import models
from django.db.models import Sum

from .._conf import config
from .._core.limits import MAX_NAME_LENGTH
from .._store import store_for
from .._store.base import limit_of
from ._fields import DatabaseNow, InstantField, NameField


class Start(models.Model):
    """Attempts of a limited delivery that began at about one moment. Upkeep deletes old ones."""

    delivery = NameField(max_length=MAX_NAME_LENGTH)
    at = InstantField()
    attempts = models.IntegerField()  # below zero, it gives back claims that were put back
    # Whoever prunes may have other settings, in a rolling deploy.
    keep_until = InstantField()

    objects = models.Manager["Start"]()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["delivery", "at"], name="statichart_timers_starts")]


class Pause(models.Model):
    """A delivery's latest pause. It is kept afterwards, since lag counts from its end."""

    delivery = NameField(max_length=MAX_NAME_LENGTH, primary_key=True)
    unpaused_at = InstantField(null=True)

    objects = models.Manager["Pause"]()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(
                fields=["delivery"],
                condition=models.Q(unpaused_at=None),
                name="statichart_timers_paused",
            )
        ]


def pause(database: str, alias: str) -> bool:
    pauses, alias = Pause.objects.using(database), config().delivery(alias).alias
    _, is_new = pauses.get_or_create(delivery=alias)
    return is_new or bool(
        pauses.filter(pk=alias).exclude(unpaused_at=None).update(unpaused_at=None)
    )


def unpause(database: str, alias: str) -> bool:
    if (
        Pause.objects.using(database)
        .filter(pk=alias, unpaused_at=None)
        .update(unpaused_at=DatabaseNow())
    ):
        return True
    config().delivery(alias)  # it raises for a misspelt one
    return False


def paused(database: str) -> Any:
    """The aliases, as a queryset."""
    return Pause.objects.using(database).filter(unpaused_at=None).values_list("pk", flat=True)


def recent_starts(database: str, alias: str, windows: float = 1) -> int:
    """How many attempts of a limited delivery have begun within its window, or within a few."""
    limit = limit_of(alias)
    since = store_for(database).now() - timedelta(seconds=limit.window * windows if limit else 0)
    starts = Start.objects.using(database).filter(delivery=alias, at__gt=since)
    return starts.aggregate(sum=Sum("attempts"))["sum"] or 0


def at_their_limit(timers: models.QuerySet[Any]) -> list[str]:
    """The deliveries whose due timers wait for a limit, and not for a worker.

    A backlog makes room and takes it again all the time, so this looks a little further back.
    """
    found = []
    for alias, delivery in config().limited.items():
        started = recent_starts(timers.db, alias, windows=1.5)
        running = timers.filter(state="executing", delivery=alias)
        if (delivery.rate and started >= delivery.rate.attempts) or (
            delivery.concurrency and (started > 0 or running.count() >= delivery.concurrency)
        ):
            found.append(alias)
    return found
