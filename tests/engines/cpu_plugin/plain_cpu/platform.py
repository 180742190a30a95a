"""vLLM's CPU platform, without its compiled kernels."""

from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import CpuArchEnum


class PlainCpuPlatform(CpuPlatform):
    @classmethod
    def get_cpu_architecture(cls):
        """On x86 vLLM insists on Triton. Elsewhere it has a model runner that needs none."""
        return CpuArchEnum.OTHER

    @classmethod
    def import_kernels(cls):
        from . import kernels

        kernels.install()

    @classmethod
    def get_attn_backend_cls(cls, *arguments, **keywords):
        return "plain_cpu.attention.PlainBackend"

    @classmethod
    def check_and_update_config(cls, vllm_config):
        executor = vllm_config.parallel_config.distributed_executor_backend
        super().check_and_update_config(vllm_config)
        # One rank needs no process of its own, and each process takes seconds to start.
        vllm_config.parallel_config.distributed_executor_backend = executor
        vllm_config.compilation_config.custom_ops = ["none"]
        vllm_config.kernel_config.enable_jit_warmup = False

    @classmethod
    def update_block_size_for_backend(cls, vllm_config):
        """Short blocks let short prompts have many."""
        vllm_config.cache_config.block_size = 16
