"""What all clusters share to keep a delivery's limits: its recent starts, and its pause."""

from datetime import timedelta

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

    def __str__(self) -> str:
        return f"delivery {self.delivery!r}"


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


def recent_starts(database: str, alias: str) -> int:
    """How many attempts of a limited delivery have begun within its window."""
    limit = limit_of(alias)
    since = store_for(database).now() - timedelta(seconds=limit.window if limit else 0)
    starts = Start.objects.using(database).filter(delivery=alias, at__gt=since)
    return starts.aggregate(sum=Sum("attempts"))["sum"] or 0
