from statichart_timers import Retry, timer_function

from .models import CHARGE, CardDeclined, Entry, Plan, Script


@timer_function(retry=Retry(attempts=2, backoff="1m", give_up_on=CardDeclined))
def nudge(target, event):
    Entry.objects.create(kind="nudge", key=event.idempotency_key, detail=str(target))
    return Script().run(event.data or [])


@nudge.on_failure
def nudge_failed(target, event, failure):
    Entry.objects.create(kind="gave up", key="", detail=[str(target), failure.error_type])


@timer_function(retry=CHARGE)
def charge(plan, event):
    Entry.objects.create(kind="charge", key=event.idempotency_key)
    return Script().run(plan.on_event)


@charge.on_failure
def charge_failed(plan, event, failure):
    return Plan.give_up(plan, event, failure)


def undecorated(target, event):
    Entry.objects.create(kind="undecorated", key="")
