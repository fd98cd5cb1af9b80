from datetime import date, timedelta
from operator import attrgetter

import pytest
from django.core.checks import run_checks
from django.db import models
from django.test.utils import isolate_apps
from django_fsm import FSMField, transition

from statichart_timers import Retry
from statichart_timers.contrib.fsm import TimedFSM
from statichart_timers.models import failure_handler, timer_handler
from statichart_timers.schedules import Cron, Every
from tests.apps.fsm.models import Invoice, Phase
from tests.apps.fsm_billing.models import OFFICE


@pytest.fixture
def findings():
    """Declare a model with these members, and return what the checks say of it."""
    with isolate_apps("tests.apps.fsm") as apps:

        def check(bases=(TimedFSM, models.Model), **members):
            if "Meta" not in members:
                fields = {"at": models.DateTimeField(), "day": models.DateField()}
                members = {"state": FSMField(default="a"), **fields, **members}
            type("Thing", bases, {"__module__": "tests.apps.fsm.models", **members})
            found = run_checks(apps.get_app_configs(), tags=["statichart_timers"])
            return [(each.id.split(".")[1], f"{each.msg} {each.hint}") for each in found]

        yield check


def timed(custom, method=None, **options):
    declare = transition(
        **{"field": "state", "source": ["a", "b"], "target": "c", **options}, custom=custom
    )
    return declare(method or (lambda self: None))


async def waits(self):
    pass


@pytest.mark.parametrize(
    "custom",
    [
        {"after": "30 days"},
        {"after": timedelta(0)},
        {"after": attrgetter("delay")},
        {"at": "at"},
        {"at": attrgetter("at")},
        {"every": "1h", "retry": Retry(attempts=2)},
        {"every": Cron("@daily"), "at": "at"},
        {"every": attrgetter("rule"), "calendar": attrgetter("hours")},
        {"after": "4h", "calendar": OFFICE},
        {"label": "Close"},
        {"retry": True},
    ],
)
def test_a_good_declaration_passes(findings, custom):
    assert findings(go=timed(custom)) == []


@pytest.mark.parametrize(
    ("members", "check_id", "text"),
    [
        (lambda: {"bases": (models.Model, TimedFSM)}, "E202", "Thing(TimedFSM, models.Model)"),
        (lambda: {"state": None}, "E203", "no FSM field"),
        (lambda: {"go": timed({"after": "1d"}, field="stat")}, "E203", "'stat'"),
        (lambda: {"go": timed({"after": "1d", "at": "at"})}, "E204", "both"),
        (lambda: {"go": timed({"at": "ends"})}, "E205", "has ['at']"),
        (lambda: {"go": timed({"at": "day"})}, "E205", "time of day"),
        (lambda: {"go": timed({"at": ["at"]})}, "E205", "not a DateTimeField"),
        (lambda: {"go": timed({"after": 30})}, "E206", "bare number"),
        (lambda: {"go": timed({"after": "1 month"})}, "E206", "give it in days"),
        (lambda: {"go": timed({"after": None})}, "E206", "'after' of go"),
        (lambda: {"go": timed({"after": lambda: "1d"})}, "E206", "with the row alone"),
        (lambda: {"go": timed({"after": "1d"}, lambda self, by: None)}, "E207", "needs arguments"),
        (lambda: {"go": timed({"after": "1d"}, waits)}, "E207", "async"),
        (
            lambda: {"go": timed({"after": "1d"}), "on": timer_handler("go")(lambda *_: None)},
            "E208",
            "Rename",
        ),
        (lambda: {"go": timed({"after": "1d"}, source="*")}, "E210", "source='+'"),
        (lambda: {"go": timed({"after": "1d"}, source="*", target=Phase.SHUT)}, "E210", "'+'"),
        (lambda: {"go": timed({"aftre": "1d"})}, "W203", "Write 'after'"),
        (lambda: {"go": timed({"evry": "1d"})}, "W203", "Write 'every'"),
        (lambda: {"go": timed({"after": "4h", "calender": OFFICE})}, "W203", "Write 'calendar'"),
        (lambda: {"go": timed({"calendar": OFFICE})}, "W203", "Add 'after'"),
        (lambda: {"go": timed({"at": lambda: None})}, "E205", "with the row alone"),
        (lambda: {"go": timed({"every": lambda: None})}, "W205", "with the row alone"),
        (lambda: {"go": timed({"every": "1 month"})}, "W205", "go cannot be armed"),
        (lambda: {"go": timed({"every": Every("1h", until=date(2020, 1, 1))})}, "W205", "until"),
        (lambda: {"go": timed({"after": "2d", "calendar": OFFICE})}, "W205", "in hours"),
        (lambda: {"go": timed({"after": "2h", "calendar": "FR"})}, "W205", "WorkingHours"),
        (lambda: {"go": timed({"after": "1d", "retry": 3})}, "W206", "not a Retry"),
        (
            lambda: {
                "go": timed({"after": "1d"}, timed({"at": "at", "retry": Retry()}), source="d")
            },
            "W206",
            "differ",
        ),
        (lambda: {"go": timed({"at": "at", "retry": Retry()}, on_error="e")}, "W207", "give_up_on"),
        (lambda: {"go": timed({"At": "at"})}, "W203", "Write 'at'"),
    ],
)
def test_a_bad_declaration_is_reported_once(findings, members, check_id, text):
    [(found_id, found_text)] = findings(**members())
    assert found_id == check_id
    assert text in found_text


def test_a_failure_handler_may_name_a_timed_transition(findings):
    assert findings(go=timed({"after": "1d"}), stop=failure_handler("go")(lambda *_: None)) == []


def test_a_proxy_cannot_time_a_transition(findings):
    meta = type("Meta", (), {"proxy": True})
    [(found_id, text)] = findings((Invoice,), Meta=meta, go=timed({"after": "1d"}))
    assert (found_id, "fsm.Invoice" in text) == ("E201", True)
