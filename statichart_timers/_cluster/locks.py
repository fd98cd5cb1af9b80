"""A lock that is released when its holder dies. multiprocessing's own stays locked for ever."""

import os
import sys
import tempfile
from contextlib import AbstractContextManager

if sys.platform == "win32":
    from multiprocessing import RLock

    def process_lock() -> AbstractContextManager[object]:
        return RLock()

else:
    import fcntl

    def process_lock() -> AbstractContextManager[object]:
        """A re-entrant lock between forked processes, for one thread in each."""
        return _FileLock()

    class _FileLock:
        def __init__(self) -> None:
            # A container may have no writable /tmp, but multiprocessing needs /dev/shm anyway.
            folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            self._depth = 0

        def acquire(self) -> None:
            if self._depth == 0:
                fcntl.lockf(self._file, fcntl.LOCK_EX)
            self._depth += 1

        def release(self) -> None:
            self._depth -= 1
            if self._depth == 0:
                fcntl.lockf(self._file, fcntl.LOCK_UN)

        def __enter__(self) -> None:
            self.acquire()

        def __exit__(self, *_: object) -> None:
            self.release()

        def __del__(self) -> None:
            self._file.close()
