"""One node of a cache: its commands and its metrics."""

import os
import re
import socket
import subprocess
import threading
import unittest
import urllib.error
import urllib.parse
import urllib.request

from cache_harness import CacheTest, freeze
from cli_harness import HANG_GUARD_S, MIB, TCP, both_transports, noise, read_line, shm, wait_until


class Blocks(CacheTest):
    def test_a_block_comes_back_whole_and_leaves_no_lease(self):
        for address in both_transports():
            with self.subTest(address):
                server, address = self.serve("--json", at=address)
                data = noise(3 * MIB + 1)
                stored = self.finish(
                    self.start("cache", "put", address, "k", self.file_of(data)), 0
                )
                self.assertRegex(stored[1], "stored 3.* MiB")
                self.assertEqual(self.put(address, "tiny", b"x")["result"], "stored")
                self.assertEqual(self.assert_gets(address, "k", data), address)
                self.assertEqual(
                    self.succeeds(self.start("cache", "get", address, "tiny", "-")), b"x"
                )
                self.assert_misses(address, "other")
                self.assert_figures(
                    address, blocks=2, bytes=len(data) + 1, hits=2, misses=1, leases=0
                )
                server.terminate()
                self.assertEqual(self.reports(server)["puts"], 2)

    def test_threads_share_one_address_the_keys_and_the_memory(self):
        for address in both_transports():
            with self.subTest(address):
                address = self.serve("--threads", 2, "--max-blocks", 2, at=address)[1]
                # Each thread has room for one block, so only both together can hold two.
                for key in "abcd":
                    self.put(address, key, key.encode())
                    self.assert_gets(address, key, key.encode())
                self.assert_figures(address, nodes=1, workers=2, memory_bytes=4 * MIB, blocks=2)
                self.fails(self.start_put(address, "k", noise(2 * MIB + 1)), "can never fit")

    def test_the_largest_block_fits_a_node_of_its_size(self):
        address = self.serve(at=shm(), memory="256M")[1]
        source = self.file_of(b"start")
        with source.open("r+b") as file:
            file.seek(256 * MIB - 3)
            file.write(b"end")
        self.succeeds(self.start("cache", "put", address, "k", source))
        get = self.start("cache", "get", address, "k", "-")
        self.assertEqual(subprocess.run(["cmp", "-", source], stdin=get.stdout).returncode, 0)
        self.succeeds(get)
        self.fails(self.start("cache", "put", address, "endless", "/dev/zero"), "at most 256 MiB")

    def test_the_first_block_is_kept_until_it_is_deleted(self):
        address = self.serve()[1]
        self.put(address, "k", b"first")
        self.assertIn("already exists", self.finish(self.start_put(address, "k", b"second"), 0)[1])
        self.assertEqual(self.put(address, "k", b"second")["result"], "exists")
        self.assert_gets(address, "k", b"first")
        self.succeeds(self.start("cache", "delete", address, "k"))
        self.fails(self.start("cache", "delete", address, "k"), "not found")
        self.put(address, "k", b"third")
        self.assert_gets(address, "k", b"third")

    def test_namespaces_are_apart(self):
        address = self.serve()[1]
        self.put(address, "k", b"one", "--namespace", "a")
        self.put(address, "k", b"two", "--namespace", "b")
        self.assert_gets(address, "k", b"one", "--namespace", "a")
        self.assert_gets(address, "k", b"two", "--namespace", "b")
        self.assert_misses(address, "k")

    def test_the_least_recently_used_block_makes_room(self):
        for limit in (("--memory", "2M"), ("--max-blocks", "2")):
            address = self.serve(*limit)[1]
            self.put(address, "old", noise(MIB))
            self.put(address, "idle", noise(MIB))
            self.assert_gets(address, "old", noise(MIB))
            self.put(address, "new", noise(MIB))
            self.assert_misses(address, "idle")
            table = self.succeeds(self.start("cache", "stat", address)).decode()
            self.assertRegex(table, r"\nbytes +2 MiB (.|\n)*\nevictions +1 ")

    def test_a_failed_get_leaves_the_file_alone(self):
        server, address = self.serve()
        self.put(address, "k", b"new")
        self.target.write_bytes(b"old")
        self.fails(self.start_get(address, "a\n\x1b[2J"), re.escape("no block 'a??[2J'"))
        freeze(server)
        self.fails(self.start_get(address, "k", "--timeout", "50ms"), "timed out.*--timeout")
        self.assert_holds(self.target, b"old")
        self.assertEqual(list(self.target.parent.iterdir()), [self.target])

    def test_blocks_that_cannot_be_stored_are_explained(self):
        address = self.serve(memory="1K")[1]
        self.fails(self.start_put(address, "k", noise(1025)), "can never fit")
        self.fails(self.start_put(address, "k", b""), "standard input is empty")
        self.fails(self.start("cache", "put", address, "k", self.folder), "Is a directory")
        self.assert_figures(address, blocks=0)

    def test_a_file_that_changes_while_it_is_read_is_not_stored(self):
        address = self.serve(memory="16M")[1]
        source = self.file_of(bytes(8 * MIB), "changing")
        done = threading.Event()

        def keep_changing():
            with source.open("r+b") as file:
                while not done.is_set():
                    os.pwrite(file.fileno(), os.urandom(8), 0)

        def put_is_refused():
            put = self.start("cache", "put", address, "k", source)
            if put.wait(HANG_GUARD_S) == 0:  # The writer had no turn meanwhile.
                self.succeeds(self.start("cache", "delete", address, "k"))
                return False
            self.fails(put, "changed while it was being read")
            return True

        writer = threading.Thread(target=keep_changing)
        writer.start()
        self.addCleanup(writer.join)
        self.addCleanup(done.set)
        wait_until(put_is_refused)
        self.assert_misses(address, "k")

    def test_a_client_needs_the_shared_key_and_a_cache(self):
        key = self.file_of(b"0123456789abcdef", "key")
        address = self.serve("--key-file", key)[1]
        self.fails(self.start("cache", "stat", address, "--timeout", "1h"), "key")
        self.put(address, "k", b"x", "--key-file", str(key))
        other = self.listen("perf", "serve", shm())[1]
        self.fails(self.start("cache", "stat", other), "not a cache")
        stray = ("send", self.serve()[1], "/dev/null", "--timeout", "200ms")
        self.fails(self.start(*stray), "server for another command|cannot connect")

    def test_mistakes_are_named(self):
        serve = f"serve {TCP} --memory 1M"
        cases = {
            f"serve {TCP}": ("--memory is missing", 2),
            f"serve {TCP} --memory 0": ("--memory cannot be", 2),
            f"serve {TCP} --memory 8T": ("this machine has only", 1),
            f"{serve} --advertise shm://a": ("give --directory", 2),
            f"{serve} --directory redis://127.0.0.1:1 --advertise a": ("port is missing", 2),
            f"{serve} --password-file a": ("give --directory", 2),
            f"{serve} --threads 0": ("--threads cannot be", 2),
            f"{serve} --threads 3 --max-blocks 2": ("3 workers cannot each have a block", 1),
            f"{serve} --disk {self.target}": ("--disk-size is missing", 2),
            f"{serve} --disk-size 1M": ("--disk is missing", 2),
            f"{serve} --disk - --disk-size 1M": ("name a file", 2),
            f"{serve} --disk {self.target} --disk-size 1K": ("--disk-size cannot be", 2),
            "put shm://a k - --replicas 9": ("--replicas cannot be", 2),
            f"{serve} --metrics 9471": ("give HOST:PORT", 2),
            f"{serve} --metrics 127.0.0.1:65536": ("give HOST:PORT", 2),
            f"{serve} --metrics [::1": ("give HOST:PORT", 2),
            f"{serve} --directory 127.0.0.1:1": ("write redis://", 2),
            f"get shm://a {'k' * 256} -": ("KEY is over 255", 2),
            f"delete shm://a k --namespace {'n' * 256}": ("--namespace is over 255", 2),
            "get shm://a k - --json": ("both go to standard output", 2),
            "stat redis://127.0.0.1:port": ("malformed", 2),
            "stat redis://": ("malformed", 2),
            "stat rediss://127.0.0.1:1": ("directory.*refused", 1),
            "stat rediss://:secret@127.0.0.1:port": ("^(?!.*secret).*malformed", 2),
            "stat valkey://me:secret@127.0.0.1:1": ("^(?!.*secret).*write redis://", 2),
            "stat :secret@127.0.0.1:1": ("^(?!.*secret).*write redis://", 2),
            "stat ftp://127.0.0.1:1": ("ftp://", 2),
        }
        for words, (pattern, status) in cases.items():
            with self.subTest(words):
                self.fails(self.start("cache", *words.split()), pattern, status)


class Metrics(CacheTest):
    def setUp(self):
        super().setUp()
        options = ("--threads", 2, "--disk", self.folder / "disk", "--disk-size", "16M")
        self.server, self.address = self.serve("--metrics=127.0.0.1:0", "--timeout=1s", *options)
        line = read_line(self.server)
        self.assertRegex(line, r"^metrics on http://127\.0\.0\.1:[1-9]\d*/metrics$")
        self.url = line.split()[-1]
        self.port = urllib.parse.urlsplit(self.url).port

    def scrape(self, path="", body=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.url + path, body, HANG_GUARD_S) as response:
            return response.read().decode()

    def test_the_page_is_valid_and_agrees_with_stat(self):
        for key in "abcde":
            self.put(self.address, key, noise(2 * MIB))
        self.assert_gets(self.address, "a", noise(2 * MIB))
        self.assert_misses(self.address, "other")
        wait_until(lambda: self.stat(self.address)["held_bytes"] == 0)
        figures = self.stat(self.address)
        page = self.scrape()
        check = subprocess.run(["promtool", "check", "metrics"], input=page, text=True)
        self.assertEqual(check.returncode, 0)
        for name, value in figures.items():
            self.assertRegex(page, rf"\nquiesce_cache_{name}(_total)? {value}\n")
        for line in (
            *(f"bytes {10 * MIB}", "workers 2", "unreachable_total 0", "indexed_blocks 0"),
            *(f"disk_size_bytes {16 * MIB}", "disk_hits_total 1", "disk_errors_total 0"),
        ):
            self.assertIn(f"\nquiesce_cache_{line}\n", page)
        self.assertRegex(page, r"\nquiesce_cache_disk_writes_total [3-5]\n")
        self.assertRegex(page, r"\nquiesce_transport_completions_total [1-9]")

    def test_other_requests_and_a_taken_port_are_refused(self):
        for path, body, code in (("/more", None, 404), ("", b"x", 405)):
            with self.assertRaises(urllib.error.HTTPError) as caught:
                self.scrape(path, body)
            caught.exception.close()
            self.assertEqual(caught.exception.code, code)
        taken = f"127.0.0.1:{self.port}"
        self.fails(self.start("cache", "serve", TCP, "--memory=1M", "--metrics", taken), "in use")

    def test_a_client_of_another_service_leaves_nothing_behind(self):
        stray = self.start("send", self.address, "-", "--timeout", "1h")
        wait_until(lambda: "\nquiesce_transport_unexpected_messages 1\n" in self.scrape())
        stray.terminate()
        wait_until(lambda: "\nquiesce_transport_peers 0\n" in self.scrape())
        self.assertIn("\nquiesce_transport_unexpected_messages 0\n", self.scrape())

    def test_stalled_scrapers_hold_up_nobody(self):
        scrapers = [self.enterContext(socket.socket()) for _ in range(2)]
        requests = (b"GET /metr", b"GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n")
        for scraper, request in zip(scrapers, requests, strict=True):
            scraper.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            scraper.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 256)
            scraper.connect(("127.0.0.1", self.port))
            scraper.sendall(request)
        self.assertTrue(scrapers[1].recv(1, socket.MSG_PEEK))
        self.put(self.address, "k", b"x")
        self.assertIn("\nquiesce_cache_blocks 1\n", self.scrape())
        unread = scrapers[1].recv(MIB, socket.MSG_PEEK)
        self.assertNotIn(b"quiesce_transport_pool_used_bytes", unread, "the page did not stall")
        self.server.terminate()
        self.succeeds(self.server)


if __name__ == "__main__":
    unittest.main()
