"""Lets vLLM engines share attention keys and values through the cache. See docs/inference.md.

vLLM makes one connector in its scheduler and one in each rank. This file only fits vLLM's
interface to a Planner in the first and a Mover in the others.
"""

import dataclasses
import logging
from pathlib import Path
from typing import Any, Self

import torch
import vllm
from vllm.config.kv_transfer import KVCacheAccess
from vllm.distributed import get_pp_group, get_tp_group
from vllm.distributed.kv_transfer.kv_connector.v1 import base
from vllm.lora.utils import get_adapter_absolute_path

from ._engines import EngineCache, Settings
from ._memory import Region
from ._vllm_metrics import PrometheusCounters, Stats
from ._vllm_model import check_servable, hash_files, model_facts
from ._vllm_ranks import Layout, Mover, Plan, Report
from ._vllm_scheduler import Planner
from ._vllm_tensors import memory_spans, page_arrays

__all__ = ["QuiesceConnector"]

# As a child of vLLM's logger, it writes where vLLM does.
_log = logging.getLogger("vllm.quiesce")


@dataclasses.dataclass
class _PlanMessage(base.KVConnectorMetadata):  # type: ignore[misc]
    plan: Plan


@dataclasses.dataclass
class _ReportMessage(base.KVConnectorWorkerMetadata):  # type: ignore[misc]
    report: Report

    def aggregate(self, other: Self) -> Self:
        self.report.add(other.report)
        return self


class QuiesceConnector(base.KVConnectorBase_V1):  # type: ignore[misc]
    """vLLM's `kv_connector`. Its settings are in `kv_connector_extra_config`."""

    _planner: Planner
    _mover: Mover

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        settings = Settings.parse(self._kv_transfer_config.kv_connector_extra_config)
        check_servable(vllm_config, kv_cache_config)
        # By default vLLM fails a request whose load falls short, as one does after any eviction.
        # Its scheduler reads this just after it has made the connector.
        self._kv_transfer_config.kv_load_failure_policy = "recompute"
        # The planner names the blocks, once the ranks have told it their layouts.
        self._cache = EngineCache(settings, "", _log)
        self._spans: list[torch.Tensor] = []
        self._regions: list[Region] = []
        self._adapter_hashes: dict[tuple[int, str], bytes] = {}

    def shutdown(self) -> None:
        self._cache.close()

    @classmethod
    def kv_cache_access(cls, kv_transfer_config: Any) -> Any:
        return KVCacheAccess.REGISTERS

    @property
    def requires_kv_delivery(self) -> bool:
        """A save that is lost is only a miss, for a decode engine too."""
        return False

    # In the scheduler.

    def bind_gpu_block_pool(self, gpu_block_pool: Any) -> None:
        parallel = self._vllm_config.parallel_config
        self._planner = Planner(
            self._cache,
            gpu_block_pool,
            model_facts(self._vllm_config) | {"vllm": vllm.__version__},
            page_tokens=self._kv_cache_config.kv_cache_groups[0].block_size,
            rank_count=parallel.tensor_parallel_size * parallel.pipeline_parallel_size,
            loads=self._kv_transfer_config.is_kv_consumer,
            saves=self._kv_transfer_config.is_kv_producer,
        )

    def on_new_request(self, request: Any) -> None:
        try:
            suffix = self._hash_adapter(request.lora_request) if request.lora_request else b""
        except Exception as error:  # A hub's client has many kinds, and none may stop the engine.
            _log.warning("quiesce: a request does without the cache, for its LoRA: %s", error)
        else:
            self._planner.add(request, suffix)

    def _hash_adapter(self, adapter: Any) -> bytes:
        """vLLM's hashes have only a LoRA's name and path, which may differ in their files."""
        name = adapter.lora_int_id, adapter.lora_path
        if adapter.load_inplace or name not in self._adapter_hashes:
            self._adapter_hashes[name] = hash_files(Path(get_adapter_absolute_path(name[1])))
        return self._adapter_hashes[name]

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        may_load = not request.skip_reading_external_kv
        tokens = self._planner.match(request, num_computed_tokens, may_load)
        return tokens, bool(tokens)

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        pages = blocks.get_block_ids()[0] if num_external_tokens else []
        self._planner.admit(request, pages, num_external_tokens)

    def build_connector_meta(self, scheduler_output: Any) -> _PlanMessage:
        state = scheduler_output.kv_connector_block_state

        def pages_of(request_id: str) -> list[int]:
            return list(state.get_block_ids(request_id)[0])

        return _PlanMessage(self._planner.plan(scheduler_output.num_scheduled_tokens, pages_of))

    def update_connector_output(self, connector_output: Any) -> None:
        if message := connector_output.kv_connector_worker_meta:
            self._planner.hear(message.report)

    def request_finished(
        self, request: Any, block_ids: list[int]
    ) -> tuple[bool, dict[str, Any] | None]:
        """vLLM may free the request at once, since a save has its own references to the pages."""
        return False, self._planner.finish(request, block_ids)

    def has_pending_push_work(self) -> bool:
        return self._planner.needs_steps()

    def has_pending_block_frees(self) -> bool:
        """vLLM asks this when it has run out of pages, before it preempts a request."""
        return self._planner.reclaim_pages()

    def reset_cache(self) -> bool:
        """Other engines may still use the blocks, so this one leaves them and starts afresh."""
        _log.warning("quiesce: after this reset, the engine shares no blocks until it restarts")
        self._adapter_hashes.clear()
        self._planner.stop_sharing()
        return True

    # In each rank.

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        config = self._kv_cache_config
        names = sorted(kv_caches)
        arrays = page_arrays([kv_caches[name] for name in names], config.num_blocks)
        layers = self._vllm_config.compilation_config.static_forward_context
        # Backends pack a page in their own ways. That of the CPU has one for each instruction set.
        packing = [
            (name, layers[name].get_attn_backend().get_name(), getattr(layers[name], "isa", None))
            for name in names
            if name in layers
        ]
        shapes = [(kv_caches[name].dtype, tuple(kv_caches[name].shape[1:])) for name in names]
        page_bytes = sum(array[0].numel() for array in arrays)
        description = repr((config.kv_cache_layout, page_bytes, shapes, packing))

        tensor_group = get_tp_group()
        rank = get_pp_group().rank_in_group * tensor_group.world_size + tensor_group.rank_in_group
        # With fewer key heads than ranks, as in MLA, neighbouring ranks have the same bytes.
        shard, copy = divmod(rank, config.kv_tp_replicas)
        layout = Layout(shard, description)
        self._mover = Mover(self._cache, arrays, page_bytes, rank, layout, is_saver=copy == 0)
        self.unregister_kv_caches()
        self._spans = memory_spans(arrays)
        self.restore_kv_caches()

    def unregister_kv_caches(self) -> None:
        while self._regions:
            self._regions.pop().close()

    def restore_kv_caches(self) -> None:
        if not self._regions:
            self._regions = [self._cache.worker.register(span) for span in self._spans]

    def bind_connector_metadata(self, connector_metadata: _PlanMessage) -> None:
        super().bind_connector_metadata(connector_metadata)
        self._mover.begin_step(connector_metadata.plan)

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        """This comes after the model has run. The loads began before, with the step's plan."""

    def wait_for_layer_load(self, layer_name: str) -> None:
        """A request runs only once its whole load has ended."""

    def save_kv_layer(self, *arguments: Any, **keywords: Any) -> None:
        """A block has every layer, so a save starts after the last."""

    def wait_for_save(self) -> None:
        """Starts the saves, and does not wait for them."""
        self._mover.end_step(self._get_connector_metadata().plan)

    def get_finished(self, finished_req_ids: set[str]) -> tuple[None, set[str]]:
        return None, self._mover.poll(finished_req_ids)

    def get_block_ids_with_load_errors(self) -> set[int]:
        return self._mover.take_unfilled_pages()

    def build_connector_worker_meta(self) -> _ReportMessage | None:
        report = self._mover.take_report()
        return None if report is None else _ReportMessage(report)

    # Metrics.

    def get_kv_connector_stats(self) -> Stats | None:
        grown = {name: value for name, value in vars(self._cache.take_counters()).items() if value}
        return Stats(grown) if grown else None

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, float] | None = None) -> Stats:
        return Stats(data or {})

    @classmethod
    def build_prom_metrics(cls, *arguments: Any) -> PrometheusCounters:
        return PrometheusCounters(*arguments)
