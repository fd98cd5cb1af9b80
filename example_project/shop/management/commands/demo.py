import tempfile
import time

from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError

from example_project.cluster import running_cluster
from example_project.shop.models import Order
from statichart_timers import SendDelayed
from statichart_timers.models import TimerJob

PATIENCE = 30  # seconds


class Command(BaseCommand):
    help = "Start a qcluster, and watch orders expire through timers stored in the database."

    def handle(self, *args, **options):
        call_command("migrate", verbosity=0)
        self.began = time.monotonic()
        with tempfile.TemporaryFile("w+") as log:
            try:
                with running_cluster(log) as cluster:
                    self.tell(f"Started manage.py qcluster (pid {cluster.pid}).")
                    self.play()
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

    def expect(self, order, *, status, timer):
        """Wait for the order's timer to finish, and check both rows in the database."""
        deadline = time.monotonic() + PATIENCE
        while not (job := order.timers.all().get()).finished_at and time.monotonic() < deadline:
            time.sleep(0.05)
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
