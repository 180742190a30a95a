"""For each transport: where the server listens, how clients reach it, and how lanes are cut."""

import random
import time
import uuid
from collections.abc import Callable
from functools import partial

from .links import guest_lanes
from .relay import Relay

# Lasts for the given seconds, and says whether it hit anything.
Fault = Callable[[float], bool]


class Network:
    def __init__(self, listen_address: str) -> None:
        self.listen_address = listen_address
        self.client_address = listen_address
        self.faults: dict[str, Fault] = {}

    def server_listens(self, address: str) -> None:
        """A restarted server takes the same address."""
        self.listen_address = self.client_address = address


class SharedMemory(Network):
    """It has no lane that could be cut from outside."""

    def __init__(self) -> None:
        super().__init__(f"shm://soak-{uuid.uuid4().hex}")


class Tcp(Network):
    def __init__(self, chance: random.Random) -> None:
        super().__init__("tcp://127.0.0.1:0,tcp://127.0.0.1:0")
        self.chance = chance
        self.relays: list[Relay] = []
        self.faults = {
            "reset one lane": partial(self.reset, 1),
            "reset both lanes": partial(self.reset, 2),
            "cut one lane": partial(self.cut, 1),
            "cut both lanes": partial(self.cut, 2),
        }

    def server_listens(self, address: str) -> None:
        """A restarted server takes new ports, since others may have the old ones by then."""
        lanes = address.split(",")
        self.relays = self.relays or [Relay(lane) for lane in lanes]
        for relay, lane in zip(self.relays, lanes, strict=True):
            relay.server_address = lane
        self.client_address = ",".join(relay.address for relay in self.relays)

    def reset(self, lane_count: int, _length_s: float) -> bool:
        return min(relay.reset() for relay in self.chance.sample(self.relays, lane_count)) > 0

    def cut(self, lane_count: int, length_s: float) -> bool:
        relays = self.chance.sample(self.relays, lane_count)
        hit = min(relay.silence(True) for relay in relays) > 0
        time.sleep(length_s)
        for relay in relays:
            relay.silence(False)
        return hit


class Rdma(Network):
    def __init__(self, chance: random.Random) -> None:
        self.chance = chance
        self.lanes = guest_lanes()
        super().__init__(",".join(f"rdma://{lane.server_host}:7471" for lane in self.lanes))
        self.faults = {"cut one lane": partial(self.cut, 1), "cut both lanes": partial(self.cut, 2)}

    def cut(self, lane_count: int, length_s: float) -> bool:
        links = [
            self.chance.choice([lane.from_client, lane.from_server])
            for lane in self.chance.sample(self.lanes, lane_count)
        ]
        for link in links:
            link.cut()
        time.sleep(length_s)
        hit = any(link.dropped_packets() for link in links)
        for link in links:
            link.heal()
        return hit
