"""The one logger of the app."""

import logging

logger = logging.getLogger("statichart_timers")
