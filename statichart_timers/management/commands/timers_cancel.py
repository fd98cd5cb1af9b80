from ...models._changes import CANCEL
from .._command import ChangeCommand


class Command(ChangeCommand):
    help = "Cancel pending timers, for good. An executing one runs on, but is not tried again."
    change = CANCEL
