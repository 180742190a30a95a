"""The clients of bench.cache, which last through a row and make a run for each order."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from .compare import fastest
from .contenders import JSON_LINE
from .host import Host, Process, Variables, announced
from .printing import size_name

TRIAL_ROUNDS = 2

Report = Mapping[str, float]


@dataclass(frozen=True)
class Blocks:
    """The blocks that one round moves, and how many rounds make a run."""

    transport: str
    count: int
    size_bytes: int
    rounds: int

    @property
    def span_bytes(self) -> int:
        return self.count * self.size_bytes

    def row(self, action: str) -> str:
        return f"{self.transport}-{action}-{self.count}x{size_name(self.size_bytes)}"

    def depths(self, *batch_bytes: int) -> list[int]:
        """The numbers of blocks in batches of about these sizes."""
        return sorted({min(max(1, size // self.size_bytes), self.count) for size in batch_bytes})


def ask(client: Process, order: str) -> Report:
    """The answer may lie among lines of a log."""
    client.tell(order)
    [answer] = re.findall(JSON_LINE, client.read_until(JSON_LINE), re.MULTILINE)
    report: Report = json.loads(answer)
    return report


@dataclass(frozen=True)
class Way:
    """A client, with the number of blocks that it has in each batch."""

    name: str
    client: Process
    depth: int

    @property
    def label(self) -> str:
        return f"{self.name}, by {self.depth}"

    def mib_per_s(self, action: str, rounds: int) -> float:
        """The rate of the median round. The client checks every byte afterwards."""
        return ask(self.client, f"{action} {rounds} {self.depth}")["mib_per_s"]


def fastest_way(ways: Sequence[Way], action: str) -> Way:
    return fastest(ways, lambda way: way.mib_per_s(action, 1), TRIAL_ROUNDS)


@contextmanager
def start_ways(
    host: Host, name: str, command: Sequence[object], variables: Variables, depths: Sequence[int]
) -> Iterator[list[Way]]:
    """Starts a client, whose first put and fetch warm its own memory and the store's."""
    with host.start_client([str(word) for word in command], variables) as client:
        ways = [Way(name, client, depth) for depth in depths]
        ways[0].mib_per_s("put", 1)
        yield ways


def start_c_client(
    host: Host, store: str, name: str, address: object, blocks: Blocks, depths: Sequence[int]
) -> AbstractContextManager[list[Way]]:
    command = [host.program("quiesce-blocks"), store, address, blocks.count, blocks.size_bytes]
    return start_ways(host, name, command, {}, depths)


def serve_quiesce(
    host: Host, command: str, transport: str, *options: str
) -> AbstractContextManager[str]:
    """Runs `quiesce COMMAND serve`, and gives its address."""
    listen = host.listen_address(transport, command)
    words = [str(host.quiesce), command, "serve", listen, "--no-auth", *options]
    return host.serve(words, {}, announced)
