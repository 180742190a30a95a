"""The part of the vLLM connector that runs in each rank, and moves its pages.

The scheduler sends every rank the same Plan with each step, and each answers with a Report. vLLM
says "block" for what a tensor holds. Here that is a page, and a block is what the cache holds.
"""

import dataclasses
from collections.abc import Iterable, Sequence

from ._context import Buffer
from ._engines import EngineCache
from ._steps import Job


def shard_key(block_hash: bytes, shard: int) -> bytes:
    """A shard is one rank's part of a page: its layers and its heads. Each is a block."""
    return block_hash + shard.to_bytes(2, "little")


@dataclasses.dataclass
class Transfer:
    """Consecutive pages of one request, with vLLM's hash of the tokens up to the end of each."""

    hashes: list[bytes]
    pages: list[int]


@dataclasses.dataclass
class Plan:
    namespace: str | None = None
    """None asks the ranks for their layouts, from which the scheduler makes it."""
    loads: dict[str, Transfer] = dataclasses.field(default_factory=dict)
    """By the id of the request."""
    saves: dict[int, Transfer] = dataclasses.field(default_factory=dict)
    """By a number that the scheduler chooses, since a save can outlive its request."""
    cancelled_saves: list[int] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Layout:
    shard: int
    description: str
    """Equal for two ranks only if the bytes of their pages mean the same."""


@dataclasses.dataclass
class Report:
    layouts: dict[int, Layout] = dataclasses.field(default_factory=dict)
    """By rank."""
    ended_saves: list[int] = dataclasses.field(default_factory=list)
    """The number of a save, once for each rank that no longer reads its pages."""
    has_failed_load: bool = False
    """A load ended in an error. A block that was evicted is no error."""
    has_whole_load: bool = False
    has_failed_save: bool = False

    def add(self, other: "Report") -> None:
        self.layouts |= other.layouts
        self.ended_saves += other.ended_saves
        self.has_failed_load |= other.has_failed_load
        self.has_whole_load |= other.has_whole_load
        self.has_failed_save |= other.has_failed_save


class Mover:
    """Runs one rank's loads and saves. No method waits for the cache."""

    def __init__(
        self,
        cache: EngineCache,
        arrays: Sequence[Buffer],
        page_bytes: int,
        rank: int,
        layout: Layout,
        is_saver: bool = True,
    ) -> None:
        """`page_bytes` is the sum over the arrays. Of ranks that have one shard, only one saves."""
        self._cache = cache
        self._arrays = list(arrays)
        self._page_bytes = page_bytes
        self._rank = rank
        self._layout = layout
        self._is_saver = is_saver
        self._loads: dict[str, tuple[Job[list[bool]], list[int]]] = {}
        self._saves: dict[int, Job[list[bool]]] = {}
        self._unfilled_pages: set[int] = set()
        self._report = Report()

    def begin_step(self, plan: Plan) -> None:
        """Call before the model runs, so that the loads overlap it."""
        if plan.namespace is None:
            self._report.layouts[self._rank] = self._layout
            return
        self._cache.namespace = plan.namespace
        for number in plan.cancelled_saves:
            if job := self._saves.get(number):
                job.cancel()
        for request_id, load in plan.loads.items():
            steps = self._cache.load(self._keys(load), self._arrays, self._page_bytes, load.pages)
            self._loads[request_id] = Job(steps), load.pages

    def end_step(self, plan: Plan) -> None:
        """Call once the model has run, or on a GPU once its kernels are on the current stream.

        An operation on a GPU's tensors waits for that stream by itself, and holds up no thread.
        """
        for number, save in plan.saves.items():
            if not self._is_saver or number in plan.cancelled_saves:
                self._report.ended_saves.append(number)
                continue
            steps = self._cache.save(self._keys(save), self._arrays, self._page_bytes, save.pages)
            self._saves[number] = Job(steps)

    def poll(self, ended_requests: Iterable[str] = ()) -> set[str]:
        """Gives the requests whose loads have ended in any way, and so write to no page."""
        for request_id in self._loads.keys() & ended_requests:
            self._loads[request_id][0].cancel()
        for number, job in list(self._saves.items()):
            if job.poll():
                del self._saves[number]
                self._report.ended_saves.append(number)
                self._report.has_failed_save |= self._cache.is_failing
        ended = set()
        for request_id, (job, pages) in list(self._loads.items()):
            if job.poll():
                del self._loads[request_id]
                ended.add(request_id)
                unfilled = {page for page, ok in zip(pages, job.result, strict=True) if not ok}
                self._unfilled_pages |= unfilled
                self._report.has_whole_load |= not unfilled
                self._report.has_failed_load |= self._cache.is_failing
        return ended

    def take_unfilled_pages(self) -> set[int]:
        """The pages that the loads which have ended did not fill. vLLM must compute them."""
        pages, self._unfilled_pages = self._unfilled_pages, set()
        return pages

    def take_report(self) -> Report | None:
        if self._report == Report():
            return None
        report, self._report = self._report, Report()
        return report

    def _keys(self, transfer: Transfer) -> list[bytes]:
        return [shard_key(each, self._layout.shard) for each in transfer.hashes]
