from ...models._changes import RETRY
from .._command import ChangeCommand


class Command(ChangeCommand):
    help = "Give failed timers a new set of attempts, starting now."
    change = RETRY
