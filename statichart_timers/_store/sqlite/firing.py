"""Finding, claiming and ending attempts on SQLite."""

import json
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from django.core.files import locks

from ..._core.durations import whole_milliseconds
from ..._core.limits import MAX_CALLER_ORDINAL
from ..._core.states import COMMITTED, FINISHED, PENDING, READY
from .. import clock
from ..base import (
    SAVEPOINT,
    AttemptResult,
    Claim,
    ClaimLost,
    FollowUp,
    Lane,
    NewTimer,
    Row,
    Sweep,
    TimerFilter,
    Upcoming,
    limit_of,
)
from .limits import Limits
from .rows import JOBS, as_text, from_text

_READY = f"{JOBS} INDEXED BY statichart_timers_ready WHERE state IN {READY}"
# SQLite seeks for `>=` alone.
_NEXT_LANE = f"""
    SELECT queue, delivery, runner, rank FROM {_READY}
        AND (queue, delivery, runner, rank) >= (%s, %s, %s, %s + 1)
    ORDER BY queue, delivery, runner, rank LIMIT 1
"""
_MAY_START = """run_at <= %(until)s AND (wait_until IS NULL OR wait_until <= %(now)s)
    AND event NOT IN (SELECT value FROM json_each(%(skip_events)s))"""
_NEXT_FREE = f"""
    SELECT CAST(run_at AS text), id, scope, send_id, event, timeout FROM {_READY}
        AND queue = %(queue)s AND delivery = %(delivery)s AND runner = %(runner)s
        AND rank = %(rank)s AND (run_at, id) >= (%(run_at)s, %(id)s) AND {_MAY_START}
        AND scope NOT IN (SELECT value FROM json_each(%(passed)s))
        AND (%(scopes)s IS NULL OR scope IN (SELECT value FROM json_each(%(scopes)s)))
        AND (scope, iif(runner = '', '', send_id)) NOT IN (
            SELECT scope, iif(runner = '', '', send_id) FROM {JOBS} WHERE state = 'executing')
    ORDER BY run_at, id LIMIT 1
"""
_HEAD = f"""
    SELECT {_MAY_START}, delivery, id, event, timeout,
        delivery = %(delivery)s AND (state = 'scheduled' OR attempted_at IS NULL)
    FROM {JOBS} INDEXED BY statichart_timers_pending
    WHERE scope = %(scope)s AND queue = %(queue)s AND state IN {PENDING} AND state <> 'suspended'
        AND runner = ''
    ORDER BY run_at, id LIMIT 1
"""

# A writer that waits for SQLite's lock looks again every 100 ms, and can miss the short gaps
# between deliveries for ever. So a long spell of firing ends with a gap that it cannot miss.
_LONG_SPELL = 0.4
_GAP = 0.11


class _Head(NamedTuple):
    """The first pending timer of a scope."""

    found_at: tuple[str, int]  # where the sweep was when it met the scope
    id: int
    event: str
    timeout: float | None
    may_batch: bool


class Firing(Limits):
    # Whoever is `firing` knows that nobody else is, so any executing timer is an orphan.
    orphan_after = timedelta(0)

    @contextmanager
    def firing(self) -> Iterator[bool]:
        """One process fires at a time: the one that holds a lock on a file beside the database."""
        if self.in_outer_transaction or not (path := self._path()):
            yield True
            return
        with open(f"{path}-timers", "ab") as lock_file:
            if not locks.lock(lock_file, locks.LOCK_EX | locks.LOCK_NB):
                yield False
                return
            began = time.monotonic()
            try:
                yield True
                self.let_others_write(began)
            finally:
                locks.unlock(lock_file)

    def let_others_write(self, since: float) -> float:
        if time.monotonic() - since <= _LONG_SPELL:
            return since
        time.sleep(_GAP)
        return time.monotonic()

    def upcoming(
        self, timer_filter: TimerFilter, within: float, again_in: float | None = None
    ) -> list[Upcoming]:
        now, found, lane = self.now(), [], Lane("", "", "", 0)
        while following := self.query(_NEXT_LANE, lane):
            lane = Lane(*following[0])
            wait, queues = timer_filter.wait_for(lane.delivery), timer_filter.queues
            if wait is None or (queues is not None and lane.queue not in queues):
                continue
            room, room_at = self.room(lane.delivery, now)
            if room < 1 and (room_at is None or room_at > now + timedelta(seconds=within)):
                continue
            sweep = Sweep(timer_filter, lane, ("", 0))
            if timer_filter.newer_than is not None:
                sweep.position = as_text(now - timedelta(seconds=wait + timer_filter.newer_than)), 0
            if head := next(self._free_heads(sweep, now, now + timedelta(seconds=within)), None):
                start = from_text(head.found_at[0]) + timedelta(seconds=wait)
                seconds = (max(start, room_at or start) - now).total_seconds()
                found.append(Upcoming(lane, seconds, head.found_at))
        return found

    def claim(self, sweep: Sweep) -> list[Row]:
        now = self.now()
        heads = self._free_heads(sweep, now, until=min(now, sweep.due_by or now))
        room = min(sweep.batch_size, self.room(sweep.lane.delivery, now)[0])
        first = next(heads, None) if room > 0 else None
        if first is None:
            # Commit the delivery before this one now, so that a refused commit is blamed on it.
            self._commit()
            sweep.ran_dry = True
            return []
        sweep.position = first.found_at

        def joins(head: _Head) -> bool:
            is_alike = head.timeout == first.timeout and head.event not in sweep.unbatched_events
            return head.may_batch and is_alike

        more = room - 1 if joins(first) else 0
        # The look ahead is bounded, since the lane may hold a backlog that cannot join.
        others = islice(filter(joins, islice(heads, 4 * (more + 1))), more)
        ids = [first.id, *(head.id for head in others)]
        self._mark_executing(sweep, ids, now, in_batch=len(ids) > 1)
        self._commit()
        self.execute(f"SAVEPOINT {SAVEPOINT}")
        return self._claimed(ids)

    def lease(self, sweep: Sweep, owner: str) -> list[Row]:
        with self._atomic():
            now = self.now()
            room = max(0, min(sweep.batch_size, self.room(sweep.lane.delivery, now)[0]))
            heads = self._free_heads(sweep, now, until=min(now, sweep.due_by or now))
            if ids := [head.id for head in islice(heads, room)]:
                self._mark_executing(sweep, ids, now, in_batch=False)
            return self._claimed(ids)

    def record(
        self, endings: list[tuple[Claim, AttemptResult]], gives_way: bool = False
    ) -> list[Row]:
        with self._atomic():
            now = self.now()
            return [self._record(claim, result, now) for claim, result in endings]

    def _record(self, claim: Claim, result: AttemptResult, now: datetime) -> Row:
        job = self._row(claim.job_id)
        if job is None or (job["state"], job["claim"]) != ("executing", claim.token):
            raise ClaimLost  # the fence
        committed = result.state in COMMITTED
        can_be_cancelled = not committed or result.follow_up
        if can_be_cancelled and self.cancel_requested(claim.job_id, claim.chain_id):
            state = result.state if committed else "cancelled"
            result = result._replace(state=state, delay_ms=None, dismiss=False, follow_up=None)
        if result.state in READY and _was_suspended_meanwhile(job):
            result = result._replace(state="suspended")
        changes = {
            "state": result.state,
            "attempts": job["attempts"] - result.refund,
            "run_at": _after(now, result.delay_ms) or job["run_at"],
            "wait_until": _after(now, result.wait_ms),
            "finished_at": clock.for_host(now) if result.state in FINISHED else None,
            "discard_status": result.discard_status,
            "last_error": result.error or job["last_error"],
            "resumed_at": job["resumed_at"],
            "stored_result": result.returned or job["stored_result"],
            "runner": job["runner"] if result.runner is None else result.runner,
            "losses": job["losses"] + result.was_lost,
        }
        if result.dismiss:
            changes.update(dismissed_at=clock.for_host(now), superseded=True)
        chain_id = None if result.follow_up else job["chain_id"]
        self._update(claim.job_id, claim=None, chain_id=chain_id, **changes)
        if result.dismiss:
            job["runner"] = ""  # a failure step is atomic
        follow_up_id = result.follow_up and self._insert_follow_up(job, result.follow_up, now)
        return {**changes, "follow_up_id": follow_up_id}

    def _commit(self) -> None:
        if not self.in_outer_transaction:
            self.execute("COMMIT")
            self.execute("BEGIN IMMEDIATE")

    def _insert_follow_up(self, job: Row, follow_up: FollowUp, now: datetime) -> int:
        due_at = follow_up.due_at or now
        timer = NewTimer(*(job[column] for column in NewTimer._fields))._replace(
            ordinal=0, delay_ms=max(0, whole_milliseconds(due_at - now))
        )
        job_id = self._insert(timer, now, due_at)
        suspended = _was_suspended_meanwhile(job)
        self._update(
            job_id,
            ordinal=-MAX_CALLER_ORDINAL - job_id,  # for the reason in statichart_timers_record
            extras=json.dumps(follow_up.extras),
            chain_id=job["chain_id"] or job["id"],
            state="suspended" if suspended else "scheduled",
            suspended_at=job["suspended_at"] if suspended else None,
        )
        return job_id

    def _free_heads(self, sweep: Sweep, now: datetime, until: datetime) -> Iterator[_Head]:
        """Walk the lane's timers, and give the head of each scope that is free."""
        allowed, passed, seen = sweep.timer_filter, list(sweep.resting), set[object]()
        wait = allowed.wait_for(sweep.lane.delivery) or 0
        search = {
            **sweep.lane._asdict(),
            "now": as_text(now),
            "until": as_text(until - timedelta(seconds=wait)),
            "scopes": None if allowed.scopes is None else json.dumps(list(allowed.scopes)),
            "skip_events": json.dumps(list(allowed.skip_events)),
        }
        run_at, job_id = sweep.position
        while free := self.query(
            _NEXT_FREE, {**search, "run_at": run_at, "id": job_id, "passed": json.dumps(passed)}
        ):
            [(run_at, seen_id, scope, send_id, *columns)] = free
            job_id = seen_id + 1
            if sweep.lane.runner:  # a long function is outside its scope's order
                if (scope, send_id) not in seen:
                    seen.add((scope, send_id))
                    yield _Head((run_at, seen_id), seen_id, columns[0], columns[1], False)
                continue
            if scope in seen:
                passed.append(scope)  # only now, because each query reads the whole list
                continue
            seen.add(scope)
            for may_start, delivery, *columns in self.query(_HEAD, {**search, "scope": scope}):
                if may_start and (
                    delivery == sweep.lane.delivery or self._is_open(sweep, delivery)
                ):
                    yield _Head((run_at, seen_id), *columns)

    def _is_open(self, sweep: Sweep, delivery: str) -> bool:
        """Whether this sweep may take a head of another delivery."""
        is_closed = limit_of(sweep.lane.delivery) or delivery in sweep.timer_filter.closed()
        return not is_closed and not self.is_paused(delivery)

    def _mark_executing(self, sweep: Sweep, ids: list[int], now: datetime, in_batch: bool) -> None:
        self.execute(
            f"UPDATE {JOBS} SET state = 'executing', claim = %s, attempted_at = %s, in_batch = %s, "
            "attempts = attempts + 1, wait_until = NULL "
            "WHERE id IN (SELECT value FROM json_each(%s))",
            [secrets.randbits(63), as_text(now), in_batch, json.dumps(ids)],
        )
        self.note_starts(sweep.lane.delivery, len(ids), now)

    def _claimed(self, ids: list[int]) -> list[Row]:
        return [
            {**job, "superseded": self.cancel_requested(job["id"], job["chain_id"])}
            for job in map(self._row, ids)
            if job
        ]


def _was_suspended_meanwhile(executing: Row) -> bool:
    return executing["chain_id"] is not None and executing["suspended_at"] is not None


def _after(now: datetime, milliseconds: int | None) -> datetime | None:
    if milliseconds is None:
        return None
    return clock.for_host(now + timedelta(milliseconds=milliseconds))
