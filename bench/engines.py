"""vLLM's time to first token for a long prompt: computed, and from each cache.

Each cache has an engine of its own, and they take turns on one core. The caches' servers have the
other. Every run has the same prompt, and must give the cold run's token and probability.
"""

import argparse
import itertools
import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import engines_rivals, engines_setup
from .command import Parser, local_host, number_up_to, run_main
from .compare import Metric, alternate, at_most, sum_up
from .engines_rivals import Connector
from .engines_setup import CPU_PLUGIN, MODEL
from .engines_side import ANSWER, QUESTION_TOKENS
from .host import HANG_GUARD_S, ISOLATED, ROOT, BenchError, Host, Process, announced
from .printing import MIB, print_headings, print_result

# The model's 30 layers have keys and values for 3 heads of 64 floats.
TOKEN_BYTES = 30 * 2 * 3 * 64 * 4
# Only whole pages are cached.
CHUNK_TOKENS = 16
# To see 3% takes many pairs, so a miss is timed on a short prompt, where it weighs the most.
MISS_TOKENS = 128
COLD_RUNS = 3
RIVALS = {"Mooncake, in another process": False, "Mooncake, inside the engine": True}
FIRST_TOKEN = Metric("ms", False, lambda figures, _: figures.mean_us / 1000)
SHARED_SALT = "shared"
VARIABLES = engines_setup.VARIABLES | {"PYTHONHASHSEED": "0", "VLLM_LOGGING_LEVEL": "ERROR"}


class Engine:
    """A running vLLM. Its timings fail unless the tokens came from where they were meant to."""

    def __init__(self, name: str, process: Process, prefix_tokens: int) -> None:
        self.name = name
        self.process = process
        self.prefix_tokens = prefix_tokens
        self.salts = itertools.count()
        self.expected: dict[int, dict[str, float]] = {}

    def ask(self, order: str) -> dict[str, float]:
        self.process.tell(order)
        text = self.process.read_until(f"^{ANSWER}.*\n")
        answer: dict[str, float] = json.loads(text.split(ANSWER)[-1].splitlines()[0])
        return answer

    def fill(self) -> None:
        """Runs the prompt until the cache gives it back, since a save ends in its own time."""
        deadline_s = time.monotonic() + HANG_GUARD_S
        while (
            self.ask(f"run {SHARED_SALT} {self.prefix_tokens}")["cached_tokens"]
            < self.prefix_tokens
        ):
            if time.monotonic() > deadline_s:
                raise BenchError(f"{self.name} never has the prompt")
            self.ask("forget")

    def time_miss(self, tokens: int = MISS_TOKENS) -> float:
        """Waits for the save too, after the clock has stopped, so that it slows no other run."""
        ms = self._time(f"miss-{next(self.salts)}", tokens, cached_tokens=0)
        self.ask("forget")
        return ms

    def time_hit(self) -> float:
        self.ask("forget")
        return self.time_own_hit()

    def time_own_hit(self) -> float:
        return self._time(SHARED_SALT, self.prefix_tokens, self.prefix_tokens)

    def _time(self, salt: str, tokens: int, cached_tokens: int) -> float:
        result, expected = self.ask(f"run {salt} {tokens}"), self.expected[tokens]
        if result["cached_tokens"] != cached_tokens:
            counts = f"{result['cached_tokens']} tokens, and not {cached_tokens}"
            raise BenchError(f"{self.name} took from its cache {counts}")
        probabilities = result["log_probability"], expected["log_probability"]
        is_close = math.isclose(*probabilities, abs_tol=1e-3)
        if result["token"] != expected["token"] or not is_close:
            raise BenchError(f"{self.name} gave {result}, but a cold run gave {expected}")
        return result["ms"]


def folder_of(tool: str) -> Path:
    variable = f"QUIESCE_{tool.upper()}_DIR"
    if not (folder := os.environ.get(variable)):
        raise BenchError(f"{variable} is not set: `make bench BENCH=engines` installs {tool}")
    return Path(folder)


@contextmanager
def quiesce_node(host: Host, memory_bytes: int) -> Iterator[Connector]:
    command = [str(host.quiesce), "cache", "serve", host.listen_address("shm", "engines")]
    with host.serve([*command, "--memory", str(memory_bytes)], {}, announced) as address:
        config: dict[str, object] = {
            "kv_connector": "QuiesceConnector",
            "kv_connector_module_path": "quiesce.vllm",
            "kv_connector_extra_config": {"address": address},
        }
        yield Connector(config, packages=host.quiesce.parents[1] / "python")


@contextmanager
def start_engine(host: Host, name: str, tokens: int, connector: Connector) -> Iterator[Engine]:
    command = [str(folder_of("vllm") / "bin" / "python"), "-B", "-m", "bench.engines_side"]
    command += [MODEL, str(tokens)]
    if connector.config:
        command.append(json.dumps({"kv_role": "kv_both", **connector.config}))
    paths = [ROOT, CPU_PLUGIN, connector.packages]
    variables = {"PYTHONPATH": os.pathsep.join(str(path) for path in paths if path)}
    with host.start_client(command, {**VARIABLES, **connector.variables, **variables}) as process:
        engine = Engine(name, process, tokens)
        engine.ask("forget")  # It has started before the next one does.
        yield engine


@contextmanager
def start_engines(host: Host, options: argparse.Namespace) -> Iterator[list[Engine]]:
    """Gives the engine with no connector, Quiesce's, and then Mooncake Store's."""
    # Each miss stores the prompt anew, and nothing is to be evicted.
    memory_bytes = (options.tokens + options.pairs * MISS_TOKENS) * TOKEN_BYTES + 256 * MIB
    with ExitStack() as stack:
        connectors = {"vLLM": Connector({})}
        connectors["Quiesce"] = stack.enter_context(quiesce_node(host, memory_bytes))
        for name, is_inside in RIVALS.items():
            rival = engines_rivals.mooncake(host, folder_of("mooncake"), memory_bytes, is_inside)
            connectors[name] = stack.enter_context(rival)
        yield [
            stack.enter_context(start_engine(host, name, options.tokens, connector))
            for name, connector in connectors.items()
        ]


def report(engines: list[Engine], pairs: int) -> None:
    plain, ours, *rivals = engines
    expected = {
        tokens: plain.ask(f"run {SHARED_SALT} {tokens}")
        for tokens in (MISS_TOKENS, plain.prefix_tokens)
    }
    for engine in engines:
        engine.expected = expected
        engine.fill()

    runs = [ours.time_hit, plain.time_own_hit, *(rival.time_hit for rival in rivals)]
    hits, own_hits, *rival_hits = alternate(runs, pairs)
    print_result("Hit", FIRST_TOKEN, sum_up("vLLM's own prefix cache", hits, own_hits))
    for rival, times in zip(rivals, rival_hits, strict=True):
        print_result("Hit", FIRST_TOKEN, sum_up(rival.name, hits, times), at_most(1))

    cold = "Cold, with no connector"
    runs = [ours.time_hit, lambda: plain.time_miss(plain.prefix_tokens)]
    print_result("Hit", FIRST_TOKEN, sum_up(cold, *alternate(runs, COLD_RUNS)))
    misses, colds = alternate([ours.time_miss, plain.time_miss], pairs)
    print_result("Miss", FIRST_TOKEN, sum_up(cold, misses, colds), at_most(1.03))


def main() -> None:
    parser = Parser("bench.engines", __doc__, pairs=60)
    text = f"the length of the cached prefix, a multiple of {CHUNK_TOKENS} (default: %(default)s)"
    parser.add_argument("--tokens", type=number_up_to(7936), default=2048, help=text)
    options = parser.parse_args()
    if options.tokens % CHUNK_TOKENS or options.tokens < MISS_TOKENS:
        parser.error(f"--tokens must be a multiple of {CHUNK_TOKENS}, from {MISS_TOKENS}")
    for tool in ("vllm", "mooncake"):
        folder_of(tool)
    if ISOLATED not in os.environ:
        engines_setup.download(folder_of("vllm") / "bin" / "python", MODEL)
    with local_host(options) as host:
        if ISOLATED not in os.environ:
            raise BenchError("the engines listen on every address, so they need a namespace")
        with start_engines(host, options) as engines:
            print_headings(
                f"Time to first token of {MODEL} on one core, for a prefix of {options.tokens} "
                f"tokens and {QUESTION_TOKENS} more. A miss has {MISS_TOKENS}. "
                f"Pairs: {options.pairs}."
            )
            report(engines, options.pairs)


if __name__ == "__main__":
    run_main(main)
