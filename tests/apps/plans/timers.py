"""Only a worker's search for `timers` modules imports this."""

from statichart_timers import timer_function

from .models import Entry


@timer_function(name="rebuild")
def rebuild(key, event):
    Entry.objects.create(kind="rebuild", key=event.idempotency_key, detail=key)
