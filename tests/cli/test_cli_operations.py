"""What an operator sees of a server: its log, its pages, and its word to systemd."""

import contextlib
import datetime
import fcntl
import json
import re
import signal
import socket
import subprocess
import unittest

from cli_harness import (
    HANG_GUARD_S,
    MIB,
    TCP,
    Process,
    ProgramTest,
    get,
    host_and_port,
    read_line,
    read_until,
)

ENTRY = re.compile(r"(\S+Z) (warning|info): (.+)")
OLD_KEY, NEW_KEY = b"1" * 64 + b"\n", b"2" * 64 + b"\n"


class Operations(ProgramTest):
    def servers(self) -> list[tuple[object, ...]]:
        return [
            ("volume", "serve", TCP, self.file_of(bytes(MIB))),
            ("cache", "serve", TCP, "--memory", "4M", "--threads", 2),
            ("perf", "serve", TCP),
            ("soak", "serve", TCP),
        ]

    def knock(self, address: str, key: bytes) -> str:
        """Connects with the key, and gives the client's complaint."""
        key_file = self.file_of(key, "client-key")
        client = self.start("cache", "stat", address, "--key-file", key_file, "--timeout", "0.3")
        return client.communicate(timeout=HANG_GUARD_S)[1].decode()

    def test_a_refused_key_is_logged_with_its_time_and_level(self) -> None:
        for words in (*self.servers(), ("recv", TCP, self.target)):
            with self.subTest(words):
                server, address = self.listen(*words, "--key-file", self.file_of(OLD_KEY, "key"))
                self.assertIn("has a different key", self.knock(address, NEW_KEY))
                time, level, text = ENTRY.fullmatch(read_until(server, "key refused")).groups()
                age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(time)
                self.assertLess(abs(age.total_seconds()), HANG_GUARD_S)
                self.assertEqual(level, "warning")
                self.assertRegex(text, r"^turned away tcp://127\.0\.0\.1:\d+: key refused")

    def test_a_log_in_json_has_nothing_else(self) -> None:
        server = self.start("cache", "serve", TCP, "--memory", "4M", "--log-format", "json")
        address = json.loads(read_line(server))["message"].removeprefix("listening on ")
        self.succeeds(self.start("cache", "stat", address))
        lines = [read_line(server) for _ in range(3)]
        entries = [json.loads(line) for line in lines]
        self.assertEqual([list(entry) for entry in entries], [["time", "level", "message"]] * 3)
        self.assertRegex(
            "\n".join(entry["message"] for entry in entries),
            r"^peer (\w+) is up\na lane with \S+ is up \(local\)\npeer \1 is down",
        )
        name = b'no "such"\n\xff file'.decode(errors="surrogateescape")
        failed = self.start("volume", "serve", TCP, name, "--log-format", "json")
        entry = json.loads(self.finish(failed, 1)[1])
        self.assertEqual(entry["level"], "error")
        self.assertIn('no "such"?? file', entry["message"])

    def test_levels_leave_lines_out(self) -> None:
        for level, count in (("warning", 1), ("none", 0)):
            server, address = self.listen("perf", "serve", TCP, "--log-level", level)
            self.succeeds(self.start("perf", "run", address, "--count", 1))
            self.knock(address, NEW_KEY)
            server.terminate()
            self.assertEqual(len(self.finish(server, 0)[1].splitlines()), count)

    def test_a_log_that_nobody_reads_holds_nothing_up(self) -> None:
        server, address = self.listen("cache", "serve", TCP, "--memory", "4M")
        fcntl.fcntl(server.stderr, fcntl.F_SETPIPE_SZ, 4096)
        for _ in range(100):
            with socket.create_connection(host_and_port(address)) as stranger:
                stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
                with contextlib.suppress(ConnectionResetError):
                    self.assertEqual(stranger.recv(1), b"")
        self.succeeds(self.start("cache", "stat", address))
        read_until(server, "turned away")
        server.terminate()
        rest = self.finish(server, 0)[1]
        self.assertRegex(rest, r"dropped \d+ lines")

    def test_sigusr1_reads_the_key_file_again(self) -> None:
        for words in self.servers():
            with self.subTest(words):
                key_file = self.file_of(OLD_KEY, "key")
                server, address = self.listen(*words, "--key-file", key_file)
                self.reload(server, b"too short", "the keys stay as they were.*shorter than 16")
                self.reload(server, NEW_KEY + OLD_KEY, "two keys", 2 if words[0] == "cache" else 1)
                for key in (OLD_KEY, NEW_KEY):
                    self.assertNotIn("key", self.knock(address, key))
                    read_until(server, "lane .* is up")

    def reload(self, server: Process, key: bytes, pattern: str, count: int = 1) -> None:
        self.file_of(key, "key")
        server.send_signal(signal.SIGUSR1)
        for _ in range(count):
            read_until(server, pattern)

    def test_systemd_hears_when_a_server_is_ready(self) -> None:
        systemd = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        systemd.bind(str(self.folder / "notify"))
        systemd.settimeout(HANG_GUARD_S)
        self.environment["NOTIFY_SOCKET"] = systemd.getsockname()
        for words in self.servers():
            with self.subTest(words):
                self.listen(*words)
                self.assertEqual(systemd.recv(100), b"READY=1")

    def test_the_pages_show_health_bytes_causes_and_times(self) -> None:
        cache, volume = self.servers()[1::-1]
        server, address = self.listen(*cache, "--metrics", "127.0.0.1:0")
        url = read_line(server).split()[-1]
        self.succeeds(self.start("cache", "put", address, "a", self.file_of(bytes(1000), "a")))
        self.succeeds(self.start("cache", "get", address, "a", "-"))
        self.knock(address, NEW_KEY)
        page = self.checked_page(url)
        self.assertEqual(page["quiesce_cache_put_bytes_total"], 1000)
        self.assertEqual(page["quiesce_cache_hit_bytes_total"], 1000)
        self.assertGreater(page["quiesce_transport_sent_bytes_total"], 1000)
        self.assertGreater(page["quiesce_transport_refused_keys_total"], 0)
        put = 'method="qs.cache.2.put"'
        self.assertGreater(page[f"quiesce_call_seconds_count{{{put}}}"], 0)
        self.assertGreater(page[f"quiesce_call_seconds_sum{{{put}}}"], 0)

        server, address = self.listen(*volume, "--metrics", "127.0.0.1:0")
        page = self.checked_page(read_line(server).split()[-1])
        self.assertEqual(page["quiesce_volume_size_bytes"], MIB)

    def checked_page(self, url: str) -> dict[str, float]:
        self.assertEqual(get(url.replace("/metrics", "/healthz")), (200, "ok\n"))
        text = get(url)[1]
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
        series = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
        return {name: float(value) for name, value in series}

    def test_info_says_what_each_lane_would_be(self) -> None:
        key = ("--key-file", self.file_of(OLD_KEY, "key"))
        for options, expected in (
            ((), "clear"),
            (key, "encrypted"),
            ((*key, "--encryption", "off"), "clear"),
        ):
            transports = self.reports(self.start("info", "--json", *options))["transports"]
            self.assertEqual(transports["tcp"]["privacy"], expected)
            self.assertEqual(transports["shm"]["privacy"], "local")
        self.environment["QUIESCE_ENCRYPTION"] = " Required\r"
        self.fails(self.start("info"), "encryption is required, and there is no key")
        self.assertIn(b"encrypted between machines", self.succeeds(self.start("info", *key)))
        self.environment["QUIESCE_ENCRYPTION"] = "no"
        self.fails(self.start("info"), "QUIESCE_ENCRYPTION is 'no'; set it to on, required or off")


if __name__ == "__main__":
    unittest.main()
