from ...models._changes import DISMISS
from .._command import ChangeCommand


class Command(ChangeCommand):
    help = "Give failed timers up, for good. They raise no alert, and are pruned after RETENTION."
    change = DISMISS
