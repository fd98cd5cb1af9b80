"""The app under a host's own choices: its grants, its deliveries and its task database."""

import pytest
from django.db import connection, transaction
from django.utils import timezone, translation
from django_q.models import OrmQ, Task

from statichart_timers import timer_function
from statichart_timers._worker.loop import Worker, cluster_filter
from statichart_timers.models import TimerJob
from tests.apps.core.models import Effect
from tests.apps.couriers.models import Parcel
from tests.apps.plans.models import Plan
from tests.support.sql import sql
from tests.support.timers import effect, fire, fresh, scripted, wait_for_state
from tests.support.waiting import wait_until

timers = TimerJob.objects


@pytest.fixture
def parcel(db, settings):
    settings.STATICHART_TIMERS = {"DELIVERIES": {"gateway": {"QUEUE": "payments"}}}
    return Parcel.objects.create()


def test_a_models_timer_delivery_is_the_default_of_its_timers(parcel):
    job = fresh(parcel.timers.arm("track", after="1h"))
    assert (job.delivery, job.queue) == ("gateway", "payments")
    job = fresh(parcel.timers.arm("track", after="1h", delivery="default"))
    assert (job.delivery, job.queue) == ("default", "timers")


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_a_handler_may_enqueue_a_task_on_another_database(parcel, start_cluster):
    """django-q2 closes old connections when it enqueues, which must not end the delivery's."""
    start_cluster(q={"orm": "other"}, database={"CONN_MAX_AGE": 0})
    job = wait_for_state(parcel.timers.arm("notify", after="0s"), "delivered")
    wait_until(lambda: Task.objects.exists() and not OrmQ.objects.using("other").exists())
    assert (job.attempts, Parcel.objects.get().notes) == (1, "notified")
    assert Effect.objects.filter(scope="notified").count() == 1


@pytest.fixture
def plain_role(transactional_db):
    """Connect as a role that has the grants that any Django model needs, and no others."""
    owner = connection.settings_dict["USER"]

    def connect_as(user):
        connection.close()
        connection.settings_dict["USER"] = user

    sql("CREATE ROLE site LOGIN")
    sql("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO site")
    connect_as("site")
    assert sql("SELECT current_user") == [("site",)]
    yield
    connect_as(owner)
    sql("DROP OWNED BY site; DROP ROLE site")


@pytest.mark.postgresql
def test_every_call_works_with_the_grants_of_an_ordinary_model(plain_role):
    assert not timers.schedule("s", effect(delay_ms=60_000)).conflict
    many = timers.schedule_many([("s", effect(ordinal=n, delay_ms=60_000)) for n in (1, 2)])
    assert [job.conflict for job in many] == [True, False]
    armed = timers.arm("s", "armed", after="1h", once=True)
    assert timers.pending_for(["s"]) == {"s": 3}
    assert timers.due_for(["s"], "armed") == {"s": armed.due_at}
    assert timers.cancel("s", "t") == 2
    stored = timers.filter(pk=armed.pk)
    changes = [stored.suspend(), stored.resume(), stored.reschedule(by="1h"), stored.make_due()]
    assert [*changes, stored.cancel_pending()] == [1] * 5


@pytest.mark.postgresql
def test_follow_ups_are_stored_with_the_grants_of_an_ordinary_model(plain_role):
    renewing, declined = Plan.objects.create(), Plan.objects.create().will(["decline"])
    renewing.timers.arm("renew", after="0s", every="1h")
    declined.timers.arm("charge", after="0s")
    fire()
    fire()  # the failure step
    assert renewing.timers.due_at("renew")
    states = declined.timers.all().order_by("pk").values_list("state", flat=True)
    assert list(states) == ["failed", "delivered"]


@pytest.mark.postgresql
def test_a_cluster_fires_rescues_and_prunes_with_the_grants_of_an_ordinary_model(
    plain_role, start_cluster, settings
):
    settings.STATICHART_TIMERS = settings.STATICHART_TIMERS | {"RETENTION": "0s"}
    scripted("dies", ["first_time", "die"])
    cluster = start_cluster()
    wait_until(lambda: not timers.exists(), timeout=90)
    assert list(Effect.objects.values_list("scope", flat=True)) == ["dies"]
    assert "permission denied" not in cluster.log


seen = []


def note_locale():
    seen.append((translation.get_language(), timezone.get_current_timezone_name()))


def switch_locale():
    note_locale()
    translation.activate("fr")
    timezone.activate("Asia/Tokyo")
    transaction.on_commit(note_locale)


@timer_function
def switch_atomically(key, event):
    switch_locale()


@timer_function(atomic=False)
def switch_in_a_thread(key, event):
    switch_locale()


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("function", [switch_atomically, switch_in_a_thread])
def test_a_language_or_time_zone_lasts_for_one_delivery_and_its_callbacks(function):
    seen.clear()
    for key in "ab":
        function.arm(key, after="0s")
    Worker("default", cluster_filter(None), threads=1).fire_what_is_due()
    assert seen == [("en-us", "Europe/Berlin"), ("fr", "Asia/Tokyo")] * 2
