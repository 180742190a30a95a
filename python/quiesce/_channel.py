"""Calls to whichever of several servers can best take them."""

import dataclasses
import itertools

from . import _native
from ._context import Buffer, Buffers, Closing, Context, nanoseconds, read_counters
from ._errors import OpenEnum
from ._peer import Response
from ._steps import Steps, both_forms, perform

_IDEMPOTENT = 1
_HEDGED = 2


@dataclasses.dataclass(frozen=True)
class ChannelStats:
    """Totals since the channel opened, and from `servers` on, amounts now."""

    calls: int
    failures: int
    retries: int
    hedges: int
    denied: int
    """Retries and hedges for which the budget had no room."""
    servers: int
    healthy: int
    waiting: int
    """Calls that have no server."""


class ServerState(OpenEnum):
    """What a channel makes of a server. A call goes to one of the first of these that there is."""

    UP = 1
    BUSY = 2
    """It has just refused a call: it is overloaded, or lacks a method."""
    SILENT = 3
    """It does not answer: it is frozen, blocked or cut off."""
    DOWN = 4
    """It has gone, is draining or has yet to answer. It gets no calls."""


@dataclasses.dataclass(frozen=True)
class ChannelServer:
    address: str
    state: ServerState
    tries: int
    in_flight: int
    last_failure: str


class Channel(Closing):
    """Sends each call to the healthy server that has the fewest. Calls keep no order."""

    def __init__(self, context: Context, service: _native.Service) -> None:
        self._context = context
        self._service = service

    def close(self) -> None:
        """Fails its calls with ClosedError, and closes its connections."""
        self._service.close()

    def stats(self) -> ChannelStats:
        return read_counters(ChannelStats, _native.query_channel(self._service))

    def servers(self) -> list[ChannelServer]:
        found = []
        for index in itertools.count():
            if (fields := _native.query_channel_server(self._service, index)) is None:
                break
            found.append(ChannelServer(fields[0], ServerState(fields[1]), *fields[2:]))
        return found

    def _call(
        self,
        method: str,
        body: Buffer = b"",
        *,
        attachment: Buffers = (),
        into: Buffers = (),
        idempotent: bool = False,
        hedge: bool = False,
        fail_fast: bool = False,
        timeout: float | None = None,
    ) -> Steps[Response]:
        """As Peer.call(). A try that certainly had no effect is made again on another server.

        So is any other of an `idempotent` call. With `hedge`, such a call also goes to a second
        server if the first is slow.
        """
        if hedge and not idempotent:
            raise ValueError("a hedged call may run twice; pass idempotent=True too")
        flags = (_IDEMPOTENT if idempotent else 0) | (_HEDGED if hedge else 0)
        call = _native.call(
            self._service, nanoseconds(timeout), flags, method, body, attachment, into, fail_fast
        )
        completion = yield from perform(call)
        return Response(_native.response_of(call), completion.attachment_size)

    call, call_async = both_forms(_call)
