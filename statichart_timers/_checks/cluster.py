"""Will a `qcluster` fire the timers?"""

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from os import PathLike
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.utils.module_loading import import_string

from .._cluster.settings import poll_seconds
from .._conf import BadSetting, config

_BROKER = "statichart_timers.broker.TimerBroker"
_OUR_KEYS = (
    "timer_queues",
    "timer_database",
    "timer_liveness_file",
    "timer_poll",
    "timer_workers",
    "timer_threads",
)
_STOCK_BROKERS = ("orm", "redis", "django_redis", "mongo", "sqs", "iron_mq")


def clusters() -> dict[str, dict[str, Any]]:
    """The settings of each cluster that can be started, by where they are written."""
    main = getattr(settings, "Q_CLUSTER", {})
    return {"Q_CLUSTER": main} | {
        f"Q_CLUSTER['ALT_CLUSTERS'][{name!r}]": {**main, **own}
        for name, own in main.get("ALT_CLUSTERS", {}).items()
    }


def check_cluster(**_: object) -> list[CheckMessage]:
    messages = [each for where, cluster in clusters().items() for each in _keys(where, cluster)]
    firing = {where: cluster for where, cluster in clusters().items() if _fires_timers(cluster)}
    if not firing or not apps.is_installed("django_q"):
        # A warning, since `timers_fire` can do without a cluster.
        return [
            *messages,
            Warning(
                "No django-q2 cluster is set up to fire timers.",
                hint="Put 'django_q' in INSTALLED_APPS, and set Q_CLUSTER = {'orm': 'default', "
                f"'broker_class': {_BROKER!r}, 'timeout': 90, 'retry': 120}}",
                id="statichart_timers.W001",
            ),
        ]
    for where, cluster in firing.items():
        messages += _stock_broker(where, cluster)
    return messages or list(_unserved_queues(list(firing.values())))


def _fires_timers(cluster: dict[str, Any]) -> bool:
    path = cluster.get("broker_class")
    if not path or path == _BROKER:  # importing ours needs the client library of the stock one
        return bool(path)
    with suppress(ImportError):
        return bool(getattr(import_string(path), "_fires_timers", False))
    return False


def _keys(where: str, cluster: dict[str, Any]) -> Iterator[CheckMessage]:
    def error(problem: str, hint: str) -> Error:
        return Error(f"{where}{problem}", hint=hint, id="statichart_timers.E003")

    for key in cluster.keys() - _OUR_KEYS:
        for meant in get_close_matches(key.lower(), _OUR_KEYS, n=1, cutoff=0.8):
            yield error(f" has the unknown key {key!r}.", f"Write {meant!r}.")
    queues = cluster.get("timer_queues")
    if queues is not None and not (
        isinstance(queues, list | tuple | set) and all(isinstance(each, str) for each in queues)
    ):
        yield error(
            f"['timer_queues'] is {queues!r}, and not a list of names.",
            "For example: 'timer_queues': ['timers']",
        )
    if cluster.get("timer_database") not in (None, *settings.DATABASES):
        yield error(
            f"['timer_database'] is {cluster['timer_database']!r}, which is not in DATABASES.",
            f"Use one of {list(settings.DATABASES)}, or leave it out.",
        )
    for key in "timer_workers", "timer_threads":
        if (count := cluster.get(key)) is not None and (type(count) is not int or count < 1):
            yield error(
                f"[{key!r}] is {count!r}, and not a number from 1 up.", f"For example: {key!r}: 2"
            )
    try:
        poll_seconds(cluster.get("timer_poll"))
    except ValueError as problem:
        yield error(
            f"['timer_poll'] is {cluster['timer_poll']!r}. {problem}",
            "For example: 'timer_poll': '1s'",
        )
    if not isinstance(path := cluster.get("timer_liveness_file"), str | PathLike | None):
        yield Error(
            f"{where}['timer_liveness_file'] is {path!r}, and not a path.",
            hint="For example: 'timer_liveness_file': '/tmp/timers.alive'",
            id="statichart_timers.E301",
        )


def _stock_broker(where: str, cluster: dict[str, Any]) -> Iterator[CheckMessage]:
    if cluster["broker_class"] == _BROKER and not cluster.keys() & _STOCK_BROKERS:
        yield Warning(
            f"{where} names no broker for django-q2's own tasks, so it will use a local Redis.",
            hint="Add 'orm': 'default', or 'redis': {} if that is meant.",
            id="statichart_timers.W002",
        )


def _unserved_queues(firing: list[dict[str, Any]]) -> Iterator[CheckMessage]:
    limits = [cluster.get("timer_queues") for cluster in firing]
    with suppress(BadSetting):
        for queue in sorted({delivery.queue for delivery in config().deliveries.values()}):
            if not any(limit is None or queue in limit for limit in limits):
                yield Warning(
                    f"No cluster fires the queue {queue!r}.",
                    hint=f"Add it to a cluster: 'timer_queues': [{queue!r}]",
                    id="statichart_timers.W004",
                )
