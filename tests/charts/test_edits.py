"""A step saves every edit, whatever the field's type and whoever makes the edit."""

import pickle
import threading

import pytest
from django.core.files.base import ContentFile
from django.db.models import F
from django.db.models.signals import post_save

from statichart_timers.contrib.statemachine import ChartError
from tests.apps.invoices.models import AuditedInvoice, Customer, Invoice, InvoiceChart

pytestmark = pytest.mark.django_db


@pytest.fixture
def in_steps(monkeypatch):
    """Give the chart's callback its body."""
    return lambda action: monkeypatch.setattr(InvoiceChart, "action", action)


@pytest.fixture(params=["first step", "send", "timer"])
def step(request, in_steps, timer_clock):
    """Run an action in a step that changes no state, and return the row as it is then stored."""

    def run(action, **fields):
        if request.param == "first step":
            in_steps(action)
        row = Invoice.objects.create(**fields)
        in_steps(action)
        if request.param == "send":
            row.send("touch")
        elif request.param == "timer":
            row.timers.arm("touch", after="1s")
            timer_clock.advance("1s")
        return Invoice.objects.get()

    return run


@pytest.fixture(autouse=True)
def media(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path


def assign(name, value):
    return lambda row: setattr(row, name, value)


def bill_a_new_customer(row):
    row.customer = Customer()
    row.customer.save()


EDITS = {
    "a set": (lambda row: row.tags.add("vip"), lambda row: row.tags == {"vip"}),
    "an object": (
        lambda row: row.address.lines.append("Paris"),
        lambda row: row.address.lines == ["Paris"],
    ),
    "a bytearray": (lambda row: row.buffer.extend(b"\0a"), lambda row: row.buffer == b"\0a"),
    "nested JSON": (
        lambda row: row.extras["n"].append(2),
        lambda row: row.extras == {"n": [1, 2]},
    ),
    "1 to True": (
        lambda row: row.extras.update(n=[True]),
        lambda row: row.extras["n"][0] is True,
    ),
    "a file's name": (
        lambda row: setattr(row.scan, "name", "b.txt"),
        lambda row: row.scan.name == "b.txt",
    ),
    "a file's content": (
        lambda row: setattr(row, "scan", ContentFile(b"new", "a.txt")),
        lambda row: row.scan.size == 3,
    ),
    "a relation": (bill_a_new_customer, lambda row: row.customer == Customer.objects.get()),
}
FIELDS = {"scan": "a.txt"}


@pytest.mark.parametrize("kind", EDITS)
def test_a_callbacks_edit_is_saved_whatever_the_fields_type(kind, step):
    edit, is_saved = EDITS[kind]
    assert is_saved(step(edit, extras={"n": [1]}, **FIELDS))


@pytest.mark.parametrize("made_by", ["create", "get", "bulk_create", "pickle"])
@pytest.mark.parametrize("kind", EDITS)
def test_a_callers_edit_is_saved_whatever_the_fields_type(kind, made_by):
    edit, is_saved = EDITS[kind]
    row = Invoice(extras={"n": [1]}, **FIELDS)
    if made_by == "bulk_create":
        Invoice.objects.bulk_create([row])
    else:
        row.save()
    if made_by == "get":
        row = Invoice.objects.get()
    elif made_by == "pickle":
        row = pickle.loads(pickle.dumps(row))
    edit(row)
    row.send("touch")
    assert is_saved(Invoice.objects.get())


@pytest.mark.parametrize("kind", EDITS)
def test_a_stale_caller_that_only_read_a_field_does_not_overwrite_it(kind):
    edit, is_saved = EDITS[kind]
    fresh = Invoice.objects.create(extras={"n": [1]}, **FIELDS)
    stale = Invoice.objects.get()
    assert (stale.scan.name, stale.customer) == ("a.txt", None)
    stale.address.cached = "not stored"
    edit(fresh)
    fresh.save()
    stale.send("post")
    assert is_saved(Invoice.objects.get())


def test_a_value_that_cannot_be_copied_is_saved():
    row = Invoice.objects.create()
    row.address.lock = threading.Lock()
    row.save()
    row.address.lines.append("Paris")
    row.send("touch")
    assert Invoice.objects.get().address.lines == ["Paris"]


def test_a_failed_step_leaves_the_callers_edits_as_they_were(in_steps):
    row = Invoice.objects.create()
    row.tags.add("mine")
    in_steps(lambda row: (row.tags.add("the step's"), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        row.send("touch")
    assert (row.tags, Invoice.objects.get().tags) == ({"mine"}, set())


def test_what_save_and_its_receivers_derive_is_saved(step):
    row = step(assign("net", 21))
    assert (row.net, row.gross, row.label, row.stage) == (21, 42, "net 21", "draft")


def test_what_save_derives_from_the_states_is_saved():
    Invoice.objects.create().send("post")
    assert Invoice.objects.get().stage == "sent"


def test_a_callbacks_update_stands_beside_its_edits(step):
    row = step(lambda row: (Invoice.objects.update(net=F("net") + 5), row.tags.add("vip")))
    assert (row.net, row.gross, row.tags) == (5, 10, {"vip"})


def test_an_expression_that_a_callback_saves_is_applied_once(in_steps):
    def add_one(row):
        row.net = F("net") + 1
        row.save()

    row = AuditedInvoice.objects.create(net=10)
    in_steps(lambda row: (setattr(row, "skip_history_when_saving", True), add_one(row)))
    row.send("post")
    assert AuditedInvoice.objects.get().net == 11


def test_a_callback_sees_the_copy_that_init_has_just_made(in_steps):
    row, seen = Invoice.objects.create(net=1), []
    in_steps(lambda row: seen.append((row.loaded_net, dict(row.loaded_extras))))
    row.send("touch")
    Invoice.objects.update(net=2, extras={"a": 1})
    row.send("touch")
    assert (seen, row.datamodel) == ([(1, {}), (2, {"a": 1})], {})


@pytest.mark.parametrize(
    ("action", "kept"),
    [
        (assign("loaded_net", 7), {"loaded_net": 7}),
        (lambda row: setattr(row, "loaded_net", row.net), {"loaded_net": 1}),
        (lambda row: row.remarks.append("late"), {"remarks": ["late"]}),
        (lambda row: vars(row).update(tries=1), {"tries": 1}),
        (lambda row: row.extras.update(a=1), {}),
    ],
)
def test_only_what_a_step_has_set_is_kept_between_steps(action, kept, step, in_steps):
    row, seen = step(action, net=1), {}
    Invoice.objects.update(net=2)
    in_steps(lambda row: seen.update(vars(row)))
    row.send("post")
    assert row.datamodel == kept
    assert seen.items() >= ({"loaded_net": 2, "remarks": []} | kept).items()


def test_an_attribute_that_a_step_has_deleted_stays_deleted(step, in_steps):
    row, seen = step(lambda row: delattr(row, "remarks")), []
    in_steps(lambda row: seen.append(hasattr(row, "remarks")))
    row.send("touch")
    row.send("touch")
    assert seen == [False, False]


def test_a_client_that_a_step_sets_is_still_refused(in_steps):
    row = Invoice.objects.create()
    in_steps(assign("gateway", object()))
    with pytest.raises(ChartError, match="'gateway' of its model cannot hold"):
        row.send("touch")


def test_an_attribute_that_release_1_0_0_has_stored_is_kept():
    row = Invoice.objects.create(net=2)
    Invoice.objects.update(
        chart_data='v1:[["dict","progress",["dict","sends",0,"ids",0,"had_event",false],'
        '"history",["dict"],"variables",["dict","model",["dict","loaded_net",2,"remarks",'
        '["list"]],"machine",["dict"]],"deleted",["dict"]]]'
    )
    row.send("post")
    assert (row.active_states, row.datamodel) == ({"sent"}, {"loaded_net": 2, "remarks": []})


def history():
    entries = AuditedInvoice.history.order_by("history_id")
    return list(entries.values_list("history_type", "chart_states", "chart_status", "net"))


def test_history_rows_hold_the_states(in_steps, timer_clock):
    in_steps(lambda row: setattr(row, "net", row.net + 1))
    row = AuditedInvoice.objects.create()
    stale = AuditedInvoice.objects.get()
    row.timers.arm("post", after="1s")
    timer_clock.advance("1s")
    row.send("ignored")
    stale.save()
    row.delete()
    assert history() == [
        ("+", "draft", "active", 1),
        ("~", "sent", "active", 2),
        ("~", "sent", "active", 1),
        ("-", "sent", "active", 2),
    ]


def test_reverting_to_a_history_row_does_not_rewind_the_machine(in_steps):
    row = AuditedInvoice.objects.create(net=1)
    in_steps(assign("net", 2))
    row.send("post")
    first = row.history.earliest().instance
    assert first.active_states == {"draft"}
    first.save()
    row.refresh_from_db()
    assert (row.active_states, row.net) == ({"sent"}, 1)


def test_the_fields_and_the_tracker_of_model_utils_follow_a_step(in_steps, timer_clock):
    created, changes = AuditedInvoice.objects.create(), []

    def note(instance, **_):
        changes.append(instance.tracker.changed())

    in_steps(assign("net", 5))
    timer_clock.advance("1h")
    post_save.connect(note, AuditedInvoice)
    AuditedInvoice.objects.get().send("post")
    post_save.disconnect(note, AuditedInvoice)
    row = AuditedInvoice.objects.get()
    assert row.net_changed > created.net_changed
    assert row.modified > created.modified
    assert changes == [{"net": 0}]
