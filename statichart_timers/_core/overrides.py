"""Telling a project's own code from ours."""


def is_overridden(cls: type, method: str) -> bool:
    """Whether code of the project's own defines the method, anywhere among the bases."""
    return any(method in vars(base) and not _is_ours(base) for base in cls.__mro__)


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("statichart_timers.")
