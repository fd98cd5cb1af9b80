"""Telling the host what happened, without letting its receivers change the outcome."""

from functools import partial
from typing import Any

from django.db import models, transaction
from django.dispatch import Signal

from .. import signals
from .._core.log import logger


def send_on_commit(signal: Signal, job: models.Model, **details: object) -> None:
    """Send `signal` once the open transaction, if there is one, has committed."""
    if signal.receivers:
        transaction.on_commit(partial(_send, signal, job, details), using=job._state.db)


def send_cancelled(timers: models.Manager[Any] | models.QuerySet[Any], ids: list[int]) -> None:
    send_for_ids(signals.timer_cancelled, timers, ids)


def send_for_ids(
    signal: Signal, timers: models.Manager[Any] | models.QuerySet[Any], ids: list[int]
) -> None:
    """Send `signal` for each of these timers. They are read only if someone listens."""
    if ids and signal.receivers:
        for job in timers.in_bulk(ids).values():
            send_on_commit(signal, job)


def _send(signal: Signal, job: models.Model, details: dict[str, object]) -> None:
    for receiver, response in signal.send_robust(type(job), job=job, **details):
        if isinstance(response, Exception):
            logger.error("Signal receiver %r failed for %r.", receiver, job, exc_info=response)
