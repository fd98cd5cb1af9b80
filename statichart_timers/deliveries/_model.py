from django.db import connections, router, transaction

from .._effects import SendDelayed, fired_event
from .._seam import Answer, Delivered, DeliveryBackend, Discarded, current_timer
from ..models import TimerHost, TimerJob
from ..models._host import host_row


class ModelDelivery(DeliveryBackend):
    """Delivers to the `TimerHost` row that the scope names, under that row's lock."""

    def deliver(self, scope: str, effect: SendDelayed) -> Answer:
        job = current_timer()
        timers_database = (job and job._state.db) or router.db_for_write(TimerJob)
        rows = host_row(scope, timers_database)
        # The weaker lock still excludes every other writer, and lets foreign keys be checked.
        no_key = connections[rows.db].features.has_select_for_no_key_update
        # A host on another database gets a transaction there, which commits before the timer's.
        with transaction.atomic(rows.db, savepoint=rows.db != timers_database):
            host = next(iter(rows.order_by().select_for_update(no_key=no_key)), None)
            answer = self._hand_over(host, job, scope, effect)
            if rows.db != timers_database and not isinstance(answer, Delivered | Discarded):
                transaction.set_rollback(True, using=rows.db)
        return answer

    def _hand_over(
        self, host: TimerHost | None, job: TimerJob | None, scope: str, effect: SendDelayed
    ) -> Answer:
        if host is None:
            return Discarded("terminated")
        if (status := host.timer_status()) != "active":
            return Discarded(status)
        # Asked only now that the row is ours, so whoever locked it first has had their say.
        if job and job.cancel_requested():
            return Discarded("superseded")
        answer = host.on_timer(fired_event(scope, effect))
        return Delivered() if answer is None else answer
