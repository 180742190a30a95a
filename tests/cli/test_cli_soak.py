"""`quiesce soak`: a sound link passes, a damaging one fails, and both ends outlast each other."""

import json
import os
import signal
import unittest
from pathlib import Path

from cli_harness import MIB, TCP, Process, ProgramTest, both_transports, read_some, shm

from tests.soak.relay import Relay

FINDINGS = ("corrupt", "late_writes", "duplicates")
OUTCOMES = ("ok", "timed_out", "cancelled", "failed")
REACHED = ("messages", "reads", "writes", "revoked", "expired", "graceful_closes", "forced_closes")
# The high bytes of the tag of each message that the soak checks, as they are on the wire.
TRAFFIC_MARK = bytes(5) + b"ts"
SERVER_CANARIES = b"\x5a" * 4096


def overwrite_a_canary(server: Process) -> bool:
    """Changes one byte of an idle server's buffers, as a stray device would."""
    with open(f"/proc/{server.pid}/mem", "r+b", buffering=0) as memory:
        for line in Path(f"/proc/{server.pid}/maps").read_text().splitlines():
            span, access = line.split()[:2]
            start, end = (int(bound, 16) for bound in span.split("-"))
            if access.startswith("rw") and end - start < 256 * MIB:
                place = os.pread(memory.fileno(), end - start, start).find(SERVER_CANARIES)
                if place >= 0:
                    return os.pwrite(memory.fileno(), b"!", start + place + 2048) == 1
    return False


class SoakTest(ProgramTest):
    def start_client(self, address: str, *options: str) -> Process:
        return self.start(
            "soak", "run", address, "--duration", "1h", "--progress", "50ms", "--json", *options
        )

    def next_totals(self, client: Process) -> dict[str, int]:
        assert client.stderr
        line = b""
        while not line.startswith(b"so far:"):
            line = b""
            while (byte := read_some(client.stderr.fileno(), 1)) != b"\n":
                self.assertTrue(byte, f"the client ended: {line!r}")
                line += byte
        pairs = (word.split("=") for word in line.decode().split()[2:])
        return {name: int(number) for name, number in pairs}

    def await_counts(self, client: Process, least: dict[str, int]) -> dict[str, int]:
        for _ in range(1200):
            totals = self.next_totals(client)
            if all(totals[name] >= number for name, number in least.items()):
                return totals
        self.fail(f"{totals} never reached {least}")

    def stop(self, process: Process, status: int) -> dict[str, int]:
        process.terminate()
        report: dict[str, int] = json.loads(self.finish(process, status)[0])
        return report

    def assert_sound(self, report: dict[str, int]) -> None:
        self.assertEqual([report[name] for name in FINDINGS], [0, 0, 0])
        self.assertGreater(report["ok"], 0)

    def test_every_kind_of_traffic_passes_on_a_sound_link(self) -> None:
        for place in both_transports():
            with self.subTest(place):
                server, address = self.listen("soak", "serve", place, "--json")
                client = self.start_client(address)
                self.await_counts(client, dict.fromkeys(OUTCOMES + REACHED, 1))
                self.assert_sound(self.stop(client, 0))
                self.assert_sound(self.stop(server, 0))

    def test_a_run_ends_by_itself(self) -> None:
        address = self.listen("soak", "serve", shm())[1]
        report = self.reports(self.start("soak", "run", address, "--duration", "1s", "--json"))
        self.assert_sound(report)
        self.assertIn("lane_failures", report)

    def run_with_damage(self, to_server: bool) -> tuple[dict[str, int], Process]:
        """Flips a byte in the middle of long chunks, which is payload, until it is noticed."""

        def flip(chunk: bytearray, from_client: bool) -> bool:
            if from_client == to_server and len(chunk) > 30000:
                chunk[len(chunk) // 2] ^= 0x10
            return False

        server, address = self.listen("soak", "serve", TCP, "--json")
        client = self.start_client(self.enterContext(Relay(address, flip)).address)
        self.await_counts(client, {"found_by_server" if to_server else "corrupt": 1})
        return self.stop(client, 1), server

    def test_the_client_notices_damage(self) -> None:
        report = self.run_with_damage(to_server=False)[0]
        self.assertGreater(report["corrupt"], report["found_by_server"])

    def test_damage_that_the_server_notices_fails_the_client(self) -> None:
        report, server = self.run_with_damage(to_server=True)
        found = self.stop(server, 1)
        self.assertGreater(report["corrupt"], 0)
        self.assertGreater(found["corrupt"], 0)
        self.assertLessEqual(report["found_by_server"], sum(found[name] for name in FINDINGS))

    def test_a_write_to_a_resting_buffer_is_noticed(self) -> None:
        server = self.listen("soak", "serve", shm(), "--json")[0]
        self.assertTrue(overwrite_a_canary(server))
        self.assertEqual(self.stop(server, 1)["late_writes"], 1)

    def test_a_client_goes_on_with_a_restarted_server(self) -> None:
        server, address = self.listen("soak", "serve", shm())
        client = self.start_client(address, "--timeout", "2s")
        self.await_counts(client, {"messages": 1})
        server.kill()
        self.finish(server, -signal.SIGKILL)
        server = self.listen("soak", "serve", address, "--json")[0]
        connections = self.next_totals(client)["connections"]
        totals = self.await_counts(client, {"connections": connections + 2})
        self.await_counts(client, {"messages": totals["messages"] + 100})
        self.assert_sound(self.stop(client, 0))
        self.assert_sound(self.stop(server, 0))

    def test_a_run_in_which_no_data_arrives_fails(self) -> None:
        def reset_on_traffic(chunk: bytearray, from_client: bool) -> bool:
            is_traffic = not from_client and TRAFFIC_MARK in chunk
            if is_traffic:
                del chunk[chunk.index(TRAFFIC_MARK) :]
            return is_traffic

        address = self.listen("soak", "serve", TCP)[1]
        relay = self.enterContext(Relay(address, reset_on_traffic))
        client = self.start("soak", "run", relay.address, "--duration", "300ms")
        self.assertIn("nothing was tested", self.finish(client, 1)[1])
        self.assertGreater(relay.resets, 0)

    def test_a_missing_server_or_duration_is_explained(self) -> None:
        self.fails(self.start("soak", "run", shm()), "--duration is missing", 2)
        self.fails(self.start("soak", "run", shm(), "--duration", "1s", "--timeout", "50ms"), "shm")
        address = self.listen("perf", "serve", shm())[1]
        self.fails(self.start("soak", "run", address, "--duration", "1s"), "refused")


if __name__ == "__main__":
    unittest.main()
