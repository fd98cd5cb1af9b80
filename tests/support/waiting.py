import time


def wait_until(condition, timeout=30, every=0.01):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still not true after {timeout} s."
        time.sleep(every)
    return value
