"""The probe of docs/how-to/production.md, as it is written there, against real clusters."""

import os
import re
import subprocess
import time

import pytest
from django.utils.timezone import localtime

from statichart_timers.models import TimerJob
from tests.support.checks import check_messages
from tests.support.processes import ROOT
from tests.support.timers import effect, scripted, wait_for_state
from tests.support.waiting import wait_until

from .rows import timer

PROBE = re.search(r"- (test -n .*)", (ROOT / "docs/how-to/production.md").read_text())[1]


@pytest.fixture
def alive(tmp_path):
    return tmp_path / "alive"


def probe_passes(file):
    return (
        subprocess.run(["sh", "-c", PROBE.replace("/tmp/timers.alive", str(file))]).returncode == 0
    )


def let_an_hour_pass(file):
    os.utime(file, (time.time() - 3600,) * 2)


def test_a_wedged_cluster_fails_its_probe_and_the_status_check(start_cluster, start_command, alive):
    assert not probe_passes(alive)
    cluster = start_cluster(q={"timer_liveness_file": str(alive)})
    wait_until(lambda: probe_passes(alive))
    wait_until(lambda: cluster.log.count("firing timers at") == 3)
    workers = re.findall(r"firing timers at (\d+)", cluster.log)
    for process in cluster.processes:
        if str(process.pid) in workers:
            process.suspend()
    let_an_hour_pass(alive)
    job = scripted()
    time.sleep(1.5)  # in which django-q2's own processes, which are well, must not touch the file

    check = start_command("timers_status", "--check", "--max-lag", "1s")
    assert check.wait() == 1
    assert f"since {localtime(job.due_at):%Y-%m-%d %H:%M:%S}" in check.log
    assert not probe_passes(alive)

    for process in cluster.processes:
        process.resume()
    wait_for_state(job, "delivered")
    wait_until(lambda: probe_passes(alive))


def test_a_backlog_does_not_trip_the_probe(start_cluster, alive):
    slow = effect(data=[["sleep", 0.05]])
    TimerJob.objects.schedule_many(((f"s{n}", slow) for n in range(2000)), delivery="script")
    start_cluster(q={"timer_liveness_file": str(alive)})
    wait_until(alive.exists)
    let_an_hour_pass(alive)
    wait_until(lambda: probe_passes(alive), every=0.1)
    assert TimerJob.objects.overdue().exists()


@pytest.mark.postgresql  # one pass pays for the wait
def test_an_idle_cluster_stays_alive_beside_another_queues_backlog(start_cluster, alive):
    timer(due_in=-3600, queue="another")
    start_cluster(q={"timer_liveness_file": str(alive), "timer_queues": ["timers"]})
    wait_until(alive.exists)
    let_an_hour_pass(alive)
    wait_until(lambda: probe_passes(alive), every=0.1)


@pytest.mark.sqlite
def test_a_file_that_cannot_be_written_is_logged_and_stops_no_timer(start_cluster, alive):
    cluster = start_cluster(q={"timer_liveness_file": str(alive / "no such folder")})
    wait_for_state(scripted(), "delivered")
    wait_until(lambda: "Cannot touch the timer_liveness_file" in cluster.log)
    wait_for_state(scripted("after the error"), "delivered")


@pytest.mark.parametrize(
    ("keys", "check_id"),
    [({"timer_liveness_file": True}, "E301"), ({"liveness_file": "a"}, "E003")],
)
def test_a_wrong_setting_fails_a_system_check(settings, keys, check_id):
    settings.Q_CLUSTER = settings.Q_CLUSTER | keys
    found = check_messages()
    assert [message.id for message in found] == [f"statichart_timers.{check_id}"]
