"""What a database has to do for timers, and the values that go in and out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper

from .._conf import config
from .._core.limits import MAX_CALLER_ORDINAL
from .._core.rates import Limit
from . import clock

#: Columns of the timers table by name, with the values that the model's fields would give.
Row = dict[str, Any]

SAVEPOINT = "statichart_timers_delivery"

#: The ids of the timers that late cancels have reached: each one's own, and its chain's newest.
CANCELLED_LATE = """
    SELECT job_id FROM statichart_timers_latecancel
    UNION ALL
    SELECT coalesce(
        (SELECT id FROM statichart_timers_timerjob WHERE chain_id = late.chain_id LIMIT 1), job_id)
    FROM statichart_timers_latecancel AS late
"""

#: Store the marks of the timers that are about to be pruned. `{}` is a condition on their ids.
#: The LIMIT keeps the planner from walking an index of scopes for the sake of the join.
LEAVE_MARKS = f"""
    INSERT INTO statichart_timers_mark (scope, send_id)
    SELECT DISTINCT scope, send_id FROM (
        SELECT scope, send_id, leaves_mark, ordinal, kind FROM statichart_timers_timerjob
        WHERE {{}} LIMIT {MAX_CALLER_ORDINAL}) AS job
    WHERE leaves_mark IS NOT false AND ordinal > {MAX_CALLER_ORDINAL}
        AND kind IN ('handler', 'function') AND NOT EXISTS (
            SELECT 1 FROM statichart_timers_mark WHERE scope = job.scope AND send_id = job.send_id)
"""

#: What keeps `arm` from arming: any timer or mark under the key, or only a live series there.
Once = Literal["ever", "series"]


class NewTimer(NamedTuple):
    scope: str
    ordinal: int  # `arm` ignores it, and mints one
    send_id: str
    event: str
    queue: str
    delivery: str
    timeout: float | None
    delay_ms: int
    id_from_author: bool
    kind: str
    runner: str
    payload: bytes
    rank: int = 0  # only `insert` takes it


class Arming(NamedTuple):
    """What differs between the timers that are armed together."""

    scope: str
    due_at: datetime | None = None  # None is the delay that they share, from now
    extras: dict[str, Any] | None = None
    payload: bytes | None = None  # in place of the one that they share


class Armed(NamedTuple):
    ids: list[int]
    cancelled_ids: list[int]  # the timers that they have replaced
    columns: Row | None  # what the database chose, if there is exactly one


def chosen_columns(job_id: int, key_scope: str | None, now: datetime, delay_ms: int) -> Row:
    """What the database adds to a `NewTimer` that it stores at `now`."""
    due_at = clock.for_host(now + timedelta(milliseconds=delay_ms))
    times = {"created_at": clock.for_host(now), "due_at": due_at, "run_at": due_at}
    return {"id": job_id, "key_scope": key_scope, **times}


@dataclass(frozen=True)
class TimerFilter:
    """The timers that a process may take. `None` is no restriction."""

    queues: Sequence[str] | None = None
    scopes: Sequence[str] | None = None
    #: Seconds to leave a due timer alone, by delivery alias. The key "" stands for every other
    #: alias; without it, those are out of reach.
    waits: Mapping[str, float] | None = None
    skip_events: Sequence[str] = ()
    #: Do not look at timers that came due more than this many seconds ago.
    newer_than: float | None = None

    def wait_for(self, delivery: str) -> float | None:
        return 0 if self.waits is None else self.waits.get(delivery, self.waits.get(""))

    def closed(self) -> list[str]:
        """The deliveries whose timers only a sweep of their own lane may take."""
        if self.waits is None:
            return list(config().limited)
        return [a for a in config().deliveries if a in config().limited or self.wait_for(a) != 0]


def limit_of(delivery: str) -> Limit | None:
    if (limited := config().limited.get(delivery)) is None:
        return None
    return Limit.of(limited.rate, limited.concurrency, exact=bool(clock.virtual_now))


class Lane(NamedTuple):
    """The index of ready timers is sorted by lane. So a backlog in one hides no other's timers."""

    queue: str
    delivery: str
    runner: str
    rank: int

    def outranks(self, other: "Lane") -> bool:
        """Whether both hold tasks of one queue, and this one's have the higher priority."""
        return self.queue == other.queue and self.rank > other.rank > 0


class Upcoming(NamedTuple):
    """The next timer of a lane."""

    lane: Lane
    seconds: float  # until it is due, and its `RATE` has room; negative once that is so
    position: tuple[str, int]  # its `run_at`, as the database writes it, and its id


@dataclass
class Sweep:
    """One walk through a lane's due timers, oldest first. Each claim moves it on."""

    timer_filter: TimerFilter
    lane: Lane
    position: tuple[str, int]  # the walk goes on from there, inclusive
    due_by: datetime | None = None  # leave out what comes due later than this
    resting: list[str] = field(default_factory=list)  # scopes that have had their turn
    grace: float | None = None  # seconds past its timeout at which the server ends a delivery
    batch_size: int = 1  # the most timers to claim at once
    unbatched_events: Sequence[str] = ()
    ran_dry: bool = False  # a claim found nothing more


class Claim(NamedTuple):
    """One attempt at one timer."""

    job_id: int
    token: int  # the timer's `claim` column during this attempt
    chain_id: int | None


class FollowUp(NamedTuple):
    """The timer that follows an attempt. Whatever is not given is copied from the one before."""

    extras: dict[str, Any]
    due_at: datetime | None = None  # None is now


class AttemptResult(NamedTuple):
    """What an attempt makes of its timer."""

    state: str
    delay_ms: int | None = None  # until the next try; None keeps `run_at`
    wait_ms: int | None = None  # the same, but it keeps its place ahead of its scope's later timers
    refund: bool = False  # the claim counted an attempt, and it is given back
    discard_status: str = ""
    error: str | None = None  # None keeps `last_error`
    dismiss: bool = False  # its follow-up is a failure step
    follow_up: FollowUp | None = None
    returned: bytes | None = None  # a function's result, packed; None keeps what is stored
    runner: str | None = None  # the one that it needs, if it was claimed for another
    was_lost: bool = False  # with its worker, which counts in `losses`


class ClaimLost(Exception):
    def __init__(self) -> None:
        super().__init__(
            "The timer's row was changed or deleted during its delivery, so nothing was "
            "committed. Use cancel() or cancel_pending() on a timer that may be executing."
        )


class Store(ABC):
    #: How long an executing timer may go unheld before it counts as an orphan.
    orphan_after: timedelta

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self.connection = connection
        #: A test's transaction is open around us, and nothing may commit it.
        self.in_outer_transaction = connection.in_atomic_block

    def query(self, sql: str, params: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params or None)
            return list(cursor.fetchall())

    def execute(self, sql: str, params: Sequence[Any] | Mapping[str, Any] = ()) -> None:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params or None)

    @abstractmethod
    def now(self) -> datetime:
        """The database's clock, in UTC."""

    # Scheduling. Each call is atomic, and joins the caller's transaction.

    @abstractmethod
    def insert(self, timer: NewTimer) -> Row | None:
        """Return the columns that the database chose, or `None` if the dedup key is taken."""

    @abstractmethod
    def insert_many(self, timers: Sequence[NewTimer]) -> list[Row | None]:
        """`insert` for each, with ids in the order given and one reading of the clock."""

    @abstractmethod
    def find(self, keys: Sequence[tuple[str, int]]) -> list[int]:
        """The ids of the timers stored under these dedup keys."""

    @abstractmethod
    def arm(
        self, timer: NewTimer, armings: list[Arming], once: Once | None, leaves_mark: bool
    ) -> Armed:
        """Arm `timer` in each of these distinct scopes, unless `once` refuses it there.

        Where `"ever"` refuses it, a mark is left, since the timer in its way may leave none.
        """

    @abstractmethod
    def newest(self, scope: str, send_id: str) -> int | None:
        """The id of the newest timer under the key, in any state."""

    @abstractmethod
    def cancel(self, scopes: list[str], send_id: str) -> list[int]:
        """Return the ids of the cancelled timers, and remember those that were out of reach."""

    @abstractmethod
    def prune(self, older_than: timedelta, most: int) -> int:
        """Delete up to `most` prunable timers, without waiting for a locked one."""

    @abstractmethod
    def nothing_is_due(self, scope: str) -> tuple[str, list[Any]]:
        """A condition for a `WHERE`, and its parameters: no timer of the scope is due or runs."""

    def leave_marks(self, job_ids: list[int]) -> None:
        """Call it before these timers are deleted, in the same transaction."""
        self.execute(LEAVE_MARKS.format(f"id IN ({', '.join(map(str, job_ids))})"))

    def cancelled_late_among(self, job_ids: list[int]) -> set[int]:
        """`cancel_requested`, for the members of a batch."""
        ids = ", ".join(map(str, job_ids))
        sql = f"SELECT job_id FROM ({CANCELLED_LATE}) AS reached WHERE job_id IN ({ids})"
        return {job_id for (job_id,) in self.query(sql)}

    def cancel_requested(self, job_id: int, chain_id: int | None) -> bool:
        """Whether a cancel came while this timer, or an earlier one of its chain, was executing."""
        sql = "SELECT 1 FROM statichart_timers_latecancel WHERE"
        if chain_id is None:
            return bool(self.query(f"{sql} job_id = %s", [job_id]))
        return bool(self.query(f"{sql} job_id = %s OR chain_id = %s", [job_id, chain_id]))

    # Firing.

    @abstractmethod
    def firing(self) -> AbstractContextManager[bool]:
        """Entered around claims and rescues. It yields false if this process has to stay out."""

    @abstractmethod
    def upcoming(
        self, timer_filter: TimerFilter, within: float, again_in: float | None = None
    ) -> list[Upcoming]:
        """For each lane, its next timer whose scope is free, if that is due `within` seconds.

        A lane is left out while it is paused, or its `CONCURRENCY` is used up. If there is no
        timer, a server looks once more after `again_in` seconds, which saves a round trip.
        """

    @abstractmethod
    def claim(self, sweep: Sweep) -> list[Row]:
        """Commit a timer or a batch as executing, then hold it in a new transaction.

        Call it inside `atomic()`. It sets a savepoint for the first delivery. A lone timer's
        `superseded` says whether it was cancelled late.

        A batch is the first timers of several scopes, with one lane and one timeout. A timer
        joins one only if it has not been tried, or is `scheduled`.
        """

    def start_next_delivery(self, claim: Claim, *, gives_way: bool) -> bool:
        """Keep the writes so far, and set the savepoint afresh. Return `cancel_requested`.

        With `gives_way`, the delivery fails if it has to wait long for a lock.
        """
        self.end_deliveries()
        self.execute(f"SAVEPOINT {SAVEPOINT}")
        return self.cancel_requested(claim.job_id, claim.chain_id)

    def undo_delivery(self) -> None:
        """Roll back to the savepoint. The timer stays held, so no rescue takes it for dead."""
        self.execute(f"ROLLBACK TO SAVEPOINT {SAVEPOINT}")

    def end_deliveries(self) -> None:
        self.execute(f"RELEASE SAVEPOINT {SAVEPOINT}")

    @abstractmethod
    def record(
        self, endings: list[tuple[Claim, AttemptResult]], gives_way: bool = False
    ) -> list[Row]:
        """End these attempts. Return the changed columns and the `follow_up_id` of each, or raise
        `ClaimLost`. `gives_way` is as for `start_next_delivery`.

        After a late cancel nothing follows, and a result that keeps no writes cancels the timer.
        A suspension that came during the attempt goes to its retry or to its follow-up.
        """

    def record_and_claim_next(self, claim: Claim, result: AttemptResult, sweep: Sweep) -> list[Row]:
        """Keep, record and commit one delivery, and claim the next."""
        self.end_deliveries()
        self.record([(claim, result)])
        return self.claim(sweep)

    def has_open_attempts(self) -> bool:
        """Whether any timer is executing, or a late cancel is yet to be settled."""
        [(found,)] = self.query(
            "SELECT (SELECT count(*) FROM statichart_timers_timerjob WHERE state = 'executing') > 0"
            " OR EXISTS (SELECT 1 FROM statichart_timers_latecancel)"
        )
        return bool(found)

    def end_overruns(self, grace: float) -> None:  # noqa: B027
        """Disconnect the workers that are `grace` seconds past a timeout."""

    # Leases. A long function holds no lock, so its claim lasts only while its process renews it.

    @abstractmethod
    def lease(self, sweep: Sweep, owner: str) -> list[Row]:
        """Durably claim up to a batch of long functions. `superseded` is as after `claim`."""

    @abstractmethod
    def renew(self, owner: str, claims: list[Claim]) -> dict[int, str]:
        """Renew these. Return `"cancelled"` or `"lost"` by id, for those that have to end."""

    @abstractmethod
    def expired_leases(self) -> list[int]:
        """The tokens of the claims that nobody renews any more."""

    def name_connection(self, owner: str) -> None:  # noqa: B027
        """Mark this connection as the owner's, so that it is ended if the owner freezes."""

    def let_others_write(self, since: float) -> float:
        """Between the transactions of a long function. Return the next call's `since`."""
        return since
