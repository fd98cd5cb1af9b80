import pytest
from django.db import connection

from tests.apps.core.script import ScriptDelivery
from tests.support.checks import check_messages
from tests.support.processes import Command
from tests.support.timers import deliveries, fire, fresh, scripted

BROKER = "statichart_timers.broker.TimerBroker"


def messages():
    found = check_messages()
    return [
        (each.id.removeprefix("statichart_timers."), f"{each.msg} {each.hint}") for each in found
    ]


def assert_only(check_id, text):
    [(found_id, found_text)] = messages()
    assert found_id == check_id
    assert text in found_text


def test_good_settings_pass():
    assert messages() == []


@pytest.mark.parametrize(
    ("setting", "check_id", "text"),
    [
        ({"RETENSION": None}, "E001", "Write 'RETENTION'"),
        ({"RETENTION": 7}, "E001", "bare number"),
        ({"DELIVERIES": ["a"]}, "E001", "is a list"),
        ({"CODEC": "path"}, "E001", "is a str"),
        (deliveries(max_attempts=3), "E001", "Write 'MAX_ATTEMPTS'"),
        (deliveries(MAX_ATTEMPTS=0), "E001", "MAX_ATTEMPTS must be"),
        (deliveries(TIMEOUT=0), "E001", "above 0 seconds, or None"),
        (deliveries(TIMEOUT=float("nan")), "E001", "above 0 seconds, or None"),
        (deliveries(QUEUE=""), "E001", "QUEUE must be"),
        (deliveries(BACKEND="no.such.Backend"), "E002", "No module named 'no'"),
        (deliveries(BACKEND="builtins.dict"), "E002", "have deliver"),
        (deliveries(OPTIONS={"surplus": 1}), "E002", "cannot be set up"),
        (deliveries(BACKOFF="math.pi"), "E002", "cannot be called"),
        ({"CODEC": {"BACKEND": "builtins.dict"}}, "E002", "encode and decode"),
    ],
)
def test_a_bad_setting_is_named(setting, check_id, text, settings):
    settings.STATICHART_TIMERS = setting
    assert_only(check_id, text)


class Patient(ScriptDelivery):
    def __init__(self, grace):
        self.grace = grace


def test_a_backends_grace_is_a_duration(db, settings):
    settings.STATICHART_TIMERS = deliveries(BACKEND=Patient, OPTIONS={"grace": 60})
    assert_only("E002", "bare number")
    settings.STATICHART_TIMERS = deliveries(BACKEND=Patient, OPTIONS={"grace": "60s"})
    job = scripted()
    fire()
    assert (messages(), fresh(job).state) == ([], "scheduled")


@pytest.mark.parametrize(("constraint", "exit_code"), [(True, 1), (False, 0)])
def test_a_foreign_key_that_would_stop_pruning_is_named(constraint, exit_code):
    program = f"""
from django.core.management import call_command
from django.db import models
class Pin(models.Model):
    job = models.ForeignKey(
        "statichart_timers.TimerJob", models.DO_NOTHING,
        related_name="+", db_constraint={constraint})
    class Meta:
        app_label = "core"
call_command("check", "--tag", "statichart_timers")
"""
    with Command("shell", "--command", program) as check:
        assert check.wait() == exit_code
        assert ("core.Pin.job: (statichart_timers.E006)" in check.log) is constraint


def test_a_misspelling_of_the_settings_own_name_is_noticed(settings):
    settings.STATICHART_TIMERS = {}  # `del` alone would leave the settings cached
    del settings.STATICHART_TIMERS
    settings.STATECHART_TIMERS = {}
    assert_only("E001", "Write STATICHART_TIMERS")


@pytest.mark.parametrize(
    ("cluster", "check_id", "text"),
    [
        ({"broker_class": None}, "W001", BROKER),
        ({"timer_workers": 0}, "E003", "from 1 up"),
        ({"broker_class": "django_q.brokers.orm.ORM"}, "W001", BROKER),
        ({"timer_queue": ["timers"]}, "E003", "Write 'timer_queues'"),
        ({"timer_queues": "timers"}, "E003", "not a list"),
        ({"timer_database": "nowhere"}, "E003", "not in DATABASES"),
        ({"ALT_CLUSTERS": {"x": {"timer_queues": 1}}}, "E003", "['ALT_CLUSTERS']['x']"),
        ({"timer_queues": ["other"]}, "W004", "'timer_queues': ['timers']"),
        ({"timer_poll": "soon"}, "E003", "['timer_poll'] is 'soon'"),
        ({"timer_poll": True}, "E003", "['timer_poll'] is True"),
        ({"timer_poll": 0}, "E003", "between 0.01 and 60 seconds"),
        ({"timer_poll": "5m"}, "E003", "between 0.01 and 60 seconds"),
    ],
)
def test_a_bad_cluster_is_named(cluster, check_id, text, settings):
    settings.Q_CLUSTER = {**settings.Q_CLUSTER, **cluster}
    assert_only(check_id, text)


def test_a_cluster_with_no_stock_broker_is_warned_of_redis(settings):
    settings.Q_CLUSTER = {"broker_class": BROKER}
    assert_only("W002", "'orm': 'default'")


@pytest.mark.parametrize("broker", [BROKER, "tests.apps.core.tasks.OwnBroker"])
def test_a_cluster_of_their_own_or_the_mixin_is_enough(broker, settings):
    settings.Q_CLUSTER = {"orm": "default", "ALT_CLUSTERS": {"timers": {"broker_class": broker}}}
    assert messages() == []


@pytest.mark.postgresql
def test_another_isolation_level_is_named(monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", {"isolation_level": 4})
    assert_only("E005", "READ COMMITTED")


@pytest.mark.postgresql
def test_the_servers_own_isolation_level_is_checked(start_command):
    options = {"options": "-c default_transaction_isolation=serializable"}
    check = start_command("check", "--database", "default", database={"OPTIONS": options})
    assert check.wait() == 1
    assert "statichart_timers.E005" in check.log


@pytest.mark.sqlite
def test_an_unsupported_database_is_named():
    with Command("check", "--tag", "statichart_timers", DATABASES={}) as check:
        assert check.wait() == 1
        assert "statichart_timers.E004" in check.log
