"""From a `StateChart` class or an SCXML file to a `Chart`, or to a `ChartError` with the cause."""

from os import PathLike
from pathlib import Path
from typing import Any

from statemachine import StateChart

from .._errors import ChartError
from .._interpreter.chart import Chart
from .._interpreter.machine import Document
from .classes import read_class
from .scxml import read_scxml

ChartSource = type[StateChart[Any]] | PathLike[str] | str | Document


def read_chart(source: object, trusted: bool) -> Chart:
    """It is read once. A file is read again when it has changed."""
    if isinstance(source, PathLike | str):
        source = Document(Path(source))
    if isinstance(source, Document):
        return read_scxml(source, bool(trusted))
    if isinstance(source, type) and issubclass(source, StateChart) and source.states:
        return read_class(source)
    raise ChartError(
        f"The chart is {source!r}. It must be a StateChart class with states, or the Path of an "
        "SCXML file."
    )
