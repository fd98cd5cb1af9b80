from typing import Any

from django.db import connections, router, transaction
from django.db.models import QuerySet

from .._core.delivery import Answer, Delivered, DeliveryBackend, Discarded
from .._core.effects import SendDelayed, fired_event
from .._worker.attempt import take_callbacks
from .._worker.current import current_timer
from ..models import TimerHost, TimerJob
from ..models._scopes import row_of


class ModelDelivery(DeliveryBackend):
    """Delivers to the `TimerHost` row that the scope names, under that row's lock."""

    def deliver(self, scope: str, effect: SendDelayed) -> Answer:
        job = current_timer()
        timers_database = (job and job._state.db) or router.db_for_write(TimerJob)
        rows = row_of(scope, timers_database, TimerHost)
        if rows.db == timers_database:
            with transaction.atomic(rows.db, savepoint=False):
                return self._hand_over(rows, job, scope, effect)
        # A host on another database gets a transaction there, which commits before the timer's.
        with transaction.atomic(rows.db):
            earlier_callbacks = len(connections[rows.db].run_on_commit)
            answer = self._hand_over(rows, job, scope, effect)
            callbacks = take_callbacks(connections[rows.db], earlier_callbacks)
            if not isinstance(answer, Delivered | Discarded):
                transaction.set_rollback(True, using=rows.db)
                return answer
        # They wait for the timer's commit, or one that raised would have the delivery repeated.
        for callback in callbacks:
            transaction.on_commit(callback, using=timers_database)
        return answer

    def _hand_over(
        self, rows: QuerySet[Any], job: TimerJob | None, scope: str, effect: SendDelayed
    ) -> Answer:
        # The weaker lock still excludes every other writer, and lets foreign keys be checked.
        no_key = connections[rows.db].features.has_select_for_no_key_update
        host: TimerHost | None = next(iter(rows.order_by().select_for_update(no_key=no_key)), None)
        if host is None:
            return Discarded("terminated")
        if (status := host.timer_status()) != "active":
            return Discarded(status)
        # Asked only now that the row is ours, so whoever locked it first has had their say.
        if job and job.cancel_requested():
            return Discarded("superseded")
        answer = host.on_timer(fired_event(scope, effect))
        return Delivered() if answer is None else answer
