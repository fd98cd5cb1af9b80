import fcntl
import gc
import os
from contextlib import ExitStack

import pytest
from django.apps import apps
from django.conf import settings
from django.db.models.signals import class_prepared
from django.dispatch import receiver
from django_fsm import FSMFieldMixin
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from statichart_timers.models._handlers import failure_handlers_of, handlers_of
from tests.support import servers
from tests.support.processes import Cluster, Command

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")

PASSES = {"sqlite", "postgresql"}
SLOW_FIXTURES = {"running", "migrating"}


@receiver(class_prepared)
def forget_historical_fsm_fields(sender, **_):
    """An FSM field hears of every later model, so each `migrate` would slow down the next."""
    if sender.__module__ == "__fake__":
        for field in sender._meta.local_fields:
            if isinstance(field, FSMFieldMixin):
                class_prepared.disconnect(field._collect_transitions)


def pytest_collection_finish():
    """Spare the garbage collector from reading all modules and tests again and again."""
    gc.freeze()


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the marks
def pytest_collection_modifyitems(config, items):
    """Mark the slow tests, and leave out those that belong to the other database's pass."""
    for item in items:
        if SLOW_FIXTURES & {*item.fixturenames} and not item.get_closest_marker("smoke"):
            item.add_marker("slow")
    config.hook.pytest_deselected(items=[i for i in items if settings.VENDOR not in passes_of(i)])
    items[:] = [item for item in items if settings.VENDOR in passes_of(item)]


def passes_of(item):
    marks = {mark.name for mark in item.iter_markers()}
    # `once` goes with SQLite, the pass that runs on every machine.
    return marks & PASSES or ({"sqlite"} if "once" in marks else PASSES)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


def fail_if_skipped(report):
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Skipped under NO_SKIPS: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_report_to_serializable():
    """Some tests log lone surrogates, which would crash pytest-xdist on their way to the report."""
    return as_valid_text((yield))


def as_valid_text(value):
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {key: as_valid_text(inner) for key, inner in value.items()}
    return type(value)(map(as_valid_text, value)) if type(value) in (list, tuple) else value


@pytest.fixture(autouse=True, scope="session")
def _handlers_are_known():
    """They are looked up once, and that must be before a test puts a plain function in for one."""
    for model in apps.get_models():
        handlers_of(model), failure_handlers_of(model)


@pytest.fixture(autouse=True)
def _take_turns(request, tmp_path_factory):
    """Under pytest-xdist, a test that is marked `alone` has the machine to itself."""
    if not hasattr(request.config, "workerinput"):
        yield
        return
    shared = tmp_path_factory.getbasetemp().parent
    alone = request.node.get_closest_marker("alone")
    with open(shared / "running.lock", "a+") as running:
        # Whoever waits holds this one, so that other tests cannot keep overtaking it.
        with open(shared / "waiting.lock", "a+") as waiting:
            fcntl.lockf(waiting, fcntl.LOCK_EX)
            fcntl.lockf(running, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


@pytest.fixture(autouse=True)
def _patient_with_locked_rows(monkeypatch):
    """Races are staged while a delivery waits for its row, and a busy machine takes its time."""
    monkeypatch.setattr("statichart_timers._kinds.rows.LOCK_WAIT", 30)
    monkeypatch.setattr("statichart_timers._kinds.rows.NO_WAIT_FOR", 0)


def installed(server):
    if not server.is_installed():
        pytest.skip(f"{server.program} is not installed")
    return server


@pytest.fixture(scope="session")
def postgresql():
    """Each test process has its own server, so a test may crash it, or read all of pg_locks."""
    with installed(servers.PostgreSQL)() as server:
        yield server


@pytest.fixture
def pgbouncer(postgresql):
    with installed(servers.PgBouncer)(postgresql) as server:
        yield server


@pytest.fixture
def redis():
    with installed(servers.Redis)() as server:
        yield server


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request, tmp_path_factory):
    """Databases that other processes can reach: a file, or a server of our own."""
    for alias, database in settings.DATABASES.items():
        if settings.VENDOR == "sqlite":
            database["TEST"]["NAME"] = str(tmp_path_factory.mktemp("db") / f"{alias}.sqlite3")
        else:
            database.update(request.getfixturevalue("postgresql").address)


@pytest.fixture
def running(transactional_db):
    """Keeps a process until the test ends, and shows its log if the test fails.

    A test that uses this, also through `start_cluster` or `start_command`, counts as slow.
    """
    with ExitStack() as stack:

        def keep(process):
            stack.enter_context(process)
            stack.callback(lambda: print(process.log[-8000:]))
            return process

        yield keep


@pytest.fixture
def start_cluster(running):
    return lambda **options: running(Cluster(**options)).ready()


@pytest.fixture
def start_command(running):
    return lambda *arguments, **options: running(Command(*arguments, **options))
