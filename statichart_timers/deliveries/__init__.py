"""The delivery backends that ship with the app."""

from ._model import ModelDelivery
from ._session import Session, SessionDelivery, sessions

__all__ = ["ModelDelivery", "Session", "SessionDelivery", "sessions"]
