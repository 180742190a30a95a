"""What the objects of one worker share."""

import dataclasses
import time
from collections.abc import Iterable
from typing import Any, TypeAlias, TypeVar

from . import _native
from ._closer import Closer

Buffer: TypeAlias = Any
"""Anything with the buffer protocol, or a DLPack tensor on the CPU or on CUDA."""
Buffers: TypeAlias = Any
"""A buffer, or a list or tuple of them that counts as one run of bytes."""

FOREVER = 2**64 - 1
ANY_PEER = 2**64 - 1

Record = TypeVar("Record")
Entered = TypeVar("Entered", bound="Closing")


def nanoseconds(seconds: float | None) -> int:
    """Converts a time for the C API, to which zero means the default."""
    if seconds is None:
        return 0
    if not seconds >= 0:
        raise ValueError(f"a time is a number of seconds that is not negative, not {seconds!r}")
    return FOREVER if seconds >= 2**63 / 1e9 else max(1, round(seconds * 1e9))


def index_tuple(pages: Iterable[int]) -> tuple[int, ...]:
    """An array or a tensor of indexes gives them all at once far sooner than one by one."""
    return tuple(pages.tolist() if hasattr(pages, "tolist") else pages)


def read_counters(record: type[Record], struct: bytes) -> Record:
    """Fills a dataclass from the 64-bit fields that follow the size of a C struct."""
    counters = memoryview(struct).cast("Q")[1:]
    return record(*counters[: len(dataclasses.fields(record))])


class Closing:
    """A context manager of both kinds, for an object that closes with no wait."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self: Entered) -> Entered:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self: Entered) -> Entered:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


class Context:
    """The worker closes when this is collected, or when the interpreter exits."""

    def __init__(self, engine: _native.Engine, timeout: float, linger: float) -> None:
        self.engine = engine
        self.closer = Closer(self, engine)
        self.regions = self.closer.regions
        self.linger = linger
        self._timeout = timeout

    def deadline(self, timeout: float | None) -> float:
        """For a method of several steps: when its time is up, by time.monotonic()."""
        return time.monotonic() + nanoseconds(self._timeout if timeout is None else timeout) / 1e9


def nanoseconds_until(deadline: float) -> int:
    return nanoseconds(max(0.0, deadline - time.monotonic()))
