"""Runs Mooncake Store for bench.cache: a master, a store that holds the memory, and clients.

For one host, the client is what Mooncake calls a dummy. It shares its buffer with the store, which
copies each block once. On TCP it is a whole client that has no memory of its own to offer.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .cache_clients import Blocks, Way, start_ways
from .host import ISOLATED, LOOPBACK, ROOT, BenchError, Host, Variables, free_port, listener
from .printing import GIB, MIB

BATCH_BYTES = (8 * MIB, 32 * MIB, GIB)
# The number of connections to the store. The first is the default, and the second the most.
TCP_LANES = (4, 16)
SETTINGS = {
    "MC_TCP_BIND_ADDRESS": LOOPBACK,
    "MC_STORE_CLIENT_METRIC": "0",
    "MC_TCP_ENABLE_CONNECTION_POOL": "1",
    # The default cuts a block into writes of 64 KiB.
    "MC_TCP_SLICE_SIZE": str(4 * MIB),
    # The default of 1,024 is less than a batch.
    "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535",
    # The store's memory then has huge pages, as a node's does.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def find_mooncake() -> Path:
    """Gives the folder of its Python package, if it may be run here."""
    if ISOLATED not in os.environ:
        # No setting binds the ports of its transfer engine to one address.
        cause = "Mooncake listens on every address, and no network namespace can be made"
        raise BenchError(f"{cause}: give --without-mooncake")
    if not (folder := os.environ.get("QUIESCE_MOONCAKE_DIR")):
        raise BenchError("QUIESCE_MOONCAKE_DIR is not set: `make bench` installs Mooncake")
    return Path(folder)


@contextmanager
def serve(host: Host, command: list[str], port_option: str, variables: Variables) -> Iterator[str]:
    port = free_port()
    with host.serve([*command, f"{port_option}={port}"], variables, lambda _: listener(port)):
        yield f"{LOOPBACK}:{port}"


def master_command(folder: Path) -> list[str]:
    return [
        str(folder / "mooncake" / "mooncake_master"),
        f"--rpc_address={LOOPBACK}",
        f"--metrics_host={LOOPBACK}",
        f"--metrics_port={free_port()}",
        "--enable_metric_reporting=false",
        "--rpc_thread_num=1",
    ]


def store_command(folder: Path, master: str, memory_bytes: int) -> list[str]:
    return [
        str(folder / "mooncake" / "mooncake_client"),
        f"--host={LOOPBACK}",
        f"--master_server_address={master}",
        "--metadata_server=P2PHANDSHAKE",
        "--protocol=tcp",
        f"--global_segment_size={memory_bytes}",
        "--start_offload_rpc_server=false",
    ]


@contextmanager
def mooncake_ways(host: Host, blocks: Blocks, folder: Path) -> Iterator[list[Way]]:
    is_shared = blocks.transport == "shm"
    variables = SETTINGS | {"MC_STORE_MEMCPY": str(int(is_shared)), "PYTHONPATH": str(folder)}
    clients: dict[str, dict[str, str]] = {"Mooncake, shared": {}}
    if not is_shared:
        clients = {f"Mooncake, {n} lanes": {"MC_TCP_LANES_PER_PEER": str(n)} for n in TCP_LANES}
    # There is room to spare, since the master evicts from a store that is nine tenths full.
    memory_bytes = (len(clients) + 1) * blocks.span_bytes
    depths = blocks.depths(*BATCH_BYTES)
    with ExitStack() as stack:
        master = stack.enter_context(serve(host, master_command(folder), "--rpc_port", variables))
        command = store_command(folder, master, memory_bytes)
        store = stack.enter_context(serve(host, command, "--port", variables))
        side = [sys.executable, "-B", ROOT / "bench" / "mooncake_side.py", blocks.transport]
        side += [store if is_shared else master, blocks.count, blocks.size_bytes]
        ways = []
        for name, own in clients.items():
            ways += stack.enter_context(start_ways(host, name, side, variables | own, depths))
        yield ways
