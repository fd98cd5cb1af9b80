"""Only the clusters that ask for this app have it. The environment says what a release declares."""

import os

from statichart_timers import periodic
from tests.apps.plans.models import Entry


@periodic(every=os.environ["REPORT_EVERY"], name="report")
def report():
    Entry.objects.create(kind="report")
