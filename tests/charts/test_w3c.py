"""The W3C's conformance charts. W3C_SCXML names their folders, as PATH does."""

import os
from pathlib import Path

import pytest

from statichart_timers.models import TimerJob

NUMBERS = """175 185 187 191 192 193 207 208 215 220 223 224 226 228 229 233 236 237 239 240 252 253
    277 325 332 350 351 352 354 364 372 399 402 403a 405 406 411 416 417 422 423 501 553 554 576"""
NEED_TRUST = {"224", "233", "277", "354", "501"}


@pytest.mark.parametrize("number", NUMBERS.split())
def test_w3c_chart_passes_when_restored_at_every_step(number, start, timer_clock):
    folders = [Path(each) for each in os.environ.get("W3C_SCXML", "").split(os.pathsep) if each]
    paths = [path for folder in folders for path in folder.glob(f"test{number}.scxml")]
    if not paths:
        pytest.skip("no folder in W3C_SCXML has this chart")
    row = start(paths[0], trusted=number in NEED_TRUST)
    timer_clock.advance("1m")
    row.refresh_from_db()
    assert (row.active_states, row.timer_status()) == ({"pass"}, "done")
    assert not TimerJob.objects.filter(state="failed")
