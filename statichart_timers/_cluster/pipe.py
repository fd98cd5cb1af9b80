"""A pipe for messages that stays usable when a process dies halfway through one."""

import os
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import wait

# Messages travel in packets of one size, each written and read by one system call. A death can
# lose packets, but cannot leave half of one behind.
_PACKET_SIZE = 2048
_HEADER = struct.Struct("=IQQ")  # the sender's pid, this packet's offset, the message's length
_BODY_SIZE = _PACKET_SIZE - _HEADER.size


class MessagePipe:
    """Any process may send. Only one at a time may be in `receive`."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        for end in self._reader, self._writer:
            end.setblocking(True)  # whatever the host has given to `socket.setdefaulttimeout`
        self._senders: dict[int, ThreadPoolExecutor] = {}  # by pid: a fork copies no threads
        self._incomplete: dict[int, bytearray] = {}  # by the sender's pid

    def send(self, message: bytes) -> None:
        """Return at once. A thread writes the message, and the process waits for it at exit."""
        pid = os.getpid()
        if pid not in self._senders:
            self._senders[pid] = ThreadPoolExecutor(max_workers=1)
        self._senders[pid].submit(self._write, message)

    def flush(self) -> None:
        """Wait until all that this process has sent is written."""
        if sender := self._senders.pop(os.getpid(), None):
            sender.shutdown()

    def close_for_sending(self) -> None:
        """In this process. Once no process can send, `receive` raises `EOFError`."""
        self._writer.close()

    def has_data(self, timeout: float = 0) -> bool:
        return bool(wait([self._reader], timeout))

    def receive(self, timeout: float | None = None) -> bytes | None:
        """The next whole message, or `None` if no packet comes for `timeout` seconds."""
        while timeout is None or self.has_data(timeout):
            packet = self._reader.recv(_PACKET_SIZE, socket.MSG_WAITALL)
            if not packet:
                raise EOFError
            sender, offset, length = _HEADER.unpack_from(packet)
            message = self._incomplete.pop(sender, bytearray())
            if offset == 0:
                message.clear()
            if offset != len(message):
                continue  # the start went to a reader that has died
            message += packet[_HEADER.size :]
            if len(message) >= length:
                return bytes(message[:length])
            self._incomplete[sender] = message
        return None

    def forget_incomplete(self) -> None:
        """Call it before another reader takes over, which may get the rest of these messages."""
        self._incomplete.clear()

    def _write(self, message: bytes) -> None:
        for offset in range(0, len(message), _BODY_SIZE):
            header = _HEADER.pack(os.getpid(), offset, len(message))
            body = message[offset : offset + _BODY_SIZE].ljust(_BODY_SIZE, b"\0")
            self._writer.sendall(header + body)
