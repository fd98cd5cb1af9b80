from .._change import ChangeCommand


class Command(ChangeCommand):
    help = "Cancel pending timers, for good. An executing one runs on, but is not tried again."
    mutator = "cancel_pending"
    participle = "cancelled"
