"""Serving remote calls. Handlers run where the program serves, never on the library's thread."""

import asyncio
import contextlib
import dataclasses
import inspect
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, TypeAlias

from . import _native
from ._context import FOREVER, Buffer, Buffers, Closing, Context, nanoseconds
from ._errors import CallError, ClosedError, log
from ._peer import Peer
from ._steps import Steps, both_forms, perform, run_async, run_blocking


@dataclasses.dataclass(frozen=True, eq=False)
class Request:
    peer: Peer
    method: str
    body: bytes = dataclasses.field(repr=False)
    attachment: memoryview = dataclasses.field(repr=False)
    """Read-only."""
    deadline: float
    """By time.monotonic(), or math.inf."""
    _server: _native.Service = dataclasses.field(repr=False)
    _id: int = dataclasses.field(repr=False)

    @property
    def abandoned(self) -> bool:
        """Whether the caller no longer waits for an answer."""
        return not _native.caller_waits(self._server, self._id)


@dataclasses.dataclass(frozen=True)
class Reply:
    """What a handler returns to send an attachment."""

    body: Buffer = b""
    attachment: Buffers = ()
    copy: bool = True
    """Whether to copy an attachment that could change while the caller is taking it."""


def _is_constant(buffers: Buffers) -> bool:
    if isinstance(buffers, list | tuple):
        return all(map(_is_constant, buffers))
    return isinstance(buffers.obj if isinstance(buffers, memoryview) else buffers, bytes)


Answer: TypeAlias = Reply | bytes | bytearray | memoryview | None
Handler: TypeAlias = Callable[[Request], Answer | Awaitable[Answer]]


class Server(Closing):
    """Calls wait for serve() or serve_async(). However one of those ends, the server is closed."""

    def __init__(
        self, context: Context, service: _native.Service, handlers: Mapping[str, Handler]
    ) -> None:
        self._context = context
        self._service = service
        self._handlers = handlers
        self._unanswered: set[int] = set()
        self._replies: set[_native.Operation] = set()  # From serve(), and still on their way.
        self._draining: _native.Operation | None = None

    def close(self) -> None:
        """Drops the calls under way, and makes serving return."""
        self._service.close()

    def start_drain(self, *, timeout: float | None = None) -> None:
        """Sends new calls elsewhere, and makes serving return once the others are answered.

        It does not wait, so it suits a signal's handler. At the timeout the rest are dropped.
        """
        if self._draining is None:
            self._draining = _native.drain_server(self._service, nanoseconds(timeout))
            self._draining.start()

    def _drain(self, *, timeout: float | None = None) -> Steps[None]:
        """The same, but it waits, and closes the server. Another thread or task must be serving."""
        try:
            yield from perform(_native.drain_server(self._service, nanoseconds(timeout)))
        finally:
            self.close()

    drain, drain_async = both_forms(_drain)

    def serve(self) -> None:
        """Runs handlers on this thread, one at a time. Several threads may serve."""
        for name, handler in self._handlers.items():
            if inspect.iscoroutinefunction(handler):
                raise TypeError(f"the handler of {name!r} is async; use serve_async()")
        try:
            while request := run_blocking(self._next_request()):
                with self._reporting(request):
                    self._send(request, self._handlers[request.method](request))
        finally:
            self._stop_serving()

    async def serve_async(self) -> None:
        """Runs each handler in a task. Those that still run at the end are cancelled."""
        tasks: set[asyncio.Task[None]] = set()
        async with asyncio.TaskGroup() as group:
            try:
                while request := await run_async(self._next_request()):
                    task = group.create_task(self._handle(request))
                    tasks.add(task)
                    task.add_done_callback(tasks.discard)
                    # Calls that wait here take no turns, so let this one start before the next.
                    await asyncio.sleep(0)
            finally:
                self._stop_serving()
                for task in tasks:
                    task.cancel()

    def _stop_serving(self) -> None:
        try:
            for handle in self._unanswered.copy():
                _native.reply_error(self._service, handle, 0, "the server has stopped serving")
        finally:
            self.close()
            for reply in self._replies.copy():
                reply.settle()
            self._replies.clear()

    async def _handle(self, request: Request) -> None:
        with self._reporting(request):
            answer = self._handlers[request.method](request)
            if inspect.isawaitable(answer):
                answer = await answer
            await run_async(self._reply(request, answer))

    def _next_request(self) -> Steps[Request | None]:
        try:
            while True:
                fields = _native.take_call(self._service, self._unanswered)
                self._replies -= {reply for reply in self._replies.copy() if not reply.is_pending()}
                if fields is not None:
                    break
                yield from perform(_native.await_call(self._service))
        except ClosedError:
            return None
        handle, peer, method, body, attachment, deadline_ns = fields
        deadline = math.inf if deadline_ns == FOREVER else deadline_ns / 1e9
        caller = Peer(self._context, peer)
        return Request(
            caller, method, body, memoryview(attachment), deadline, self._service, handle
        )

    def _prepare(self, request: Request, answer: Any, *, wakes: bool) -> _native.Operation:
        """If the reply fails, its caller has gone or is told why."""
        reply = answer if isinstance(answer, Reply) else Reply(b"" if answer is None else answer)
        attachment = reply.attachment
        if reply.copy and not _is_constant(attachment):
            attachment = _native.copy_of(attachment)
        return _native.reply(self._service, request._id, reply.body, attachment, wakes)

    def _reply(self, request: Request, answer: Any) -> Steps[None]:
        yield self._prepare(request, answer, wakes=False)

    def _send(self, request: Request, answer: Any) -> None:
        """Does not wait for the caller. The reply's end wakes _next_request(), which drops it."""
        reply = self._prepare(request, answer, wakes=True)
        reply.start()
        self._replies.add(reply)

    @contextlib.contextmanager
    def _reporting(self, request: Request) -> Iterator[None]:
        """Only a CallError's text goes to the caller: any other may hold the server's secrets."""
        try:
            yield
        except CallError as error:
            self._fail(request, error.code, str(error))
        except BaseException as error:
            self._fail(
                request, 0, f"the handler raised {type(error).__name__}; see the server's log"
            )
            if not isinstance(error, Exception):
                raise
            log.exception("the handler of %r failed", request.method)
        self._unanswered.discard(request._id)

    def _fail(self, request: Request, code: int, text: str) -> None:
        printable = text.encode("ascii", "replace").decode().replace("\0", "?")
        _native.reply_error(self._service, request._id, code, printable)
