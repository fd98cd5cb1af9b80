"""What a timer can be for. Each timer stores the name of its kind."""

from . import periodic, task  # noqa: F401  (registers them)
from .base import Kind, kind_named, kind_of, register_kind
from .function import Call, FunctionKind
from .handler import HandlerKind
from .rows import refusal

__all__ = [
    "Call",
    "FunctionKind",
    "HandlerKind",
    "Kind",
    "kind_named",
    "kind_of",
    "refusal",
    "register_kind",
]
