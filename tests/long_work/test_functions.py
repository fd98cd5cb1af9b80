"""Promise 21 and results, under a `TimerClock`."""

from contextlib import suppress

import pytest
from django.db import transaction

from statichart_timers import (
    InvalidTimer,
    SendDelayed,
    TimerCancelled,
    current_timer,
    timer_function,
)
from statichart_timers._functions import _registry
from statichart_timers.deliveries import ModelDelivery
from statichart_timers.models import TimerJob
from tests.apps.plans.models import Entry
from tests.apps.uploads.models import Chunk, Upload
from tests.apps.uploads.timers import aload, load, work, work_atomically
from tests.support.timers import fire, fresh

timers = TimerJob.objects
either_kind = pytest.mark.parametrize("function", [work, work_atomically], ids=["long", "atomic"])


def chunks():
    return list(Chunk.objects.order_by("pk").values_list("number", flat=True))


@pytest.fixture
def long_function():
    yield timer_function(name="under test", atomic=False)
    _registry.pop("under test", None)


@pytest.mark.parametrize("place", ["before 1", "after 1", "between 1"])
def test_each_chunk_lands_once_wherever_an_attempt_fails(place, clock, upload):
    job = load.arm(upload, after="0s", data={place: [["first_time", "throw"]]})
    first, second = clock.advance("1s")
    assert (first.state, first.checkpoint) == ("retryable", 2 if place == "between 1" else 1)
    job = fresh(job)
    assert (job.state, job.attempts, job.progress) == ("delivered", 2, 1)
    assert (chunks(), job.checkpoint) == ([0, 1, 2], 3)
    assert job.result == second.result == {"chunks": 3}


def test_an_async_function_has_checkpoints_and_a_result(clock, upload):
    job = aload.arm(upload, after="1h")
    clock.advance("1h")
    assert (chunks(), fresh(job).result, fresh(job).timeout) == ([0, 1, 2], job.pk, 7200)


def test_a_save_that_would_undo_anothers_write_is_refused_and_retried(clock, upload, long_function):
    @long_function
    def count(row, event):
        if current_timer().attempts == 1:
            Upload.objects.update(pings=5)
        for chunks in 7, 3, 8:
            row.chunks = chunks
            row.save()

    count.arm(upload, after="0s")
    first, second = clock.advance("1m")
    assert "would put back the old pings of uploads.Upload" in first.last_error
    upload.refresh_from_db()
    assert (second.state, upload.chunks, upload.pings) == ("delivered", 8, 5)


def test_a_save_of_its_own_fields_a_refreshed_row_or_a_copy_passes(clock, upload, long_function):
    @long_function
    def count(row, event):
        Upload.objects.update(pings=5)
        row.chunks = 7
        row.save(update_fields=["chunks"])
        row.refresh_from_db()
        row.save()
        row.pk = None
        row.save()

    count.arm(upload, after="0s")
    clock.advance("0s")
    assert list(Upload.objects.values_list("chunks", "pings")) == [(7, 5)] * 2


def test_a_save_brings_no_deleted_row_back(clock, upload, long_function):
    @long_function
    def count(row, event):
        Upload.objects.all().delete()
        row.save()

    count.arm(upload, after="0s")
    assert [job.state for job in clock.advance("1m")] == ["retryable", "discarded"]
    assert not Upload.objects.exists()


def test_timers_fire_runs_one_inside_a_tests_transaction(upload):
    load.arm(upload, after="0s")
    assert ("1 delivered" in fire(), chunks()) == (True, [0, 1, 2])


def test_a_cancel_raises_at_the_next_checkpoint_and_rolls_its_chunk_back(clock, upload):
    cancel = ["cancel", "function:" + load.name]
    job = load.arm(upload, after="0s", every="1h", data={"between 0": [cancel]})
    clock.advance("2h")
    assert (fresh(job).state, chunks(), timers.count()) == ("cancelled", [0], 1)
    assert Entry.objects.get().kind == "cleaned up"


def test_a_cancel_passes_except_exception_and_holds_even_if_it_is_swallowed(
    clock, upload, long_function
):
    @long_function
    def stubborn(upload, event):
        stubborn.cancel(upload)
        with transaction.atomic(), suppress(TimerCancelled):
            Chunk.objects.create(upload=upload, number=0)
            with suppress(Exception):
                current_timer().save_checkpoint(1)
            raise AssertionError("It went on.")

    stubborn.arm(upload, after="0s")
    [job] = clock.advance("1s")
    assert (job.state, job.last_error, chunks()) == ("cancelled", "", [])


def test_checkpoint_forgets_what_was_rolled_back(clock, long_function):
    @long_function
    def undecided(key, event):
        timer = current_timer()
        timer.save_checkpoint("kept")
        with suppress(KeyError), transaction.atomic():
            timer.save_checkpoint("undone")
            inside = timer.checkpoint
            raise KeyError
        return inside, timer.checkpoint

    undecided.arm("key", after="0s")
    assert clock.advance("1s")[0].result == ("undone", "kept")


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ((object(),), "checkpoint"),
        (("x" * 2**21,), "checkpoint"),
        ((1, 50), "progress must be a number from 0 to 1, not 50"),
        ((1, "0.5"), "progress"),
        ((1, float("nan")), "progress"),
    ],
)
def test_a_bad_checkpoint_is_refused_by_name(arguments, text, db, timer_clock, long_function):
    long_function(lambda key, event: current_timer().save_checkpoint(*arguments)).arm(
        "k", after="0s"
    )
    with pytest.raises(InvalidTimer, match=text):
        timer_clock.advance("1s")


def test_an_atomic_function_is_told_why_it_has_no_checkpoints(db, timer_clock, monkeypatch):
    monkeypatch.setattr(work_atomically, "_function", lambda *_: current_timer().save_checkpoint(1))
    work_atomically.arm("key", after="0s")
    with pytest.raises(RuntimeError, match="atomic=False"):
        timer_clock.advance("1s")


@either_kind
@pytest.mark.parametrize(
    ("step", "state", "result"),
    [
        (["answer", {"a": (1, 2)}], "delivered", {"a": (1, 2)}),
        (["answer", 0], "delivered", 0),
        (["unstorable"], "delivered", None),
        (["discard", "moot"], "discarded", None),
        (["snooze", "1h"], "scheduled", None),
    ],
)
def test_returning_is_success_and_plain_data_is_kept(function, step, state, result, clock):
    job = function.arm("key", after="0s", data=[step])
    assert len(clock.advance("1m")) == 1
    assert (fresh(job).state, fresh(job).result) == (state, result)


def test_a_failure_step_is_atomic_and_the_series_goes_on_as_a_long_function(clock, upload):
    load.arm(upload, after="0s", every="1h", data={"between 0": [["decline"]]})
    clock.advance("1h")
    assert list(Entry.objects.values_list("key", "detail")) == [("CardDeclined", "")] * 2
    assert chunks() == [0, 0]  # each occurrence starts afresh, and what it committed stays


def test_a_retried_function_goes_on_from_its_checkpoint(clock, upload, long_function):
    @long_function
    def fragile(upload, event):
        if current_timer().checkpoint is None:
            current_timer().save_checkpoint("halfway")
            current_timer().attempts = 20
            raise KeyError
        return current_timer().checkpoint

    job = fragile.arm(upload, after="0s")
    clock.advance("1s")
    assert timers.failed().retry() == 1
    clock.advance("1s")
    assert fresh(job).result == "halfway"


@pytest.mark.parametrize(("function", "stored"), [(work, ""), (work_atomically, "thread")])
def test_a_deploy_may_change_atomic_under_stored_timers(function, stored, clock):
    job = function.arm("key", after="0s")
    timers.update(runner=stored)
    assert clock.advance("1s") == [job]
    assert (fresh(job).runner, fresh(job).attempts) == (function._runner, 1)


class Watching(ModelDelivery):
    def deliver(self, scope, effect):
        Entry.objects.create(kind="seen", key=current_timer().runner)
        return super().deliver(scope, effect)


def test_a_deliver_of_the_hosts_own_surrounds_an_async_function_too(clock, upload, settings):
    settings.STATICHART_TIMERS = {"DELIVERIES": {"default": {"BACKEND": f"{__name__}.Watching"}}}
    aload.arm(upload, after="0s")
    clock.advance("1s")
    assert (Entry.objects.get().key, chunks()) == ("thread", [0, 1, 2])


def test_a_row_that_is_gone_discards_it(clock, upload):
    load.arm(upload, after="1h")
    Upload.objects.all().delete()
    assert clock.advance("1h")[0].discard_status == "terminated"


def test_a_handlers_timeout_is_stored_however_it_is_armed(upload):
    other = Upload.objects.create()
    upload.timers.arm("nap", after="0s")
    timers.arm_many(Upload.objects.filter(pk=other.pk), "nap", after="1h")
    effect = SendDelayed(event="nap", delay_ms=10**6, send_id="s", ordinal=1)
    timers.schedule(upload.timer_scope, effect)
    timers.arm("another machine", "nap", after="1h")
    upload.timers.arm("ping", after="1h")
    assert list(timers.order_by("pk").values_list("timeout", flat=True)) == [0.2] * 3 + [60] * 2
    fire()
    assert "timeout of 0.2 s" in timers.earliest("pk").last_error


@pytest.mark.once
@pytest.mark.parametrize("options", [{"timeout": 0}, {"timeout": "soon"}, {"atomic": "no"}])
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(InvalidTimer, match=f"^{next(iter(options))} "):
        timer_function(**options)


@pytest.mark.parametrize("then_cancelled", [False, True])
def test_to_arm_itself_beside_a_checkpoint_is_no_cancel(
    then_cancelled, clock, upload, long_function
):
    @long_function
    def poll(upload, event):
        with transaction.atomic():
            Chunk.objects.create(upload=upload, number=0)
            poll.arm(upload, after="1h")
            current_timer().save_checkpoint(1)
        if then_cancelled:
            poll.cancel(upload)
        current_timer().save_checkpoint(2)

    poll.arm(upload, after="0s")
    clock.advance("1s")
    states = ["cancelled", "cancelled"] if then_cancelled else ["delivered", "scheduled"]
    assert (chunks(), [job.state for job in timers.order_by("pk")]) == ([0], states)


@pytest.mark.parametrize(("saves", "losses"), [([2], 3), ([1, 2], 3), ([2, 3], 0)])
def test_losses_are_forgiven_only_by_a_checkpoint_that_has_moved(
    saves, losses, clock, long_function
):
    @long_function
    def dying(target, event):
        timer = current_timer()
        for value in saves if timer.checkpoint else [2]:
            timer.save_checkpoint(value)
        if timer.attempts == 1:
            raise ConnectionError
        return fresh(timer).losses

    job = dying.arm("key", after="0s")
    clock.advance("0s")
    timers.update(losses=3)
    clock.advance("1h")
    assert fresh(job).result == losses
