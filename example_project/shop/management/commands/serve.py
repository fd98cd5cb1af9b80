import logging
import secrets
import signal
import tempfile
from contextlib import suppress

from django.contrib.auth.models import User
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError
from django.core.servers import basehttp
from django.core.wsgi import get_wsgi_application

from example_project.cluster import running_cluster
from example_project.shop.samples import add_samples
from statichart_timers.models import TimerJob

ADDRESS = "127.0.0.1"


class Command(BaseCommand):
    help = "Serve the admin on loopback, with a qcluster, sample timers and a login."

    def add_arguments(self, parser):
        parser.add_argument("--port", type=int, default=8000, help="0 takes any free one.")

    def handle(self, *args, port, **options):
        call_command("migrate", verbosity=0)
        if not TimerJob.objects.filter(event="remind").exists():
            add_samples()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        site = StaticFilesHandler(get_wsgi_application())
        # A line for each request, and the samples' tracebacks, would bury the login.
        logging.getLogger("django.server").setLevel(logging.ERROR)
        logging.getLogger("django.request").setLevel(logging.ERROR)
        # Not `runserver`: on a port that is taken, it exits in a way that would orphan the cluster.
        try:
            with (
                tempfile.NamedTemporaryFile(prefix="qcluster-", suffix=".log") as log,
                running_cluster(log),
                suppress(KeyboardInterrupt),
            ):
                self.stdout.write(f"The cluster logs to {log.name}")
                basehttp.run(ADDRESS, port, site, threading=True, on_bind=self.invite)
        except OSError as error:
            raise CommandError(f"Port {port}: {error}. Try: make serve PORT=8001") from error

    def invite(self, port):
        password = secrets.token_hex(6)
        user, _ = User.objects.get_or_create(
            username="demo", defaults={"is_staff": True, "is_superuser": True}
        )
        user.set_password(password)
        user.save()
        self.stdout.write(f"\nOpen http://{ADDRESS}:{port}/ and log in as demo with {password}")
        self.stdout.write("Ctrl-C stops the server and its cluster.\n\n")
        self.stdout.flush()
