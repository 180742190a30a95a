"""How vLLM runs here, for its benchmark and its tests: on the CPU, and with no other host."""

import subprocess
from pathlib import Path

from .host import LOOPBACK, ROOT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# vLLM's wheel is for CUDA. This plugin gives it plain PyTorch in place of its kernels.
CPU_PLUGIN = ROOT / "tests" / "engines" / "cpu_plugin"
VARIABLES = {
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": LOOPBACK,
    "VLLM_NO_USAGE_STATS": "1",
}

_DOWNLOAD = """
import sys, huggingface_hub
for model in sys.argv[1:]:
    files = ["config.json", "generation_config.json", "model.safetensors", "token*.json"]
    options = {"allow_patterns": [*files, "vocab.json", "merges.txt", "special_tokens_map.json"]}
    huggingface_hub.snapshot_download(model, **options)
"""


def download(python: Path, *models: str) -> None:
    """Fills Hugging Face's cache. Call it before entering a namespace that has only loopback."""
    subprocess.run([python, "-c", _DOWNLOAD, *models], check=True)
