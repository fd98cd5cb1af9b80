"""The exceptions that host code can meet."""


class InvalidTimer(ValueError):
    """An argument is wrong or past a limit. The message starts with the field's name."""


class CorruptPayload(Exception):
    """A stored payload is damaged. No retry can help, so its timer fails at once."""


class WorkerLost(Exception):
    """The `error` of `timer_failed` when the last attempt died with its worker."""


class DeliveryTimeout(SystemExit):
    """Raised inside a delivery that outlasts its timeout.

    It is a `SystemExit` because psycopg cancels a running query for that, and because it has to
    get past a handler's `except Exception`.
    """
