"""The threads and the event loop that long functions run on. None of them keeps a process alive."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import cached_property, partial
from queue import Empty, SimpleQueue
from typing import Any

from django.db import connections

_DISCONNECT_AFTER = 1.0  # seconds with nothing to do


class Threads(Executor):
    """Up to `size` threads. Unlike a `ThreadPoolExecutor`'s, they close their connections."""

    def __init__(self, size: int, name: str, is_in_use: Callable[[], bool] = lambda: False) -> None:
        self._size, self._name, self._is_in_use = size, name, is_in_use
        self._work: SimpleQueue[tuple[Future[Any], Callable[[], object]] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._starting = threading.Lock()
        self._threads: list[threading.Thread] = []

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._work.put((future, partial(function, *args, **kwargs)))
        with self._starting:
            if not self._idle.acquire(blocking=False) and len(self._threads) < self._size:
                thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                thread.start()
                self._threads.append(thread)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Work that is submitted meanwhile may be dropped. Later work starts threads again."""
        self._work.put(None)
        for thread in self._threads:
            thread.join()
        self._work, self._idle, self._threads = SimpleQueue(), threading.Semaphore(0), []

    def _serve(self) -> None:
        while work := self._next():
            future, call = work
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)
            for connection in connections.all(initialized_only=True):
                if connection.in_atomic_block:  # as a timeout inside `atomic()` itself leaves it
                    connection.close()
                    del connections[connection.alias]  # which Django would never open again
                elif connection.errors_occurred:
                    connection.close_if_unusable_or_obsolete()
            del work, future, call  # or an idle thread would keep them
            self._idle.release()
        self._work.put(None)  # for the next thread, which may have started during the shutdown
        connections.close_all()

    def _next(self) -> tuple[Future[Any], Callable[[], object]] | None:
        while True:
            with suppress(Empty):
                return self._work.get(timeout=_DISCONNECT_AFTER)
            if not self._is_in_use():
                connections.close_all()
                return self._work.get()


class EventLoop:
    """It starts on first use, on a thread of its own."""

    @cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        threading.Thread(target=_run, args=[loop], name="timers event loop", daemon=True).start()
        return loop

    def shutdown(self) -> None:
        if loop := vars(self).pop("loop", None):
            loop.call_soon_threadsafe(loop.stop)


def _run(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A `SystemExit` in a task that some function has started must not end all the others.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
            return loop.close()
