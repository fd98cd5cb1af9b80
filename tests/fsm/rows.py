"""What the database says of a row, whatever an instance remembers."""

from contextlib import contextmanager

from django.db.models import QuerySet


def stored(row):
    return type(row)._base_manager.using(row._state.db).get(pk=row.pk)


def pending(row):
    return {job.event: job.due_at for job in row.timers.all().pending()}


def outcomes(jobs):
    return [(job.event, job.discard_status or job.state) for job in jobs]


@contextmanager
def receiving(signal, function, sender):
    signal.connect(function, sender=sender)
    try:
        yield
    finally:
        signal.disconnect(function, sender=sender)


def insert_unseen(model, rows, database="default"):
    """As raw SQL or a migration does it, so that nothing is armed."""
    return QuerySet.bulk_create.__wrapped__(model.objects.using(database), rows)


def update_unseen(model, **values):
    return QuerySet.update.__wrapped__(model.objects.all(), **values)
