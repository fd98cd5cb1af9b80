"""A timer for a `@timer_function`. Its event is the function's name."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from asgiref.sync import sync_to_async
from django.db.models import Model
from django.utils.translation import gettext

from .._conf import config
from .._core.delivery import Answer, as_answer
from .._core.effects import SendDelayed, fired_event
from .._core.log import logger
from .._core.retry import Failure, Retry
from .._core.states import IN_TRANSACTION
from .._functions import find, find_or_none
from .._operating.findings import Findings, Group
from .._operating.formatting import short_name
from .._payload import envelope
from .._worker.current import current_timer
from ..models import TimerJob
from ..models._handlers import call_handler
from ..models._scopes import key_of_scope, row_of
from .base import Kind, register_kind
from .rows import hand_over, hand_to_locked_row, refusal
from .unlocked import refuse_stale_saves


class Call(NamedTuple):
    """A function with its arguments, ready to be called with no row locked."""

    function: Callable[[], Any]
    #: Gets what it returned. Its writes commit with the timer's result.
    then: Callable[[object], object] | None = None

    def answer(self, returned: object) -> Answer:
        job = current_timer()
        if self.then and job and job._long_attempt:
            job._long_attempt.before_record = partial(self.then, returned)
        elif self.then:
            self.then(returned)
        return _kept(returned)


@register_kind
class FunctionKind(Kind):
    name = "function"

    def runner(self, job: TimerJob) -> str:
        function = find_or_none(job.event)
        if function is None:
            return job.runner  # its delivery reports why
        return IN_TRANSACTION if job.failure else function._runner

    def joins_batches(self, scope: str) -> bool:
        return True

    def deliver(
        self, scope: str, effect: SendDelayed, failure: Failure | None, database: str
    ) -> Answer:
        function, event = find(effect.event), fired_event(scope, effect)
        if not (function.atomic or failure):
            return self.call_unlocked(scope, effect, database)

        def call(target: object) -> object:
            if failure:
                return call_handler(function._require_on_failure(), target, event, failure)
            return _kept(call_handler(function, target, event))

        if (key := key_of_scope(function.name, scope)) is not None:
            return hand_over(key, call)
        return hand_to_locked_row(row_of(scope, database), database, call, function.hidden_rows)

    async def adeliver(self, scope: str, effect: SendDelayed, database: str) -> Answer:
        if self.row_scope(scope, effect.event) is None:
            call = self.prepare(scope, effect, database)  # which then makes no query
        else:
            call = await sync_to_async(self.prepare)(scope, effect, database)
        return call.answer(await call.function()) if isinstance(call, Call) else call

    def call_unlocked(self, scope: str, effect: SendDelayed, database: str) -> Answer:
        call = self.prepare(scope, effect, database)
        return call.answer(call_handler(call.function)) if isinstance(call, Call) else call

    def prepare(self, scope: str, effect: SendDelayed, database: str) -> Call | Answer:
        """Load the target without a lock. Return the call, or why there is to be none."""
        function = find(effect.event)
        key = key_of_scope(function.name, scope)
        target = row_of(scope, database).first() if key is None else key
        if refused := refusal(target, function.hidden_rows):
            return refused
        if isinstance(target, Model):
            refuse_stale_saves(target)
        return Call(partial(function, target, fired_event(scope, effect)))

    def get_retry(self, scope: str, event: str) -> Retry | None:
        function = find_or_none(event)
        return function.retry if function else None

    def has_failure_step(self, scope: str, event: str) -> bool:
        function = find_or_none(event)
        return bool(function and function._on_failure)

    def row_scope(self, scope: str, event: str) -> str | None:
        return scope if key_of_scope(event, scope) is None else None

    def title(self, job: TimerJob) -> str:
        return short_name(job.event)

    def describe(self, job: TimerJob) -> list[tuple[str, object]]:
        key = key_of_scope(job.event, job.scope)
        return [(gettext("function"), job.event), *([(gettext("key"), key)] if key else [])]

    def check(self, group: Group, model: Any, findings: Findings) -> None:
        try:
            find(group.event)
        except Exception as error:  # importing its module may raise anything
            findings.add_group("no_function", group, name=group.event, error=error)
        else:
            if group.is_failure_step and not self.has_failure_step(group.example, group.event):
                findings.add_group("no_failure_handler", group, name=group.event)


def _kept(returned: object) -> Answer:
    """Keep it as the timer's result. The function has run, so no value may fail the attempt."""
    job, answer = current_timer(), as_answer(returned)
    if job and returned is not None and not isinstance(returned, Answer):
        try:
            job.stored_result = envelope.pack_value("result", returned, config().codec)
        except Exception as error:
            logger.info("What %s returned is not kept as its result: %s", job, error)
    return answer
