"""A delivery's own `atomic()` blocks work as anywhere, though the first saves its round trips."""

from contextlib import suppress

import pytest
from django.db import DatabaseError, connection, transaction
from hypothesis import example, given, settings
from hypothesis import strategies as st

from statichart_timers import Delivered, DeliveryBackend
from statichart_timers.models import TimerJob
from tests.apps.core.models import Effect
from tests.support.sql import sql
from tests.support.timers import effect, fire, fresh

INSERT = f"INSERT INTO {Effect._meta.db_table} (scope, job_id, at) VALUES ('past Django', 0, 0)"

#: A step is a write, or a block: how it ends, and its steps.
programs = st.recursive(
    st.lists(st.sampled_from(["write", "write past Django"]), max_size=2),
    lambda inner: st.lists(
        st.sampled_from(["write", "write past Django"])
        | st.tuples(st.sampled_from(["commit", "roll back", "swallow an error"]), inner),
        max_size=3,
    ),
    max_leaves=5,
)


def follow(program):
    for step in program:
        if step == "write":
            Effect.objects.create(scope="by Django", job_id=0, at=0)
        elif step == "write past Django":
            connection.connection.execute(INSERT)
        else:
            with suppress(DatabaseError), transaction.atomic():
                follow(step[1])
                if step[0] == "roll back":
                    transaction.set_rollback(True)
                elif step[0] == "swallow an error":
                    with suppress(DatabaseError):
                        sql("SELECT nothing")


class Following(DeliveryBackend):
    def deliver(self, scope, effect):
        follow(effect.data)
        return Delivered()


@pytest.fixture(autouse=True)
def following(settings, transactional_db):
    settings.STATICHART_TIMERS = {"DELIVERIES": {"default": {"BACKEND": f"{__name__}.Following"}}}


def take_writes():
    writes = list(Effect.objects.order_by("pk").values_list("scope", flat=True))
    Effect.objects.all().delete()
    return writes


@pytest.mark.pairing
@settings(max_examples=40)
@given(programs)
@example(["write past Django", ("roll back", ["write"])])
@example([("roll back", ["write past Django"]), "write"])
@example([("commit", ["write"]), ("roll back", ["write"])])
@example([("swallow an error", [("commit", ["write"])]), "write"])
def test_blocks_keep_the_same_writes_as_in_any_transaction(program):
    with transaction.atomic():
        follow(program)
    expected = take_writes()
    job = TimerJob.objects.schedule("s", effect(data=program, ordinal=TimerJob.objects.count() + 1))
    fire()
    assert (fresh(job).state, take_writes()) == ("delivered", expected)


@pytest.mark.postgresql
@pytest.mark.parametrize(("before", "savepoints"), [([], 0), (["write"], 1)])
def test_the_first_block_saves_its_round_trips(before, savepoints, monkeypatch):
    sent, execute = [], connection.Database.Cursor.execute
    monkeypatch.setattr(
        connection.Database.Cursor, "execute", lambda *call: sent.append(call[1]) or execute(*call)
    )
    TimerJob.objects.schedule("s", effect(data=[*before, ("commit", ["write"])]))
    fire()
    assert sum('SAVEPOINT "s' in statement for statement in sent) == savepoints
    assert len(take_writes()) == len(before) + 1
