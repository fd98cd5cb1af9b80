"""What the log and the host's error tracker hear of failed attempts."""

import json
import os
import sys
import traceback

import pytest
from cryptography.fernet import Fernet

from statichart_timers._store.base import TimerFilter
from statichart_timers._worker import repeats, reporting
from statichart_timers._worker.loop import Worker
from statichart_timers.models import TimerJob
from tests.support.timers import deliveries, effect, fire, fresh, scripted, wait_for_state
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.django_db, pytest.mark.once]

SECRET = "4111-1111"


def broken_timers(count, step=("throw",)):
    pairs = [(f"{step} {n}", effect(data=[list(step)])) for n in range(count)]
    TimerJob.objects.schedule_many(pairs, delivery="script")


def tracebacks(caplog):
    return [record.exc_info[0].__name__ for record in caplog.records if record.exc_info]


def encrypt(settings):
    codec = {
        "BACKEND": "statichart_timers.contrib.fernet.FernetCodec",
        "OPTIONS": {"keys": [Fernet.generate_key().decode()]},
    }
    settings.STATICHART_TIMERS = deliveries(MAX_ATTEMPTS=1) | {"CODEC": codec}


@pytest.mark.parametrize("step", [["throw"], ["after_commit", "throw"]])
def test_a_repeated_error_is_logged_in_full_once_and_then_counted(step, caplog):
    broken_timers(30, step)
    broken_timers(1, ["throw", "KeyError"])
    fire()
    assert tracebacks(caplog) == ["RuntimeError", "KeyError"]
    assert len(caplog.records) == 3
    assert "The same RuntimeError came 29 more time(s)" in caplog.text


def test_an_error_that_has_stopped_is_logged_in_full_when_it_comes_back(caplog, monkeypatch):
    worker = Worker("default", TimerFilter())
    broken_timers(3)
    worker.drain()
    assert len(caplog.records) == 1
    TimerJob.objects.all().delete()
    monkeypatch.setattr(repeats, "COUNT_FOR", 0)
    worker.drain()
    assert "came 2 more time(s)" in caplog.text
    worker.drain()
    broken_timers(1)
    worker.drain()
    assert tracebacks(caplog) == ["RuntimeError"] * 2


def test_the_tracker_hears_of_every_attempt_and_its_own_failure_stops_nothing(monkeypatch, caplog):
    heard = []

    def track():
        heard.append(str(sys.exception()))
        raise ConnectionError

    monkeypatch.setattr(reporting, "error_tracker", track)
    broken_timers(3)
    good = scripted()
    Worker("default", TimerFilter()).drain()
    assert (heard, fresh(good).state) == (["boom"] * 3, "delivered")
    assert tracebacks(caplog) == ["RuntimeError", "ConnectionError"]


@pytest.mark.parametrize("is_encrypted", [True, False])
def test_only_an_encrypted_timer_loses_the_variables_of_its_errors_and_their_causes(
    is_encrypted, settings, caplog, monkeypatch
):
    def charge(card):
        raise TimeoutError

    def handler(self, card):
        try:
            charge(card)
        except TimeoutError as error:
            raise ExceptionGroup("declined", [error]) from None

    monkeypatch.setattr("tests.apps.core.script.ScriptDelivery.note", handler)
    if is_encrypted:
        encrypt(settings)
    scripted("s", ["note", SECRET])
    fire()
    group = caplog.records[0].exc_info[1]
    for error in group, group.exceptions[0]:
        variables = [frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__)]
        assert (SECRET in repr(variables)) != is_encrypted


@pytest.fixture
def sentry(tmp_path, settings):
    """The options of a process whose `error_reporter` is Sentry."""
    package = tmp_path / "tracked-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: tracked\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[djangoq.errorreporters]\ntracked = tests.faults.tracked:Reporter\n"
    )
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    q = {"error_reporter": {"tracked": {"file": str(tmp_path / "events")}}}
    return {"env": {"PYTHONPATH": path}, "Q_CLUSTER": settings.Q_CLUSTER | q}


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("command", [["qcluster"], ["timers_fire", "--forever"]])
def test_a_failed_attempt_reaches_sentry_without_its_encrypted_payload(
    command, sentry, start_command, settings, tmp_path
):
    encrypt(settings)
    job = scripted("s", ["throw", "ValueError"], ["note", SECRET], caller_context=SECRET)
    process = start_command(*command, **sentry)
    wait_for_state(job, "failed", timeout=60)
    wait_until((tmp_path / "events").exists)
    process.stop()
    [event] = (tmp_path / "events").read_text().splitlines()
    [error] = json.loads(event)["exception"]["values"]
    assert (error["type"], error["stacktrace"]["frames"][-1]["function"]) == ("ValueError", "throw")
    assert SECRET not in event


@pytest.mark.django_db(transaction=True)
def test_a_cluster_logs_a_broken_handler_briefly_and_accounts_for_every_attempt(
    start_cluster, settings
):
    settings.STATICHART_TIMERS = deliveries(MAX_ATTEMPTS=1)
    broken_timers(200)
    cluster = start_cluster(q={"workers": 1})
    wait_until(lambda: TimerJob.objects.failed().count() == 200, every=0.1)
    cluster.stop()
    assert cluster.log.count("Traceback") == 1
    assert "came 199 more time(s)" in cluster.log
