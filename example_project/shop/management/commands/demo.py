import tempfile
import time

from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError

from example_project.cluster import kill_workers, running_cluster
from example_project.fulfilment import bank
from example_project.fulfilment.models import Product, Purchase
from example_project.shop.models import Order
from statichart_timers import SendDelayed
from statichart_timers.models import TimerJob

PATIENCE = 30  # seconds


class Command(BaseCommand):
    help = "Start a qcluster, and watch orders expire and a saga outlive its workers."

    def handle(self, *args, **options):
        call_command("migrate", verbosity=0)
        self.began = time.monotonic()
        with tempfile.NamedTemporaryFile("w+") as log:
            try:
                with running_cluster(log) as cluster:
                    self.tell(f"Started manage.py qcluster (pid {cluster.pid}).")
                    self.play()
                    self.play_saga(log)
            except CommandError:
                log.seek(0)
                self.stderr.write(log.read())
                raise
        self.tell("Stopped the cluster. Every outcome is as it should be.")

    def play(self):
        teapot = Order.place("teapot", pay_within="5s")
        kettle = Order.place("kettle", pay_within="6s")
        saucer = Order.place("saucer", pay_within="8s")
        self.tell("Ordered a teapot, a kettle and a saucer, to be paid within 5, 6 and 8 s.")

        time.sleep(2)
        kettle.pay()
        self.expect(kettle, status="paid", timer="cancelled")
        self.tell("The kettle is paid in time: its timer is cancelled.")

        time.sleep(1)
        Order.objects.filter(pk=saucer.pk).update(status="closed")
        self.tell("The saucer's order is closed with a bare UPDATE, behind its timer's back.")

        job = self.expect(teapot, status="expired", timer="delivered")
        late = (job.finished_at - job.due_at).total_seconds() * 1000
        self.tell(f"The teapot's order expired: its timer was delivered, {late:.0f} ms late.")

        self.replay(kettle)

        job = self.expect(saucer, status="closed", timer="discarded")
        self.tell(f"The saucer's timer found its order {job.discard_status}, and was discarded.")

    def replay(self, order):
        effect = SendDelayed(event="expire", delay_ms=60_000, send_id="replayed", ordinal=1)
        first = TimerJob.objects.schedule(order.timer_scope, effect)
        again = TimerJob.objects.schedule(order.timer_scope, effect)
        if first.conflict or not again.conflict or order.timers.cancel("replayed") != 1:
            raise CommandError("A replay should be a conflict, and leave one timer.")
        self.tell("One step is scheduled twice: the replay is a conflict, and adds no timer.")

    def play_saga(self, log):
        quantities = {
            Product.objects.create(name=name, cents=cents, stock=10): quantity
            for name, cents, quantity in [("caddy", 1200, 1), ("cup", 500, 4), ("spoon", 150, 4)]
        }
        products = Product.objects.filter(pk__in=[each.pk for each in quantities]).order_by("pk")
        earlier = len(bank.statement(bank.SLOW_CARD))

        def books():
            stock = list(products.values_list("stock", flat=True))
            return stock, bank.statement(bank.SLOW_CARD)[earlier:]

        purchase = Purchase.place(quantities, card=bank.SLOW_CARD)
        self.tell("A saga starts: reserve three lines from a stock of 10 each, charge, and ship.")

        self.wait_for("the charge", lambda: books()[1])
        self.tell(
            "The stock is {}. The bank has taken {} cents, and not answered yet.".format(*books())
        )
        purchase.send("cancel")
        self.tell("The customer cancels, in the middle of the charge.")
        self.tell(f"Killed the timer processes {kill_workers(log)} with SIGKILL.")

        cancelled = Purchase.objects.filter(pk=purchase.pk).in_state("cancelled")
        self.wait_for("the saga to be undone", cancelled.exists)
        steps = " > ".join(step.entered[0] for step in purchase.chart_steps())
        self.tell(f"New workers asked the bank again, and undid it all. The steps were: {steps}.")
        if books() != ([10, 10, 10], [3800, -3800]):
            raise CommandError(f"The stock and the money should be as they were, not {books()}.")
        self.tell(
            "The stock is {} again. The bank has one charge and one refund: {}.".format(*books())
        )

    def wait_for(self, what, is_there):
        deadline = time.monotonic() + PATIENCE
        while not is_there():
            if time.monotonic() > deadline:
                raise CommandError(f"Waited {PATIENCE} s for {what}, in vain.")
            time.sleep(0.05)

    def expect(self, order, *, status, timer):
        """Wait for the order's timer to finish, and check both rows in the database."""
        self.wait_for(f"the timer of {order}", order.timers.all().exclude(finished_at=None).exists)
        job = order.timers.all().get()
        order.refresh_from_db()
        if (order.status, job.state) != (status, timer):
            raise CommandError(
                f"{order} should be {status} and its timer {timer}, "
                f"but they are {order.status} and {job.state}."
            )
        return job

    def tell(self, news):
        self.stdout.write(f"{time.monotonic() - self.began:5.1f} s  {news}")
        self.stdout.flush()
