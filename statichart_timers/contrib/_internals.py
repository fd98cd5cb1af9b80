"""The private parts of the app that the integrations may use. They import no others."""

from .._conf import config
from .._core.batches import batches
from .._core.delivery import RowIsLocked, Skipped, SnoozeKeepingWrites, as_answer
from .._core.durations import parse_offset
from .._core.errors import HiddenRow
from .._core.limits import MAX_PAYLOAD_BYTES, MAX_PAYLOAD_DEPTH
from .._core.log import logger
from .._core.overrides import is_overridden
from .._functions import find as find_function
from .._functions import find_or_none as find_function_or_none
from .._kinds import Call, FunctionKind, HandlerKind, Kind, refusal, register_kind
from .._kinds.rows import hand_to_locked_row
from .._operating import renaming
from .._operating.chunks import in_chunks
from .._operating.error_states import note_error_state
from .._operating.errors import as_stored as stored_error
from .._operating.findings import MOST_ROWS, Findings, Group, HostCheck
from .._operating.formatting import (
    error_summary,
    exact_span,
    from_now,
    local_time,
    message_first,
    printable,
    short_name,
    span,
)
from .._operating.renaming import RenameRefused, move_scopes
from .._operating.times import offset as timer_offset
from .._payload import envelope, tagged_json
from .._payload.plain_values import plain_value
from .._store import clock, store_for
from .._store.base import Arming, NewTimer
from .._store.statements import only_reading
from .._worker.backends import as_current
from .._worker.reporting import report_error
from .._worker.upkeep import pruners
from ..models import _tenancy as tenancy
from ..models._arguments import new_timer, timer_to_arm
from ..models._bulk import arm_each, new_arming
from ..models._extras import DURABLE
from ..models._fields import DatabaseNow, IndexedScope
from ..models._handlers import handlers_of
from ..models._hidden import status_of
from ..models._late_cancel import LateCancel
from ..models._marks import Mark
from ..models._scopes import (
    locate,
    manager_for,
    model_of,
    of_rows,
    row_of,
    rows_of,
    scope_maker,
    scope_of_pk,
    scope_starts_with,
)
from ..models._timing import Timing, checked_at
from ..schedules._stored import anchored

__all__ = [
    "DURABLE",
    "MAX_PAYLOAD_BYTES",
    "MAX_PAYLOAD_DEPTH",
    "MOST_ROWS",
    "Arming",
    "Call",
    "DatabaseNow",
    "Findings",
    "FunctionKind",
    "Group",
    "HandlerKind",
    "HiddenRow",
    "HostCheck",
    "IndexedScope",
    "Kind",
    "LateCancel",
    "Mark",
    "NewTimer",
    "RenameRefused",
    "RowIsLocked",
    "Skipped",
    "SnoozeKeepingWrites",
    "Timing",
    "anchored",
    "arm_each",
    "as_answer",
    "as_current",
    "batches",
    "checked_at",
    "clock",
    "config",
    "envelope",
    "error_summary",
    "exact_span",
    "find_function",
    "find_function_or_none",
    "from_now",
    "hand_to_locked_row",
    "handlers_of",
    "in_chunks",
    "is_overridden",
    "local_time",
    "locate",
    "logger",
    "manager_for",
    "message_first",
    "model_of",
    "move_scopes",
    "new_arming",
    "new_timer",
    "note_error_state",
    "of_rows",
    "only_reading",
    "parse_offset",
    "plain_value",
    "printable",
    "pruners",
    "refusal",
    "register_kind",
    "renaming",
    "report_error",
    "row_of",
    "rows_of",
    "scope_maker",
    "scope_of_pk",
    "scope_starts_with",
    "short_name",
    "span",
    "status_of",
    "store_for",
    "stored_error",
    "tagged_json",
    "tenancy",
    "timer_offset",
    "timer_to_arm",
]
