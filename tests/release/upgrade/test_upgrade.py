"""A site moves from a release to today's code, and no timer is lost, changed or fired twice."""

from collections import Counter

import pytest
from django.db import connection

from tests.release.schema import ROUTINES, routines
from tests.release.stored_rows import CONTEXT
from tests.support.waiting import wait_until

from .deployment import COMMITS

TIMERS = "statichart_timers_timerjob"
#: By scope: the state that it is stored in, and its state in the end.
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
BATCH = dict.fromkeys(["first of a batch", "second of a batch"], ("executing", "delivered"))
STATES_OF = {"1.0.0": STATES, "1.1.0": STATES | BATCH}

HOSTS = {
    "orders": [1],
    "loans": [[["returned"], f"1.00 EUR ['out'] {CONTEXT}"]],
    "tickets": [[["answered", "open"], 11]],
    "bills": [["overdue", 1], ["void", 0]],
}
#: What the hosts hold in the end. store_chains.py says where most of those of 1.1.0 began.
HOSTS_OF = {
    "1.0.0": HOSTS,
    "1.1.0": HOSTS
    | {
        "orders": [3, 1],  # the first has a series, whose worker was killed
        "notes": [
            "11 EUR ConnectionError staged 1",
            "9 EUR ConnectionError staged 1",
            "hello",
            "hello a key",
            "hello another key",
        ],
        "purchases": {
            **{str(pk): ["closed", {"receipt": [pk, "paid"]}] for pk in (1, 2, 4, 5)},
            "3": ["closed", "ValueError", "by post"],
            "6": ["declined", "ValueError"],
            "7": ["declined", "ValueError"],
            "8": ["declined", "WorkerLost"],  # its function's only attempt was killed
        },
        "parcels": ["done"],
        "reviews": [["reviewed", 42, "good"]],
    },
}
#: By the key of a `Member`: how often it is renewed, before and after the upgrade together.
RENEWALS_OF = {"1.0.0": {}, "1.1.0": {1: 4, 2: 3, 3: 4, 4: 2, 5: 1, 7: 1, 8: 2, 10: 4}}


def states(timers, scopes):
    return {t["scope"]: t["state"] for t in timers.values() if t["scope"] in scopes}


def firings(site):
    return site.sql("SELECT job_id, idempotency_key FROM host_firing")


def fire_what_is_overdue(site, code):
    cluster = code.start_cluster().ready()
    overdue = f"SELECT state FROM {TIMERS} WHERE finished_at IS NULL AND due_at < CURRENT_TIMESTAMP"
    wait_until(lambda: set(site.sql(overdue)) == {("suspended",)}, timeout=60, every=0.1)
    assert cluster.stop() == 0


@pytest.mark.parametrize("release", COMMITS)
def test_what_a_release_stored_opens_whole_and_runs_to_its_end_under_the_same_keys(site, release):
    expected, today = STATES_OF[release], site.upgraded_from(release)
    before = site.released(release).report_after("install(); store_everything()")
    assert states(before["timers"], expected) == {s: first for s, (first, _) in expected.items()}

    assert today.report_after("upgrade()") == before
    if connection.vendor == "postgresql":
        assert sorted(site.sql(ROUTINES)) == routines()  # as in a database that today's code built

    fire_what_is_overdue(site, today)
    after = today.report_after("release_what_is_held(); let_a_month_pass()")
    timers = after.pop("timers")
    assert after == HOSTS_OF[release]
    assert states(timers, expected) == {s: end for s, (_, end) in expected.items()}
    assert [timer for timer in timers.values() if not timer["finished_at"]] == []
    renewals = Counter(
        int(timer["scope"].split(":")[1])
        for timer in timers.values()
        if (timer["event"], timer["state"]) == ("renew", "delivered")
    )
    assert renewals == RENEWALS_OF[release]

    keys = {pk: timer["idempotency_key"] for pk, timer in timers.items()}
    assert keys.items() >= {pk: t["idempotency_key"] for pk, t in before["timers"].items()}.items()
    assert len(set(keys.values())) == len(keys)
    delivered = [pk for pk, timer in timers.items() if timer["state"] == "delivered"]
    # A delivery that discards its timer commits too.
    fired = [(str(pk), key) for pk, key in firings(site) if timers[str(pk)]["state"] != "discarded"]
    assert sorted(fired) == sorted((pk, keys[pk]) for pk in delivered)


def test_a_one_off_that_1_0_0_armed_over_a_series_stays_one_and_other_series_repeat(site):
    site.released("1.1.0").run(
        "install(); arm_order(1, every=three_times()); arm_order(2, every=three_times())"
    )
    site.released("1.0.0").run("arm_order(1, after='1h')")
    stored = site.sql(f"SELECT payload, extras IS NOT NULL FROM {TIMERS} ORDER BY scope")
    assert [(bytes(payload[:2]), extras) for payload, extras in stored] == [
        (b"v1", True),  # 1.0.0 does not know the column, and has left the series in it
        (b"v2", True),
    ]

    after = site.upgraded_from("1.1.0").report_after(
        "upgrade(); arm_order(3, every=three_times()); let_a_month_pass()"
    )
    assert after["orders"] == [1, 3, 3]


@pytest.mark.parametrize("release", COMMITS)
def test_a_process_of_a_release_that_is_left_running_fails_loudly_and_fires_nothing(site, release):
    old, today = site.released(release), site.upgraded_from(release)
    old.run("install(); arm_order(1, after='0s'); arm_order(2, after='1h')")
    cluster = old.start_cluster()
    wait_until(lambda: firings(site), timeout=60)
    assert "Error" not in cluster.log

    today.run("upgrade(); arm_order(3, after='0s'); timers.all().make_due()")
    stored = site.sql(f"SELECT * FROM {TIMERS} ORDER BY id")
    caller = old.start("arm_order(4, after='0s')")
    assert caller.wait() == 1
    assert "django.db.utils." in caller.log
    wait_until(lambda: "Error" in cluster.log or len(firings(site)) > 1, timeout=60)
    cluster.kill()
    assert site.sql(f"SELECT * FROM {TIMERS} ORDER BY id") == stored
    assert len(firings(site)) == 1

    assert today.report_after("let_a_month_pass()")["orders"] == [1, 1, 1, 0]
