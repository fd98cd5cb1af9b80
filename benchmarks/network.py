"""A proxy that adds a millisecond to each round trip, as a real network does."""

import multiprocessing
import socket
import time
from contextlib import contextmanager, suppress
from threading import Thread

from django.db import connection

from . import databases

DELAY = 0.001


@contextmanager
def slow_network():
    """Workers that start inside it reach the database through the proxy."""
    server = connection.settings_dict["HOST"], connection.settings_dict["PORT"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = multiprocessing.get_context("spawn").Process(target=_serve, args=(listener, server))
        proxy.start()
        try:
            with databases.using({"PORT": listener.getsockname()[1]}):
                yield
        finally:
            proxy.kill()


def _serve(listener, server):
    while True:
        client, upstream = listener.accept()[0], socket.create_connection(server)
        Thread(target=_copy, args=(client, upstream, DELAY)).start()
        Thread(target=_copy, args=(upstream, client, 0)).start()


def _copy(source, target, delay):
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        while data := source.recv(2**20):
            if delay:
                time.sleep(delay)
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
