"""The pipe and the lock between a cluster's processes, with deaths at the worst moments."""

import multiprocessing
import os
import signal

import pytest

from statichart_timers._cluster.locks import process_lock
from statichart_timers._cluster.pipe import MessagePipe

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]

LARGE = bytes(range(256)) * 20_000  # far more than the pipe holds


def forked(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.daemon = True
    process.start()
    return process


def send(pipe, *messages):
    for message in messages:
        pipe.send(message)
    pipe.flush()


def test_large_messages_from_several_senders_arrive_whole():
    pipe = MessagePipe()
    messages = [name + LARGE for name in (b"a", b"b", b"c")]
    for message in messages:
        forked(send, pipe, message)
    assert sorted(pipe.receive(30) for _ in messages) == messages


def test_a_sender_that_dies_halfway_loses_that_message_alone():
    pipe = MessagePipe()
    sender = forked(send, pipe, LARGE)
    assert pipe.has_data(30)
    sender.kill()
    sender.join()
    forked(send, pipe, b"next")
    assert pipe.receive(30) == b"next"


def test_a_reader_that_dies_halfway_loses_that_message_alone():
    pipe = MessagePipe()
    sender = forked(send, pipe, LARGE, b"next")
    assert pipe.has_data(30)
    os.kill(sender.pid, signal.SIGSTOP)
    forked(pipe.receive, 0.1).join()  # it takes the start of the message with it
    os.kill(sender.pid, signal.SIGCONT)
    assert pipe.receive(30) == b"next"


def test_a_lock_keeps_others_out_until_its_holder_dies():
    lock, pipe = process_lock(), MessagePipe()

    def hold(name):
        with lock:
            with lock:
                pass
            send(pipe, name)
            signal.pause()

    first = forked(hold, b"first")
    assert pipe.receive(30) == b"first"
    second = forked(hold, b"second")
    assert pipe.receive(0.2) is None
    first.kill()
    assert pipe.receive(30) == b"second"
    second.kill()
