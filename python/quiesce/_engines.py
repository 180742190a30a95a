"""The cache as an inference engine uses it: whatever goes wrong is a miss, and is counted.

Nothing here imports an engine. `quiesce.vllm` and `quiesce.sglang` are built on it.
"""

import dataclasses
import hashlib
import json
import logging
import math
import threading
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Self

from ._cache import Blocks, Key
from ._context import Buffers
from ._errors import Error, Status, log
from ._steps import Steps
from ._worker import Worker

_MAX_REPLICAS = 8
_WARNING_INTERVAL = 10.0


@dataclasses.dataclass(frozen=True)
class Settings:
    """What a user may put in an engine's extra configuration. Times are seconds."""

    address: str
    """One node's, or a redis:// directory's."""
    key_file: str | None = None
    password_file: str | None = None
    no_auth: bool = False
    namespace: str = ""
    """Keeps apart engines that would otherwise share blocks."""
    replicas: int = 1
    node_timeout: float | None = None
    lookup_timeout: float = 0.25
    load_timeout: float = 5.0
    save_timeout: float = 10.0

    @classmethod
    def parse(cls, config: Mapping[str, Any] | None, ignore: Collection[str] = ()) -> Self:
        """Raises ValueError for a wrong key or value. `ignore` names the engine's own keys."""
        given = {name: value for name, value in (config or {}).items() if name not in ignore}
        fields = {field.name: field for field in dataclasses.fields(cls)}
        for name, value in given.items():
            if name not in fields:
                raise ValueError(f"quiesce has no setting {name!r}; it has {', '.join(fields)}")
            if value is None and fields[name].default is None:
                continue
            if wanted := _unmet_requirement(name, fields[name].type, value):
                raise ValueError(f"quiesce's setting {name!r} must be {wanted}, not {value!r}")
        if not given.get("address"):
            raise ValueError(
                "quiesce needs the setting 'address', such as 'node1:7471' or 'redis://redis1:6379'"
            )
        return cls(**given)


def _unmet_requirement(name: str, kind: object, value: object) -> str | None:
    if name == "replicas":
        fits = type(value) is int and 1 <= value <= _MAX_REPLICAS
        return None if fits else f"a whole number from 1 to {_MAX_REPLICAS}"
    if kind is bool:
        return None if isinstance(value, bool) else "true or false"
    if kind in (str, str | None):
        return None if isinstance(value, str) else "a string"
    fits = isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf
    return None if fits else "a number of seconds above zero"


def namespace_of(engine: str, settings: Settings, facts: Mapping[str, object]) -> str:
    """Names the blocks of engines that agree on `facts`: all that changes a block's bytes.

    The facts must be plain JSON values. Any other object could print differently in each process.
    """
    text = json.dumps([settings.namespace, facts], sort_keys=True)
    return f"{engine}-{hashlib.sha256(text.encode()).hexdigest()[:32]}"


@dataclasses.dataclass
class Counters:
    """Totals. A failure is a whole batch that ended in an error, which a miss is not."""

    lookups: int = 0
    lookup_blocks: int = 0
    lookup_hit_blocks: int = 0
    lookup_seconds: float = 0.0
    lookup_failures: int = 0
    loads: int = 0
    load_blocks: int = 0
    load_missed_blocks: int = 0
    load_bytes: int = 0
    load_seconds: float = 0.0
    load_failures: int = 0
    saves: int = 0
    save_blocks: int = 0
    save_bytes: int = 0
    save_seconds: float = 0.0
    save_failures: int = 0


class EngineCache:
    """A worker and a cache client for one namespace. Any thread may use it.

    lookup(), load() and save() give steps: pass them to run_blocking(), or to a Job. They raise no
    quiesce.Error, and once they have ended nothing touches their buffers.
    """

    is_failing = False
    """Whether the latest batch to end, unless it was cancelled, ended in an error."""

    def __init__(self, settings: Settings, namespace: str, logger: logging.Logger = log) -> None:
        """Raises for a bad address or key file. It does not wait, so the cache may be down."""
        self.settings = settings
        self.namespace = namespace
        # The engine needs the cores, so the worker sleeps at once when it has nothing to do.
        self.worker = Worker(key_file=settings.key_file, no_auth=settings.no_auth, spin=0, linger=1)
        try:
            self._cache = self.worker.cache(
                settings.address,
                node_timeout=settings.node_timeout,
                password_file=settings.password_file,
            )
        except BaseException:
            self.worker.close()
            raise
        self._logger = logger
        self._lock = threading.Lock()
        self._counters = Counters()
        self._next_warning = 0.0
        self._unlogged_failures = 0

    def close(self) -> None:
        """Ends what is under way, and returns once all buffers are quiet."""
        try:
            self.worker.close()
        except Error as error:
            # A node that is frozen has not confirmed the last requests. No block depends on them.
            self._logger.debug("quiesce: while closing: %s", error)

    def take_counters(self) -> Counters:
        """Gives the totals since the last call."""
        with self._lock:
            counters, self._counters = self._counters, Counters()
        return counters

    def lookup(self, keys: Sequence[Key]) -> Steps[int]:
        """Gives how many of the first keys have blocks."""
        steps = self._cache._prefix(
            keys, namespace=self.namespace, timeout=self.settings.lookup_timeout
        )
        blocks = yield from self._attempt("lookup", steps)
        found = blocks.leading if blocks else 0
        self._count(lookup_blocks=len(keys), lookup_hit_blocks=found)
        return found

    def load(
        self,
        keys: Sequence[Key],
        buffers: Iterable[Buffers],
        block_bytes: int,
        pages: Iterable[int] | None = None,
    ) -> Steps[list[bool]]:
        """As Cache.fetch(). Says for each key whether its buffer now has its `block_bytes` bytes.

        What the other buffers hold is unspecified.
        """
        steps = self._cache._fetch(
            keys, buffers, pages=pages, namespace=self.namespace, timeout=self.settings.load_timeout
        )
        blocks = yield from self._attempt("load", steps)
        # The cache takes a block that is shorter than its buffer for a success.
        loaded = [bool(block) and block.size == block_bytes for block in blocks or ()]
        count = sum(loaded)
        self._count(
            load_blocks=count, load_missed_blocks=len(keys) - count, load_bytes=count * block_bytes
        )
        return loaded or [False] * len(keys)

    def save(
        self,
        keys: Sequence[Key],
        buffers: Iterable[Buffers],
        block_bytes: int,
        pages: Iterable[int] | None = None,
    ) -> Steps[list[bool]]:
        """As Cache.put(). Says for each key whether the cache has its block, new or not."""
        steps = self._cache._put(
            keys,
            buffers,
            pages=pages,
            replicas=self.settings.replicas,
            namespace=self.namespace,
            timeout=self.settings.save_timeout,
        )
        blocks = yield from self._attempt("save", steps)
        count = blocks.succeeded if blocks else 0
        self._count(save_blocks=count, save_bytes=count * block_bytes)
        held = [block.status in (Status.OK, Status.EXISTS) for block in blocks or ()]
        return held or [False] * len(keys)

    def _attempt(self, action: str, steps: Steps[Blocks]) -> Steps[Blocks | None]:
        """Gives what became of each block, even if the batch as a whole has failed."""
        start = time.monotonic()
        try:
            blocks = yield from steps
            self.is_failing = False
            return blocks
        except Error as error:
            if error.status is not Status.CANCELLED:
                self.is_failing = True
                self._count(**{f"{action}_failures": 1})
                self._warn(action, error)
            return error.blocks
        finally:
            self._count(**{f"{action}s": 1, f"{action}_seconds": time.monotonic() - start})

    def _count(self, **amounts: float) -> None:
        with self._lock:
            for name, amount in amounts.items():
                setattr(self._counters, name, getattr(self._counters, name) + amount)

    def _warn(self, action: str, error: Error) -> None:
        now = time.monotonic()
        with self._lock:
            if now < self._next_warning:
                self._unlogged_failures += 1
                return
            self._next_warning = now + _WARNING_INTERVAL
            unlogged, self._unlogged_failures = self._unlogged_failures, 0
        others = f" ({unlogged} more failures since the last warning)" if unlogged else ""
        self._logger.warning(
            "quiesce: a %s failed, and the engine goes on without it: %s%s", action, error, others
        )
