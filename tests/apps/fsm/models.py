import enum
import uuid
from datetime import timedelta

from django.db import models
from django.utils import timezone
from django_fsm import (
    RETURN_VALUE,
    ConcurrentTransitionMixin,
    FSMField,
    FSMIntegerField,
    FSMKeyField,
    transition,
)

from statichart_timers.contrib.fsm import TimedFSM
from statichart_timers.models import timer_handler


class Invoice(TimedFSM, models.Model):
    state = FSMField(default="sent")
    sent_at = models.DateTimeField(null=True)
    note = models.TextField(default="")

    @transition(field=state, source="sent", target="overdue", custom={"after": "30d"})
    def mark_overdue(self):
        self.note += "overdue;"

    @transition(field=state, source="overdue", target="lost", custom={"after": "60d"})
    def write_off(self):
        pass

    @transition(field=state, source="sent", target="paid")
    def pay(self):
        self.note += "paid;"

    @transition(field=state, source="sent", target="disputed")
    def dispute(self):
        pass

    @transition(field=state, source=["draft", "disputed", "sent"], target="sent")
    def send(self):
        pass

    @timer_handler("nudge")
    def nudge(self, event):
        self.note += "nudged;"
        self.save()


class InvoiceProxy(Invoice):
    class Meta:
        proxy = True


class Dunning(TimedFSM, models.Model):
    state = FSMField(default="unpaid")
    tries = models.IntegerField(default=0)

    @transition(field=state, source="unpaid", custom={"after": "1d"})
    def first(self):
        self.tries += 1

    @transition(field=state, source="unpaid", custom={"after": "3d"})
    def second(self):
        self.tries += 1

    @transition(field=state, source="unpaid", target="closed", custom={"after": "7d"})
    def last(self):
        self.tries += 1


class Trial(TimedFSM, models.Model):
    state = FSMField(default="trial")
    ends_at = models.DateTimeField(null=True)

    @transition(field=state, source="trial", target="ended", custom={"at": "ends_at"})
    def end(self):
        pass

    @transition(field=state, source="active", target="active", custom={"at": "ends_at"})
    def renew(self):
        self.ends_at += timedelta(days=30)

    @transition(field=state, source="looping", target="looping", custom={"at": "ends_at"})
    def ping(self):
        pass

    @transition(field=state, source="looping", target="looping", custom={"at": "ends_at"})
    def pong(self):
        pass


class Charge(TimedFSM, models.Model):
    """A test says what its transitions do by replacing `work`."""

    state = FSMField(default="due")
    allowed = models.BooleanField(default=True)
    delay = models.CharField(max_length=20, default="1h")
    note = models.TextField(default="")

    def work(self):
        return None

    @transition(
        field=state,
        source="due",
        target="paid",
        on_error="failed",
        conditions=[lambda charge: charge.allowed],
        custom={"after": lambda charge: charge.delay or None},
    )
    def collect(self):
        return self.work()

    @transition(field=state, source="failed", target="closed", custom={"after": "1d"})
    def close(self):
        return self.work()

    @transition(
        field=state,
        source="polling",
        target=RETURN_VALUE("polling", "paid"),
        on_error="failed",
        custom={"after": "1m"},
    )
    def poll(self):
        return self.work()


class Door(TimedFSM, ConcurrentTransitionMixin, models.Model):
    """Two machines in one row, one of them protected and one of them numbered."""

    class Light(models.IntegerChoices):
        OFF = 0
        ON = 1

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    position = FSMField(default="open", protected=True)
    light = FSMIntegerField(choices=Light, db_default=Light.ON)

    @transition(field=position, source="+", target="shut", custom={"after": "1m"})
    def shut(self):
        pass

    @transition(field=position, source="open", target="ajar")
    def push(self):
        pass

    @transition(field="light", source=Light.ON, target=Light.OFF, custom={"after": "5m"})
    def switch_off(self):
        pass


class Stage(models.Model):
    id = models.CharField(primary_key=True, max_length=20)


class Lead(TimedFSM, models.Model):
    stage = FSMKeyField(Stage, default="warm", on_delete=models.PROTECT)

    @transition(field=stage, source="warm", target="cold", custom={"after": "1d"})
    def cool(self):
        pass


class Expiring(TimedFSM, models.Model):
    state = FSMField(default="live", protected=True)

    class Meta:
        abstract = True

    @transition(field=state, source="live", target="expired", custom={"after": "1h"})
    def expire(self):
        pass


class Coupon(Expiring):
    pass


class GiftCard(Coupon):
    pass


class Booking(Expiring):
    pk = models.CompositePrimaryKey("room", "night")
    room = models.CharField(max_length=20)
    night = models.IntegerField()


class Phase(enum.Enum):
    OPEN = "open"
    HELD = "held"
    SHUT = "shut"
    BROKEN = "broken"


class MemberField(FSMField):
    """Loads each state as a member of an enum, as the fields of several libraries do."""

    def __init__(self, *, members=None, **options):
        self.members = members
        super().__init__(**options)

    def from_db_value(self, value, *_):
        return self.members(value)

    def get_prep_value(self, value):
        return self.members(value).value


def gate_model(name, states):
    """The same machine for each kind of enum."""

    class Gate(TimedFSM, models.Model):
        state = MemberField(members=states, default=states.OPEN)

        class Meta:
            abstract = True

        def work(self):
            return states.SHUT

        @transition(
            field=state,
            source=[states.OPEN, states.HELD],
            target=RETURN_VALUE(states.SHUT),
            on_error=states.BROKEN,
            custom={"after": "1h"},
        )
        def close(self):
            return self.work()

        @transition(field=state, source=states.BROKEN, target=states.OPEN, custom={"after": "1d"})
        def repair(self):
            pass

    return type(name, (Gate,), {"__module__": __name__, "states": states})


_PHASES = {phase.name: phase.value for phase in Phase}
EnumGate = gate_model("EnumGate", Phase)
StrEnumGate = gate_model("StrEnumGate", enum.Enum("StrPhase", _PHASES, type=str))
ChoicesGate = gate_model("ChoicesGate", models.TextChoices("PhaseChoices", _PHASES))


class Pass(TimedFSM, models.Model):
    """Is reminded three days before it ends."""

    state = FSMField(default="valid")
    ends_at = models.DateTimeField()
    reminders = models.IntegerField(default=0)

    def until_reminder(self):
        return self.ends_at - timedelta(days=3) - timezone.now()

    @transition(field=state, source="valid", custom={"after": until_reminder})
    @transition(field=state, source="looping", target="looping", custom={"after": until_reminder})
    def remind(self):
        self.reminders += 1

    @transition(field=state, source="rolling", target="rolling", custom={"after": until_reminder})
    def roll(self):
        self.ends_at += timedelta(days=1)


class OpenDebts(models.Manager):
    def get_queryset(self):
        return DebtQuerySet(self.model, using=self._db)


class DebtQuerySet(models.QuerySet):
    def settle(self):
        return self.update(state="paid")


class Debt(TimedFSM, models.Model):
    """It has a manager of its own, a natural key, and transitions back into their states."""

    state = FSMField(default="owed")
    number = models.IntegerField(null=True, unique=True)
    hours = models.GeneratedField(
        expression=models.Case(models.When(state="graced", then=5), default=1),
        output_field=models.IntegerField(),
        db_persist=True,
    )

    objects = OpenDebts()

    @transition(field=state, source="owed", target="owed", custom={"after": "1d"})
    def retry(self):
        pass

    @transition(field=state, source="owed", custom={"after": "1h"})
    def warn(self):
        pass

    @transition(field=state, source="owed", target="lost", custom={"after": "7d"})
    def give_up(self):
        pass

    @transition(field=state, source="spinning", target="spinning", custom={"after": "0s"})
    def spin(self):
        pass

    @transition(field=state, source="graced", custom={"after": lambda debt: f"{debt.hours}h"})
    def end_grace(self):
        pass
