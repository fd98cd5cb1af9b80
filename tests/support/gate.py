import psutil

from .waiting import wait_until


class Gate:
    """A place where a scripted delivery stops until the test lets it through."""

    def __init__(self, path):
        self.path = path
        self.step = ["gate", str(path)]

    def reached(self, timeout=30):
        """Wait for a delivery to get here, and return its process."""
        wait_until(self.path.exists, timeout)
        return psutil.Process(int(self.path.read_text()))

    def open(self):
        self.path.unlink()
