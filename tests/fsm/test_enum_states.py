"""A field that loads its state as an enum member works like any other."""

from datetime import timedelta

import pytest
from django_fsm import ConcurrentTransition

from tests.apps.fsm.models import ChoicesGate, EnumGate, StrEnumGate

from .rows import insert_unseen, outcomes, pending, stored, update_unseen
from .test_backfill import backfill

pytestmark = [
    pytest.mark.django_db,
    pytest.mark.parametrize("model", [EnumGate, StrEnumGate, ChoicesGate]),
]


def test_it_is_armed_and_fires(timer_clock, model):
    gate = model.objects.create()
    assert gate.timers.all().get().effect.data["state"] == "open"
    assert outcomes(timer_clock.advance("1h")) == [("close", "delivered")]
    assert stored(gate).state is model.states.SHUT


def test_on_error_may_be_a_member(timer_clock, monkeypatch, model):
    monkeypatch.setattr(model, "work", lambda self: 1 / 0)
    gate = model.objects.create()
    timer_clock.advance("1h")
    assert (stored(gate).state, list(pending(gate))) == (model.states.BROKEN, ["repair"])


def test_a_timer_is_discarded_under_the_value_of_the_new_state(timer_clock, model):
    model.objects.create()
    update_unseen(model, state=model.states.SHUT)
    assert outcomes(timer_clock.advance("1h")) == [("close", "shut")]


def test_raw_sql_that_moves_it_to_another_source_gets_the_full_delay(timer_clock, model):
    gate = model.objects.create()
    update_unseen(model, state=model.states.HELD)
    assert outcomes(timer_clock.advance("1h")) == [("close", "superseded")]
    assert pending(gate) == {"close": timer_clock.now() + timedelta(hours=1)}


def test_only_a_stale_save_is_refused(timer_clock, model):
    gate = model.objects.create(state="open")
    gate.save()
    stored(gate).save()
    assert outcomes(timer_clock.advance("1h")) == [("close", "delivered")]
    with pytest.raises(ConcurrentTransition):
        gate.save()


def test_it_can_be_backfilled(timer_clock, model):
    insert_unseen(model, [model(state=state) for state in model.states])
    assert "Armed 3 timers." in backfill(model._meta.label)
    assert outcomes(timer_clock.advance("1h")) == [("close", "delivered")] * 2
