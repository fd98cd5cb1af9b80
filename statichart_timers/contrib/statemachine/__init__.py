"""Statecharts, as classes of python-statemachine or SCXML files, on durable timers."""

from importlib import import_module
from typing import TYPE_CHECKING

try:
    import lxml  # noqa: F401
    import quickjs  # noqa: F401
    import statemachine  # noqa: F401
except ImportError as error:
    raise ImportError(
        "ChartModel and ChartSession need python-statemachine, lxml and quickjs-ng. "
        "Install statichart-timers[statemachine]."
    ) from error

from ._errors import ChartError
from ._invocations.child import Child
from ._invocations.each import Each
from ._invocations.undo import Undo

__all__ = [
    "ChartError",
    "ChartModel",
    "ChartQuerySet",
    "ChartSession",
    "ChartStep",
    "Child",
    "Each",
    "Undo",
]

# This package can be an installed app, which Django imports before it can load models.
_LAZY = {
    "ChartStep": "._storage.history",
    "ChartModel": "._model",
    "ChartQuerySet": "._queryset",
    "ChartSession": "._session",
}

if TYPE_CHECKING:
    from ._model import ChartModel
    from ._queryset import ChartQuerySet
    from ._session import ChartSession
    from ._storage.history import ChartStep
else:

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __name__), name)

    def __dir__():
        return sorted({*globals(), *_LAZY})
