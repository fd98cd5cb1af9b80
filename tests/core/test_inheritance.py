"""Under multi-table inheritance, one row has one set of timers."""

from itertools import permutations

import pytest

from statichart_timers.models import TimerJob
from tests.apps.fsm.models import Coupon, GiftCard
from tests.apps.places.models import Bar, Place, Restaurant, Site
from tests.apps.plans.functions import nudge
from tests.support.timers import fresh, together

pytestmark = pytest.mark.django_db
timers = TimerJob.objects


@pytest.fixture(params=permutations([Place, Restaurant]), ids=["parent first", "child first"])
def views(request):
    """One row, through two models."""
    row = Restaurant.objects.create()
    return [model.objects.get(pk=row.pk) for model in request.param]


def test_a_timer_is_found_and_cancelled_through_the_other_model(views):
    one, other = views
    job = one.timers.arm("inspect", after="1h")
    assert (list(other.timers.all()), other.timers.due_at("inspect")) == ([job], job.due_at)
    assert timers.pending_for([other.timer_scope]) == {other.timer_scope: 1}
    assert other.timers.reschedule("inspect", by="1h") == 1
    assert other.timers.cancel("inspect") == 1
    assert fresh(job).state == "cancelled"


def test_arming_replaces_it_and_goes_to_the_model_that_it_was_armed_through(views, timer_clock):
    one, other = views
    one.timers.arm("inspect", after="1h")
    job = other.timers.arm("inspect", after="2h")
    assert timer_clock.advance("1d") == [job]
    assert Place.objects.get().seen_as == type(other).__name__


def test_a_suspended_timer_stays_suspended(views):
    one, other = views
    one.timers.arm("inspect", after="1h")
    other.timers.suspend("inspect")
    assert other.timers.arm("inspect", after="2h").state == timers.pending().get().state
    assert timers.pending().get().state == "suspended"


@pytest.mark.parametrize("when", [{"after": "1h"}, {"every": "1h"}])
def test_once_is_a_conflict(views, when):
    first, again = (row.timers.arm("inspect", once=True, **when) for row in views)
    assert (again.conflict, again, timers.get().state) == (True, first, "scheduled")


def test_bulk_calls_reach_it(views):
    one, other = (type(row).objects.all() for row in views)
    assert timers.arm_many(one, "inspect", after="1h") == 1
    assert timers.arm_many(other, "inspect", after="1h", once=True) == 0
    assert timers.arm_many(views, "inspect", after="1h") == timers.pending().count() == 1
    assert timers.cancel_many(other, "inspect") == 1


def test_a_function_is_cancelled_through_a_parent_that_is_no_host():
    nudge.arm(Restaurant.objects.create(), after="1h")
    assert nudge.cancel(Site.objects.get()) == 1


def test_two_children_of_one_parent_keep_their_own_timers():
    restaurant = Restaurant.objects.create()
    bar = Bar(place_ptr=Place.objects.get())
    bar.save_base(raw=True)
    for row in restaurant, bar:
        row.timers.arm("inspect", after="1h")
    assert Place.objects.get().timers.cancel("inspect") == 2


@pytest.mark.django_db(transaction=True)
def test_concurrent_arms_through_both_models_leave_one_timer():
    keys = [Restaurant.objects.create().pk for _ in range(20)]

    def arm_all(index):
        for key in keys:
            (Place, Restaurant)[index % 2](pk=key).timers.arm("inspect", after="1h")

    together(4, arm_all)
    assert timers.pending().count() == 20


def test_a_timed_transition_can_be_moved_through_the_parent(timer_clock):
    GiftCard.objects.create()
    Coupon.objects.get().timers.arm("expire", after="5m")
    assert [job.state for job in timer_clock.advance("5m")] == ["delivered"]
    assert (GiftCard.objects.get().state, timers.pending().count()) == ("expired", 0)


def test_of_two_timeouts_that_an_earlier_release_stored_only_the_childs_counts(timer_clock):
    coupon = Coupon.objects.create()
    early = timers.get()
    timer_clock.advance("30m")
    GiftCard(coupon_ptr=coupon).save()
    timers.filter(pk=early.pk).update(state="scheduled", finished_at=None)
    assert [job.discard_status for job in timer_clock.advance("1h")] == ["superseded", ""]
