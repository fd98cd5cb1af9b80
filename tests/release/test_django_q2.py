"""What `_cluster` assumes of django-q2's undocumented parts.

Real clusters test the behaviour, in tests/faults. These name the line that has moved.
"""

import re
from pathlib import Path

import django_q
import pytest

pytestmark = pytest.mark.once


def source(module):
    """From the file, since some brokers import libraries that are not installed."""
    return (Path(django_q.__file__).parent / f"{module}.py").read_text()


def test_the_guard_asks_its_stop_event_only_what_we_answer():
    guard = source("cluster").partition("class Sentinel")[2] + source("status")
    assert set(re.findall(r"\bstop_event\.(\w+)", guard)) == {"is_set", "wait"}


@pytest.mark.parametrize(
    ("module", "pattern"),
    [
        # The broker's module is imported before `start` is looked up.
        ("cluster", r"self\.broker = broker or get_broker\(\).*if start:\s+self\.start\(\)"),
        ("cluster", r"def spawn_pusher.*self\.spawn_process\(.*def spawn_monitor.*spawn_process\("),
        ("cluster", r"self\.stop_event\.wait\(cycle\):\s+break\s+self\.stop\(\)"),
        ("cluster", r"def get_mp_context\(\)"),
        ("worker", r"def rss_check\(\)"),
        ("worker", r'post_spawn\.send\(sender="django_q", proc_name=proc_name\)'),
        ("management/commands/qcluster", r'"--run-once".*q\.start\(\).*run_once.*q\.stop\(\)'),
    ],
)
def test_django_q2_still_works_this_way(module, pattern):
    assert re.search(pattern, source(module), re.DOTALL)
