"""One rank of SGLang below its scheduler: its own pools, cache controller, threads and loader.

SGLang copies between a GPU and its host pool with CUDA kernels, so the tests write and read the
host pool themselves. They do so with the pool's own flat pages, which the backend never uses.
"""

import dataclasses
import json
import threading
from array import array
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from sglang.srt.mem_cache.allocator.paged import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.base_prefix_cache import CacheRequestHandle
from sglang.srt.mem_cache.hybrid_cache.hybrid_cache_controller import HybridCacheController
from sglang.srt.mem_cache.hybrid_cache.hybrid_pool_assembler import build_kv_host_pool
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, MLATokenToKVPool
from sglang.srt.mem_cache.pool_host import common
from sglang.srt.mem_cache.pool_host.group import HostPoolGroup, PoolEntry
from sglang.srt.mem_cache.radix_cache import RadixKey
from sglang.srt.mem_cache.utils import get_storage_hash_str
from sglang.srt.runtime_context import get_context, get_parallel

PATIENCE_S = 60
BACKEND = {
    "backend_name": "quiesce",
    "module_path": "quiesce.sglang",
    "class_name": "QuiesceStorage",
}


@dataclasses.dataclass(frozen=True)
class Shape:
    """A rank's model and place. `options` are SGLang's server arguments."""

    attention: str = "mha"
    layout: str = "page_first"
    dtype: torch.dtype = torch.bfloat16
    page_size: int = 16
    layers: int = 3
    heads: int = 2
    head_size: int = 64
    value_size: int = 64
    pages: int = 160
    tp_rank: int = 0
    tp_size: int = 1
    pp_rank: int = 0
    pp_size: int = 1
    options: dict = dataclasses.field(default_factory=dict)


@contextmanager
def server_of(shape):
    """Publishes the options and ranks that SGLang's scheduler process would have."""
    options = {"model_path": "test/model", "hicache_ratio": 2.0, "hicache_size": 0} | shape.options
    options |= {"hicache_mem_layout": shape.layout, "page_size": shape.page_size}
    options |= {"tp_size": shape.tp_size, "pp_size": shape.pp_size}
    ranks = {"tp_rank": shape.tp_rank, "attn_tp_rank": shape.tp_rank, "pp_rank": shape.pp_rank}
    ranks |= {"attn_dcp_rank": 0}
    with get_context().override_server_args(**options), get_parallel().override(**ranks):
        yield


def device_pool_of(shape):
    first = shape.pp_rank * shape.layers
    both = {"size": shape.pages * shape.page_size, "page_size": shape.page_size}
    both |= {"dtype": shape.dtype, "device": "cpu", "enable_memory_saver": False}
    both |= {"layer_num": shape.layers, "start_layer": first, "end_layer": first + shape.layers}
    if shape.attention == "mla":
        return MLATokenToKVPool(kv_lora_rank=shape.head_size, qk_rope_head_dim=16, **both)
    sizes = {"head_num": shape.heads, "head_dim": shape.head_size, "v_head_dim": shape.value_size}
    return MHATokenToKVPool(enable_alt_stream=False, **sizes, **both)


def entry_of(name, shape):
    device_pool = device_pool_of(shape)
    # Pinning the pool for a GPU is the one step that needs CUDA.
    with mock.patch.object(common, "_cuda_host_register"):
        host_pool = build_kv_host_pool(kv_pool=device_pool, page_size=shape.page_size)
    return PoolEntry(name, host_pool, device_pool, lambda layer: layer, name == "kv")


def prompt_of(shape, pages, first_token=0, **namespace):
    tokens = array("q", range(first_token, first_token + pages * shape.page_size))
    return RadixKey(tokens, **namespace)


class Rank(ExitStack):
    """SGLang's options are global, so only the latest rank that is open may be used."""

    def __init__(self, shape, settings, side_pool=None):
        super().__init__()
        self.shape = shape
        self.settings = settings
        try:
            self.enter_context(server_of(shape))
            self._start(side_pool)
            self.attach()
        except BaseException:
            self.close()
            raise

    def _start(self, side_pool):
        shape = self.shape
        entries = [entry_of(name, shape) for name in ("kv", side_pool) if name]
        self.pool, device_pool = entries[0].host_pool, entries[0].device_pool
        allocator = PagedTokenToKVPoolAllocator(
            device_pool.size, shape.page_size, shape.dtype, "cpu", device_pool, need_sort=False
        )
        self.controller = HybridCacheController(
            allocator,
            HostPoolGroup(entries),
            shape.page_size,
            tp_group=None,
            load_cache_event=threading.Event(),
            enable_storage_metrics=True,
        )
        self.callback(self.controller.detach_storage_backend)

    def attach(self):
        text = json.dumps(BACKEND | self.settings)
        config, *_ = self.controller.parse_storage_backend_extra_config(text)
        self.controller.attach_storage_backend(
            "dynamic",
            model_name="served",
            storage_backend_extra_config=config,
            host_pools=self.controller.mem_pool_host.entries,
        )
        self.backend = self.controller.storage_backend

    def allocate(self, pages):
        """Gives the token slots of pages that are in no order, and have others between them."""
        slots = self.pool.alloc(2 * pages * self.shape.page_size).view(2 * pages, -1)
        order = torch.randperm(2 * pages)
        self.pool.free(slots[order[pages:]].flatten())
        return slots[order[:pages]].flatten()

    def views_of(self, slots):
        """Gives each page as a list of tensors in the pool."""
        starts = slots[:: self.shape.page_size].tolist()
        if self.shape.value_size == self.shape.head_size:
            return [[self.pool.get_data_page(start, flat=False)] for start in starts]
        # A pool whose keys and values differ in size has no flat pages.
        by_page = [buffer.view(self.pool.page_num, -1) for buffer in self.pool.kv_buffer]
        return [[buffer[start // self.shape.page_size] for buffer in by_page] for start in starts]

    def read(self, slots):
        return [
            b"".join(view.contiguous().view(torch.uint8).numpy().tobytes() for view in page)
            for page in self.views_of(slots)
        ]

    def read_pool(self):
        return self.read(torch.arange(self.pool.size))

    def save(self, prompt):
        """Writes random pages for a prompt. Gives their bytes, and how many SGLang has saved."""
        slots = self.allocate(len(prompt) // self.shape.page_size)
        for page in self.views_of(slots):
            for view in page:
                view.view(torch.uint8).random_(1, 256)
        keys = get_storage_hash_str(prompt, page_size=self.shape.page_size)
        self.controller.write_storage(slots, prompt, keys)
        done = self.controller.ack_backup_queue.get(timeout=PATIENCE_S)
        pages = self.read(slots)
        self.pool.free(slots)
        return pages, done.completed_tokens // self.shape.page_size

    def look_up(self, prompt):
        """Gives SGLang's operation, whose `hash_value` has the keys that were found."""
        self.controller.prefetch(CacheRequestHandle("request", 0), prompt)
        return self.controller.prefetch_hit_queue.get(timeout=PATIENCE_S)

    def fetch(self, operation):
        """Gives the bytes of the pages that SGLang takes for loaded."""
        if not operation.hash_value:
            return []
        operation.host_indices = slots = self.allocate(len(operation.hash_value))
        self.controller.prefetch_buffer.put(operation)
        tokens = 0
        while not (ack := self.controller.ack_prefetch_queue.get(timeout=PATIENCE_S)).completed_req:
            tokens = ack.completed_tokens or tokens
        pages = self.read(slots[:tokens])
        self.pool.free(slots)
        return pages

    def load(self, prompt):
        return self.fetch(self.look_up(prompt))
