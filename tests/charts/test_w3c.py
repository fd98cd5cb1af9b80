"""The W3C's conformance charts. W3C_SCXML names their folders, as PATH does."""

import os
import re
from pathlib import Path

import pytest

from statichart_timers.models import TimerJob

FOLDERS = [Path(each) for each in os.environ.get("W3C_SCXML", "").split(os.pathsep) if each]
FILES = sorted(path for folder in FOLDERS for path in folder.glob("test*.scxml"))
IN_PYTHON = [path for path in FILES if re.fullmatch(r"test\d+[a-c]?\.scxml", path.name)]
IN_ECMASCRIPT = [path for path in FILES if re.fullmatch(r"test\d+[a-c]?\.txml\.scxml", path.name)]

pytestmark = pytest.mark.skipif(not FOLDERS, reason="W3C_SCXML is not set")


def test_the_folders_hold_every_mandatory_chart():
    assert len(IN_PYTHON) >= 160
    assert IN_ECMASCRIPT


@pytest.mark.parametrize("path", IN_PYTHON + IN_ECMASCRIPT, ids=lambda path: path.stem)
def test_w3c_chart_passes_when_restored_at_every_step(path, start, timer_clock, tmp_path):
    text = path.read_bytes()
    is_trusted = path in IN_PYTHON or bool(re.search(rb"<data[^>]* src=", text))
    if b'"c89"' in text:  # 149 and 150 are Python under a wrong label
        (path := tmp_path / path.name).write_bytes(text.replace(b'"c89"', b'"python"'))
    row = start(path, trusted=is_trusted)
    timer_clock.advance("1m")
    row.refresh_from_db()
    assert (row.active_states, row.timer_status()) == ({"pass"}, "done")
    assert not TimerJob.objects.filter(state="failed")
