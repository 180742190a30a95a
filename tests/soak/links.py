"""The two lanes of the guest that tests/guest/run starts. Nothing here works outside it."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

RUN_IN_GUEST = Path(__file__).resolve().parents[1] / "guest" / "run"


def in_guest() -> bool:
    return "QUIESCE_TEST_CLIENT_LINK2" in os.environ


def traffic_control(*words: str) -> str:
    return subprocess.run(["tc", *words], check=True, stdout=subprocess.PIPE, text=True).stdout


@dataclass(frozen=True)
class Link:
    """One direction of a lane."""

    name: str

    def cut(self) -> None:
        traffic_control("qdisc", "replace", "dev", self.name, "root", "netem", "loss", "100%")

    def dropped_packets(self) -> int:
        """Since the cut."""
        queues = json.loads(traffic_control("-s", "-j", "qdisc", "show", "dev", self.name))
        return int(queues[0]["drops"])

    def heal(self) -> None:
        traffic_control("qdisc", "del", "dev", self.name, "root")

    def sent_bytes(self) -> int:
        return int(Path(f"/sys/class/net/{self.name}/statistics/tx_bytes").read_text())


@dataclass(frozen=True)
class Lane:
    server_host: str
    from_client: Link
    from_server: Link


def guest_lanes() -> list[Lane]:
    return [
        Lane(
            os.environ[f"QUIESCE_TEST_RDMA_HOST{suffix}"],
            Link(os.environ[f"QUIESCE_TEST_CLIENT_LINK{suffix}"]),
            Link(os.environ[f"QUIESCE_TEST_SERVER_LINK{suffix}"]),
        )
        for suffix in ("", "2")
    ]
