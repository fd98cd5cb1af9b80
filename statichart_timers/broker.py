"""The django-q2 broker that makes a stock `qcluster` fire timers.

It stores nothing. The project's own tasks go through their usual broker, unchanged.
"""

from typing import Any

from django.utils.module_loading import import_string
from django_q.conf import Conf

from ._cluster.guard import extend_guards

__all__ = ["TimerBroker", "TimerBrokerMixin"]


class TimerBrokerMixin:
    """Adds timers to a broker class: `class MyBroker(TimerBrokerMixin, SomeBroker)`."""

    _fires_timers = True


extend_guards()


def _stock_broker() -> Any:
    """The class that `django_q.brokers.get_broker` would pick without a `broker_class`."""
    for configured, path in (
        (Conf.IRON_MQ, "ironmq.IronMQBroker"),
        (isinstance(Conf.SQS, dict), "aws_sqs.Sqs"),
        (Conf.ORM, "orm.ORM"),
        (Conf.MONGO, "mongo.Mongo"),
    ):
        if configured:
            return import_string(f"django_q.brokers.{path}")
    return import_string("django_q.brokers.redis_broker.Redis")


class TimerBroker(TimerBrokerMixin, _stock_broker()):  # type: ignore[misc]
    """Name this class as `Q_CLUSTER["broker_class"]`, and that cluster fires timers.

    Your own tasks stay on the broker that `Q_CLUSTER` selects with `orm`, `redis` and so on.
    """
