"""The worker, from which every other object comes."""

import contextlib
import dataclasses
import math
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, Self

from . import _native
from ._cache import Cache, CacheServer
from ._channel import Channel
from ._closer import reporting_failure
from ._context import (
    ANY_PEER,
    Buffer,
    Buffers,
    Context,
    nanoseconds,
    nanoseconds_until,
    read_counters,
)
from ._errors import Effect, Error, Status, log, make_error
from ._log import start_logging
from ._memory import Grant, Region
from ._peer import Event, EventKind, Peer
from ._server import Handler, Server
from ._steps import Completion, Result, Steps, both_forms, perform

_DEFAULT_TIMEOUT = 30.0
_DEFAULT_LINGER = 30.0
# The index of each is its qs_encryption.
_ENCRYPTIONS = (None, "on", "required", "off")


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
    """Totals since the worker opened, but from `operations` to `lingering_peers`, amounts now."""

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
    lingering_peers: int
    unconfirmed_sends: int
    refused_keys: int
    damaged_lanes: int
    bytes_sent: int
    bytes_received: int


def _path_bytes(path: str | os.PathLike[str] | None) -> bytes | None:
    return None if path is None else os.fsencode(path)


class Worker:
    """Listens, and owns peers, memory and operations. Any thread or event loop may use it.

    Times are seconds, and math.inf sets no limit. `timeout` is for operations that set none. With
    no `key` or `key_file`, the file that QUIESCE_KEY_FILE names is used, if any. `linger` bounds
    how long a close delivers. With `fail_fast`, a peer that is refusing goes down at once.
    `encryption` is for lanes between hosts, and by default comes from QUIESCE_ENCRYPTION.
    """

    _node: "weakref.ref[CacheServer] | None" = None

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
        linger: float | None = None,
        fail_fast: bool = False,
        encryption: Literal["on", "required", "off"] | None = None,
    ) -> None:
        if encryption not in _ENCRYPTIONS:
            raise ValueError(f"encryption is 'on', 'required' or 'off', not {encryption!r}")
        start_logging()
        timeout = _DEFAULT_TIMEOUT if timeout is None else timeout
        linger = _DEFAULT_LINGER if linger is None else linger
        engine = _native.open_engine(
            no_auth,
            fail_fast,
            nanoseconds(linger),
            nanoseconds(timeout),
            nanoseconds(peer_timeout),
            nanoseconds(lane_timeout),
            nanoseconds(spin),
            pool_bytes or 0,
            max_operations or 0,
            max_peers or 0,
            key,
            None if key_file is None else os.fsencode(key_file),
            _ENCRYPTIONS.index(encryption),
        )
        self._engine = engine
        self._context = Context(engine, timeout, linger)

    def close(self) -> None:
        """Fails what is pending with ClosedError, and delivers the sends that have succeeded.

        It returns once all memory is quiet. If some of those sends may not have arrived, and no
        event has said so, the worker is closed all the same and this raises UnconfirmedError.
        A cache node with a disk is drained first.
        """
        try:
            if self._node and (node := self._node()):
                node.close()
        finally:
            self._context.closer.close()

    async def close_async(self) -> None:
        """As close()."""
        try:
            if self._node and (node := self._node()) and node._has_unsaved:
                await node.drain_async()
        finally:
            await self._context.closer.close_async()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with contextlib.nullcontext() if error is None else reporting_failure(error):
            self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with contextlib.nullcontext() if error is None else reporting_failure(error):
            await self.close_async()

    def listen(self, address: str) -> str:
        """Listens on each address of a comma-separated list, and gives it with real ports."""
        return self._engine.listen(address)

    def stats(self) -> WorkerStats:
        return read_counters(WorkerStats, self._engine.query())

    def metrics(self) -> str:
        """Gives Prometheus's text for the worker and its server, which from now on times calls."""
        return self._engine.metrics()

    def set_key(self, key: bytes) -> None:
        """Replaces the keys with one or two, and closes the lanes of any that is gone."""
        self._engine.set_key(bytes(memoryview(key)))

    def reload_key(self) -> None:
        """As set_key(), with what the key file holds now."""
        self._engine.set_key(None)

    def alloc(self, size: int) -> memoryview:
        """Takes the fastest memory from the pool. It goes back when its last view is gone."""
        return memoryview(_native.allocate(self._engine, size))

    def register(self, memory: Buffer) -> Region:
        """Pins memory once, and not for each RDMA transfer. A GPU's then moves with no copy."""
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
        max_wait: float | None = None,
    ) -> Server:
        """Starts taking calls. One that has waited for `max_wait` is refused as overloaded."""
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
            nanoseconds(max_wait),
        )
        return Server(self._context, service, handlers)

    def channel(
        self,
        addresses: str | Iterable[str],
        *,
        connections: int | None = None,
        max_tries: int | None = None,
        retry_percent: int | None = None,
        hedge_after: float | None = None,
    ) -> Channel:
        """Opens a channel to these servers, or to all the addresses of a name. It does not wait.

        A string may have several, with commas or blanks between them.
        """
        if max_tries == 0 or retry_percent == 0:
            raise ValueError(
                "max_tries and retry_percent start at 1; for no retry give max_tries=1"
            )
        service = _native.open_channel(
            self._engine,
            addresses if isinstance(addresses, str) else ",".join(addresses),
            connections or 0,
            max_tries or 0,
            retry_percent or 0,
            nanoseconds(hedge_after),
        )
        return Channel(self._context, service)

    def cache(
        self,
        address: str,
        *,
        node_timeout: float | None = None,
        password_file: str | os.PathLike[str] | None = None,
    ) -> Cache:
        """Opens a client of one node, or of those in a redis:// directory. It does not wait."""
        service = _native.open_cache(
            self._engine, address, nanoseconds(node_timeout), _path_bytes(password_file)
        )
        return Cache(self._context, service)

    def cache_server(
        self,
        memory_bytes: int,
        *,
        max_blocks: int | None = None,
        max_lease: float | None = None,
        directory: str | None = None,
        address: str | None = None,
        password_file: str | os.PathLike[str] | None = None,
        disk: str | os.PathLike[str] | None = None,
        disk_bytes: int | None = None,
    ) -> CacheServer:
        """Starts a node with memory from the pool. A `directory` lists it under `address`.

        Evicted blocks go to the file `disk`, which has the size `disk_bytes`.
        """
        service = _native.open_node(
            self._engine,
            memory_bytes,
            max_blocks or 0,
            nanoseconds(max_lease),
            directory,
            address,
            _path_bytes(password_file),
            _path_bytes(disk),
            disk_bytes or 0,
        )
        node = CacheServer(self._context, service, disk is not None)
        self._node = weakref.ref(node) if disk is not None else None
        return node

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
            yield from perform(connect)
            return Peer(self._context, connect.subject())
        except BaseException:
            _native.force_close(self._engine, 0, connect.subject()).run()
            raise

    def _recv(
        self,
        tag: int,
        *,
        peer: Peer | None = None,
        ignore: int = 0,
        max_size: int = 64 << 20,
        fail_fast: bool = False,
        timeout: float | None = None,
    ) -> Steps[Message]:
        """As recv_into(), with new memory. A message over `max_size` is dropped, and fails it."""
        deadline = self._context.deadline(timeout)
        handle = self._handle_of(peer)
        probe = _native.probe(
            self._engine, nanoseconds(timeout), handle, tag, ignore, True, fail_fast
        )
        try:
            found = yield from perform(probe)
            if found.size > max_size:
                text = (
                    f"a message of {found.size} bytes was dropped, since max_size is {max_size}; "
                    "raise it, or ask probe() for the size first"
                )
                error = make_error(text, Status.TOO_BIG, Effect.CONSUMED)
                _native.discard(probe)
                raise error
            data = bytearray(found.size)
            message = Message(Peer(self._context, found.peer), found.tag, found.size, data)
            receive = _native.receive_claimed(probe, nanoseconds_until(deadline), data)
            return (yield from _receive(receive, data, lambda _: message))
        except BaseException:
            _native.put_back(probe, ())
            raise

    def _recv_into(
        self,
        tag: int,
        into: Buffers,
        *,
        peer: Peer | None = None,
        ignore: int = 0,
        fail_fast: bool = False,
        timeout: float | None = None,
    ) -> Steps[Envelope]:
        """Receives the first message whose tag equals `tag` outside the bits of `ignore`."""
        handle = self._handle_of(peer)
        receive = _native.receive(
            self._engine, nanoseconds(timeout), handle, tag, ignore, into, fail_fast
        )
        return (yield from _receive(receive, into, self._envelope))

    def _probe(
        self,
        tag: int,
        *,
        peer: Peer | None = None,
        ignore: int = 0,
        fail_fast: bool = False,
        timeout: float | None = None,
    ) -> Steps[Envelope]:
        """Waits for a message that a receive would match, and leaves it there."""
        handle = self._handle_of(peer)
        probe = _native.probe(
            self._engine, nanoseconds(timeout), handle, tag, ignore, False, fail_fast
        )
        return self._envelope((yield from perform(probe)))

    def _next_event(self, *, timeout: float | None = None) -> Steps[Event]:
        """Takes the oldest event of a peer. The latest 4,096 are kept."""
        deadline = self._context.deadline(timeout)
        taken: list[tuple[int, int, int, str, int, int, int]] = []
        try:
            while not _native.take_event(self._engine, taken):
                yield from perform(_native.await_event(self._engine, nanoseconds_until(deadline)))
            kind, peer, status = taken[0][:3]
            return Event(EventKind(kind), Peer(self._context, peer), Status(status), *taken[0][3:])
        except BaseException:
            if taken:
                _native.put_event_back(self._engine, taken[0])
            raise

    connect, connect_async = both_forms(_connect)
    recv, recv_async = both_forms(_recv)
    recv_into, recv_into_async = both_forms(_recv_into)
    probe, probe_async = both_forms(_probe)
    next_event, next_event_async = both_forms(_next_event)


def listen_shared(workers: Iterable[Worker], address: str) -> str:
    """As Worker.listen(), but these workers serve the one address, and share its clients."""
    return _native.listen_shared(tuple(worker._engine for worker in workers), address)


def _receive(
    receive: _native.Operation, into: Buffers, describe: Callable[[Completion], Result]
) -> Steps[Result]:
    """The message goes back to its place unless the caller gets it, or hears why not."""
    try:
        return describe((yield from perform(receive)))
    except Error:
        _native.discard(receive)
        raise
    except BaseException:
        if not _native.put_back(receive, into):
            log.warning("a cancelled receive has lost a long message, for which there was no room")
        raise
