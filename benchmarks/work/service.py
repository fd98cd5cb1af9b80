"""A pretend outside service, which notes when each call starts."""

import asyncio
import os
import time
from pathlib import Path

WAIT = 0.2
AT_ONCE = 200  # `async def` calls in each process


def notes():
    return Path(os.environ["BENCH_FOLDER"], "starts")


def starts():
    return sorted(map(float, notes().read_text().split()))


def call(seconds):
    with notes().open("a") as file:
        print(time.monotonic(), file=file)
    if seconds:
        time.sleep(seconds)


async def await_it():
    call(0)
    await asyncio.sleep(WAIT)
