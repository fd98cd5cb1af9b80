"""Timers on SQLite. Its single writer settles every race that PostgreSQL needs locks for.

Instants are stored as UTC text. States are written into the statements, since SQLite uses a
partial index only when a statement repeats its condition to the letter.
"""

from .firing import Firing
from .leases import Leases
from .scheduling import Scheduling


class SQLiteStore(Scheduling, Firing, Leases):
    pass
