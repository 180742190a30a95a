"""`perf serve` and `perf run`. Nothing here asserts a speed."""

import itertools
import signal
import unittest
from pathlib import Path

from cli_harness import MIB, TCP, Process, ProgramTest, Relay, both_transports, shm, wait_until

TESTS = ("latency", "stream", "read", "write", "rpc")
ENDLESS = "--count 1000000000000"


def status_of(process: Process, key: str) -> str:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{key}:"))


class Perf(ProgramTest):
    def client(self, address: str, options: str) -> Process:
        return self.start("perf", "run", address, "--wait", "sleep", *options.split())

    def busy_client(self, server_address: str, options: str) -> Process:
        """A client that has moved data and will not finish."""
        relay = Relay(server_address)
        client = self.client(relay.address, f"{ENDLESS} {options}")
        wait_until(lambda: relay.passed > 8192)
        return client

    def test_every_test_reports_figures_that_agree(self) -> None:
        shapes = {
            0: "--size 0",
            13: "--size 13 --working-set 1K --window 1 --memory heap",
            1536: "--size 1.5k --wait spin",
            MIB: "--size 1MiB --working-set 3M",
            256 * 1024: "--size 256K --memory heap",
        }
        for address in both_transports():
            server, address = self.listen("perf", "serve", address, "--json")
            for test, (size, shape) in itertools.product(TESTS, shapes.items()):
                with self.subTest(address=address, test=test, shape=shape):
                    options = f"--json --test {test} --count 40 {shape}"
                    report = self.reports(self.client(address, options))
                    self.assertEqual(report["transport"], address[:3])
                    self.assertEqual((report["size"], report["count"]), (size, 40))
                    self.assertTrue(0 < report["p50_us"] <= report["p99_us"])
                    self.assertAlmostEqual(report["mean_us"] * report["ops_per_s"] / 1e6, 1)
                    self.assertAlmostEqual(report["mib_per_s"], report["ops_per_s"] * size / MIB)
            server.terminate()
            self.assertEqual(self.reports(server), {"clients": len(TESTS) * len(shapes)})

    def test_calls_in_a_window_are_each_timed_whole(self) -> None:
        for address in both_transports():
            address = self.listen("perf", "serve", address)[1]
            for size in (4096, 4097):
                with self.subTest(address=address, size=size):
                    options = f"--json --test rpc --size {size} --window 8 --working-set 1M"
                    report = self.reports(self.client(address, f"{options} --count 200"))
                    in_flight = report["mean_us"] * report["ops_per_s"] / 1e6
                    self.assertEqual(report["window"], 8)
                    self.assertTrue(1 < in_flight <= 8, in_flight)

    def test_fetch_add_counts_on_every_word_of_its_working_set(self) -> None:
        shapes = {1: "", 7: "--window 7 --working-set 100 --memory heap", 1024: "--window 1024"}
        for address in both_transports():
            address = self.listen("perf", "serve", address)[1]
            for window, shape in shapes.items():
                with self.subTest(address=address, shape=shape):
                    options = f"--json --test fetch-add --count 2000 {shape}"
                    report = self.reports(self.client(address, options))
                    self.assertEqual((report["size"], report["window"]), (8, window))
                    self.assertTrue(0 < report["p50_us"] <= report["p99_us"])
        self.fails(self.client(address, "--test fetch-add --size 4"), "8 bytes; leave --size out")

    def test_clients_run_at_once_and_outlive_one_that_dies(self) -> None:
        server, address = self.listen("perf", "serve", TCP)
        victim = self.busy_client(address, "--test stream")
        clients = [self.client(address, f"--test {test} --count 500") for test in TESTS]
        victim.kill()
        for test, client in zip(TESTS, clients, strict=True):
            self.assertIn(f"{test} over tcp: 500 x 8 B", self.succeeds(client).decode())
        server.terminate()
        self.succeeds(server)

    def test_memory_is_limited_and_comes_back_from_a_dead_or_frozen_client(self) -> None:
        address = self.listen("perf", "serve", TCP, "--max-memory", "4M", "--timeout", "1s")[1]
        most = "--test write --size 3M"
        self.fails(self.client(address, "--test read --size 5M"), "4 MiB.*--max-memory")
        for number in (signal.SIGKILL, signal.SIGSTOP):
            with self.subTest(number.name):
                hog = self.busy_client(address, "--test write --working-set 3M")
                self.fails(self.client(address, f"{most} --count 1"), "--max-memory")
                hog.send_signal(number)
                wait_until(lambda: self.client(address, f"{most} --count 1").wait() == 0)

    def test_the_server_sleeps_once_a_spinning_client_has_gone(self) -> None:
        server, address = self.listen("perf", "serve", shm())
        self.succeeds(self.client(address, "--count 10 --wait spin"))
        wait_until(lambda: status_of(server, "State") == "S")

    def test_every_test_has_a_deadline(self) -> None:
        server, address = self.listen("perf", "serve", TCP)
        tests = (*TESTS, "fetch-add")
        clients = [self.busy_client(address, f"--test {test} --timeout 1s") for test in tests]
        server.send_signal(signal.SIGSTOP)
        for client in clients:
            self.fails(client, "the server has not answered for 1 s")

    def test_signals_end_a_test_in_progress(self) -> None:
        server, address = self.listen("perf", "serve", TCP)
        stopped, abandoned = (self.busy_client(address, "--timeout 1s") for _ in range(2))
        stopped.send_signal(signal.SIGINT)
        self.fails(stopped, "stopped by a signal")
        server.terminate()
        output, log = self.finish(server, 0)
        self.assertEqual(output, b"")
        self.assertRegex(log, r"\A(\S+ info: .*\n)+\Z")
        self.fails(abandoned, "the server")

    def test_damaged_data_fails_the_run(self) -> None:
        address = self.listen("perf", "serve", TCP)[1]
        for test in ("latency", "stream", "write", "rpc"):
            with self.subTest(test):
                relay = Relay(address, damage_at=3 * MIB + 12345)
                options = f"--test {test} --size 1M --count 4 --working-set 4M"
                self.fails(self.client(relay.address, options), "reached the server is wrong")

    def test_a_sender_is_told_that_it_has_the_wrong_server(self) -> None:
        address = self.listen("perf", "serve", shm())[1]
        self.fails(self.start("send", address, "/dev/null"), "it is 'quiesce perf serve'")


if __name__ == "__main__":
    unittest.main()
