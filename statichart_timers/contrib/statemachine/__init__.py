"""Charts of python-statemachine, as classes or SCXML files, on durable timers."""

try:
    import lxml  # noqa: F401
    import statemachine  # noqa: F401
except ImportError as error:
    raise ImportError(
        "ChartModel and ChartSession need python-statemachine and lxml. "
        "Install statichart-timers[statemachine]."
    ) from error

from ._errors import ChartError
from ._model import ChartModel
from ._queryset import ChartQuerySet
from ._session import ChartSession

__all__ = ["ChartError", "ChartModel", "ChartQuerySet", "ChartSession"]
