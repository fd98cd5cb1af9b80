import traceback
from datetime import timedelta

import pytest

from statichart_timers._operating.formatting import error_summary, from_now


def stored(error, cause=None):
    try:
        raise error from cause
    except BaseException as raised:
        return "".join(traceback.format_exception(raised))


@pytest.mark.parametrize(
    ("text", "summary"),
    [
        (stored(ValueError("first line\nDETAIL: second")), "ValueError: first line"),
        (stored(KeyError("outer"), OSError("inner")), "KeyError: 'outer'"),
        (stored(ExceptionGroup("both", [OSError()])), "ExceptionGroup: both (1 sub-exception)"),
        ("WorkerLost: The worker died.", "WorkerLost: The worker died."),
        ("", ""),
    ],
    ids=["two lines", "chained", "group", "no traceback", "no error"],
)
def test_a_traceback_is_summed_up_by_its_last_exception(text, summary):
    assert error_summary(text) == summary


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(0.25, "in 250 ms"), (-90, "90 s ago"), (299, "in 5 min"), (-604_800, "7 days ago")],
)
def test_a_moment_is_told_in_its_nearest_unit(seconds, words):
    assert from_now(timedelta(seconds=seconds)) == words
