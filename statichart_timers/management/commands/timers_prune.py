from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.db import transaction
from django.db.models import Q

from ..._conf import config
from ..._core.batches import batches
from ..._core.durations import parse_duration
from ..._core.states import PRUNABLE
from ..._operating.changes import BATCH
from ..._operating.figures import counted_as
from ..._operating.formatting import local_time
from ..._store import store_for
from ..._worker.deleted_rows import DeletedRows
from ...models import TimerQuerySet
from .. import _filters
from .._command import TimersCommand
from .._output import timers_in_words


class Command(TimersCommand):
    help = (
        "Delete delivered, discarded, cancelled and dismissed timers that are past RETENTION, as a "
        "cluster does by itself. Other timers are never deleted."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        _filters.add_filters(parser)
        _filters.add_safeguards(parser)
        parser.add_argument(
            "--older-than",
            metavar="DURATION",
            help="Use this age, such as 30d, in place of RETENTION. It counts as a filter. "
            "A replay of a pruned schedule() is stored and fired again.",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        age = _age(options)
        before = store_for(self.database).now() - age
        expired = _filters.selected(self.database, options).filter(
            Q(state__in=PRUNABLE, finished_at__lte=before)
            | Q(counted_as("dismissed"), dismissed_at__lte=before)
        )
        if options["dry_run"]:
            count, verb = expired.count(), "Dry run: would delete"
        else:
            count, verb = 0, "Deleted"
            batches = _delete(expired) if _filters.is_filtered(options) else self._prune(age)
            with self.progress("Deleted", expired.count()) as advance:
                for deleted in batches:
                    count += deleted
                    advance(deleted)
        self.report(
            {"dry_run": options["dry_run"], "deleted": count, "finished_by": before},
            f"{verb} {timers_in_words(count)} that had finished by {local_time(before)}.",
        )

    def _prune(self, age: timedelta) -> Iterator[int]:
        deleted = BATCH
        while deleted == BATCH:
            deleted = store_for(self.database).prune(age, BATCH)
            yield deleted
        deleted_rows = DeletedRows(self.database)
        for step in deleted_rows.cancel_suspended, deleted_rows.drop_marks:
            while step():
                pass


def _age(options: dict[str, Any]) -> timedelta:
    if options["older_than"] is not None:
        return parse_duration(options["older_than"], field="--older-than")
    if (retention := config().retention) is None:
        raise CommandError("RETENTION is None, which keeps every timer. Give --older-than 30d.")
    _filters.require_filter(options, "--older-than 30d")
    return retention


def _delete(expired: TimerQuerySet) -> Iterator[int]:
    """The store's own pruning knows no filter."""
    for ids in batches(expired.values_list("pk", flat=True), BATCH):
        with transaction.atomic(expired.db):
            store_for(expired.db).leave_marks(ids)
            deleted, _ = expired.filter(pk__in=ids).delete()
        yield deleted
