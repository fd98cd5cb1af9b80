"""Facts about django-q2 and PostgreSQL that the app leans on, and that no other test isolates."""

import inspect
import re
import signal

import pytest
from django.db import transaction
from django_q import brokers

from statichart_timers import DeliveryTimeout, broker
from tests.apps.core.models import Device
from tests.support.sql import sql
from tests.support.timers import in_thread

pytestmark = pytest.mark.pairing


@pytest.mark.sqlite
def test_django_q2_picks_its_stock_brokers_in_the_order_that_ours_assumes():
    def settings_read_by(function):
        return list(dict.fromkeys(re.findall(r"Conf\.(\w+)", inspect.getsource(function))))

    theirs = settings_read_by(brokers.get_broker)
    assert theirs[theirs.index("BROKER_CLASS") + 1 :] == settings_read_by(broker._stock_broker)


@pytest.mark.postgresql
def test_a_key_share_lock_passes_an_update_and_stops_a_rescue(transactional_db):
    Device.objects.create()

    @transaction.atomic
    def lock(strength):
        return len(sql(f"SELECT 1 FROM core_device FOR {strength} SKIP LOCKED"))

    with transaction.atomic():
        sql("SELECT 1 FROM core_device FOR KEY SHARE")
        assert in_thread(lock, "NO KEY UPDATE").result(10) == 1
        assert in_thread(lock, "UPDATE").result(10) == 0


@pytest.mark.postgresql
@pytest.mark.parametrize("version", ["installed", "before 3.3.6"])
def test_psycopg_cancels_a_running_query_for_our_timeout(version, transactional_db, monkeypatch):
    if version == "before 3.3.6":
        monkeypatch.setattr("psycopg.connection._INTERRUPTED", KeyboardInterrupt, raising=False)

    def ring(*_):
        raise DeliveryTimeout

    previous = signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(DeliveryTimeout):
            sql("SELECT pg_sleep(60)")
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == [(0,)]
