"""Keys, the library's log and the page of metrics."""

import logging
import queue
import socket
import subprocess
import tempfile
import threading
import unittest
from logging.handlers import QueueHandler
from pathlib import Path

import quiesce
from python_harness import wait_until

OLD, NEW = b"1" * 64, b"2" * 64
PATIENCE_S = 60


def admits(server_key, client_key):
    with quiesce.Worker(key=server_key) as server, quiesce.Worker(key=client_key) as client:
        try:
            return client.connect(server.listen("tcp://127.0.0.1:0")).info().up
        except quiesce.Error as error:
            assert error.status is quiesce.Status.REFUSED
            return False


class Keys(unittest.TestCase):
    def test_two_keys_as_people_save_them(self):
        mark = b"\xef\xbb\xbf"
        for keys in (
            OLD + b"\n" + NEW,
            mark + OLD + b"\r\n\r\n  " + NEW + b" \r\n",
            mark + OLD + b"\r\n" + mark + NEW + b"\r\n",
            OLD + b"\n\n --- \r\n" + NEW + b"\n",
        ):
            with self.subTest(keys):
                self.assertTrue(admits(keys, OLD) and admits(keys, NEW))
                self.assertEqual([admits(OLD, keys), admits(NEW, keys)], [True, False])

    def test_a_separator_that_is_left_over_makes_no_difference(self):
        self.assertTrue(admits(b"---\n" + NEW, NEW) and admits(NEW + b"\r\n---\r\n", NEW))

    def test_a_comment_or_a_wrapped_line_is_no_key_by_itself(self):
        for line in (b"# The key of the production cluster. Keep it in the vault only.", b"a" * 24):
            self.assertFalse(admits(line + b"\n" + OLD, line))
            self.assertFalse(admits(OLD + b"\n" + line, line))

    def test_too_many_or_too_short_keys_are_refused(self):
        for keys, cause in (
            (b"\n".join([OLD] * 3), "more than two"),
            (OLD + b"\n---\nx", "shorter"),
        ):
            with self.assertRaisesRegex(quiesce.InvalidError, cause):
                quiesce.Worker(key=keys)

    def test_a_running_worker_reads_its_file_again(self):
        path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "key"
        path.write_bytes(OLD)
        with quiesce.Worker(key_file=path) as server, quiesce.Worker(key=OLD) as client:
            address = server.listen("tcp://127.0.0.1:0")
            path.write_bytes(NEW)
            self.assertEqual(client.connect(address).info().privacy, "local")
            server.reload_key()
            with self.assertRaisesRegex(quiesce.Error, "has a different key"):
                client.connect(address)
            client.set_key(NEW)
            client.connect(address)
            with self.assertRaisesRegex(quiesce.InvalidError, "no key file"):
                client.reload_key()


class Log(unittest.TestCase):
    def test_lines_reach_logging_with_their_levels(self):
        records = queue.Queue()
        logger, handler = logging.getLogger("quiesce"), QueueHandler(records)
        logger.addHandler(handler)
        self.addCleanup(logger.removeHandler, handler)
        self.addCleanup(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO)

        def level_of(text):
            while text not in (record := records.get(timeout=PATIENCE_S)).getMessage():
                pass
            return record.levelno

        with quiesce.Worker() as server:
            address = server.listen("tcp://127.0.0.1:0")
            with socket.create_connection(("127.0.0.1", int(address.split(":")[-1]))) as stranger:
                stranger.sendall(b"%s is no frame")
                self.assertEqual(level_of("does not speak Quiesce"), logging.WARNING)
            server.connect(address)
            self.assertEqual(level_of(f"a lane with {address} is up"), logging.INFO)


class Metrics(unittest.TestCase):
    def test_the_page_has_a_servers_calls_whatever_their_names(self):
        def fail(request):
            raise quiesce.CallError("no", 7)

        odd = 'say"100%"\\'
        with quiesce.Worker() as worker, quiesce.Worker() as client:
            peer = client.connect(worker.listen("tcp://127.0.0.1:0"))
            with worker.server({odd: lambda request: b"", "fail": fail}) as server:
                threading.Thread(target=server.serve).start()
                worker.metrics()
                peer.call(odd)
                with self.assertRaises(quiesce.CallError):
                    peer.call("fail")
                with self.assertRaises(quiesce.TimedOutError):
                    worker.recv(1, timeout=0.001)
                wait_until(lambda: "quiesce_server_calls 0\n" in worker.metrics())
                page = worker.metrics()
            self.assertNotIn("quiesce_server", worker.metrics())
        subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)
        lines = page.splitlines()
        self.assertIn(r'quiesce_call_seconds_count{method="say\"100%\"\\"} 1', lines)
        self.assertIn('quiesce_call_failures_total{method="fail",cause="failed"} 1', lines)
        self.assertIn('quiesce_transport_failures_total{cause="timed out"} 1', lines)


if __name__ == "__main__":
    unittest.main()
