from django.db import transaction

from statichart_timers.models import TimerJob
from tests.apps.coupons.models import Call, Coupon


def bulk(**entry):
    script = {"BACKEND": "tests.apps.core.script.ScriptDelivery", "BATCH": 10}
    return {"DELIVERIES": {"bulk": {"BATCH": 10, **entry}, "script": script}}


@transaction.atomic
def due(event, *steps, count=3, **options):
    """Coupons 1 to `count`, each with a due timer. The first ones get these lists of steps."""
    Coupon.objects.bulk_create(Coupon(pk=pk) for pk in range(1, count + 1))
    for pk in range(1, count + 1):
        data = steps[pk - 1] if pk <= len(steps) else None
        Coupon(pk=pk).timers.arm(event, after="0s", data=data, **options)


def hits():
    return list(Coupon.objects.order_by("pk").values_list("hits", flat=True))


def calls():
    return list(Call.objects.order_by("pk").values_list("rows", flat=True))


def outcomes():
    return list(TimerJob.objects.order_by("pk").values_list("state", "attempts"))
