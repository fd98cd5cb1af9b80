"""The values that real projects put in `data` and `caller_context`."""

import enum
import math
import tracemalloc
from collections import Counter, OrderedDict, defaultdict, namedtuple
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from http import HTTPStatus
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import Group, User
from django.db import models
from django.http import QueryDict
from django.urls import reverse_lazy
from django.utils import timezone, translation
from django.utils.functional import lazy
from django.utils.safestring import mark_safe
from django.utils.text import format_lazy
from freezegun import freeze_time
from rest_framework import serializers

from statichart_timers import InvalidTimer
from statichart_timers.models import TimerJob
from tests.support.timers import fresh

from .test_payload import exactly, stored

pytestmark = pytest.mark.django_db

Plan = models.TextChoices("Plan", {"GOLD": "gold"})
Level = models.IntegerChoices("Level", "LOW HIGH")
PARIS = ZoneInfo("Europe/Paris")


class Holiday(date, models.Choices):
    NEW_YEAR = 2030, 1, 1, "New Year"


def subclassed(kind, *arguments, **options):
    """A value of a subclass, and the plain one."""
    return type("Special", (kind,), {})(*arguments, **options), kind(*arguments, **options)


def reordered():
    value = OrderedDict(a=1, b=2)
    value.move_to_end("a")
    return value


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Plan.GOLD, "gold"),
        (Level.HIGH, 2),
        (Holiday.NEW_YEAR, date(2030, 1, 1)),
        (enum.Enum("Colour", {"RED": "red"}, type=str).RED, "red"),
        (HTTPStatus.GONE, 410),
        (mark_safe("<b>"), "<b>"),
        (format_lazy("{}!", Plan.GOLD), "gold!"),
        (lazy(mark_safe, str)("<b>"), "<b>"),
        (reverse_lazy("admin:index"), "/admin/"),
        (reordered(), {"b": 2, "a": 1}),
        (defaultdict(list, a=[Plan.GOLD]), {"a": ["gold"]}),
        (Counter("aa"), {"a": 2}),
        (namedtuple("Point", "x y")(1, Level.LOW), (1, 1)),
        ({Plan.GOLD: {Level.LOW}, (Level.HIGH,): 0}, {"gold": {1}, (2,): 0}),
        *(subclassed(float, number) for number in (1.5, math.nan)),
        *(subclassed(kind, b"ab") for kind in (bytes, list, set)),
        subclassed(int, 1 << 70),
        subclassed(Decimal, "1.10"),
        subclassed(UUID, int=7),
        subclassed(time, 2, 30, tzinfo=UTC),
        subclassed(datetime, 2026, 10, 25, 2, 30, fold=1, tzinfo=PARIS),
        subclassed(timedelta, -1, 2, 3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_of_a_subclass_comes_back_plain_and_equal(value, plain):
    back = stored(data=value, caller_context=[value])
    assert exactly((back.data, back.caller_context)) == exactly((plain, [plain]))


def test_a_lazy_string_is_translated_when_the_timer_is_armed():
    text = translation.gettext_lazy("Monday")
    with translation.override("fr"):
        job = TimerJob.objects.arm("s", "e", after="1h", data=text)
    assert exactly(fresh(job).effect.data) == exactly("lundi")


class UserSerializer(serializers.ModelSerializer):
    plan = serializers.ChoiceField(Plan.choices, default=Plan.GOLD)

    class Meta:
        model = User
        fields = ("username", "groups", "last_login", "plan")
        depth = 1


def test_what_a_serializer_gives_comes_back_plain():
    user, group = User.objects.create(username="u"), Group.objects.create(name="g")
    user.groups.add(group)
    groups = [{"id": group.pk, "name": "g", "permissions": []}]
    plain = {"username": "u", "groups": groups, "last_login": None, "plan": "gold"}
    assert exactly(stored(data=UserSerializer(user).data).data) == exactly(plain)
    assert exactly(stored(data=UserSerializer([user], many=True).data).data) == exactly([plain])

    invalid = UserSerializer(data={})
    assert not invalid.is_valid()
    errors = {"username": ["This field is required."]}
    assert exactly(stored(data=invalid.errors).data) == exactly(errors)


def test_a_timer_can_be_armed_under_freezegun():
    with freeze_time("2020-03-04 05:06:07"):
        data = [timezone.now(), timezone.localtime(timezone=PARIS), date.today()]
        job = TimerJob.objects.arm("s", "e", at=timezone.now(), data=data)
        assert fresh(job).effect.data == data
    moment = datetime(2020, 3, 4, 5, 6, 7, tzinfo=UTC)
    plain = [moment, moment.astimezone(PARIS), moment.date()]
    assert exactly(fresh(job).effect.data) == exactly(plain)
    assert fresh(job).due_at == moment


class FrozenDict(dict):
    def __hash__(self):
        return 0


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (QueryDict("a=1&a=2"), "this QueryDict, because a plain dict would not equal it"),
        (lazy(list, list)("ab"), "a plain str would not equal it"),
        (enum.Enum("Colour", "RED").RED, "a Colour. Pass the member's value"),
        ({FrozenDict(): 1}, "a dict as a key"),
        ({(1, FrozenDict())}, "a dict as a key or in a set"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_would_not_come_back_equal_is_refused(value, reason):
    with pytest.raises(InvalidTimer, match=f"^data cannot hold .*{reason}"):
        stored(data=value)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [1 << 80_000] * 100_000,
        lambda: 1 << 200_000_000,
        lambda: bytes(25_000_000),
        lambda: [Decimal("9" * 80_000)] * 100_000,
        lambda: [mark_safe("x" * 80_000)] * 100_000,
    ],
    ids=["ints", "one int", "bytes", "decimals", "strings"],
)
def test_an_enormous_value_is_refused_before_it_fills_the_memory(make):
    data = make()
    tracemalloc.start()
    try:
        with pytest.raises(InvalidTimer, match=r"^data .*1 MiB"):
            stored(data=data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20_000_000
