"""The worker, from which every other object comes."""

import asyncio
import contextlib
import dataclasses
import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from . import _native
from ._cache import Cache, CacheServer
from ._context import (
    ANY_PEER,
    Buffer,
    Buffers,
    Context,
    nanoseconds,
    nanoseconds_until,
    read_counters,
)
from ._errors import ClosedError, Effect, Error, Status, make_error
from ._memory import Grant, Region
from ._peer import Event, EventKind, Peer
from ._server import Handler, Server
from ._steps import Completion, Steps, both_forms, outcome, perform

_DEFAULT_TIMEOUT = 30.0


@dataclasses.dataclass(frozen=True)
class Envelope:
    """Describes a message."""

    peer: Peer
    tag: int
    size: int


@dataclasses.dataclass(frozen=True)
class Message(Envelope):
    data: bytearray = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class WorkerStats:
    """Totals since the worker opened, and from `operations` on, amounts in use now."""

    completions: int
    timed_out: int
    cancelled: int
    slices: int
    lane_failures: int
    forced_fences: int
    replayed_bytes: int
    refused_lanes: int
    evictions: int
    sleeps: int
    unwanted: int
    operations: int
    peers: int
    lanes: int
    unexpected_count: int
    unexpected_bytes: int
    pool_used_bytes: int


class Worker:
    """Listens, and owns peers, memory and operations. Any thread or event loop may use it.

    Times are seconds, and math.inf sets no limit. `timeout` is for operations that set none. With
    no `key` or `key_file`, the file that QUIESCE_KEY_FILE names is used, if any.
    """

    def __init__(
        self,
        *,
        timeout: float | None = None,
        key: bytes | None = None,
        key_file: str | os.PathLike[str] | None = None,
        no_auth: bool = False,
        pool_bytes: int | None = None,
        max_operations: int | None = None,
        max_peers: int | None = None,
        peer_timeout: float | None = None,
        lane_timeout: float | None = None,
        spin: float | None = None,
    ) -> None:
        timeout = _DEFAULT_TIMEOUT if timeout is None else timeout
        engine = _native.open_engine(
            no_auth,
            nanoseconds(timeout),
            nanoseconds(peer_timeout),
            nanoseconds(lane_timeout),
            nanoseconds(spin),
            pool_bytes or 0,
            max_operations or 0,
            max_peers or 0,
            key,
            None if key_file is None else os.fsencode(key_file),
        )
        self._engine = engine
        self._context = Context(engine, timeout)

    def close(self) -> None:
        """Fails what is pending with ClosedError, and returns once all memory is quiet.

        Sends that are not confirmed may be lost: close or flush their peers first.
        """
        self._context.close()

    async def close_async(self) -> None:
        """As close()."""
        # The loop's own threads may all be in calls that only this close would end.
        closer = ThreadPoolExecutor(1)
        try:
            await asyncio.get_running_loop().run_in_executor(closer, self.close)
        finally:
            closer.shutdown(wait=False)
            self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close_async()

    def listen(self, address: str) -> str:
        """Listens on each address of a comma-separated list, and gives it with real ports."""
        return self._engine.listen(address)

    def stats(self) -> WorkerStats:
        return read_counters(WorkerStats, self._engine.query())

    def alloc(self, size: int) -> memoryview:
        """Takes the fastest memory from the pool. It goes back when its last view is gone."""
        return memoryview(_native.allocate(self._engine, size))

    def register(self, memory: Buffer) -> Region:
        """Pins the caller's memory once, in place of once for each RDMA transfer."""
        return Region(self._context, memory)

    def grant(
        self,
        memory: Buffers,
        peer: Peer | None,
        *,
        read: bool = True,
        write: bool = False,
        lifetime: float = math.inf,
    ) -> Grant:
        """Lets `peer`, or with None every admitted peer, access the memory."""
        handle = self._handle_of(peer)
        grant = _native.grant(self._engine, nanoseconds(lifetime), handle, memory, read, write)
        return Grant(self._context, grant)

    def server(
        self,
        handlers: Mapping[str, Handler],
        *,
        max_calls: int | None = None,
        max_bytes: int | None = None,
        transfer_timeout: float | None = None,
    ) -> Server:
        """Starts taking calls. A worker has one server, of calls or of a cache."""
        handlers = dict(handlers)
        for name, handler in handlers.items():
            if not callable(handler):
                raise TypeError(f"the handler of {name!r} is not callable")
        service = _native.open_server(
            self._engine,
            tuple(handlers),
            max_calls or 0,
            max_bytes or 0,
            nanoseconds(transfer_timeout),
        )
        return Server(self._context, service, handlers)

    def cache(self, address: str, *, node_timeout: float | None = None) -> Cache:
        """Opens a client of one node, or of those in a redis:// directory. It does not wait."""
        service = _native.open_cache(self._engine, address, nanoseconds(node_timeout))
        return Cache(self._context, service)

    def cache_server(
        self,
        memory_bytes: int,
        *,
        max_blocks: int | None = None,
        max_lease: float | None = None,
        directory: str | None = None,
        address: str | None = None,
    ) -> CacheServer:
        """Starts a node with memory from the pool. A `directory` lists it under `address`."""
        service = _native.open_node(
            self._engine, memory_bytes, max_blocks or 0, nanoseconds(max_lease), directory, address
        )
        return CacheServer(self._context, service)

    def _handle_of(self, peer: Peer | None) -> int:
        if peer is None:
            return ANY_PEER
        if not isinstance(peer, Peer):
            raise TypeError(f"a peer is a Peer or None, not {type(peer).__name__}")
        if peer._context is not self._context:
            raise make_error("the peer is another worker's", Status.INVALID, Effect.NONE)
        return peer._id

    def _envelope(self, completion: Completion) -> Envelope:
        return Envelope(Peer(self._context, completion.peer), completion.tag, completion.size)

    def _connect(self, address: str, *, timeout: float | None = None) -> Steps[Peer]:
        """Connects with one lane for each address in the list, and retries until the timeout."""
        connect = _native.connect(self._engine, nanoseconds(timeout), address)
        try:
            yield connect
        except BaseException:
            _native.force_close(self._engine, 0, connect.subject()).run()
            raise
        outcome(connect)
        return Peer(self._context, connect.subject())

    def _recv(
        self,
        tag: int,
        *,
        peer: Peer | None = None,
        ignore: int = 0,
        max_size: int = 64 << 20,
        timeout: float | None = None,
    ) -> Steps[Message]:
        """As recv_into(), with new memory. A message over `max_size` is dropped, and fails it."""
        deadline = self._context.deadline(timeout)
        handle = self._handle_of(peer)
        probe = _native.probe(self._engine, nanoseconds(timeout), handle, tag, ignore, True)
        try:
            found = yield from perform(probe)
            if found.size > max_size:
                text = f"the message has {found.size} bytes; raise max_size, or use recv_into()"
                raise make_error(text, Status.TOO_BIG, Effect.CONSUMED)
            data = bytearray(found.size)
            left_ns = nanoseconds_until(deadline)
            yield from _consume(_native.receive_claimed(self._engine, left_ns, found.message, data))
        except BaseException:
            with contextlib.suppress(ClosedError):
                _native.discard(self._engine, Completion._make(probe.completion()).message)
            raise
        return Message(Peer(self._context, found.peer), found.tag, found.size, data)

    def _recv_into(
        self,
        tag: int,
        into: Buffers,
        *,
        peer: Peer | None = None,
        ignore: int = 0,
        timeout: float | None = None,
    ) -> Steps[Envelope]:
        """Receives the first message whose tag equals `tag` outside the bits of `ignore`."""
        handle = self._handle_of(peer)
        receive = _native.receive(self._engine, nanoseconds(timeout), handle, tag, ignore, into)
        return self._envelope((yield from perform(receive)))

    def _probe(
        self, tag: int, *, peer: Peer | None = None, ignore: int = 0, timeout: float | None = None
    ) -> Steps[Envelope]:
        """Waits for a message that a receive would match, and leaves it there."""
        handle = self._handle_of(peer)
        probe = _native.probe(self._engine, nanoseconds(timeout), handle, tag, ignore, False)
        return self._envelope((yield from perform(probe)))

    def _next_event(self, *, timeout: float | None = None) -> Steps[Event]:
        """Takes the oldest event of a peer. The latest 4,096 are kept."""
        deadline = self._context.deadline(timeout)
        while (fields := _native.take_event(self._engine)) is None:
            yield from perform(_native.await_event(self._engine, nanoseconds_until(deadline)))
        kind, peer, status = fields[:3]
        return Event(EventKind(kind), Peer(self._context, peer), Status(status), *fields[3:])

    connect, connect_async = both_forms(_connect)
    recv, recv_async = both_forms(_recv)
    recv_into, recv_into_async = both_forms(_recv_into)
    probe, probe_async = both_forms(_probe)
    next_event, next_event_async = both_forms(_next_event)


def _consume(receive: _native.Operation) -> Steps[None]:
    """However the receive of a claimed message fails, the message is gone."""
    try:
        yield from perform(receive)
    except Error as error:
        error.effect = Effect.CONSUMED
        raise
