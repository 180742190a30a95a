"""A TCP relay on loopback whose connections can be reset, silenced or tampered with."""

import contextlib
import ctypes
import select
import socket
import struct
import threading
from collections.abc import Callable
from typing import Self

CHUNK_BYTES = 1 << 18
SO_ATTACH_FILTER = 26
SO_DETACH_FILTER = 27
# The one-instruction socket filter "return 0", which drops every packet.
DROP_ALL = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))

# Takes a chunk and whether the client sent it, and may change or shorten it. If it returns True,
# the connection is reset after that chunk.
Tamper = Callable[[bytearray, bool], bool]


def set_deaf(end: socket.socket, deaf: bool) -> None:
    """A deaf socket acknowledges nothing, so its other end sees what a pulled cable shows."""
    with contextlib.suppress(OSError):
        if deaf:
            program = struct.pack("HP", 1, ctypes.addressof(DROP_ALL))
            end.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)
        else:
            end.setsockopt(socket.SOL_SOCKET, SO_DETACH_FILTER, 0)


class Connection:
    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self.client = client
        self.other = {client: server, server: client}
        self.unsent = {client: bytearray(), server: bytearray()}
        self.doomed = False
        for end in self.other:
            end.setblocking(False)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def pump(self, tamper: Tamper | None) -> bool:
        """Moves what is ready. Returns False once either side has ended."""
        sources = [end for end, other in self.other.items() if not self.unsent[other]]
        sinks = [end for end in self.other if self.unsent[end]]
        readable, writable, _ = select.select(sources, sinks, [], 0.02)
        for end in writable:
            self._flush(end)
        for end in readable:
            chunk = bytearray(end.recv(CHUNK_BYTES))
            if not chunk:
                return False
            if tamper and tamper(chunk, end is self.client):
                self.doomed = True
            self.unsent[self.other[end]] = chunk
            self._flush(self.other[end])
        return True

    def _flush(self, end: socket.socket) -> None:
        with contextlib.suppress(BlockingIOError):
            del self.unsent[end][: end.send(self.unsent[end])]

    def close(self) -> None:
        for end in self.other:
            if self.doomed:
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            end.close()


class Relay:
    """Passes any number of connections to `server_address`, a tcp:// address that may change."""

    def __init__(self, server_address: str, tamper: Tamper | None = None) -> None:
        self.server_address = server_address
        self.resets = 0
        self._tamper = tamper
        self._lock = threading.Lock()
        self._connections: set[Connection] = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.reset()

    def reset(self) -> int:
        """Resets every connection, and says how many there were."""
        with self._lock:
            for connection in self._connections:
                connection.doomed = True
            return len(self._connections)

    def silence(self, silent: bool) -> int:
        """Starts or stops dropping every packet, and says how many connections that hit."""
        with self._lock:
            set_deaf(self._listener, silent)
            for connection in self._connections:
                for end in connection.other:
                    set_deaf(end, silent)
            return len(self._connections)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        host, port = self.server_address.removeprefix("tcp://").rsplit(":", 1)
        try:
            connection = Connection(client, socket.create_connection((host, int(port))))
        except OSError:
            client.close()
            return
        with self._lock:
            set_deaf(client, False)  # It may have the listener's filter.
            self._connections.add(connection)
        with contextlib.suppress(OSError):
            while not connection.doomed and connection.pump(self._tamper):
                pass
        with self._lock:
            self._connections.remove(connection)
            self.resets += connection.doomed
            connection.close()
