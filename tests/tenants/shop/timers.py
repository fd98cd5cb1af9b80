from statichart_timers import Retry, timer_function
from tests.tenants.customers.models import note_schema


@timer_function(name="tidy", retry=Retry(attempts=1))
def tidy(target, event):
    if event.data == "fail":
        raise RuntimeError
    note_schema(f"tidy {getattr(target, 'note', target)}")


@tidy.on_failure
def tidy_failed(target, event, failure):
    note_schema("tidy failed")
