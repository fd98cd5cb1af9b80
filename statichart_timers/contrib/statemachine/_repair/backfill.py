"""Mending many rows: `timers_backfill`, and the end of a `migrate` that has moved some."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from django.db import DatabaseError, router

from statichart_timers.models import TimerJob

from .search import stuck_rows, without_children

EVENT = "invoke"


@dataclass
class Counts:
    """Its fields are those of a timed transition's backfill, whose table it shares."""

    armed: int = 0
    due_at_once: int = 0
    had_timer: int = 0
    no_deadline: int = 0
    refused: int = 0


class Backfill:
    """Starts what a model's active states lack, and stops what they no longer invoke.

    What has failed or was cancelled is left to `chart_retry`. Each row has its own transaction.
    """

    def __init__(
        self,
        model: Any,
        events: Collection[str],
        *,
        timers_database: str,
        since_field: str | None,
        dry_run: bool,
        on_refusal: Callable[[str], None],
    ) -> None:
        self.model, self.counts = model, {EVENT: Counts()}
        self._dry_run, self._on_refusal = dry_run, on_refusal
        usual = timers_database == router.db_for_write(TimerJob)
        rows = model._base_manager.using(router.db_for_write(model) if usual else timers_database)
        self.rows = without_children(rows.filter(chart_status="active"))

    @staticmethod
    def events_of(model: Any) -> list[str]:
        return [EVENT]

    def run(self, chunk_size: int, advance: Callable[[int], None]) -> None:
        counts = self.counts[EVENT]
        for row, reasons in stuck_rows(self.rows):
            if lacking := sum(each.reason != "stopped" for each in reasons):
                if self._dry_run or self._mend(row):
                    counts.armed += lacking
                else:
                    counts.refused += lacking
            advance(1)

    def _mend(self, row: Any) -> bool:
        try:
            self.rows.get(pk=row.pk)._chart_mend(None, retries=False)
        except self.model.DoesNotExist:  # it has ended meanwhile
            pass
        except DatabaseError:
            raise
        except Exception as error:  # from the chart's callbacks too
            self._on_refusal(f"{row.timer_scope} was not mended: {type(error).__name__}: {error}")
            return False
        return True
