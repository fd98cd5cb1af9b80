"""What the interpreter asks of a datamodel, and the null datamodel (appendix B.1)."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from .._errors import ContentError
from .chart import Expr
from .machine import Event

SCXML_PROCESSOR = "http://www.w3.org/TR/scxml/#SCXMLEventProcessor"
IN_PREDICATE = re.compile(r"""\s*In\(\s*(['"]?)([^\s'"()]+)\1\s*\)\s*""")


class Datamodel:
    """By itself it is the null datamodel, which has `In()` and nothing else.

    A `source` is an `Expr`, or a value that stands for itself.
    """

    #: SCXML's `_event`.
    event: Event | None = None

    def attach(self, interpreter: Any) -> None:
        self._interpreter = interpreter

    def is_true(self, cond: Expr) -> bool:
        if not (match := IN_PREDICATE.fullmatch(cond)):
            raise _missing(cond)
        return bool(self._interpreter.is_in(match[2]))

    def value(self, source: Any) -> Any:
        """A copy that shares nothing with the variables."""
        if isinstance(source, Expr) and source:
            raise _missing(source)
        return None if isinstance(source, Expr) else source

    def describe(self, expr: Expr) -> str:
        """For `<log>`."""
        return expr

    def declare(self, name: str, source: Any) -> None:
        """Create a variable. It is there, with no value, even if this raises."""
        raise _missing(name)

    def assign(self, location: str, source: Any) -> None:
        raise _missing(location)

    def foreach(self, array: Expr, item: str, index: str | None) -> Iterator[None]:
        """Go through a copy of the array, and yield each time that the variables are set."""
        raise _missing(array)

    def run_script(self, script: str) -> None:
        raise _missing("<script>")

    def run_global_script(self, script: str) -> None:
        self.run_script(script)

    def finish_set_up(self) -> None:
        """The `<data>` items and the top-level scripts are done."""

    def lacks(self, name: str) -> bool:
        """Whether `declare` has yet to create this variable."""
        return False

    def begin_step(self) -> None:
        """Limits count from here."""

    def variables(self) -> dict[str, Any]:
        """What is to be stored."""
        return {}

    def restore(self, variables: Mapping[str, Any]) -> None:
        """Take what `variables` gave in the last step."""


def _missing(text: str) -> ContentError:
    return ContentError(f"{text!r} needs a datamodel. The null datamodel has only In().")
