"""What a timer can be for. Each timer stores the name of its kind."""

from .base import Kind, kind_named, kind_of, register_kind
from .function import FunctionKind
from .handler import HandlerKind
from .rows import hand_over

__all__ = [
    "FunctionKind",
    "HandlerKind",
    "Kind",
    "hand_over",
    "kind_named",
    "kind_of",
    "register_kind",
]
