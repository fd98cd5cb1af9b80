"""As `_internals`, for the admin. Importing this needs `django.contrib.admin` to be installed."""

from ..admin._cells import row as timer_row
from ..admin._context import STYLES, admin_context
from ..admin._host import may_see_timers, timer_cards, visible_timers
from ..admin._queries import MOST, Tally, of_scope
from ..admin._rows import HostPages, RowLink, link_to_row, row_url

__all__ = [
    "MOST",
    "STYLES",
    "HostPages",
    "RowLink",
    "Tally",
    "admin_context",
    "link_to_row",
    "may_see_timers",
    "of_scope",
    "row_url",
    "timer_cards",
    "timer_row",
    "visible_timers",
]
