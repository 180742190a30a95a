"""Runs Redis for bench.cache."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from .cache_clients import Blocks, Way, start_c_client
from .host import LOOPBACK, Host, Process, Variables, free_port, listener
from .printing import GIB, KIB, MIB

# Two batches are under way. Larger ones make GETs slower, as Redis's output buffers grow.
BATCH_BYTES = (128 * KIB, 256 * KIB, MIB, 8 * MIB)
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
def redis_ways(host: Host, blocks: Blocks) -> Iterator[list[Way]]:
    """Against shared memory, Redis may also use a Unix socket."""
    with ExitStack() as stack:
        path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/socket"
        port = free_port()
        addresses = {"Redis, TCP": str(port)}
        if blocks.transport == "shm":
            addresses["Redis, Unix"] = path
        data_bytes = len(addresses) * blocks.span_bytes
        options = ["--unixsocket", path, "--disable-thp", "no"]
        stack.enter_context(start_redis(host, port, data_bytes, WARM_MEMORY, *options))
        depths = blocks.depths(*BATCH_BYTES)
        ways = []
        for name, address in addresses.items():
            ways += stack.enter_context(
                start_c_client(host, "redis", name, address, blocks, depths)
            )
        yield ways
