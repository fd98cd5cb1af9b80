from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.utils.translation import gettext_lazy

from statichart_timers import InvalidTimer
from statichart_timers.models import TimerJob
from tests.apps.keys.models import (
    ByBytes,
    ByCode,
    ByInstant,
    ByLink,
    ByName,
    ByPrice,
    Mixed,
    Slot,
)
from tests.support.timers import fire, fresh

pytestmark = [
    pytest.mark.django_db,
    pytest.mark.filterwarnings("ignore:.*received a naive datetime"),
]

NINE_IN_PARIS = datetime(2030, 1, 7, 9, tzinfo=ZoneInfo("Europe/Paris"))
TOKEN = UUID("6f1c0a52-93be-4d0e-8a7d-0123456789ab")
MIXED = {
    "token": TOKEN,
    "day": date(2030, 1, 7),
    "hour": time(9),
    "length": timedelta(days=1),
    "open": True,
    "price_id": Decimal("1.50"),
    "address": "2001:db8::1",
}
MIXED_KEY = f'["{TOKEN}", "2030-01-07", "09:00:00", "1 00:00:00", "True", "1.50", "2001:db8::1"]'
INSTANT_KEY = "2030-01-07 08:00:00+00:00"


class Colour(str, Enum):  # noqa: UP042  (unlike a StrEnum, it prints as "Colour.RED")
    RED = "red"


# Each key is the one that release 1.0.0 gave the row once it was loaded.
SPELLINGS = [
    (Slot, {"room": 1, "starts": NINE_IN_PARIS}, '["1", "2030-01-07T08:00:00+00:00"]'),
    (Slot, {"room": "01", "starts": "2030-01-07 09:00"}, '["1", "2030-01-07T08:00:00+00:00"]'),
    (ByInstant, {"id": NINE_IN_PARIS}, INSTANT_KEY),
    (ByInstant, {"id": "2030-01-07T03:00-05:00"}, INSTANT_KEY),
    (ByInstant, {"id": datetime(2030, 1, 7, 9)}, INSTANT_KEY),
    (ByLink, {"instant_id": NINE_IN_PARIS}, INSTANT_KEY),
    (ByPrice, {"id": Decimal("2.5")}, "2.50"),
    (ByPrice, {"id": 2.1}, "2.10"),
    (ByPrice, {"id": "1e2"}, "100.00"),
    (ByPrice, {"id": Decimal("-0")}, "0.00"),
    (ByCode, {"id": "Summer"}, "summer"),
    (ByName, {"id": Colour.RED}, "red"),
    (ByName, {"id": gettext_lazy("a:b/c")}, "a:b/c"),
    (ByName, {"id": 7}, "7"),
    (ByBytes, {"id": bytearray(b"\x00'a")}, 'b"\\x00\'a"'),
    (Mixed, MIXED, MIXED_KEY),
    (Mixed, MIXED | {"token": TOKEN.hex.upper()}, MIXED_KEY),
    (Mixed, MIXED | {"token": TOKEN.int}, MIXED_KEY),
    (Mixed, MIXED | {"day": NINE_IN_PARIS, "hour": "9:00"}, MIXED_KEY),
    (Mixed, MIXED | {"day": "2030-1-7", "open": 1, "price_id": 1.5}, MIXED_KEY),
    (Mixed, MIXED | {"address": "2001:0DB8:0::1"}, MIXED_KEY),
]


def create(model, values):
    if model is ByLink:
        ByInstant.objects.create(id=NINE_IN_PARIS)
    if model is Mixed:
        ByPrice.objects.create(id="1.50")
    return model.objects.create(**values)


@pytest.mark.parametrize(("model", "values", "key"), SPELLINGS)
def test_one_row_has_one_scope_however_its_key_was_spelt(model, values, key):
    new = create(model, values)
    loaded = model.objects.get()
    assert new.timer_scope == loaded.timer_scope == f"{model._meta.label_lower}:{key}"
    new.timers.arm("hit", after="1h")
    assert loaded.timers.cancel("hit") == 1
    new.timers.arm("hit", after="0s")
    fire()
    assert model.objects.get().hits == 1


@pytest.mark.parametrize("price", ["2.125", "2.135", "-2.125"])
def test_a_decimal_key_is_rounded_as_the_database_rounds_it(price):
    assert ByPrice.objects.create(id=price).timer_scope == ByPrice.objects.get().timer_scope


def test_a_datetime_of_another_library_is_spelt_as_a_plain_one():
    class Moment(datetime):
        __str__ = datetime.isoformat

    row = ByInstant(id=Moment(2030, 1, 7, 8, tzinfo=UTC))
    assert row.timer_scope == f"keys.byinstant:{INSTANT_KEY}"


def test_without_time_zones_an_aware_key_is_the_local_time(settings):
    settings.USE_TZ = False
    assert ByInstant(id="2030-01-07T08:00Z").timer_scope == "keys.byinstant:2030-01-07 09:00:00"


@pytest.mark.parametrize(
    ("model", "values", "key"),
    [
        (Slot, {"room": 1, "starts": NINE_IN_PARIS}, '["1", "2030-01-07T09:00:00+01:00"]'),
        (ByInstant, {"id": NINE_IN_PARIS}, "2030-01-07 09:00:00+01:00"),
        (ByInstant, {"id": NINE_IN_PARIS}, "2030-01-07 09:00:00"),
        (ByPrice, {"id": "2.5"}, "2.5"),
        (Mixed, MIXED, MIXED_KEY.replace(str(TOKEN), TOKEN.hex).replace("True", "1")),
    ],
)
def test_a_timer_stored_under_another_spelling_still_arrives(model, values, key):
    create(model, values)
    job = TimerJob.objects.arm(f"{model._meta.label_lower}:{key}", "hit", after="0s")
    fire()
    assert (fresh(job).state, model.objects.get().hits) == ("delivered", 1)


@pytest.mark.parametrize("row", [Slot(room=1), ByInstant(), ByLink()])
def test_a_row_without_its_whole_key_has_no_scope(row):
    with pytest.raises(InvalidTimer, match=r"save the \w+ first"):
        row.timers.arm("hit", after="1h")


@pytest.mark.parametrize("row", [ByPrice(id="12345678"), Slot(room="a", starts="b")])
def test_a_key_that_cannot_be_stored_is_refused(row):
    with pytest.raises(InvalidTimer, match=r"a primary key that a \w+ can have"):
        row.timers.arm("hit", after="1h")
