import enum
import logging
import time
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from statichart_timers import InvalidTimer
from statichart_timers.models import TimerJob
from tests.support.timers import deliveries, effect, fire, fresh, scripted

pytestmark = pytest.mark.django_db

zones = st.sampled_from([None, UTC, ZoneInfo("Europe/Berlin"), timezone(timedelta(minutes=-210))])
scalars = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.binary(), st.uuids()),
    *(st.text(st.characters(exclude_categories=())), st.decimals(allow_nan=False)),
    *(st.dates(), st.timedeltas(), st.times(timezones=zones), st.datetimes(timezones=zones)),
)
keys = scalars | st.tuples(scalars, scalars)
values = st.recursive(
    scalars | st.sets(keys),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
)


def exactly(value):
    """Tells apart what `==` does not: types, dict order, NaN, zones, folds."""
    if isinstance(value, set):
        return set, sorted(map(repr, value))
    if isinstance(value, list | tuple | dict):
        return type(value), [exactly(v) for v in (value.items() if type(value) is dict else value)]
    return type(value), hex(value) if type(value) is int else repr(value)


def nested(depth):
    return [nested(depth - 1)] if depth else None


def stored(**payload):
    TimerJob.objects.all().delete()
    return fresh(TimerJob.objects.schedule("s", effect(**payload))).effect


@given(values, values)
@example("nul \0, and a split pair \ud83d" + "\ude00", ["list", "tuple", {"b": 1, "a": 2}])
@example(Decimal("1.10"), datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")))
@example(nested(64), -0.0)
def test_a_payload_comes_back_equal_and_of_the_same_types(data, caller_context):
    back = stored(data=data, caller_context=caller_context)
    assert exactly((back.data, back.caller_context)) == exactly((data, caller_context))


def test_an_integer_too_long_to_print_comes_back():
    assert stored(data=-(10**5000)).data + 10**5000 == 0


@pytest.mark.parametrize("field", ["data", "caller_context"])
@pytest.mark.parametrize("value", [object(), frozenset(), bytearray(), 1j, enum.Enum("N", "A").A])
def test_any_other_type_is_refused(field, value, django_assert_num_queries):
    message = f"^{field} cannot hold a {type(value).__name__}"
    with django_assert_num_queries(0), pytest.raises(InvalidTimer, match=message):
        TimerJob.objects.schedule("s", effect(**{field: {"key": [value]}}))


def test_a_payload_may_be_a_mebibyte_and_no_more():
    room = 2**20 - len('["",null]')
    assert len(stored(data="x" * room).data) == room
    with pytest.raises(InvalidTimer, match=r"^data .*1 MiB"):
        stored(data="x" * (room + 1))


@pytest.mark.once
def test_an_enormous_or_endless_payload_is_refused_at_once():
    wide, endless = [], []
    for _ in range(60):
        wide = [wide, wide]
    endless.append(endless)
    began = time.process_time()
    for data, reason in [(wide, "1 MiB"), (endless, "64 levels"), (nested(65), "64 levels")]:
        with pytest.raises(InvalidTimer, match=reason):
            stored(data=data)
    assert time.process_time() - began < 20


@pytest.mark.parametrize("payload", [b"", b"\x80junk", b"v1 plain:[", b'v1 plain:[["evil"],null]'])
def test_a_corrupt_payload_fails_at_once(payload):
    job = scripted()
    TimerJob.objects.update(payload=payload)
    fire()
    assert (fresh(job).state, fresh(job).attempts) == ("failed", 1)
    assert "CorruptPayload" in fresh(job).last_error


def test_a_payload_from_a_later_release_is_retried():
    job = scripted()
    TimerJob.objects.update(payload=b"v3 plain:?")
    fire()
    assert fresh(job).state == "retryable"
    assert "format version 3" in fresh(job).last_error


class Reversing:
    def encode(self, plain):
        return plain[::-1]

    decode = encode


def test_a_codec_can_be_switched_on_under_stored_timers_and_is_missed_when_gone(settings):
    before = scripted("before", ["discard", "secret"])
    settings.STATICHART_TIMERS = {**deliveries(), "CODEC": {"BACKEND": Reversing}}
    after = scripted("after", ["discard", "secret"])
    assert b"terces" in fresh(after).payload
    assert fresh(before).effect.data == fresh(after).effect.data == [["discard", "secret"]]
    settings.STATICHART_TIMERS = deliveries()
    fire()
    assert (fresh(before).state, fresh(after).state) == ("discarded", "retryable")
    assert "CODEC" in fresh(after).last_error


@pytest.mark.django_db(transaction=True)
def test_caller_context_is_never_logged(caplog):
    caplog.set_level(logging.DEBUG, "statichart_timers")
    context = "".join(["hush", "hush"])
    job = scripted("s", ["throw"], caller_context=context)
    scripted("s", event="other", caller_context=context)
    fire()
    assert len(caplog.records) >= 2
    assert context not in caplog.text + fresh(job).last_error + repr(job) + repr(job.effect)
