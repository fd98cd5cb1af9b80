"""Telling a project's own code from ours."""


def is_overridden(cls: type, method: str) -> bool:
    """Whether code of the project's own defines the method, anywhere among the bases."""
    return any(method in vars(base) and not _is_ours(base) for base in cls.__mro__)


def has_our_base(cls: type, name: str) -> bool:
    """As `issubclass`, but by name, since the library behind that base need not be installed."""
    return any(base.__name__ == name and _is_ours(base) for base in cls.__mro__)


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("statichart_timers.")
