from collections.abc import Sequence
from typing import Any, final

version: str

@final
class Engine:
    def stop(self) -> bool: ...
    def finish(self) -> tuple[int, str]: ...
    def listen(self, address: str, /) -> str: ...
    def query(self) -> bytes: ...
    def set_key(self, key: bytes | None, /) -> None: ...
    def metrics(self) -> str: ...

@final
class Service:
    def close(self) -> None: ...

@final
class Buffer: ...

@final
class Bell:
    def fileno(self) -> int: ...
    def take(self) -> list[int]: ...

@final
class Operation:
    def run(self) -> None: ...
    def start(self) -> bool: ...
    def cancel(self) -> None: ...
    def settle(self) -> None: ...
    def notify(self, bell: Bell, token: int, /) -> bool: ...
    def is_pending(self) -> bool: ...
    def subject(self) -> int: ...
    def completion(self) -> tuple[int, int, str, int, int, int, int, int, int]: ...

def open_engine(
    no_auth: bool,
    fail_fast: bool,
    linger_ns: int,
    timeout_ns: int,
    peer_timeout_ns: int,
    lane_timeout_ns: int,
    spin_ns: int,
    pool_bytes: int,
    max_operations: int,
    max_peers: int,
    key: bytes | None,
    key_file: bytes | None,
    encryption: int,
    /,
) -> Engine: ...
def await_log() -> None: ...
def take_log_line() -> tuple[bool, str] | None: ...
def allocate(engine: Engine, size: int, /) -> Any: ...
def hold(memory: Any, /) -> object: ...
def register(engine: Engine, holder: object, /) -> int: ...
def deregister(engine: Engine, region: int, /) -> None: ...
def await_event(engine: Engine, timeout_ns: int, /) -> Operation: ...
def take_event(
    engine: Engine, taken: list[tuple[int, int, int, str, int, int, int]], /
) -> bool: ...
def put_event_back(engine: Engine, event: tuple[int, int, int, str, int, int, int], /) -> None: ...
def connect(engine: Engine, timeout_ns: int, address: str, /) -> Operation: ...
def flush(engine: Engine, timeout_ns: int, peer: int, fail_fast: bool, /) -> Operation: ...
def close(engine: Engine, timeout_ns: int, peer: int, fail_fast: bool = False, /) -> Operation: ...
def abort(engine: Engine, timeout_ns: int, peer: int, fail_fast: bool, /) -> Operation: ...
def force_close(
    engine: Engine, timeout_ns: int, peer: int, fail_fast: bool = False, /
) -> Operation: ...
def keep_peer(engine: Engine, peer: int, /) -> None: ...
def query_peer(
    engine: Engine, peer: int, /
) -> tuple[bool, str, int, int, int, int, str, str, bool, str]: ...
def send(
    engine: Engine,
    timeout_ns: int,
    peer: int,
    tag: int,
    buffers: Any,
    confirm: bool,
    fail_fast: bool,
    /,
) -> Operation: ...
def receive(
    engine: Engine,
    timeout_ns: int,
    peer: int,
    tag: int,
    ignore: int,
    buffers: Any,
    fail_fast: bool = False,
    /,
) -> Operation: ...
def probe(
    engine: Engine,
    timeout_ns: int,
    peer: int,
    tag: int,
    ignore: int,
    claim: bool,
    fail_fast: bool,
    /,
) -> Operation: ...
def receive_claimed(probe: Operation, timeout_ns: int, buffers: Any, /) -> Operation: ...
def put_back(operation: Operation, buffers: Any, /) -> bool: ...
def discard(operation: Operation, /) -> None: ...
def grant(
    engine: Engine, lifetime_ns: int, peer: int, buffers: Any, read: bool, write: bool, /
) -> Operation: ...
def export_grant(grant: Operation, /) -> bytes: ...
def renew_grant(grant: Operation, lifetime_ns: int, /) -> None: ...
def import_grant(exported: Any, /) -> tuple[bytes, int, bool, bool]: ...
def read(
    engine: Engine,
    timeout_ns: int,
    peer: int,
    remote: bytes,
    buffers: Any,
    offsets: int | tuple[int, ...],
    fail_fast: bool,
    /,
) -> Operation: ...
def write(
    engine: Engine,
    timeout_ns: int,
    peer: int,
    remote: bytes,
    buffers: Any,
    offsets: int | tuple[int, ...],
    fail_fast: bool,
    notify: int | None,
    /,
) -> Operation: ...
def atomic_on_word(
    engine: Engine,
    timeout_ns: int,
    peer: int,
    remote: bytes,
    offset: int,
    fail_fast: bool,
    function: int,
    value: int,
    expected: int,
    /,
) -> Operation: ...
def atomic(
    engine: Engine,
    timeout_ns: int,
    peer: int,
    remote: bytes,
    offset: int,
    fail_fast: bool,
    function: int,
    element_type: int,
    count: int,
    operand: Any,
    compare: Any,
    result: Any,
    /,
) -> Operation: ...
def paged(
    engine: Engine,
    timeout_ns: int,
    peer: int,
    remote: bytes,
    arrays: Any,
    pages: tuple[int, ...],
    remote_pages: tuple[int, ...],
    /,
    *how: bool | int | None,
) -> Operation: ...
def await_arrays(transfer: Operation, timeout_ns: int, count: int, /) -> Operation: ...
def call(
    through: Engine | Service,
    timeout_ns: int,
    peer_or_flags: int,
    method: str,
    body: Any,
    attachment: Any,
    into: Any,
    fail_fast: bool,
    /,
) -> Operation: ...
def open_channel(
    engine: Engine,
    addresses: str,
    connections: int,
    max_tries: int,
    retry_percent: int,
    hedge_ns: int,
    /,
) -> Service: ...
def query_channel(channel: Service, /) -> bytes: ...
def query_channel_server(
    channel: Service, index: int, /
) -> tuple[str, int, int, int, str] | None: ...
def listen_shared(engines: tuple[Engine, ...], address: str, /) -> str: ...
def drain_server(server: Service, timeout_ns: int, /) -> Operation: ...
def response_of(call: Operation, /) -> bytes: ...
def open_server(
    engine: Engine,
    methods: tuple[str, ...],
    max_calls: int,
    max_bytes: int,
    transfer_timeout_ns: int,
    max_wait_ns: int,
    /,
) -> Service: ...
def await_call(server: Service, /) -> Operation: ...
def take_call(
    server: Service, unanswered: set[int], /
) -> tuple[int, int, str, bytes, bytes, int] | None: ...
def caller_waits(server: Service, request: int, /) -> bool: ...
def reply(
    server: Service, request: int, body: Any, attachment: Any, wakes: bool, /
) -> Operation: ...
def copy_of(buffers: Any, /) -> bytes: ...
def reply_error(server: Service, request: int, code: int, text: str, /) -> None: ...
def open_cache(
    engine: Engine, address: str, node_timeout_ns: int, password_file: bytes | None, /
) -> Service: ...
def batch(
    cache: Service,
    timeout_ns: int,
    action: int,
    namespace: str,
    keys: tuple[bytes | str, ...],
    buffers: tuple[Any, ...],
    pages: Sequence[int] | None,
    lease_ns: int,
    lease: int,
    replicas: int,
    /,
) -> Operation: ...
def block_of(batch: Operation, index: int, /) -> tuple[int, int, str | None, int]: ...
def renew_lease(cache: Service, timeout_ns: int, lease: int, /) -> Operation: ...
def release_lease(cache: Service, lease: int, /) -> None: ...
def stat(cache: Service, timeout_ns: int, /) -> Operation: ...
def stats_of(stat: Operation, /) -> bytes: ...
def open_node(
    engine: Engine,
    memory_bytes: int,
    max_blocks: int,
    max_lease_ns: int,
    directory: str | None,
    address: str | None,
    password_file: bytes | None,
    disk: bytes | None,
    disk_bytes: int,
    /,
) -> Service: ...
def query_node(node: Service, /) -> bytes: ...
def drain_node(node: Service, timeout_ns: int, /) -> Operation: ...
def trouble_of(service: Service, of_disk: bool, /) -> str | None: ...
