"""The example project's support ticket, under that project's own settings."""

import os
import subprocess
import sys

import pytest

from tests.support.processes import ROOT

STORY = """
from django.core.management import call_command
from example_project.support.models import Ticket
from statichart_timers.testing import TimerClock

call_command("makemigrations", "support", check=True, dry_run=True, verbosity=0)
call_command("migrate", verbosity=0)
with TimerClock() as clock:
    ticket = Ticket.objects.create(subject="It is broken")
    for step in ["4h", "reply", "6d", "comment", "3h", "reply", "9d", "7d"]:
        clock.advance(step) if step[0].isdigit() else ticket.send(step)
        ticket.refresh_from_db()
        print(*sorted(ticket.active_states), ticket.datamodel["reminders"])
    print((clock.now() - ticket.escalated_at).days, ticket.timers.all().pending().count())
"""


@pytest.mark.sqlite
def test_a_ticket_is_escalated_reminded_solved_and_closed():
    done = subprocess.run(
        [sys.executable, "manage.py", "shell", "--verbosity=0", "--command", STORY],
        cwd=ROOT,
        env={
            **os.environ,
            "DJANGO_SETTINGS_MODULE": "example_project.settings",
            "DATABASE_URL": "sqlite://:memory:",
        },
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines() == [
        *("escalated open 0", "answered 0", "answered 2", "open queued 0", "open queued 0"),
        *("answered 0", "solved 2", "closed 2", "22 0"),
    ], done.stderr
