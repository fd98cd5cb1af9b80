"""Adds this version's file to stored/. Run it with pytest, once for each database."""

import json
from datetime import timedelta
from importlib.metadata import version

from django.apps import apps
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from statichart_timers import Delivered, DeliveryBackend, Discarded, SendDelayed
from statichart_timers.models import TimerJob
from statichart_timers.testing import TimerClock
from tests.apps.release.models import Bill, Loan, Ticket
from tests.support.processes import ROOT

from . import store_chains, store_work, stored_rows
from .stored_rows import CHARTS, CONTEXT, EVERY_TYPE, FERNET, START, configuration, read_table

TIMERS, LATE_CANCELS = "statichart_timers_timerjob", "statichart_timers_latecancel"
STILL_EXECUTING = "executing", "late cancel", "first of a batch", "second of a batch"
timers = TimerJob.objects
mid_delivery = {TIMERS: {}, LATE_CANCELS: {}}


class Staging(DeliveryBackend):
    """Leaves each timer as its scope says."""

    def deliver(self, scope, effect):
        if scope in ("retryable", "failed", "dismissed"):
            raise RuntimeError("staged")
        if scope == "late cancel":
            assert timers.cancel(scope, effect.send_id) == 0
        for table, rows in mid_delivery.items():  # as a worker that dies now would leave them
            for row in read_table(table):
                if table == LATE_CANCELS or row["scope"] == scope in STILL_EXECUTING:
                    rows[row["id"]] = row
        return Discarded("closed") if scope == "discarded" else Delivered()


def schedule(scope, delay_ms=0):
    effect = SendDelayed(
        event="tick",
        delay_ms=delay_ms,
        send_id="t",
        ordinal=1,
        data=EVERY_TYPE,
        caller_context=CONTEXT,
        id_from_author=False,
    )
    return timers.filter(pk=timers.schedule(scope, effect, delivery="plain").pk)


def test_store(db, settings, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "worker")

    def configure(codec=None, **delivery):
        settings.STATICHART_TIMERS = configuration(codec, f"{__name__}.Staging", **delivery)

    hour = 3_600_000
    store_work.store_finished(settings)
    configure()
    store_chains.store_under_way()
    with TimerClock(START, raise_errors=False) as clock:
        configure(MAX_ATTEMPTS=1)
        schedule("failed")
        dismissed = schedule("dismissed")
        clock.advance("0s")
        dismissed.dismiss()
        configure(BATCH=2)
        schedule("first of a batch")
        schedule("second of a batch")
        clock.advance("0s")
        configure()
        for scope in "delivered", "discarded", "retryable", "executing", "late cancel":
            schedule(scope)
        clock.advance("0s")
        schedule("available", hour).make_due()
        schedule("suspended", hour).suspend()
        schedule("cancelled", hour).cancel_pending()
        for codec, suffix in (FERNET, " encrypted"), (None, ""):
            configure(codec, QUEUE="slow", TIMEOUT=1.5)
            schedule(f"scheduled{suffix}", hour)
            payload = {"data": EVERY_TYPE, "caller_context": CONTEXT}
            timers.arm(f"armed{suffix}", "tick", after="1h", delivery="plain", **payload)
        timers.arm("empty", "tick", at=START + timedelta(hours=1), delivery="plain")

        Loan(pk=1).save(caller_context=CONTEXT)
        Loan.objects.create(pk=2).send("give_back")
        ticket = Ticket.objects.create(pk=1)
        ticket.send("reply")
        ticket.send("park")
        Bill.objects.create(pk=1)
        Bill.objects.create(pk=2, state="overdue", void_at=START + timedelta(hours=3))

    store_chains.store_waiting(settings)
    store_work.store_under_way(settings)

    labels = "statichart_timers", "release", "release_1_1", "release_2_0", CHARTS
    tables = {}
    for model in (m for label in labels for m in apps.get_app_config(label).get_models()):
        table, key = model._meta.db_table, model._meta.pk.column
        rows = {row[key]: row for row in read_table(table)} | mid_delivery.get(table, {})
        tables[table] = list(rows.values())
    latest = dict(MigrationLoader(connection).graph.leaf_nodes())
    name = f"{version('statichart-timers')}-{connection.vendor}.json"
    with (stored_rows.FOLDER / name).open("x") as file:
        stored = {
            "migration": latest["statichart_timers"],
            "charts_migration": latest[CHARTS],
            "tables": tables,
        }
        text = json.dumps(stored, indent=1, default=stored_rows.as_json)
        print(text.replace(f"{ROOT}/", ""), file=file)  # tracebacks name the checkout
