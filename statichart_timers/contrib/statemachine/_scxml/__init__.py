"""An SCXML file as a chart class that many machines can share.

python-statemachine's own loader changes the working directory, reads only seconds and
milliseconds, loses the document's order, and keeps a session's variables on the class. So its parts
are put together here instead.
"""

from ._chart import ScxmlChart
from ._document import InlineChart
from ._engine import ScxmlEngine
from ._invoke import no_such_entry
from ._load import load_scxml

__all__ = ["InlineChart", "ScxmlChart", "ScxmlEngine", "load_scxml", "no_such_entry"]
