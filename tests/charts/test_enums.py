"""An enum member works wherever a state, an event or a send is named."""

import pickle
from enum import Enum, IntEnum, StrEnum

import pytest
from django.db.models import TextChoices
from statemachine import Event, State, StateChart
from statemachine.states import States

from tests.apps.charts.models import Checkout, Run

pytestmark = pytest.mark.django_db

WORDS = {"LEAVE": "leave", "BROWSING": "browsing", "PAYING": "paying", "LATER": "later"}
KINDS = {
    "TextChoices": TextChoices("Word", WORDS),
    "StrEnum": StrEnum("Word", WORDS),
    "str and Enum": Enum("Word", WORDS, type=str),
    "Enum": Enum("Word", WORDS),
    "numbers": IntEnum("Word", list(WORDS.values())),
}


@pytest.fixture(params=KINDS)
def word(request):
    return dict(zip(WORDS.values(), KINDS[request.param], strict=True))


def test_a_member_names_an_event_and_a_state(word):
    waiting, row = Checkout.objects.create(), Checkout.objects.create()
    assert row.send(word["leave"])
    assert word["browsing"] in row.active_states
    assert word["paying"] not in row.active_states
    assert list(Checkout.objects.in_state(word["browsing"])) == [row]
    assert list(Checkout.objects.in_state(word["paying"], "paid")) == [waiting]


def test_a_member_names_them_in_scxml_too(word, start):
    row = start(
        '<state id="a"><transition event="leave" target="browsing"/></state><state id="browsing"/>'
    )
    assert not Run.objects.in_state(word["browsing"]).exists()
    assert row.send(word["leave"])
    assert word["browsing"] in Run.objects.in_state(word["browsing"]).get().active_states


def test_a_member_names_a_delayed_send_and_its_cancel(word, start, timer_clock):
    class Waiting(StateChart):
        a = State(initial=True)
        b = State(final=True)
        leave = a.to(b)

        def on_enter_a(self):
            self.send(word["leave"], delay="1s", send_id=word["later"])
            self.cancel_event(word["later"])
            self.send(word["leave"], delay="2s", send_id=word["later"])

    row = start(Waiting)
    assert list(row.timers.all().order_by("ordinal").values_list("event", "send_id", "state")) == [
        ("leave", "later", "cancelled"),
        ("leave", "later", "scheduled"),
    ]
    timer_clock.advance("2s")
    assert Run.objects.get().active_states == {"b"}


@pytest.mark.parametrize("use_enum_instance", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_states_from_an_enum_are_found_by_their_members(kind, use_enum_instance, monkeypatch):
    first, second, *_ = members = KINDS[kind]

    class FromEnum(StateChart):
        validate_disconnected_states = validate_trap_states = False
        stages = States.from_enum(members, first, use_enum_instance=use_enum_instance)
        go = getattr(stages, first.name).to(getattr(stages, second.name))

    monkeypatch.setattr(Checkout, "chart", FromEnum)
    Checkout.objects.create()
    row = Checkout.objects.create()
    assert row.send("go")
    assert (first in row.active_states, second in row.active_states) == (False, True)
    assert list(Checkout.objects.in_state(second)) == [row]


def test_a_member_is_found_as_a_states_value_and_as_an_events_id(monkeypatch):
    word = KINDS["str and Enum"]

    class Valued(StateChart):
        start = State(initial=True, value=word.PAYING)
        end = State(final=True, value=word.BROWSING)
        go = Event(start.to(end), id=word.LEAVE)

    monkeypatch.setattr(Checkout, "chart", Valued)
    row = Checkout.objects.create()
    assert row.send(word.LEAVE)
    assert word.BROWSING in row.active_states
    assert Valued.end in row.active_states
    assert list(Checkout.objects.in_state(word.BROWSING)) == [row]


def test_active_states_is_still_a_plain_set_of_ids():
    states = Checkout.objects.create().active_states
    assert repr(states) == "frozenset({'paying'})"
    assert pickle.loads(pickle.dumps(states)) | states.copy() == {"paying"}
