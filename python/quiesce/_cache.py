"""The block cache's client and server."""

import dataclasses
import enum
import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias, overload

from . import _native
from ._context import Buffers, Closing, Context, index_tuple, nanoseconds, read_counters
from ._errors import Error, Status
from ._steps import Completion, Steps, both_forms, outcome, perform

Key: TypeAlias = bytes | str


@dataclasses.dataclass(frozen=True)
class Block:
    """What became of one key. It is true if the status is OK."""

    status: Status
    size: int
    holder: str | None
    """The address of the node that has it."""
    copies: int = dataclasses.field(default=0, compare=False)
    """After a put, how many nodes have it."""

    def __bool__(self) -> bool:
        return self.status is Status.OK


class Blocks(Sequence[Block]):
    """A batch's results in the order of its keys. Each is made only when it is asked for."""

    succeeded: int
    """How many have the status OK."""
    leading: int
    """How many of those come before any other."""

    def __init__(self, batch: _native.Operation, length: int) -> None:
        completion = Completion._make(batch.completion())
        self.succeeded = completion.size
        self.leading = completion.data
        self._batch = batch
        self._length = length

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Block: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Block]: ...

    def __getitem__(self, index: int | slice) -> Block | Sequence[Block]:
        if isinstance(index, slice):
            return [self[each] for each in range(self._length)[index]]
        status, size, holder, copies = _native.block_of(self._batch, range(self._length)[index])
        return Block(Status(status), size, holder, copies)

    def __repr__(self) -> str:
        return f"<quiesce.Blocks: {self.succeeded} of {self._length} succeeded>"


@dataclasses.dataclass(frozen=True)
class CacheStats:
    """The figures of a cache: totals since its nodes started, and amounts now."""

    hits: int
    misses: int
    puts: int
    evictions: int
    expired_leases: int
    directory_failures: int
    nodes: int
    listed_nodes: int
    memory_bytes: int
    blocks: int
    bytes: int
    leases: int
    held_bytes: int
    unreachable: int
    disk_hits: int
    disk_writes: int
    disk_drops: int
    disk_errors: int
    unreachable_nodes: int
    workers: int
    indexed_blocks: int
    disk_blocks: int
    disk_bytes: int
    disk_size_bytes: int
    hit_bytes: int
    put_bytes: int


class _Action(enum.IntEnum):
    PUT = 0
    FETCH = 1
    EXISTS = 2
    PREFIX = 3
    DELETE = 4
    PIN = 5


@dataclasses.dataclass(frozen=True)
class _Batch:
    service: _native.Service
    namespace: str
    keys: tuple[Key, ...]
    lease: int = 0
    replicas: int = 1

    def prepare(
        self,
        action: _Action,
        timeout: float | None,
        buffers: Iterable[Buffers] = (),
        pages: Iterable[int] | None = None,
        lifetime: float | None = None,
    ) -> _native.Operation:
        if pages is not None and not isinstance(buffers, list | tuple):
            buffers = [buffers]
        return _native.batch(
            self.service,
            nanoseconds(timeout),
            action,
            self.namespace,
            self.keys,
            tuple(buffers),
            None if pages is None else index_tuple(pages),
            nanoseconds(lifetime),
            self.lease,
            self.replicas,
        )

    def perform(self, operation: _native.Operation) -> Steps[Blocks]:
        yield operation
        blocks = Blocks(operation, len(self.keys))
        try:
            outcome(operation)
        except Error as error:
            error.blocks = blocks
            raise
        return blocks

    def run(
        self,
        action: _Action,
        timeout: float | None,
        buffers: Iterable[Buffers] = (),
        pages: Iterable[int] | None = None,
    ) -> Steps[Blocks]:
        return self.perform(self.prepare(action, timeout, buffers, pages))


class Lease(Closing):
    """Blocks that stay in their nodes' memory until this lapses, is closed or is collected."""

    blocks: Blocks
    """What the pin found."""

    def __init__(self, context: Context, batch: _Batch, blocks: Blocks) -> None:
        self._context = context
        self._batch = batch
        self.blocks = blocks

    def _fetch(
        self,
        buffers: Iterable[Buffers],
        *,
        pages: Iterable[int] | None = None,
        timeout: float | None = None,
    ) -> Steps[Blocks]:
        """As Cache.fetch(), for the keys that were pinned."""
        return self._batch.run(_Action.FETCH, timeout, buffers, pages)

    def _renew(self, *, timeout: float | None = None) -> Steps[None]:
        """Gives the lease its full lifetime again, or fails with Status.EXPIRED."""
        batch = self._batch
        yield from perform(_native.renew_lease(batch.service, nanoseconds(timeout), batch.lease))

    fetch, fetch_async = both_forms(_fetch)
    renew, renew_async = both_forms(_renew)

    def close(self) -> None:
        """Releases the blocks, with no wait."""
        _native.release_lease(self._batch.service, self._batch.lease)

    def __del__(self) -> None:
        if hasattr(self, "_batch"):  # An interrupt may have cut __init__() short.
            self.close()


class Cache(Closing):
    """A client. A batch fails unless each block's status is OK, NOT_FOUND or EXISTS."""

    def __init__(self, context: Context, service: _native.Service) -> None:
        self._context = context
        self._service = service

    def close(self) -> None:
        """Ends the client's operations and leases."""
        self._service.close()

    @property
    def trouble(self) -> str | None:
        """Why the client goes on with only the nodes that it knows, while its directory fails."""
        return _native.trouble_of(self._service, False)

    def _batch(self, keys: Iterable[Key], namespace: str) -> _Batch:
        if isinstance(keys, bytes | str):
            raise TypeError("keys is a list of keys, not one key")
        return _Batch(self._service, namespace, tuple(keys))

    def _put(
        self,
        keys: Iterable[Key],
        buffers: Iterable[Buffers],
        *,
        pages: Iterable[int] | None = None,
        replicas: int = 1,
        namespace: str = "",
        timeout: float | None = None,
    ) -> Steps[Blocks]:
        """Stores blocks, laid out as for fetch(). A key that has one keeps it, and says EXISTS.

        With a directory, each goes to `replicas` nodes, or to as many as can take it.
        """
        if replicas < 1:
            raise ValueError(f"replicas is at least 1, not {replicas}")
        batch = dataclasses.replace(self._batch(keys, namespace), replicas=replicas)
        return batch.run(_Action.PUT, timeout, buffers, pages)

    def _fetch(
        self,
        keys: Iterable[Key],
        buffers: Iterable[Buffers],
        *,
        pages: Iterable[int] | None = None,
        namespace: str = "",
        timeout: float | None = None,
    ) -> Steps[Blocks]:
        """Reads block `i` into `buffers[i]`, which is one buffer or a list of them.

        With `pages`, `buffers` is an array or a list of arrays, and block `i` is scattered over
        `array[pages[i]]` of each in turn.
        """
        return self._batch(keys, namespace).run(_Action.FETCH, timeout, buffers, pages)

    def _exists(
        self, keys: Iterable[Key], *, namespace: str = "", timeout: float | None = None
    ) -> Steps[Blocks]:
        """Finds blocks, with their sizes and holders. It does not count as a use."""
        return self._batch(keys, namespace).run(_Action.EXISTS, timeout)

    def _prefix(
        self, keys: Iterable[Key], *, namespace: str = "", timeout: float | None = None
    ) -> Steps[Blocks]:
        """As exists(), but gives only the blocks before the first that is missing."""
        blocks = yield from self._batch(keys, namespace).run(_Action.PREFIX, timeout)
        return Blocks(blocks._batch, blocks.leading)

    def _delete(
        self, keys: Iterable[Key], *, namespace: str = "", timeout: float | None = None
    ) -> Steps[Blocks]:
        """Removes blocks from every node. Leases that hold one can still read it."""
        return self._batch(keys, namespace).run(_Action.DELETE, timeout)

    def _pin(
        self,
        keys: Iterable[Key],
        *,
        lifetime: float | None = None,
        namespace: str = "",
        timeout: float | None = None,
    ) -> Steps[Lease]:
        """Finds blocks and leases them, by default for 5 s. If it fails, nothing stays leased."""
        batch = self._batch(keys, namespace)
        pin = batch.prepare(_Action.PIN, timeout, lifetime=lifetime)
        try:
            blocks = yield from batch.perform(pin)
            return Lease(self._context, dataclasses.replace(batch, lease=pin.subject()), blocks)
        except BaseException:
            _native.release_lease(self._service, pin.subject())
            raise

    def _stats(self, *, timeout: float | None = None) -> Steps[CacheStats]:
        """Adds up the figures of all nodes."""
        stat = _native.stat(self._service, nanoseconds(timeout))
        yield from perform(stat)
        return read_counters(CacheStats, _native.stats_of(stat))

    put, put_async = both_forms(_put)
    fetch, fetch_async = both_forms(_fetch)
    exists, exists_async = both_forms(_exists)
    prefix, prefix_async = both_forms(_prefix)
    delete, delete_async = both_forms(_delete)
    pin, pin_async = both_forms(_pin)
    stats, stats_async = both_forms(_stats)


class CacheServer(Closing):
    """A node, which serves on the library's thread until it is closed or collected.

    Only a close, its own or its worker's, writes its memory out to its disk.
    """

    def __init__(self, context: Context, service: _native.Service, has_disk: bool) -> None:
        self._context = context
        self._service = service
        self._has_unsaved = has_disk

    def _drain(self, *, timeout: float | None = None) -> Steps[None]:
        """Writes memory out to the disk, leaves the directory and lets requests end."""
        self._has_unsaved = False
        yield from perform(
            _native.drain_node(self._service, nanoseconds(math.inf if timeout is None else timeout))
        )

    drain, drain_async = both_forms(_drain)

    def close(self) -> None:
        """Revokes the leases and frees the memory. A node with a disk is drained first."""
        try:
            if self._has_unsaved:
                self.drain()
        except Error as error:
            if error.status is not Status.CLOSED:  # The worker was closed first.
                raise
        finally:
            self._service.close()

    def stats(self) -> CacheStats:
        return read_counters(CacheStats, _native.query_node(self._service))

    @property
    def trouble(self) -> str | None:
        """Why the directory last failed, unless it has worked since."""
        return _native.trouble_of(self._service, False)

    @property
    def disk_trouble(self) -> str | None:
        """Why the disk last failed or stalled, unless it has worked since."""
        return _native.trouble_of(self._service, True)
