from django.db import connection

from statichart_timers._tasks.framework import base

from .models import Order


@base.task
def count_orders():
    return connection.schema_name, Order.objects.count()
