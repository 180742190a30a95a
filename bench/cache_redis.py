"""Runs Redis for bench.cache."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from .cache_clients import Blocks, Way, start_c_client
from .host import LOOPBACK, Host, Process, Variables, free_port, listener
from .printing import GIB, KIB, MIB

# Two batches are under way. Larger ones make GETs slower, as Redis's output buffers grow.
BATCH_BYTES = (256 * KIB, MIB, 8 * MIB)
# As a node does, Redis then uses huge pages, and keeps the memory of deleted blocks for new ones.
# Without the last setting, jemalloc cuts no small block from a large free run, and grows for ever.
WARM_MEMORY = {"MALLOC_CONF": "thp:always,dirty_decay_ms:-1,lg_extent_max_active_fit:64"}


def start_redis(
    host: Host, port: int, data_bytes: int, variables: Variables, *options: str
) -> AbstractContextManager[Process]:
    """A limit of some times its data ends a Redis that would take all the machine's memory."""
    command = ["prlimit", f"--data={GIB + 4 * data_bytes}"]
    command += ["redis-server", "--bind", LOOPBACK, "--port", str(port), "--save", "", *options]
    return host.start_server(command, variables, lambda _: listener(port))


@contextmanager
def ways_of_one(host: Host, blocks: Blocks, name: str, variables: Variables) -> Iterator[list[Way]]:
    """Against shared memory, Redis may also use a Unix socket."""
    with ExitStack() as stack:
        path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/socket"
        port = free_port()
        addresses = {f"{name}, TCP": str(port)}
        if blocks.transport == "shm":
            addresses[f"{name}, Unix"] = path
        data_bytes = len(addresses) * blocks.span_bytes
        options = ["--unixsocket", path, "--disable-thp", "no"]
        stack.enter_context(start_redis(host, port, data_bytes, variables, *options))
        depths = blocks.depths(*BATCH_BYTES)
        ways = []
        for label, address in addresses.items():
            client = start_c_client(host, "redis", label, address, blocks, depths)
            ways += stack.enter_context(client)
        yield ways


@contextmanager
def redis_ways(host: Host, blocks: Blocks) -> Iterator[list[Way]]:
    """Warm memory speeds up large blocks, but can slow GETs of small ones, so those try both."""
    with ExitStack() as stack:
        ways = stack.enter_context(ways_of_one(host, blocks, "Redis, warm", WARM_MEMORY))
        if blocks.size_bytes < MIB:
            ways = ways + stack.enter_context(ways_of_one(host, blocks, "Redis", {}))
        yield ways
