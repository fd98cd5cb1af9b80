"""A process that holds one session, and says which timers reach it."""

import threading

from django.core.management import BaseCommand

from statichart_timers.deliveries import sessions


class Command(BaseCommand):
    requires_system_checks = []

    def add_arguments(self, parser):
        parser.add_argument("scope")

    def handle(self, *, scope, **options):
        sessions.register(scope, self)
        self.stdout.write("registered")
        threading.Event().wait()

    def timer_status(self):
        return "active"

    def on_timer(self, event):
        self.stdout.write(f"got {event.name}")
