"""What the tests of inference engines share: nodes, models, and vLLM engines to command.

A test file ends with `engine_harness.main(MODEL, ...)`. That fetches vLLM and the models, and then
runs the tests in a network namespace that has only loopback.
"""

import contextlib
import functools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

import quiesce

from bench import engines_setup, host
from bench.engines_setup import CPU_PLUGIN, MODEL

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ.get("QUIESCE_BUILD_DIR", ROOT / "build"))
OTHER_MODEL = "distilbert/distilgpt2"
PATIENCE_S = 300


@functools.cache
def vllm_programs():
    """The folder that has `vllm` and its `python`."""
    found = subprocess.check_output([ROOT / "scripts" / "find-tool", "vllm"], text=True)
    return Path(found.strip()) / "bin"


def vllm_environment():
    """Runs vLLM on the CPU, with this tree's package, and with no call to any other host."""
    return {
        **os.environ,
        **engines_setup.VARIABLES,
        "PYTHONPATH": f"{BUILD / 'python'}:{CPU_PLUGIN}:{HERE}",
        "PYTHONPYCACHEPREFIX": str(vllm_programs().parent / "bytecode"),
    }


def main(*models):
    if host.ISOLATED not in os.environ:
        engines_setup.download(vllm_programs() / "python", *models)
    if not host.isolate():
        sys.exit("These tests need a network namespace of their own, which `unshare` cannot make.")
    unittest.main()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return result


def end_group(process):
    """Ends a process that has a session of its own, and all that it started."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Node:
    """A `quiesce cache serve` over TCP, which comes back at the same address."""

    def __init__(self, memory="128MiB", options=()):
        self.address = "tcp://127.0.0.1:0"
        self._options = ["--memory", memory, *options]
        self.start()

    def start(self):
        command = [BUILD / "bin" / "quiesce", "cache", "serve", self.address, *self._options]
        self._process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        while not (line := self._process.stderr.readline()).startswith("listening on "):
            assert line, "the node did not start"
        self.address = line.split()[-1]

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._process.stderr.close()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def client(self):
        with quiesce.Worker() as worker:
            yield worker.cache(self.address)

    def stats(self):
        with self.client() as cache:
            return cache.stats()

    def evict(self, kept_bytes=0):
        """Makes it evict all but that much, with one large block that it then forgets."""
        with self.client() as cache:
            cache.put(["filler"], [bytes(self.stats().memory_bytes - kept_bytes)])
            cache.delete(["filler"])

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()


@contextlib.contextmanager
def slow_link(bytes_per_second):
    """Limits all of this namespace's loopback."""
    assert host.ISOLATED in os.environ
    tc = [shutil.which("tc", path=f"{os.environ['PATH']}:/usr/sbin:/sbin"), "qdisc"]
    limit = ["rate", f"{bytes_per_second}bps", "burst", "128kb", "limit", "256kb"]
    subprocess.run([*tc, "add", "dev", "lo", "root", "tbf", *limit], check=True)
    try:
        yield
    finally:
        subprocess.run([*tc, "del", "dev", "lo", "root"], check=True)


def connector(address, role="kv_both", **settings):
    """vLLM's `kv_transfer_config`, with every other setting at its default."""
    return {
        "kv_connector": "QuiesceConnector",
        "kv_connector_module_path": "quiesce.vllm",
        "kv_role": role,
        "kv_connector_extra_config": {"address": address, **settings},
    }


class EngineError(Exception):
    """It has the end of the engine's log."""


class Engine:
    """A vLLM engine in a process of its own. Its methods are those of vllm_driver.Driver.

    It starts in the background, and the first call waits for it. `options` are those of vllm.LLM.
    """

    def __init__(self, kv_transfer_config=None, environment=None, **options):
        options = {
            "model": MODEL,
            # In fewer bits, rounding depends on how a prompt was split, and can change a token.
            "dtype": "float32",
            "enforce_eager": True,
            "max_model_len": 512,
            "kv_cache_memory_bytes": 128 << 20,
            "disable_log_stats": False,
            "kv_transfer_config": kv_transfer_config,
        } | options
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._process = subprocess.Popen(
                [vllm_programs() / "python", HERE / "vllm_driver.py", json.dumps(options)],
                env=vllm_environment() | (environment or {}),
                stdin=theirs,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,
            )
            ours.settimeout(PATIENCE_S)
            self._channel = ours.makefile("rw")

    def __getattr__(self, method):
        return functools.partial(self._call, method)

    def _call(self, method, *arguments, on_admission=None, **keywords):
        """`on_admission` runs once for each request, between its lookup and its load."""
        try:
            self._send([method, arguments, keywords, on_admission is not None])
            while (answer := json.loads(self._channel.readline())) == "admitted":
                on_admission()
                self._send("go on")
        except (OSError, ValueError) as error:
            raise EngineError(self.log()[-8000:]) from error
        return answer["result"]

    def _send(self, message):
        print(json.dumps(message), file=self._channel, flush=True)

    def log(self):
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), size, 0).decode(errors="replace")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        try:
            self._channel.close()  # The engine then shuts down, and removes its shared memory.
            self._process.wait(PATIENCE_S)
        finally:
            end_group(self._process)
            self._log.close()


_TEXT = (
    "The lighthouse keeper wrote down every ship that passed, with its flag, its cargo and the "
    "weather of that hour. In winter the list was short, and he filled the pages with notes on "
    "birds. His daughter, who repaired clocks in the town, came each Sunday with bread and news. "
)


def prompt(number, tokens=200):
    """A request's fields. Prompts with different numbers share no page."""
    return {"text": f"Story {number}. " + _TEXT * (1 + tokens // 40), "tokens": tokens}


class EngineTest(unittest.TestCase):
    """Has a `node`, which is empty at the start of each test, and engines that outlast them."""

    @classmethod
    def setUpClass(cls):
        cls.node = cls.enterClassContext(Node())

    def setUp(self):
        self.node.evict()
        self.assertEqual(self.node.stats().blocks, 0)

    @classmethod
    def start_engine(cls, role="kv_both", **options):
        return cls.enterClassContext(Engine(connector(cls.node.address, role), **options))

    @staticmethod
    def expected_tokens(prompts, new_tokens=8, **options):
        """What an engine with no connector generates."""
        with Engine(**options) as engine:
            return engine.generate(prompts, new_tokens)["tokens"]

    def assert_counts(self, result, **expected):
        self.assertEqual({name: result[name] for name in expected}, expected)
