"""Data transfer over RDMA, shared memory and TCP that hands every buffer back safely.

Start with Worker. A method that waits has a twin for asyncio, whose name ends in `_async`. However
either one ends, nothing touches its buffers afterwards.
"""

from . import _native
from ._atomic import Atomic
from ._cache import Block, Blocks, Cache, CacheServer, CacheStats, Lease
from ._channel import Channel, ChannelServer, ChannelStats, ServerState
from ._errors import (
    AccessError,
    CallError,
    ClosedError,
    Effect,
    Error,
    InvalidError,
    OverloadedError,
    PeerError,
    Status,
    TimedOutError,
    TooBigError,
    TryAgainError,
    UnconfirmedError,
)
from ._memory import Grant, Region, Remote
from ._pages import PagedTransfer
from ._peer import Event, EventKind, Peer, PeerInfo, Response
from ._server import Reply, Request, Server
from ._worker import Envelope, Message, Worker, WorkerStats, listen_shared

__version__ = _native.version

__all__ = [
    "AccessError",
    "Atomic",
    "Block",
    "Blocks",
    "Cache",
    "CacheServer",
    "CacheStats",
    "CallError",
    "Channel",
    "ChannelServer",
    "ChannelStats",
    "ClosedError",
    "Effect",
    "Envelope",
    "Error",
    "Event",
    "EventKind",
    "Grant",
    "InvalidError",
    "Lease",
    "Message",
    "OverloadedError",
    "PagedTransfer",
    "Peer",
    "PeerError",
    "PeerInfo",
    "Region",
    "Remote",
    "Reply",
    "Request",
    "Response",
    "Server",
    "ServerState",
    "Status",
    "TimedOutError",
    "TooBigError",
    "TryAgainError",
    "UnconfirmedError",
    "Worker",
    "WorkerStats",
    "listen_shared",
]

# Tracebacks and pickles then name the package, and not its private modules.
for _name in __all__:
    globals()[_name].__module__ = __name__
