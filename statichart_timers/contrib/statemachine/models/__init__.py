"""The app's own tables. Other modules ask Django for them, since the app may not be installed."""

from ._child_chart import ChildChart  # noqa: F401
from ._stored_call import StoredCall  # noqa: F401
from ._stored_step import StoredStep  # noqa: F401

__all__: list[str] = []
