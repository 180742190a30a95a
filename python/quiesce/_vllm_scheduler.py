"""The part of the vLLM connector that runs in the scheduler, and decides what to load and save."""

import collections
import dataclasses
import itertools
import math
import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from ._engines import EngineCache, namespace_of
from ._steps import Job
from ._vllm_ranks import Layout, Plan, Report, Transfer, shard_key

_MAX_BATCH = 65536
# Times are seconds. A lookup usually takes less than this, and to put its request off costs it a
# whole step. So the scheduler waits this long in each step, for all of its lookups together.
_STEP_PATIENCE = 0.001
_POLL_INTERVAL = 0.00005
# How long a save may keep pages that vLLM needs.
_SAVE_PATIENCE = 0.25
# How long loads stop after one has failed. It doubles with each failure in a row.
_FIRST_REST = 1.0
_LONGEST_REST = 60.0
# A decode engine can ask before the prefill engine's save has ended. Then it asks again this often.
_HANDOFF_INTERVAL = 0.005


class Request(Protocol):
    """What is used of vLLM's request."""

    request_id: str
    block_hashes: list[bytes]
    """One for each full page. It covers the tokens so far, multimodal inputs and the cache salt."""
    num_tokens: int
    num_prompt_tokens: int
    num_computed_tokens: int
    num_in_flight_tokens: int
    kv_transfer_params: dict[str, Any] | None


class Pool(Protocol):
    """What is used of vLLM's block pool. A page is reused only when it has no reference."""

    blocks: Sequence[Any]

    def touch(self, blocks: Sequence[Any]) -> None: ...
    def free_blocks(self, blocks: Iterable[Any]) -> None: ...
    def get_num_free_blocks(self) -> int: ...


@dataclasses.dataclass
class _Lookup:
    """Asks for a request's pages from `start` on."""

    start: int
    began: float
    job: Job[int]
    asked: float
    """When the job began. It is later than `began` once the question has been repeated."""
    end: int | None = None
    """With the answer: the first page that the cache lacks."""


@dataclasses.dataclass
class _Progress:
    """What is known of one request."""

    request: Request
    suffix: bytes
    """Added to each of its hashes."""
    lookup: _Lookup | None = None
    local_pages: int = 0
    """How many vLLM found in its own prefix cache."""
    offered_pages: int = 0
    """How many of its first pages need no save: they were loaded, or have had one."""
    is_computing: bool = False
    """Until then, vLLM counts tokens as computed that are only being loaded."""


@dataclasses.dataclass
class _Save:
    pages: list[int]
    began: float
    busy_ranks: int
    is_cancelled: bool = False


class Planner:
    """Looks requests up, and plans each step's transfers.

    A save has references of its own to its pages, until every rank says that it has ended. So
    vLLM may finish, abort or preempt the request at any time, and none of them is reused early.
    vLLM itself keeps the pages of a load until every rank says that it has ended.
    """

    def __init__(
        self,
        cache: EngineCache,
        pool: Pool,
        facts: Mapping[str, object],
        *,
        page_tokens: int,
        rank_count: int,
        loads: bool = True,
        saves: bool = True,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._cache = cache
        self._pool = pool
        self._facts = dict(facts)
        self._page_tokens = page_tokens
        self._rank_count = rank_count
        self._may_load = loads
        self._may_save = saves
        self._clock = clock
        self._layouts: dict[int, Layout] = {}
        self._shards: list[int] = []
        """Empty until every rank has told its layout."""
        self._requests: dict[str, _Progress] = {}
        self._pending_lookups: list[_Lookup] = []
        self._saves: dict[int, _Save] = {}
        self._references: collections.Counter[int] = collections.Counter()
        """By page: those that saves have."""
        self._save_numbers = itertools.count()
        self._plan = Plan()
        self._patience = _STEP_PATIENCE
        self._is_suspect = False
        """After a failure, nothing is saved or waited for until a lookup gets an answer."""
        self._rest = _FIRST_REST
        self._rest_end = 0.0

    def add(self, request: Request, suffix: bytes = b"") -> None:
        """`suffix` covers what changes its pages, and is not in its hashes."""
        self._requests[request.request_id] = _Progress(request, suffix)

    def match(self, request: Request, local_tokens: int, may_load: bool = True) -> int | None:
        """Gives how many tokens after vLLM's own hit can be loaded, or None to be asked again."""
        progress = self._requests.get(request.request_id)
        if progress is None:
            return 0
        progress.is_computing = False
        if not self._shards:
            return None
        start = progress.local_pages = local_tokens // self._page_tokens
        if self._pool.get_num_free_blocks() <= request.num_tokens // self._page_tokens - start:
            self.reclaim_pages()
        # The model has to run on the last token to give the next one.
        end = self._full_pages(request, request.num_tokens - 1)
        now = self._clock()
        if start >= end or not (may_load and self._may_load) or now < self._rest_end:
            return 0

        lookup = progress.lookup
        if lookup is None or start < lookup.start:
            lookup = progress.lookup = self._look_up(progress, start, end, now)
        elif self._awaits_handoff(request, lookup) and now >= lookup.asked + _HANDOFF_INTERVAL:
            lookup = progress.lookup = self._look_up(progress, start, end, lookup.began)
        self._wait_briefly(lookup)
        if lookup.end is None:
            return 0 if self._is_suspect else None
        if self._awaits_handoff(request, lookup):
            return None
        return max(0, lookup.end - start) * self._page_tokens

    def admit(self, request: Request, pages: Sequence[int], loaded_tokens: int) -> None:
        """vLLM has given the request its `pages`, and wants that much of what match() found.

        After a load it calls this again, with no tokens.
        """
        progress = self._requests.get(request.request_id)
        if progress is None:
            return
        progress.lookup = None
        if loaded_tokens:
            start = progress.local_pages
            end = start + math.ceil(loaded_tokens / self._page_tokens)
            load = Transfer(self._hashes(progress, start, end), list(pages[start:end]))
            self._plan.loads[request.request_id] = load
            progress.offered_pages = end
        else:
            # If a load has fallen short, the cache lacks the rest.
            filled = request.num_computed_tokens // self._page_tokens
            progress.offered_pages = min(progress.offered_pages, filled)

    def plan(self, scheduled: Mapping[str, int], pages_of: Callable[[str], Sequence[int]]) -> Plan:
        """Ends a step, in which each request of `scheduled` computes that many tokens."""
        self._poll_lookups()
        for request_id, count in scheduled.items():
            if progress := self._requests.get(request_id):
                progress.is_computing = True
                before = progress.request.num_computed_tokens
                if before < progress.request.num_prompt_tokens <= before + count:
                    self._save(progress, pages_of(request_id), progress.request.num_prompt_tokens)
        plan, self._plan = self._plan, Plan()
        plan.namespace = self._cache.namespace if self._shards else None
        self._patience = _STEP_PATIENCE
        return plan

    def finish(self, request: Request, pages: Sequence[int]) -> dict[str, Any] | None:
        """Saves what it generated. For a prefill engine, gives what to tell the decode engine."""
        progress = self._requests.pop(request.request_id, None)
        if progress is None:
            return None
        if progress.is_computing:
            self._save(progress, pages, request.num_computed_tokens - request.num_in_flight_tokens)
        if not (request.kv_transfer_params or {}).get("do_remote_decode"):
            return None
        return {
            "do_remote_decode": False,
            "do_remote_prefill": True,
            "quiesce_tokens": progress.offered_pages * self._page_tokens,
        }

    def hear(self, report: Report) -> None:
        if report.layouts and not self._shards:
            self._layouts |= report.layouts
            if len(self._layouts) == self._rank_count:
                self._shards = sorted({layout.shard for layout in self._layouts.values()})
                self._name_blocks()
        for number in report.ended_saves:
            save = self._saves[number]
            save.busy_ranks -= 1
            if save.busy_ranks == 0:
                del self._saves[number]
                self._references.subtract(save.pages)
                # vLLM reuses first what it gets first, and a tail is worth less than its head.
                self._pool.free_blocks([self._pool.blocks[page] for page in reversed(save.pages)])
        if report.has_failed_load and self._clock() >= self._rest_end:
            self._rest_end = self._clock() + self._rest
            self._rest = min(2 * self._rest, _LONGEST_REST)
        elif report.has_whole_load:
            self._rest = _FIRST_REST
        self._is_suspect |= report.has_failed_load or report.has_failed_save

    def needs_steps(self) -> bool:
        """Whether the engine must go on stepping with no request, to hear from its ranks."""
        return bool(self._saves) or not self._shards

    def reclaim_pages(self) -> bool:
        """Call when vLLM is short of pages. Says whether saves will soon give some back."""
        will_free = False
        for number, save in self._saves.items():
            if any(
                self._pool.blocks[page].ref_cnt == self._references[page] for page in save.pages
            ):
                will_free = True
                if not save.is_cancelled and self._clock() >= save.began + _SAVE_PATIENCE:
                    save.is_cancelled = True
                    self._plan.cancelled_saves.append(number)
        return will_free

    def stop_sharing(self) -> None:
        """For weights that may have changed: from now on, this engine's blocks are its own."""
        self._facts["private"] = secrets.token_hex(16)
        self._name_blocks()
        for progress in self._requests.values():
            progress.lookup = None

    def _name_blocks(self) -> None:
        layouts = [layout.description for _, layout in sorted(self._layouts.items())]
        facts = self._facts | {"layouts": layouts, "shards": self._shards}
        self._cache.namespace = namespace_of("vllm", self._cache.settings, facts)

    def _full_pages(self, request: Request, tokens: int) -> int:
        limit = _MAX_BATCH // len(self._shards)
        return min(tokens // self._page_tokens, len(request.block_hashes), limit)

    def _hashes(self, progress: _Progress, start: int, end: int) -> list[bytes]:
        return [each + progress.suffix for each in progress.request.block_hashes[start:end]]

    def _look_up(self, progress: _Progress, start: int, end: int, began: float) -> _Lookup:
        hashes = self._hashes(progress, start, end)
        keys = [shard_key(each, shard) for each in hashes for shard in self._shards]
        lookup = _Lookup(start, began, Job(self._cache.lookup(keys)), self._clock())
        self._pending_lookups.append(lookup)
        return lookup

    def _poll_lookups(self) -> None:
        for lookup in self._pending_lookups:
            if lookup.job.poll():
                # A page is of use only with all of its shards.
                lookup.end = lookup.start + lookup.job.result // len(self._shards)
                self._is_suspect = self._cache.is_failing
        self._pending_lookups = [each for each in self._pending_lookups if each.end is None]

    def _wait_briefly(self, lookup: _Lookup) -> None:
        """A lookup that is late already is not waited for again."""
        start = time.monotonic()
        patience = min(self._patience, lookup.asked + _STEP_PATIENCE - self._clock())
        while lookup.end is None:
            self._poll_lookups()
            if lookup.end is not None or time.monotonic() >= start + patience:
                break
            time.sleep(_POLL_INTERVAL)
        self._patience -= time.monotonic() - start

    def _awaits_handoff(self, request: Request, lookup: _Lookup) -> bool:
        """Whether the answer lacks pages that a prefill engine may still be saving."""
        promised = (request.kv_transfer_params or {}).get("quiesce_tokens")
        if not isinstance(promised, int) or lookup.end is None or self._is_suspect:
            return False
        wanted = self._full_pages(request, min(promised, request.num_prompt_tokens - 1))
        deadline = lookup.began + self._cache.settings.load_timeout
        return lookup.end < wanted and self._clock() < deadline

    def _save(self, progress: _Progress, pages: Sequence[int], tokens: int) -> None:
        """Offers the whole chain. The cache takes only what it lacks, and evicts the tail first."""
        if not self._may_save or not self._shards:
            return
        end = min(self._full_pages(progress.request, tokens), len(pages))
        if end <= progress.offered_pages:
            return
        if self._is_suspect:
            if not self._pending_lookups:  # An engine that only saves makes no others.
                self._look_up(progress, 0, 1, self._clock())
            return
        progress.offered_pages = end
        held = list(pages[:end])
        self._pool.touch([self._pool.blocks[page] for page in held])
        self._references.update(held)
        number = next(self._save_numbers)
        self._saves[number] = _Save(held, self._clock(), self._rank_count)
        self._plan.saves[number] = Transfer(self._hashes(progress, 0, end), held)
