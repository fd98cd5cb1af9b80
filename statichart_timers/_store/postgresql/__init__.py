"""Timers on PostgreSQL. The statements are routines, in the SQL file beside each module."""

from .firing import Firing
from .scheduling import Scheduling


class PostgreSQLStore(Scheduling, Firing):
    pass
