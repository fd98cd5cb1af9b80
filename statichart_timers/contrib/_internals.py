"""The private parts of the app that the integrations may use. They import no others."""

from .._conf import BadSetting, config
from .._core.delivery import Skipped
from .._core.durations import parse_offset
from .._core.log import logger
from .._operating.renaming import move_scopes
from .._operating.search import scope_starts_with
from .._payload import envelope, tagged_json
from .._payload.plain_values import plain_value
from .._worker.reporting import report_error
from ..models import _tenancy as tenancy
from ..models._handlers import call_handler, failure_handlers_of, handlers_of
from ..models._timing import Timing, checked_at
from ..schedules._stored import anchored

__all__ = [
    "BadSetting",
    "Skipped",
    "Timing",
    "anchored",
    "call_handler",
    "checked_at",
    "config",
    "envelope",
    "failure_handlers_of",
    "handlers_of",
    "logger",
    "move_scopes",
    "parse_offset",
    "plain_value",
    "report_error",
    "scope_starts_with",
    "tagged_json",
    "tenancy",
]
