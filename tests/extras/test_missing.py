import sys
from importlib import import_module

import pytest

from statichart_timers.testing import TimerClock


@pytest.fixture
def uninstall(monkeypatch):
    def hide(library):
        for name in [library, *sys.modules]:
            if name.startswith("statichart_timers.contrib."):
                monkeypatch.delitem(sys.modules, name)
            elif name.partition(".")[0] == library:
                monkeypatch.setitem(sys.modules, name, None)

    return hide


@pytest.mark.parametrize(
    ("extra", "library"),
    [("fsm", "django_fsm"), ("fernet", "cryptography"), ("opentelemetry", "opentelemetry")],
)
def test_an_adapter_says_what_to_install(uninstall, extra, library):
    uninstall(library)
    with pytest.raises(ImportError, match=rf"Install statichart-timers\[{extra}\]"):
        import_module(f"statichart_timers.contrib.{extra}")


def test_the_clock_says_what_to_install(uninstall):
    uninstall("time_machine")
    with pytest.raises(ImportError, match=r"Install statichart-timers\[testing\]"), TimerClock():
        pass
