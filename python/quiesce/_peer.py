"""Another worker, and what can be done to it."""

import dataclasses
from collections.abc import Iterable
from typing import Self

from . import _native
from ._atomic import Atomic, describe_lists, word
from ._closer import reporting_failure
from ._context import Buffer, Buffers, Context, index_tuple, nanoseconds
from ._errors import ClosedError, Effect, OpenEnum, Status
from ._memory import Remote
from ._pages import PagedTransfer
from ._steps import Steps, both_forms, perform, run_async, run_blocking


@dataclasses.dataclass(frozen=True)
class PeerInfo:
    up: bool
    transport: str
    """One of shm, rdma, tcp and none."""
    lanes: int
    lane_failures: int
    messages_sent: int
    messages_received: int
    choice: str
    """Why a HOST:PORT address passed over better transports; otherwise empty."""
    last_failure: str
    refusing: bool
    """Whether it is most likely gone: it has no lane, and its addresses refuse connections."""
    privacy: str
    """Of the weakest lane that works now: local, encrypted, clear or none."""


@dataclasses.dataclass(frozen=True)
class Response:
    body: bytes
    attachment_size: int
    """How much of the call's `into` was filled."""


def _imported(remote: Remote) -> bytes:
    if not isinstance(remote, Remote):
        raise TypeError(f"give a Remote(exported bytes), not {type(remote).__name__}")
    return remote._imported


def _offsets(offset: int | Iterable[int]) -> int | tuple[int, ...]:
    return tuple(offset) if isinstance(offset, Iterable) else offset


def _close_once(close: _native.Operation) -> Steps[None]:
    try:
        yield from perform(close)
    except ClosedError as error:
        if error.effect is not Effect.NONE:
            raise


class Peer:
    """Two of these are equal if they name the same peer. It stays open when they are collected."""

    def __init__(self, context: Context, handle: int) -> None:
        self._context = context
        self._engine = context.engine
        self._id = handle

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Peer) and (self._engine, self._id) == (other._engine, other._id)

    def __hash__(self) -> int:
        return hash(self._id)

    def __repr__(self) -> str:
        return f"<quiesce.Peer {self._id:#x}>"

    def info(self) -> PeerInfo:
        return PeerInfo(*_native.query_peer(self._engine, self._id))

    def keep(self) -> None:
        """Keeps a peer that connected unasked from being evicted or freed, until it is closed."""
        _native.keep_peer(self._engine, self._id)

    def _send(
        self,
        tag: int,
        data: Buffers,
        *,
        confirm: bool = False,
        fail_fast: bool = False,
        timeout: float | None = None,
    ) -> Steps[None]:
        """Sends a message. A short one succeeds once it is on its way, unless `confirm` is set."""
        timeout_ns = nanoseconds(timeout)
        yield from perform(
            _native.send(self._engine, timeout_ns, self._id, tag, data, confirm, fail_fast)
        )

    def _read(
        self,
        remote: Remote,
        into: Buffers,
        *,
        offset: int | Iterable[int] = 0,
        fail_fast: bool = False,
        timeout: float | None = None,
    ) -> Steps[None]:
        """Fills `into` from granted memory. Each of several buffers may have its own offset."""
        yield from perform(
            _native.read(
                self._engine,
                nanoseconds(timeout),
                self._id,
                _imported(remote),
                into,
                _offsets(offset),
                fail_fast,
            )
        )

    def _write(
        self,
        remote: Remote,
        data: Buffers,
        *,
        offset: int | Iterable[int] = 0,
        notify: int | None = None,
        fail_fast: bool = False,
        timeout: float | None = None,
    ) -> Steps[None]:
        """Writes to granted memory, and then sends an empty message with the tag `notify`."""
        yield from perform(
            _native.write(
                self._engine,
                nanoseconds(timeout),
                self._id,
                _imported(remote),
                data,
                _offsets(offset),
                fail_fast,
                notify,
            )
        )

    def _on_word(
        self,
        remote: Remote,
        offset: int,
        fail_fast: bool,
        timeout: float | None,
        function: Atomic,
        value: int,
        expected: int = 0,
    ) -> Steps[int]:
        completion = yield from perform(
            _native.atomic_on_word(
                self._engine,
                nanoseconds(timeout),
                self._id,
                _imported(remote),
                offset,
                fail_fast,
                function.value,
                word(value),
                word(expected),
            )
        )
        return completion.data

    def _fetch_add(
        self,
        remote: Remote,
        value: int,
        *,
        offset: int = 0,
        fail_fast: bool = False,
        timeout: float | None = None,
    ) -> Steps[int]:
        """Atomically adds to 8 aligned bytes of a grant, and gives their old value, unsigned.

        The sum wraps, so a negative value subtracts. The grant must allow reading and writing.
        """
        return self._on_word(remote, offset, fail_fast, timeout, Atomic.SUM, value)

    def _swap(
        self,
        remote: Remote,
        value: int,
        *,
        offset: int = 0,
        fail_fast: bool = False,
        timeout: float | None = None,
    ) -> Steps[int]:
        """As fetch_add(), and stores the value."""
        return self._on_word(remote, offset, fail_fast, timeout, Atomic.STORE, value)

    def _compare_swap(
        self,
        remote: Remote,
        expected: int,
        value: int,
        *,
        offset: int = 0,
        fail_fast: bool = False,
        timeout: float | None = None,
    ) -> Steps[int]:
        """As swap(), if the old value is the expected one. It gives the old value either way."""
        return self._on_word(
            remote, offset, fail_fast, timeout, Atomic.STORE_IF_EQUAL, value, expected
        )

    def _atomic(
        self,
        remote: Remote,
        function: Atomic,
        operand: Buffer | None = None,
        *,
        compare: Buffer | None = None,
        into: Buffer | None = None,
        offset: int = 0,
        fail_fast: bool = False,
        timeout: float | None = None,
    ) -> Steps[None]:
        """Applies a function to a run of elements, each atomically. `into` gets the old values.

        The buffers are contiguous, and their format and length say what the elements are.
        """
        element_type, count = describe_lists(function, operand, compare, into)
        yield from perform(
            _native.atomic(
                self._engine,
                nanoseconds(timeout),
                self._id,
                _imported(remote),
                offset,
                fail_fast,
                function.value,
                element_type,
                count,
                operand,
                compare,
                into,
            )
        )

    def _paged(
        self,
        remote: Remote,
        arrays: Buffers,
        pages: Iterable[int],
        remote_pages: Iterable[int],
        timeout: float | None,
        *how: bool | int | None,
    ) -> _native.Operation:
        """`how` is whether it writes, whether it fails fast, and the tag of its notification."""
        here, there = index_tuple(pages), index_tuple(remote_pages)
        return _native.paged(
            self._engine,
            nanoseconds(timeout),
            self._id,
            _imported(remote),
            arrays,
            here,
            there,
            *how,
        )

    def _read_pages(
        self,
        remote: Remote,
        arrays: Buffers,
        pages: Iterable[int],
        remote_pages: Iterable[int],
        *,
        fail_fast: bool = False,
        timeout: float | None = None,
    ) -> Steps[None]:
        """Reads the owner's page `remote_pages[i]` of each array into `array[pages[i]]`.

        A page is one step along the first axis. The owner granted as many arrays, with pages of
        the same sizes. After a failure, the error's `arrived` counts the arrays that are whole.
        """
        yield from perform(
            self._paged(remote, arrays, pages, remote_pages, timeout, False, fail_fast, None)
        )

    def _write_pages(
        self,
        remote: Remote,
        arrays: Buffers,
        pages: Iterable[int],
        remote_pages: Iterable[int],
        *,
        notify: int | None = None,
        fail_fast: bool = False,
        timeout: float | None = None,
    ) -> Steps[None]:
        """As read_pages(), outward. It then sends an empty message with the tag `notify`."""
        yield from perform(
            self._paged(remote, arrays, pages, remote_pages, timeout, True, fail_fast, notify)
        )

    def start_read_pages(
        self,
        remote: Remote,
        arrays: Buffers,
        pages: Iterable[int],
        remote_pages: Iterable[int],
        *,
        fail_fast: bool = False,
        timeout: float | None = None,
    ) -> PagedTransfer:
        """As read_pages(), with no wait, so that the first arrays can be used before the last."""
        return PagedTransfer(
            self._paged(remote, arrays, pages, remote_pages, timeout, False, fail_fast, None),
            len(arrays) if isinstance(arrays, list | tuple) else 1,
        )

    def _call(
        self,
        method: str,
        body: Buffer = b"",
        *,
        attachment: Buffers = (),
        into: Buffers = (),
        fail_fast: bool = False,
        timeout: float | None = None,
    ) -> Steps[Response]:
        """Calls a method with a body of up to 64 KiB. The reply's attachment goes to `into`."""
        timeout_ns = nanoseconds(timeout)
        call = _native.call(
            self._engine, timeout_ns, self._id, method, body, attachment, into, fail_fast
        )
        completion = yield from perform(call)
        return Response(_native.response_of(call), completion.attachment_size)

    def _flush(self, *, fail_fast: bool = False, timeout: float | None = None) -> Steps[None]:
        """Waits until earlier sends, writes and atomics have ended, and the sends are confirmed."""
        yield from perform(_native.flush(self._engine, nanoseconds(timeout), self._id, fail_fast))

    def _close(
        self, *, force: bool = False, fail_fast: bool = False, timeout: float | None = None
    ) -> Steps[None]:
        """Unless forced, lets operations finish and waits for the peer to confirm what was sent."""
        prepare = _native.force_close if force else _native.close
        return _close_once(prepare(self._engine, nanoseconds(timeout), self._id, fail_fast))

    def _leave(self, error: BaseException | None) -> Steps[None]:
        """After an exception, ends what is pending and waits only for sends that have succeeded."""
        if error is None:
            yield from self._close()
            return
        linger_ns = nanoseconds(self._context.linger)
        with reporting_failure(error):
            yield from _close_once(_native.abort(self._engine, linger_ns, self._id, True))

    send, send_async = both_forms(_send)
    read, read_async = both_forms(_read)
    write, write_async = both_forms(_write)
    fetch_add, fetch_add_async = both_forms(_fetch_add)
    swap, swap_async = both_forms(_swap)
    compare_swap, compare_swap_async = both_forms(_compare_swap)
    atomic, atomic_async = both_forms(_atomic)
    read_pages, read_pages_async = both_forms(_read_pages)
    write_pages, write_pages_async = both_forms(_write_pages)
    call, call_async = both_forms(_call)
    flush, flush_async = both_forms(_flush)
    close, close_async = both_forms(_close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        run_blocking(self._leave(error))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await run_async(self._leave(error))


class EventKind(OpenEnum):
    """Ignore kinds that you do not know."""

    PEER_UP = 32
    """A peer connected unasked, or one that was down is back."""
    PEER_DOWN = 33
    STUCK = 34
    """A driver has not let go of a lane or a copy in time. Its operations stay pending."""


@dataclasses.dataclass(frozen=True)
class Event:
    kind: EventKind
    peer: Peer
    status: Status
    detail: str
    unconfirmed: int
    """Sends that succeeded, and may not have arrived."""
    dropped: int
    """Messages from the peer that can no longer be received."""
    missed: int
    """Events just before this one that were not taken in time, and are gone."""
