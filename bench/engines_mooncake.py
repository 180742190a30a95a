"""vLLM's connector for Mooncake Store, made to run on a CPU.

Before a save it waits on a CUDA event for the step's kernels. A CPU's step has ended by then, so
PyTorch's event for the CPU, which does nothing, takes that one's place.
"""

import importlib

import torch

torch.cuda.Event = torch.cpu.Event
MooncakeStoreConnector = importlib.import_module(
    "vllm.distributed.kv_transfer.kv_connector.v1.mooncake_store.connector"
).MooncakeStoreConnector
