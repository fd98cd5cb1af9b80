"""The delivery backends that ship with the app."""

from ._model import ModelDelivery

__all__ = ["ModelDelivery"]
