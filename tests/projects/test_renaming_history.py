"""A chart's steps follow each rename, in both directions."""

import pytest
from django.utils import timezone

from statichart_timers.contrib.statemachine.models import StoredStep

pytestmark = pytest.mark.django_db(
    transaction=True,
    databases=["default", "other"],
    available_apps=["statichart_timers", "statichart_timers.contrib.statemachine"],
)
STEP = ("store.ticket:1", "take", "reopen open", "open Open open_2")
OTHER = ("store.tickets:1", *STEP[1:])


def stored():
    return list(
        StoredStep.objects.order_by("id").values_list("scope", "event", "exited", "entered")
    )


@pytest.mark.parametrize(
    ("operation", "renamed"),
    [
        ("RenameModel('Ticket', 'Case')", ("store.case:1", *STEP[1:])),
        ("RenameTimerHost('store.Ticket', 'store.Order')", ("store.order:1", *STEP[1:])),
        ("RenameTimerEvent('ticket', 'take', 'claim')", (STEP[0], "claim", *STEP[2:])),
        ("RenameChartState('ticket', 'open', 'new')", (*STEP[:2], "reopen new", "new Open open_2")),
    ],
)
def test_steps_follow_a_rename_though_the_row_has_no_timers(operation, renamed, project):
    project.migrate("store")
    now = timezone.now()
    for scope, event, exited, entered in STEP, OTHER:
        StoredStep.objects.create(
            scope=scope, event=event, exited=exited, entered=entered, at=now, expires_at=now
        )
    project.add(operation)
    project.migrate("store")
    assert stored() == [renamed, OTHER]
    project.migrate("store", "0001")
    assert stored() == [STEP, OTHER]
