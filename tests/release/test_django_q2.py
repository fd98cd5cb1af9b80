"""What `_cluster` assumes of django-q2's undocumented parts.

Real clusters test the behaviour, in tests/faults. These name the line that has moved.
"""

import inspect
import re
from importlib import import_module
from pathlib import Path

import django_q
import pytest

from statichart_timers._cluster.queues import ResultQueue, StopFlag, TaskQueue

pytestmark = pytest.mark.once


def source(module):
    """From the file, since some brokers import libraries that are not installed."""
    return (Path(django_q.__file__).parent / f"{module}.py").read_text()


@pytest.mark.parametrize(
    ("name", "ours"),
    [("task_queue", TaskQueue), ("result_queue", ResultQueue), ("event(?:_out)?", StopFlag)],
)
def test_our_replacements_have_every_method_that_django_q2_calls(name, ours):
    callers = "".join(map(source, ["cluster", "pusher", "monitor", "status"]))
    called = set(re.findall(rf"\b{name}\.(\w+)", callers))
    assert called
    assert called - set(dir(ours)) == set()


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        ("worker", ["task_queue", "result_queue", "timer", "timeout"]),
        ("pusher", ["task_queue", "event", "broker"]),
    ],
)
def test_the_processes_take_the_arguments_that_we_pass(function, parameters):
    theirs = getattr(import_module(f"django_q.{function}"), function)
    assert list(inspect.signature(theirs).parameters) == parameters


@pytest.mark.parametrize(
    ("module", "pattern"),
    [
        # The broker's module is imported before `start` is looked up.
        ("cluster", r"self\.broker = broker or get_broker\(\).*if start:\s+self\.start\(\)"),
        ("cluster", r"def spawn_cluster.*self\.spawn_worker\(\).*= self\.spawn_pusher\(\)"),
        ("cluster", r"self\.pool\.remove\(process\)\s+self\.spawn_worker\(\)"),
        ("cluster", r"if target == worker:.*p\.timer = args\[2\]\s+self\.pool\.append\(p\)"),
        ("cluster", r'Value\("f", -1\)'),
        ("cluster", r"self\.stop_event\.wait\(cycle\):\s+break\s+self\.stop\(\)"),
        ("worker", r'for task in iter\(task_queue\.get, "STOP"\)'),
        ("worker", r"timer\.value = -2  # Recycled"),
        ("monitor", r'for task in iter\(result_queue\.get, "STOP"\)'),
        # All that one fetch returned is queued before the next.
        ("pusher", r"while True:\s+try:\s+task_set = broker\.dequeue\(\).*task_queue\.put\(task\)"),
        # Each fetch reads the size of a bulk anew.
        ("brokers/orm", r"def dequeue.*Conf\.BULK"),
        ("brokers/ironmq", r"def dequeue.*Conf\.BULK"),
        ("brokers/aws_sqs", r"def dequeue.*Conf\.BULK"),
        # Redis gives no receipt, and never hands a task out again.
        ("brokers/redis_broker", r"return \[\(None, task\[1\]\)\]"),
    ],
)
def test_django_q2_still_works_this_way(module, pattern):
    assert re.search(pattern, source(module), re.DOTALL)
