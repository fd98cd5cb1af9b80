from ...models._changes import SUSPEND
from .._command import ChangeCommand


class Command(ChangeCommand):
    help = "Keep pending timers from firing until timers_resume. New ones fire as usual."
    change = SUSPEND
