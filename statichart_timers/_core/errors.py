"""The exceptions that host code can meet."""


class InvalidTimer(ValueError):
    """An argument is wrong or past a limit. The message starts with the argument's name."""


class CorruptPayload(Exception):
    """A stored payload is damaged. No retry can help, so its timer fails at once."""


class HiddenRow(Exception):
    """Nothing says whether the timers of a hidden row fire. The timer waits for `retry()`."""


class WorkerLost(Exception):
    """The worker died during the timer's last attempt. It is the `error` of `timer_failed`."""


class DeliveryTimeout(SystemExit, KeyboardInterrupt):
    """Raised inside a delivery that outlasts its timeout.

    It is a `SystemExit`, so that it gets past a handler's `except Exception`. It is also a
    `KeyboardInterrupt`, because psycopg before 3.3.6 cancels a running query for nothing else.
    """


class TimerCancelled(BaseException):
    """Raised by `save_checkpoint` in a long function whose timer has been cancelled.

    It gets past `except Exception`. The timer ends as `cancelled`, even if you catch it.
    """


class AttemptInterrupted(BaseException):
    """Ends a long function that is to go on in another process. It is no reason to clean up."""
