"""django-model-utils, django-simple-history and django-safedelete beside `TimedFSM`."""

from datetime import timedelta

import pytest
from django.db.models.signals import post_save
from django_fsm import ConcurrentTransition

from statichart_timers.models import TimerJob
from tests.apps.fsm_libraries.models import AuditedOffer, RemovableOffer, SafeOffer, TrackedOffer

from .rows import insert_unseen, outcomes, pending, receiving, stored
from .test_backfill import report

pytestmark = pytest.mark.django_db

DAY = timedelta(days=1)


@pytest.mark.parametrize("model", [TrackedOffer, AuditedOffer, SafeOffer, RemovableOffer])
def test_timers_are_armed_cancelled_and_fired(timer_clock, model):
    waiting, early = (
        model.objects.create(),
        model.objects.only("pk").get(pk=model.objects.create().pk),
    )
    early.lapse()
    early.save(update_fields=["state"])
    assert (list(pending(waiting)), list(pending(early))) == (["lapse"], ["close"])
    timer_clock.advance("2d")
    assert (stored(waiting).state, stored(early).state) == ("closed", "closed")
    with pytest.raises(ConcurrentTransition):
        waiting.save()
    waiting.refresh_from_db()
    waiting.save()


@pytest.mark.parametrize(("work", "state"), [(lambda _: None, "lapsed"), (lambda _: 1 / 0, "bad")])
def test_model_utils_sees_a_timed_transition(timer_clock, monkeypatch, work, state):
    monkeypatch.setattr(TrackedOffer, "work", work)
    offer, seen = TrackedOffer.objects.create(), []

    def record(instance, **_):
        seen.append((instance.tracker.previous("state"), instance.state))

    with receiving(post_save, record, TrackedOffer):
        timer_clock.advance("1d")
    assert seen == [("open", state)]
    assert stored(offer).modified == stored(offer).state_changed == offer.created + DAY


@pytest.mark.parametrize(
    ("work", "states"),
    [(lambda _: None, ["open", "lapsed", "closed"]), (lambda row: row.save() / 0, ["open", "bad"])],
)
def test_history_has_one_row_for_each_state(timer_clock, monkeypatch, work, states):
    monkeypatch.setattr(AuditedOffer, "work", work)
    offer = AuditedOffer.objects.create()
    timer_clock.advance("9d")
    assert [record.state for record in offer.history.order_by("history_id")] == states
    assert {job.scope for job in TimerJob.objects.all()} == {offer.timer_scope}


def test_history_records_the_stored_state_when_a_stale_instance_saves_other_fields(timer_clock):
    offer = AuditedOffer.objects.create()
    timer_clock.advance("1d")
    offer.save(update_fields=["note"])
    assert offer.history.latest("history_id").state == "lapsed"
    with pytest.raises(ConcurrentTransition):
        offer.save()


def test_a_historical_record_cannot_undo_a_timeout_by_accident(timer_clock):
    offer = AuditedOffer.objects.create()
    offer.history.earliest().instance.save()
    assert outcomes(timer_clock.advance("1d")) == [("lapse", "delivered")]
    with pytest.raises(ConcurrentTransition):
        offer.history.earliest().instance.save()

    offer.refresh_from_db()
    offer.state = offer.history.earliest().state
    offer.save()
    assert pending(offer) == {"lapse": timer_clock.now() + DAY}


@pytest.mark.parametrize(("model", "status"), [(SafeOffer, "deleted"), (RemovableOffer, "removed")])
def test_a_soft_deleted_row_stays_deleted(timer_clock, model, status):
    offer = model.objects.create()
    offer.delete()
    assert outcomes(timer_clock.advance("9d")) == [("lapse", status)]
    assert (stored(offer).state, model.objects.count()) == ("open", 0)


def test_a_row_that_is_undeleted_in_time_keeps_its_timer(timer_clock):
    offer = SafeOffer.objects.create()
    offer.delete()
    offer.undelete()
    assert outcomes(timer_clock.advance("1d")) == [("lapse", "delivered")]


@pytest.mark.parametrize("model", [SafeOffer, RemovableOffer])
def test_a_method_that_soft_deletes_its_row_leaves_it_deleted(timer_clock, monkeypatch, model):
    monkeypatch.setattr(model, "work", model.delete)
    offer = model.objects.create()
    assert outcomes(timer_clock.advance("1d")) == [("lapse", "delivered")]
    assert (stored(offer).state, model.objects.count()) == ("lapsed", 0)


def test_a_backfill_undeletes_nothing(timer_clock):
    insert_unseen(SafeOffer, [SafeOffer(), SafeOffer(deleted=timer_clock.now())])
    report("fsm_libraries.SafeOffer")
    assert outcomes(timer_clock.advance("1d")) == [("lapse", "delivered"), ("lapse", "deleted")]
    assert SafeOffer.objects.count() == 1
