"""How a task is kept in a timer. This is a stored format.

| column          | holds                                                                        |
|-----------------|------------------------------------------------------------------------------|
| `scope`         | `task:` and the result's id.                                               |
| `event`         | the task's dotted path                                                       |
| `send_id`       | `task:` and the alias of its entry in `TASKS`                                |
| `rank`          | its priority plus `RANK_OFFSET`                                              |
| `payload`       | as its `data`: `"v": 1`, `args`, `kwargs`, `queue_name` and `run_after`      |
| `stored_result` | what it returned, and then `[1, ...]` with the fields of each `Attempt`      |
"""

import json
import os
import socket
import sys
import traceback
from datetime import datetime
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from django.core.exceptions import ImproperlyConfigured

from .._conf import config
from .._core.errors import TimerCancelled, WorkerLost
from .._core.states import FINISHED
from .._functions import try_import
from .._payload import envelope
from . import framework

if TYPE_CHECKING:
    from ..models import TimerJob

VERSION = 1
PREFIX = "task:"
RANK_OFFSET = 101
#: Nothing is written when an attempt starts, so only its end can name its worker.
UNKNOWN_WORKER = "unknown"

_ATTEMPTS_KEPT = 20  # the first, and the latest
_LONGEST_TRACEBACK = 8000


class Attempt(NamedTuple):
    number: int
    claim: int | None
    began: datetime
    worker: str
    error: tuple[str, str] | None  # the dotted path of its class, and its traceback


def as_json(value: object) -> Any:
    """What it would be after a round trip through any other backend."""
    return json.loads(json.dumps(framework.normalize_json(value)))


def find_task(path: str) -> Any:
    """Only what `@task` has made is ever returned."""
    if not framework.IS_INSTALLED:
        raise ImproperlyConfigured("On Django 5.2, a task needs statichart-timers[tasks].")
    module = path
    while (module := module.rpartition(".")[0]) and not try_import(module):
        pass
    try:
        found = attrgetter(path.removeprefix(f"{module}."))(sys.modules[module])
    except (AttributeError, KeyError):
        found = None
    if not isinstance(found, framework.base.Task):
        raise LookupError(
            f"There is no @task {path!r}. A worker has to be able to import it by that path. If "
            "it has moved, import it into its old module until its timers have gone."
        )
    return found


def alias_of(job: "TimerJob") -> str:
    return str(job.send_id).removeprefix(PREFIX)


def id_of(job: "TimerJob") -> str:
    return str(job.scope).rpartition(":")[2]


def this_worker() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def after_attempt(job: "TimerJob", value: object, error: BaseException | None = None) -> bytes:
    """The `stored_result`, once the running attempt has returned `value` or raised `error`."""
    worker = UNKNOWN_WORKER if isinstance(error, WorkerLost) else this_worker()
    first, *later = _with_running(job, _read(job)[1], worker, error)
    attempts = [VERSION, *map(tuple, [first, *later[1 - _ATTEMPTS_KEPT :]])]
    return envelope.pack(value, attempts, config().codec)


def task_result(job: "TimerJob", worker: str = UNKNOWN_WORKER) -> Any:
    """`worker` is the one that is running it, if it is executing."""
    base, data = framework.base, job.effect.data
    _require_known(data["v"])
    task = find_task(job.event)
    chosen = {
        "priority": job.rank - RANK_OFFSET,
        "queue_name": data["queue_name"],
        "run_after": data["run_after"],
        "backend": alias_of(job),
    }
    if any(getattr(task, name) != value for name, value in chosen.items()):
        task = task.using(**chosen)
    value, attempts = _read(job)
    if job.state == "executing":
        attempts = _with_running(job, attempts, worker)
    errors = [each.error for each in attempts if each.error]
    if job.state in ("cancelled", "discarded"):
        reason = f"The task was {job.state}. {job.discard_status}".strip()
        errors.append(_described(TimerCancelled(reason)))
    workers = {each.number: each.worker for each in attempts}
    result: Any = base.TaskResult(
        task=task,
        id=id_of(job),
        status=base.TaskResultStatus(_status(job.state)),
        enqueued_at=job.created_at,
        started_at=attempts[0].began if attempts else None,
        last_attempted_at=attempts[-1].began if attempts else None,
        finished_at=job.finished_at,
        args=data["args"],
        kwargs=data["kwargs"],
        backend=alias_of(job),
        errors=[base.TaskError(exception_class_path=path, traceback=text) for path, text in errors],
        worker_ids=[workers.get(n + 1, UNKNOWN_WORKER) for n in range(max(workers, default=0))],
    )
    object.__setattr__(result, "_return_value", value)
    return result


def _status(state: str) -> str:
    if state in FINISHED:
        return "SUCCESSFUL" if state == "delivered" else "FAILED"
    return "RUNNING" if state == "executing" else "READY"


def _read(job: "TimerJob") -> tuple[Any, list[Attempt]]:
    if job.stored_result is None:
        return None, []
    value, (version, *attempts) = envelope.unpack(bytes(job.stored_result), config().codec)
    _require_known(version)
    return value, list(map(Attempt._make, attempts))


def _with_running(
    job: "TimerJob", attempts: list[Attempt], worker: str, error: BaseException | None = None
) -> list[Attempt]:
    # An attempt that has returned is noted a second time if its commit is refused.
    earlier = [each for each in attempts if each.claim != job.claim]
    number = earlier[-1].number + 1 if earlier else 1
    described = None if error is None else _described(error)
    return [
        *earlier,
        Attempt(number, job.claim, job.attempted_at, worker, described),
    ]


def _described(error: BaseException) -> tuple[str, str]:
    kind = type(error)
    is_ours = kind.__module__ == WorkerLost.__module__  # then store the public path
    path = f"{'statichart_timers' if is_ours else kind.__module__}.{kind.__qualname__}"
    return path, "".join(traceback.format_exception(error))[-_LONGEST_TRACEBACK:]


def _require_known(version: object) -> None:
    if version != VERSION:
        raise ImproperlyConfigured(
            f"The task has format version {version!r}. Upgrade statichart_timers here."
        )
