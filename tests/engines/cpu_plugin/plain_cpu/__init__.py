"""Lets vLLM's wheel, which is built for CUDA, run on a CPU with nothing but PyTorch.

vLLM finds this plugin when its parent folder is on PYTHONPATH. It replaces only kernels. The
scheduler, the block pool, the model runner and every call to a connector are vLLM's own.
"""


def platform_name():
    return "plain_cpu.platform.PlainCpuPlatform"
