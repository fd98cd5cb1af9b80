"""The W3C's conformance charts that use a delayed send or a cancel. W3C_SCXML names the folder."""

import os
from pathlib import Path

import pytest

NUMBERS = "175 185 193 208 277 350 351 354 364 372 399 402 403a 405 406 411 416 417 423 501 553 576"
NEED_TRUST = {"277", "354", "501"}
NEED_A_TIMER = {"175", "185", "208", "423", "553"}


@pytest.mark.parametrize("number", NUMBERS.split())
def test_w3c_chart_passes_when_restored_at_every_step(number, start, timer_clock):
    folder = os.environ.get("W3C_SCXML")
    if not folder or not Path(folder).is_dir():
        pytest.skip("W3C_SCXML does not name the folder of the W3C's SCXML charts")
    row = start(Path(folder, f"test{number}.scxml"), trusted=number in NEED_TRUST)
    assert (row.timer_status() == "active") == (number in NEED_A_TIMER)
    timer_clock.advance("1m")
    row.refresh_from_db()
    assert (row.active_states, row.timer_status()) == ({"pass"}, "done")
