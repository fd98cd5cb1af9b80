from django.db import models, transaction

from statichart_timers.models import TimerHost, timer_handler

from .tasks import send_receipt


class Order(TimerHost, models.Model):
    """An order expires unless it is paid in time."""

    item = models.CharField(max_length=100)
    status = models.CharField(max_length=20, default="unpaid")

    def __str__(self):
        return f"order {self.pk} ({self.item})"

    @classmethod
    @transaction.atomic
    def place(cls, item, pay_within="30m"):
        order = cls.objects.create(item=item)
        order.timers.arm("expire", after=pay_within)
        return order

    @transaction.atomic
    def pay(self):
        """Return whether the payment came in time."""
        # The row is locked first, so a payment and the timeout never both win.
        self.refresh_from_db(from_queryset=Order.objects.select_for_update())
        if self.status != "unpaid":
            return False
        self.status = "paid"
        self.save()
        self.timers.cancel("expire")
        send_receipt.enqueue(self.pk)  # with the payment, or not at all
        return True

    def timer_status(self):
        return "active" if self.status == "unpaid" else self.status

    @timer_handler("expire")
    def expire(self, event):
        self.status = "expired"
        self.save()
