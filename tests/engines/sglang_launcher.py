"""Starts a file of tests again in a Python that can import SGLang, with loopback alone."""

import os
import subprocess
import sys
from pathlib import Path

from engine_harness import BUILD, HERE, ROOT, vllm_environment, vllm_programs

from bench import host


def relaunch(test_file):
    """SGLang borrows PyTorch and most other packages from vLLM's environment. It never returns."""
    python = vllm_programs() / "python"
    folder = subprocess.check_output([ROOT / "scripts" / "find-tool", "sglang"], text=True).strip()
    if not host.isolate():
        sys.exit("These tests need a network namespace of their own, which `unshare` cannot make.")
    variables = vllm_environment() | {
        "PYTHONPATH": f"{BUILD / 'python'}:{folder}:{HERE}:{ROOT}",
        # SGLang compiles its hash function at the first start, with ninja, and keeps it here.
        "PATH": f"{python.parent}:{os.environ['PATH']}",
        "SGLANG_CACHE_DIR": f"{folder}/compiled",
        "TORCH_EXTENSIONS_DIR": f"{folder}/compiled",
    }
    command = [python, "-m", "unittest", Path(test_file).stem, *sys.argv[1:]]
    os.execve(python, command, variables)
