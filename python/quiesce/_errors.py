"""Statuses, and the exceptions that carry them."""

from __future__ import annotations

import enum
import logging
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._cache import Blocks

log = logging.getLogger("quiesce")


class OpenEnum(enum.Enum):
    """Takes a number that has no name here, as a member named UNKNOWN that equals no other."""

    @classmethod
    def _missing_(cls, value: object) -> enum.Enum | None:
        if not isinstance(value, int):
            return None
        member = object.__new__(cls)
        member._name_, member._value_ = "UNKNOWN", value
        return cls._value2member_map_.setdefault(value, member)

    def __reduce_ex__(self, protocol: object) -> tuple[type[OpenEnum], tuple[int]]:
        """An Enum is otherwise pickled by its name."""
        return type(self), (self.value,)


class Status(OpenEnum):
    """What an operation came to. The values are those of the C API."""

    OK = 0
    AGAIN = -1
    TOO_BIG = -2
    INVALID = -3
    STALE = -4
    BUSY = -5
    NO_RESOURCES = -6
    TIMED_OUT = -7
    CANCELLED = -8
    TRUNCATED = -9
    WITHDRAWN = -10
    DISCARDED = -11
    REVOKED = -12
    EXPIRED = -13
    DENIED = -14
    OUT_OF_RANGE = -15
    CLOSED = -16
    PEER_CLOSED = -17
    PEER_RESTARTED = -18
    UNREACHABLE = -19
    REFUSED = -20
    INCOMPATIBLE = -21
    BROKEN = -22
    BAD_ADDRESS = -23
    ADDRESS_IN_USE = -24
    NO_DEVICE = -25
    STUCK = -26
    EVICTED = -27
    NO_METHOD = -28
    FAILED = -29
    NOT_FOUND = -30
    EXISTS = -31
    NO_ADDRESS = -32
    NO_SPACE = -33
    READ_ONLY = -34
    IO_ERROR = -35
    UNCONFIRMED = -36
    OVERLOADED = -37
    DRAINING = -38
    FENCED = -39


class Effect(enum.Enum):
    """What a failed operation did."""

    NONE = 1
    """It certainly did nothing, so a retry is safe."""
    UNKNOWN = 2
    """It may have happened in part or in full."""
    CONSUMED = 3
    """A receive had matched, and that message is gone."""


class Error(Exception):
    """A failure. Its text names the cause and the cure."""

    status: Status = Status.FAILED
    effect: Effect = Effect.UNKNOWN
    blocks: Blocks | None = None
    """After a batch of the cache, what became of each block."""
    arrived: int = 0
    """After a paged transfer, how many of the first arrays are whole."""

    def __reduce__(self) -> tuple[object, ...]:
        """The blocks belong to this process, and stay behind."""
        return type(self), self.args, vars(self) | {"blocks": None}


class TimedOutError(Error, TimeoutError):
    """The deadline passed."""


class TryAgainError(Error):
    """A pool, a cache or a table is full just now."""


class OverloadedError(TryAgainError):
    """The server could not start the call in time, and did not run it."""


class TooBigError(Error):
    """It can never fit within the limits, or does not fit the buffer."""


class InvalidError(Error, ValueError):
    """An argument is wrong."""


class ClosedError(Error):
    """This side has closed the worker, the peer or the other object."""


class PeerError(Error, ConnectionError):
    """The other side closed, restarted, is draining, refused or could not be reached."""


class UnconfirmedError(PeerError):
    """The worker is closed, but sends that had succeeded may not have arrived."""


class AccessError(Error):
    """The grant or the lease has ended, or does not allow the access."""


class CallError(Error):
    """A handler failed. It raises this to choose the text and the code, below 2**32."""

    def __init__(self, text: str, code: int = 0) -> None:
        if not 0 <= code < 2**32:
            raise ValueError(f"the code {code} is not between 0 and 2**32 - 1")
        super().__init__(text)
        self.code = code


_CLASSES: dict[Status, type[Error]] = {
    Status.TIMED_OUT: TimedOutError,
    Status.AGAIN: TryAgainError,
    Status.OVERLOADED: OverloadedError,
    Status.TOO_BIG: TooBigError,
    Status.TRUNCATED: TooBigError,
    Status.INVALID: InvalidError,
    Status.BAD_ADDRESS: InvalidError,
    Status.STALE: ClosedError,
    Status.CLOSED: ClosedError,
    Status.PEER_CLOSED: PeerError,
    Status.PEER_RESTARTED: PeerError,
    Status.UNREACHABLE: PeerError,
    Status.NO_ADDRESS: PeerError,
    Status.REFUSED: PeerError,
    Status.INCOMPATIBLE: PeerError,
    Status.BROKEN: PeerError,
    Status.EVICTED: PeerError,
    Status.DRAINING: PeerError,
    Status.UNCONFIRMED: UnconfirmedError,
    Status.REVOKED: AccessError,
    Status.EXPIRED: AccessError,
    Status.DENIED: AccessError,
    Status.OUT_OF_RANGE: AccessError,
}


def make_error(text: str, status: Status | int, effect: Effect | int, code: int = 0) -> Error:
    status = Status(status)
    error = CallError(text, code) if status is Status.FAILED else _CLASSES.get(status, Error)(text)
    error.status = status
    error.effect = Effect(effect)
    return error
