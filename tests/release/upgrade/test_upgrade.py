"""A site that runs 1.0.0 moves to today's code, and no timer is lost, changed or fired twice."""

import signal
from collections import Counter

import pytest
from django.db import connection

from tests.release.schema import ROUTINES, routines
from tests.release.stored_rows import CONTEXT
from tests.support.waiting import wait_until

TIMERS = "statichart_timers_timerjob"
#: By scope: the state that it is stored in, and the state once an operator has made all due.
STATES = {
    "scheduled": ("scheduled", "delivered"),
    "armed": ("scheduled", "delivered"),
    "available": ("available", "delivered"),
    "retryable": ("retryable", "delivered"),
    "suspended": ("suspended", "delivered"),
    "executing": ("executing", "delivered"),
    "late cancel": ("executing", "cancelled"),
    "delivered": ("delivered", "delivered"),
    "discarded": ("discarded", "discarded"),
    "cancelled": ("cancelled", "cancelled"),
    "failed": ("failed", "delivered"),
}
#: What `keep_calling` stores anew in each round.
KINDS = {"encrypted", "plain", "armed", "class chart", "SCXML chart", "FSM"}


def until(condition):
    return wait_until(condition, timeout=180, every=0.1)


def states(report):
    return {t["scope"]: t["state"] for t in report["timers"].values() if t["scope"] in STATES}


def firings(site):
    return Counter(site.sql("SELECT job_id, idempotency_key FROM host_firing"))


@pytest.mark.parametrize("cluster", ["old", "new"])
def test_what_the_release_stored_is_unchanged_by_the_migrations_and_fires_once(site, cluster):
    site.old.run("store_every_state()")
    for scope in "executing", "late cancel":
        assert site.old.start(f"die_while_firing({scope!r})").wait() == -signal.SIGKILL
    site.old.run("cancel_late()")
    before = site.old.report()
    assert states(before) == {scope: stored for scope, (stored, _) in STATES.items()}

    site.new.manage("migrate")
    site.new.manage("makemigrations", "--check", "release", "host")  # the site's need no change
    if connection.vendor == "postgresql":
        assert sorted(site.sql(ROUTINES)) == routines()  # as in a database that today's code built
    assert site.new.report() == before
    assert site.old.report() == before

    code = getattr(site, cluster)
    code.run("make_everything_due()")
    code.start_cluster()
    unfinished = f"SELECT event FROM {TIMERS} WHERE finished_at IS NULL"
    until(lambda: site.sql(unfinished) == [("give_back",)])  # which the loan sends on lapsing
    until(lambda: not site.sql("SELECT 1 FROM statichart_timers_latecancel"))  # upkeep clears it

    after = site.new.report()
    assert after == site.old.report()
    assert states(after) == {scope: final for scope, (_, final) in STATES.items()}
    assert after["orders"] == [1]
    assert after["loans"] == [[["late"], f"1.00 EUR ['out'] {CONTEXT}"]]
    assert after["tickets"] == [[["answered", "open"], 11]]
    assert after["bills"] == [["overdue", 1], ["void", 0]]
    assert firings(site) == {
        (int(job_id), timer["idempotency_key"]): 1
        for job_id, timer in before["timers"].items()
        if timer["scope"] not in ("late cancel", "discarded", "cancelled")
    }


def test_in_a_rolling_deploy_every_timer_fires_once_under_the_key_that_its_caller_saw(site):
    callers = []

    def wait_for_each_kind(stored_by, fired_by):
        """Only timers that are stored from now on count."""
        [(start,)] = site.sql("SELECT coalesce(max(id), 0) FROM host_promise")

        def each_kind_has_fired():
            assert all(caller.process.poll() is None for caller in callers)
            kinds = site.sql(
                "SELECT kind FROM host_promise p JOIN host_firing f USING (job_id) "
                "WHERE p.id > %s AND p.code = %s AND f.code = %s",
                *(start, stored_by, fired_by),
            )
            return {kind for (kind,) in kinds} >= KINDS

        until(each_kind_has_fired)

    old_cluster = site.old.start_cluster()
    callers.append(site.old.start("keep_calling()"))
    wait_for_each_kind(stored_by="old", fired_by="old")

    site.new.manage("migrate")
    callers.append(site.new.start("keep_calling()"))
    wait_for_each_kind(stored_by="new", fired_by="old")
    wait_for_each_kind(stored_by="old", fired_by="old")

    new_cluster = site.new.start_cluster()
    [(start,)] = site.sql("SELECT max(id) FROM host_firing")
    shares = "SELECT count(*) FROM host_firing WHERE id > %s GROUP BY code HAVING count(*) >= 20"
    until(lambda: len(site.sql(shares, start)) == 2)

    assert old_cluster.stop() == 0
    wait_for_each_kind(stored_by="old", fired_by="new")
    wait_for_each_kind(stored_by="new", fired_by="new")

    for caller in callers:
        caller.kill()
    unfinished = (
        f"SELECT DISTINCT event, scope = 'watchdog' FROM {TIMERS} WHERE finished_at IS NULL"
    )
    until(lambda: set(site.sql(unfinished)) == {("give_back", False), ("tick", True)})

    promised = site.sql("SELECT job_id, idempotency_key FROM host_promise")
    assert firings(site) == dict.fromkeys(promised, 1)
    assert site.sql(f"SELECT DISTINCT state, attempts FROM {TIMERS} WHERE attempts > 0") == [
        ("delivered", 1)
    ]
    assert site.sql(f"SELECT count(*) FROM {TIMERS} WHERE scope = 'watchdog'") == [(1,)]
    replays = (
        "SELECT 1 FROM host_promise WHERE kind = 'replayed' GROUP BY job_id HAVING count(*) = 2"
    )
    assert site.sql(replays)
    hosts = site.old.report()
    assert set(hosts["orders"]) == {1}
    assert {tuple(bill) for bill in hosts["bills"]} == {("overdue", 1)}
    assert {(*states, total) for states, total in hosts["tickets"]} == {("answered", "open", 11)}
    assert {(*states, note) for states, note in hosts["loans"]} == {
        ("late", f"1.00 EUR ['out'] {CONTEXT}")
    }
    for process in *callers, old_cluster, new_cluster:
        assert "Traceback" not in process.log


def test_the_release_refuses_a_series_loudly_and_leaves_it_to_todays_code(site):
    site.new.manage("migrate")
    site.new.run("arm_a_series()")
    assert "format version 2. Upgrade statichart_timers" in site.old.manage("timers_fire")
    assert site.sql(f"SELECT state FROM {TIMERS}") == [("retryable",)]
    assert site.sql("SELECT expirations FROM host_order") == [(0,)]

    site.new.run("timers.all().make_due()")
    site.new.manage("timers_fire")
    assert site.sql(f"SELECT state FROM {TIMERS} ORDER BY id") == [("delivered",), ("scheduled",)]
    assert site.sql("SELECT expirations FROM host_order") == [(1,)]
