"""The private parts of the app that the integrations may use. They import no others."""

from .._conf import BadSetting, config
from .._core.log import logger
from .._payload import envelope, tagged_json
from ..models._handlers import handlers_of

__all__ = ["BadSetting", "config", "envelope", "handlers_of", "logger", "tagged_json"]
