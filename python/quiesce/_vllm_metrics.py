"""Carries the counters to vLLM's log and to its Prometheus page."""

import dataclasses
from typing import Any, Self

from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics,
    KVConnectorStats,
)

from ._engines import Counters


class Stats(KVConnectorStats):  # type: ignore[misc]
    """`data` has the counters that have grown, by their names in Counters."""

    data: dict[str, float]

    def reset(self) -> None:
        self.data = {}

    def aggregate(self, other: Self) -> Self:
        names = self.data | other.data
        self.data = {name: self.data.get(name, 0) + other.data.get(name, 0) for name in names}
        return self

    def reduce(self) -> dict[str, float]:
        return {f"quiesce_{name}": round(amount, 3) for name, amount in self.data.items()}

    def is_empty(self) -> bool:
        return not self.data


class PrometheusCounters(KVConnectorPromMetrics):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._counters = {}
        for field in dataclasses.fields(Counters):
            family = self._counter_cls(
                name=f"vllm:quiesce_{field.name}",
                documentation=f"Quiesce's cache: {field.name.replace('_', ' ')}, over all ranks.",
                labelnames=self._labelnames,
            )
            for engine, labels in self.per_engine_labelvalues.items():
                self._counters[engine, field.name] = family.labels(*labels)

    def observe(self, transfer_stats_data: dict[str, float], engine_idx: int = 0) -> None:
        for name, amount in transfer_stats_data.items():
            self._counters[engine_idx, name].inc(amount)
