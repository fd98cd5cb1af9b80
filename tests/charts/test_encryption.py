"""With a CODEC, nothing that a chart holds is stored in the clear."""

import pytest
from cryptography.fernet import Fernet
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from statichart_timers.contrib.fernet import reencrypt, timers_under_key
from statichart_timers.contrib.statemachine import ChartError
from statichart_timers.contrib.statemachine.models import ChildChart
from statichart_timers.models import TimerJob
from tests.apps.charts.models import Run

from .test_invoking import ANSWERS, results, waiting_for, work

OLD, NEW = Fernet.generate_key(), Fernet.generate_key()
BODY = """<datamodel><data id="card"/></datamodel>
    <state id="a"><transition event="pay" target="b">
      <assign location="card" expr="_event.data"/></transition></state>
    <state id="b"><transition event="poke"/><invoke namelist="card"><content><scxml>
      <datamodel><data id="card"/></datamodel><state id="c"/></scxml></content></invoke></state>"""


def everything_stored():
    text = ""
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            if table.startswith(("charts_", "statichart_timers_")):
                cursor.execute(f"SELECT * FROM {table}")
                rows = cursor.fetchall()
                text += repr(
                    [bytes(v) if isinstance(v, memoryview) else v for r in rows for v in r]
                )
    return text


def cards():
    return [model.objects.get().datamodel["card"] for model in (Run, ChildChart)]


def test_variables_children_and_history_hold_no_secret(keys, start, monkeypatch):
    keys(OLD)
    monkeypatch.setattr(Run, "chart_history", "1d")
    row = start(BODY)
    row.send("pay", "secret 4111")
    before = row.chart_data
    row.send("poke")
    assert row.chart_data == before  # so a step that changes nothing saves nothing
    assert cards() == ["secret 4111"] * 2
    assert "secret 4111" not in everything_stored()


def test_a_failure_that_a_chart_keeps_is_encrypted(keys, start, timer_clock):
    keys(OLD)
    ANSWERS[:], timer_clock.raise_errors = [KeyError("secret 4111")], False
    row = start(waiting_for(work))
    timer_clock.advance("1s")
    assert "secret 4111" in results(row)[0].message
    assert "secret 4111" not in row.chart_data


@pytest.mark.parametrize("first", [(), (OLD,)], ids=["in the clear", "under the old key"])
def test_reencrypt_covers_the_variables(first, keys, start):
    keys(*first)
    start(BODY).send("pay", "secret 4111")
    assert ("secret 4111" in everything_stored()) == (not first)
    keys(NEW, OLD)
    reencrypt(timers_under_key(OLD))
    keys(NEW)
    assert cards() == ["secret 4111"] * 2
    assert "secret 4111" not in everything_stored()
    before = Run.objects.get().chart_data
    reencrypt(TimerJob.objects.all())
    assert Run.objects.get().chart_data == before


@pytest.mark.parametrize(("now", "message"), [((), "is not set"), ((NEW,), "Add that key")])
def test_without_the_key_a_step_is_refused_and_loses_nothing(now, message, keys, start):
    keys(OLD)
    row = start(BODY)
    row.send("pay", "secret 4111")
    keys(*now)
    with pytest.raises(ImproperlyConfigured, match=message):
        row.send("poke")
    keys(OLD)
    assert cards() == ["secret 4111"] * 2


def test_damaged_variables_are_named_and_do_not_stop_a_rotation(keys, start, caplog):
    keys(OLD)
    damaged, sound = start(BODY), start(BODY)
    Run.objects.filter(pk=damaged.pk).update(chart_data=damaged.chart_data[:-8])
    with pytest.raises(ChartError, match=f"'{damaged.timer_scope}' is damaged"):
        damaged.send("pay")
    keys(NEW, OLD)
    reencrypt(timers_under_key(OLD))
    keys(NEW)
    assert damaged.timer_scope in caplog.text
    assert sound.send("pay")
