"""Our keys of `Q_CLUSTER`, for the cluster that this process belongs to."""

from typing import Any

from django.db import router
from django_q.conf import Conf

from .._store.base import TimerFilter
from .._worker.loop import cluster_filter
from ..models import TimerJob
from .poll_setting import poll_seconds


def database() -> str:
    return Conf.conf.get("timer_database") or router.db_for_write(TimerJob)


def timer_filter() -> TimerFilter:
    return cluster_filter(Conf.conf.get("timer_queues"))


def poll() -> float:
    return poll_seconds(Conf.conf.get("timer_poll"))


def liveness_file() -> Any:
    return Conf.conf.get("timer_liveness_file")
