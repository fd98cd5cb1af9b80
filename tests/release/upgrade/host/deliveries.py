import os
import signal

from statichart_timers import Delivered, DeliveryBackend, Discarded, current_timer
from statichart_timers.deliveries import ModelDelivery
from tests.release.stored_rows import CONTEXT, EVERY_TYPE

from .models import Firing


def record_firing():
    job = current_timer()
    Firing.objects.create(job_id=job.pk, idempotency_key=job.idempotency_key)


class ToModels(ModelDelivery):
    def deliver(self, scope, effect):
        record_firing()
        return super().deliver(scope, effect)


class Plain(DeliveryBackend):
    def deliver(self, scope, effect):
        # `repr` tells types, zones and the order of a dict apart, where `==` does not.
        assert repr((effect.data, effect.caller_context)) == repr((EVERY_TYPE, CONTEXT))
        record_firing()
        return Delivered()


class Staging(Plain):
    """Leaves each timer in the state that its scope names."""

    def deliver(self, scope, effect):
        if scope in ("retryable", "failed"):
            raise RuntimeError("staged")
        return Discarded("closed") if scope == "discarded" else super().deliver(scope, effect)


class Dying(ModelDelivery):
    def deliver(self, scope, effect):
        os.kill(os.getpid(), signal.SIGKILL)
