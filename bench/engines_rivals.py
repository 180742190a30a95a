"""Runs Mooncake Store for bench.engines."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from .cache_mooncake import SETTINGS, master_command, serve, store_command
from .host import Host, Variables
from .printing import MIB


@dataclass(frozen=True)
class Connector:
    """What an engine needs to use a cache: its --kv-transfer-config, variables and packages."""

    config: dict[str, object]
    variables: Variables = field(default_factory=dict)
    packages: Path | None = None


@contextmanager
def mooncake(host: Host, folder: Path, memory_bytes: int, is_inside: bool) -> Iterator[Connector]:
    """Inside the engine's own process a load is one memcpy. Another's blocks come over TCP."""
    variables = SETTINGS | {"MC_STORE_MEMCPY": str(int(is_inside))}
    with ExitStack() as stack:
        master = stack.enter_context(serve(host, master_command(folder), "--rpc_port", variables))
        if not is_inside:
            command = store_command(folder, master, memory_bytes)
            stack.enter_context(serve(host, command, "--port", variables))
        store = {
            "mode": "embedded" if is_inside else "standalone-store",
            "metadata_server": "P2PHANDSHAKE",
            "master_server_address": master,
            "global_segment_size": memory_bytes if is_inside else 0,
            "local_buffer_size": 16 * MIB,
            "protocol": "tcp",
        }
        file = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".json"))
        json.dump(store, file)
        file.flush()
        config: dict[str, object] = {
            "kv_connector": "MooncakeStoreConnector",
            "kv_connector_module_path": "bench.engines_mooncake",
            "kv_load_failure_policy": "recompute",
        }
        yield Connector(config, variables | {"MOONCAKE_CONFIG_PATH": file.name}, folder)
