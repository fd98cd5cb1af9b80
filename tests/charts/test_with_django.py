"""A chart row among the parts of Django that every project uses."""

import pytest
from django.db import connection
from django.db.models import F
from django.db.models.signals import post_save
from django.forms import modelform_factory
from django.test.utils import CaptureQueriesContext

from statichart_timers.contrib.statemachine import ChartModel
from statichart_timers.contrib.statemachine._storage import queries
from tests.apps.charts.models import Checkout, Run

pytestmark = pytest.mark.django_db


@pytest.fixture
def on_save():
    receivers = []

    def connect(receiver):
        receivers.append(receiver)
        post_save.connect(receiver, Checkout)

    yield connect
    for receiver in receivers:
        post_save.disconnect(receiver, Checkout)


def test_creating_a_row_sends_one_post_save_which_finds_the_machine_started(on_save):
    seen = []
    on_save(lambda instance, created, **_: seen.append((created, instance.active_states)))
    Checkout.objects.create().send("leave")
    assert seen == [(True, {"paying"}), (False, {"browsing"})]


def test_a_field_that_save_derives_from_the_state_is_right_from_the_start(start, monkeypatch):
    def save(row, **options):
        row.note = " ".join(row.active_states)
        ChartModel.save(row, **options)

    monkeypatch.setattr(Run, "save", save, raising=False)
    row = start('<state id="a"><transition event="go" target="b"/></state><state id="b"/>')
    assert row.note == Run.objects.get().note == "a"
    row.send("go")
    assert row.note == Run.objects.get().note == "b"


def test_a_step_reads_its_row_once_and_writes_only_what_it_changed(start):
    row = start('<state id="a"><transition event="go" target="b"/></state><state id="b"/>')
    with CaptureQueriesContext(connection) as captured:
        row.send("go")
    read, write = [each["sql"] for each in captured if "SAVEPOINT" not in each["sql"]]
    assert read.startswith("SELECT")
    assert write.startswith("UPDATE")
    assert "note" not in write
    assert row.active_states == {"b"}


def test_a_step_on_a_row_that_is_gone_raises_the_models_own_error():
    row = Checkout.objects.create()
    Checkout.objects.all().delete()
    with pytest.raises(Checkout.DoesNotExist):
        row.send("leave")


@pytest.mark.parametrize("is_simple", [True, False], ids=["kept SQL", "the ORM"])
def test_a_step_reads_and_writes_the_same_either_way(is_simple, monkeypatch):
    monkeypatch.setattr(queries, "_is_simple", lambda model: is_simple)
    other, row = Checkout.objects.create(), Checkout.objects.create(extras={"a": [1]})
    row.extras["a"].append("100% %s")
    row.send("pay", amount=3)
    stored = Checkout.objects.get(pk=row.pk)
    assert (stored.extras, stored.amount, stored.chart_states) == ({"a": [1, "100% %s"]}, 3, "paid")
    assert stored.changed_at == row.changed_at > other.changed_at
    assert Checkout.objects.get(pk=other.pk).chart_states == "paying"


def test_a_receiver_may_send_to_a_new_row(on_save):
    on_save(lambda instance, created, **_: created and instance.send("leave"))
    for row in Checkout.objects.create(), Checkout.objects.get():
        assert (row.active_states, row.note) == ({"browsing"}, "paying browsing ")


@pytest.mark.parametrize("write", [Checkout.save, lambda row: row.send("leave")])
def test_an_expression_is_applied_once_though_a_receiver_sends(write, on_save):
    row = Checkout.objects.create(amount=10)
    on_save(lambda instance, **_: instance.send("leave"))
    row.amount = F("amount") + 1
    write(row)
    row.send("back")
    assert (row.amount, Checkout.objects.get().amount) == (11, 11)


def test_callbacks_see_the_value_of_an_unsaved_expression():
    row = Checkout.objects.create()
    row.note = F("state")
    row.send("leave")
    assert Checkout.objects.get().note == "the host's ownbrowsing "


def test_a_step_saves_what_update_fields_left_out():
    row = Checkout.objects.create()
    row.amount, row.state = 5, "edited"
    row.save(update_fields=["state"])
    assert Checkout.objects.get().amount == 0
    row.send("leave")
    assert Checkout.objects.get().amount == 5


def test_a_row_with_deferred_fields_takes_a_step():
    Checkout.objects.create(amount=1)
    row = Checkout.objects.only("pk").get()
    assert row.send("pay", amount=2)
    assert (row.active_states, row.amount) == ({"paid"}, 3)


def test_a_form_starts_the_machine_and_cannot_write_it():
    form = modelform_factory(Checkout, fields="__all__")
    data = {"amount": 1, "note": "n", "state": "s", "extras": "[1]", "chart_states": "paid"}
    assert form(data).save().active_states == {"paying"}


def test_the_machine_starts_while_a_factory_has_muted_post_save(monkeypatch):
    monkeypatch.setattr(post_save, "receivers", [])
    monkeypatch.setattr(post_save, "use_caching", False)
    assert Checkout.objects.create().active_states == {"paying"}
