"""SGLang's HiCache storage backend. See docs/sglang.md.

SGLang calls it from threads of its own: one looks pages up, one loads them and one saves them. Each
call blocks until its pages are quiet, so SGLang may reuse them as soon as it returns.
"""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from sglang.srt.mem_cache.hicache_storage import HiCacheStorage
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost
from sglang.srt.mem_cache.pool_host.mla import MLATokenToKVPoolHost
from sglang.srt.observability.metrics_collector import StorageMetrics

from ._engines import EngineCache, Settings, namespace_of
from ._host_pool import HostPages
from ._sglang_facts import count_weight_changes, model_facts, pool_facts, rank_facts
from ._steps import run_blocking

__all__ = ["QuiesceStorage"]

_log = logging.getLogger(__name__)

# What SGLang reads from the extra configuration, or adds to it.
_SGLANG_KEYS = (
    "backend_name",
    "class_name",
    "file_storage_path",
    "hicache_storage_pass_prefix_keys",
    "interface_v1",
    "module_path",
    "prefetch_threshold",
    "prefetch_timeout_base",
    "prefetch_timeout_per_ki_token",
)
_MAX_BLOCK_BYTES = 256 << 20
_MAX_ARRAYS = 2048
# With pages of one token, a prompt can have more keys than the cache takes in one batch.
_LOOKUP_KEYS = 8192


class QuiesceStorage(HiCacheStorage):  # type: ignore[misc]
    """Keeps each page of SGLang's host pool as a block. Any failure of the cache is a miss."""

    def __init__(self, storage_config: Any, _options: Mapping[str, Any] | None = None) -> None:
        """Raises ValueError for a wrong setting. It does not wait, so the cache may be down."""
        self._settings = Settings.parse(storage_config.extra_config, ignore=_SGLANG_KEYS)
        _check_parallelism(storage_config)
        # SGLang reads this next, and then passes places in its pool instead of copies of pages.
        storage_config.extra_config["interface_v1"] = 1
        self._facts = {"model": model_facts(), "rank": rank_facts(storage_config)}
        self._weight_changes = count_weight_changes()
        self._has_metrics = storage_config.enable_storage_metrics
        self._metrics = StorageMetrics()
        self._metrics_lock = threading.Lock()
        self._is_serving = False
        self._cache = EngineCache(self._settings, namespace="", logger=_log)

    def register_mem_pool_host(self, mem_pool_host: Any) -> None:
        """Takes the pool of keys and values. Raises ValueError for one that it cannot serve."""
        self._pages = _pages_of(mem_pool_host)
        super().register_mem_pool_host(mem_pool_host)
        facts = {**self._facts, "pool": pool_facts(mem_pool_host), "runs": self._pages.run_bytes}
        self._cache.namespace = namespace_of("sglang", self._settings, facts)
        # A NIC then reads and writes the pool in place. The regions end with the worker.
        for memory in self._pages.memory:
            self._cache.worker.register(memory)
        self._is_serving = True
        _log.info(
            "quiesce: pages of %d bytes go to %s, in the namespace %s",
            self._pages.page_bytes,
            self._settings.address,
            self._cache.namespace,
        )

    def register_mem_host_pool_v2(self, host_pool: Any, host_pool_name: str) -> None:
        """Refuses a second pool, since keys and values without that state give wrong tokens."""
        if host_pool is not self.mem_pool_host:
            # A running server keeps the backend after this error, so it must serve nothing.
            self.close()
            raise _refusal(
                f"the host pool '{host_pool_name}'", "it keeps only one pool of keys and values"
            )

    def batch_exists(self, keys: Sequence[str], extra_info: object = None) -> int:
        """Gives how many of the first keys have pages."""
        found = 0
        while found < len(keys) and self._may_serve():
            batch = keys[found : found + _LOOKUP_KEYS]
            hits = run_blocking(self._cache.lookup(batch))
            found += hits
            if hits < len(batch):
                break
        return found

    def batch_get_v1(
        self, keys: Sequence[str], host_indices: Any, extra_info: object = None
    ) -> list[bool]:
        """Loads pages into the pool, and says which arrived. The others hold unspecified bytes."""
        if not keys or not self._may_serve():
            return [False] * len(keys)
        pool, start = self._pages, time.monotonic()
        pages = pool.pages_of(host_indices, len(keys))
        loaded = run_blocking(self._cache.load(keys, pool.arrays, pool.page_bytes, pages))
        self._record("prefetch", sum(loaded), start)
        return loaded

    def batch_set_v1(
        self, keys: Sequence[str], host_indices: Any, extra_info: object = None
    ) -> list[bool]:
        """Saves pages from the pool, and says which the cache now has."""
        if not keys or not self._may_serve():
            return [False] * len(keys)
        pool, start = self._pages, time.monotonic()
        pages = pool.pages_of(host_indices, len(keys))
        saved = run_blocking(self._cache.save(keys, pool.arrays, pool.page_bytes, pages))
        self._record("backup", sum(saved), start)
        return saved

    def exists(self, key: str) -> bool:
        return self.batch_exists([key]) == 1

    def _refuse_copies(self, *arguments: object, **keywords: object) -> None:
        raise _refusal("copies of pages", "call batch_get_v1() or batch_set_v1()")

    # The base class demands these older calls. SGLang makes none once `interface_v1` is set.
    get = set = batch_get = batch_set = _refuse_copies

    def clear(self) -> None:
        """Fails, so that SGLang does not log a clearing that has not happened."""
        raise _refusal("a clear", "for an empty cache, give the setting 'namespace' a new value")

    def get_stats(self) -> Any:
        """Gives the transfers since the last call, for SGLang's histograms."""
        with self._metrics_lock:
            metrics, self._metrics = self._metrics, StorageMetrics()
        return metrics

    def close(self) -> None:
        """Returns once nothing touches the pool."""
        self._is_serving = False
        self._cache.close()

    def _may_serve(self) -> bool:
        # The pool may still hold pages of the old weights, so no namespace is right for both.
        if self._is_serving and count_weight_changes() != self._weight_changes:
            self._is_serving = False
            _log.warning(
                "quiesce: the weights have changed, so nothing is loaded or saved. "
                "Flush SGLang's cache, and then detach the storage backend and attach it again."
            )
        return self._is_serving

    def _record(self, action: str, page_count: int, start: float) -> None:
        if not self._has_metrics or not page_count:
            return
        gigabytes_per_s = page_count * self._pages.page_bytes / 1e9 / (time.monotonic() - start)
        with self._metrics_lock:
            getattr(self._metrics, f"{action}_pgs").append(page_count)
            getattr(self._metrics, f"{action}_bandwidth").append(gigabytes_per_s)


def _check_parallelism(config: Any) -> None:
    """In each of these, a key does not stand for one whole page of the ranks that share it."""
    if config.tp_lcm_size:
        raise _refusal("'tp_lcm_size'", "only engines with one tensor size share MHA pages")
    if config.dcp_size > 1 or config.kv_sharded_store:
        raise _refusal("a cache that is sharded by tokens", "turn decode context parallelism off")
    if config.unified_suffixes is not None or config.unified_pool_plans is not None:
        raise _refusal("the unified key scheme", "leave --hicache-storage-key-scheme out")


def _pages_of(pool: Any) -> HostPages:
    name = f"a {type(pool).__name__}"
    if not isinstance(pool, MHATokenToKVPoolHost | MLATokenToKVPoolHost):
        raise _refusal(name, "it takes the plain host pools for MHA and MLA")
    if pool.kv_buffer is None:
        raise _refusal(name, "this rank's pool has no memory of its own")
    try:
        pages = HostPages(pool, torch.arange)
    except (ValueError, NotImplementedError) as error:
        raise _refusal(f"{name} in the layout {pool.layout}", str(error)) from error
    if pages.page_bytes > _MAX_BLOCK_BYTES:
        raise _refusal(f"pages of {pages.page_bytes} bytes", "lower --page-size to fit in 256 MiB")
    if len(pages.arrays) > _MAX_ARRAYS:
        raise _refusal(f"pages in {len(pages.arrays)} pieces", "use the layout page_first")
    return pages


def _refusal(what: str, why: str) -> ValueError:
    return ValueError(f"quiesce cannot serve {what}: {why}")
