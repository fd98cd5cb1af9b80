"""A caller that starts and cancels long functions, and keeps a limited delivery busy."""

import tempfile
import time
import uuid
from collections import defaultdict
from itertools import accumulate
from pathlib import Path

from django.db import transaction

from statichart_timers.models import TimerJob
from tests.apps.soak.models import Feed, Piece, aingest, ingest
from tests.apps.uploads.timers import GATEWAY_CALLS
from tests.long_work.notes import most_in_a_window, notes_in

from .callers import Caller

RATE, CONCURRENCY = 8, 3
CALL_TAKES = 0.1


class LongWorkCaller(Caller):
    def __init__(self):
        super().__init__()
        self._folder = tempfile.TemporaryDirectory()
        self.notes = Path(self._folder.name, "notes")

    def call(self, chance):
        time.sleep(chance.random() / 2)
        with transaction.atomic():
            feed = Feed.objects.create(pieces=chance.randint(1, 12))
            chance.choice([ingest, aingest]).arm(feed, after="0s")
            if chance.random() < 0.2 and (earlier := Feed.objects.filter(pk=feed.pk - 1).first()):
                Feed.objects.filter(pk=earlier.pk).update(revoked=True)
                for function in ingest, aingest:
                    function.cancel(earlier)
            if TimerJob.objects.pending().filter(delivery="gateway").count() < 2 * RATE:
                for function in GATEWAY_CALLS:
                    function.arm(uuid.uuid4().hex, after="0s", data=[str(self.notes), CALL_TAKES])
        return True


def wrong_feeds():
    """Each piece lands once and in order. Only a cancel leaves some out."""
    landed = defaultdict(list)
    for feed, number in Piece.objects.order_by("pk").values_list("feed", "number"):
        landed[feed].append(number)
    return [
        feed.pk
        for feed in Feed.objects.all()
        if landed[feed.pk] != list(range(len(landed[feed.pk]) if feed.revoked else feed.pieces))
    ]


def wrongs_of_limits(path):
    """By the handlers' own times. A call that was killed or frozen has no end that counts."""
    notes, began, changes = notes_in(path), {}, []
    for what, job_id, pid, at in notes:
        if what == "start":
            began[job_id, pid] = at
        elif at - (start := began.pop((job_id, pid))) < 10 * CALL_TAKES:
            changes += [(start, 1), (at, -1)]
    rate = most_in_a_window([at for what, _, _, at in notes if what == "start"], 1)
    at_once = max(accumulate(change for _, change in sorted(changes)))
    return {
        "limits: over the rate": [rate] * (rate > RATE),
        "limits: too many at once": [at_once] * (at_once > CONCURRENCY),
    }
