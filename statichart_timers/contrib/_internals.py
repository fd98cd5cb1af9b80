"""The private parts of the app that the integrations may use. They import no others."""

from .._conf import BadSetting, config
from .._core.delivery import Skipped
from .._core.durations import parse_offset
from .._core.log import logger
from .._operating import renaming
from .._operating.formatting import printable
from .._operating.renaming import move_scopes
from .._operating.search import scope_starts_with
from .._payload import envelope, tagged_json
from .._payload.plain_values import plain_value
from .._store import store_for
from .._store.base import Arming
from .._worker.reporting import report_error
from .._worker.upkeep import pruners
from ..models import _tenancy as tenancy
from ..models._bulk import arm_each_once, new_arming
from ..models._handlers import call_handler, failure_handlers_of, handlers_of
from ..models._invocations import arm_invocation, invocation_scope
from ..models._scopes import manager_for, row_of, scope_maker
from ..models._timing import Timing, checked_at
from ..schedules._stored import anchored

__all__ = [
    "Arming",
    "BadSetting",
    "Skipped",
    "Timing",
    "anchored",
    "arm_each_once",
    "arm_invocation",
    "call_handler",
    "checked_at",
    "config",
    "envelope",
    "failure_handlers_of",
    "handlers_of",
    "invocation_scope",
    "logger",
    "manager_for",
    "move_scopes",
    "new_arming",
    "parse_offset",
    "plain_value",
    "printable",
    "pruners",
    "renaming",
    "report_error",
    "row_of",
    "scope_maker",
    "scope_starts_with",
    "store_for",
    "tagged_json",
    "tenancy",
]
