"""What a user does with the installed wheel. test_packages.py runs this with no system but libc."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import unittest
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import quiesce

PATIENCE_S = 30
# Where Debian and Red Hat keep them. The bundled OpenSSL looks in neither place by itself.
AUTHORITIES = [
    Path("/etc/ssl/certs/ca-certificates.crt"),
    Path("/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"),
]


def attempt(*arguments, **variables):
    return subprocess.run(
        ["quiesce", *arguments],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )


class Package(unittest.TestCase):
    def test_messages_cross_shared_memory_and_tcp(self):
        for address in ("shm://wheel", "tcp://127.0.0.1:0"):
            with quiesce.Worker(key=b"a" * 32) as server, quiesce.Worker(key=b"a" * 32) as client:
                peer = client.connect(server.listen(address))
                peer.send(7, b"hello")
                self.assertEqual(server.recv(7).data, b"hello")
                self.assertEqual(peer.info().transport, address[:3])

    def test_libraries_are_the_wheels_and_not_the_interpreters(self):
        mapped = Path("/proc/self/maps").read_text()
        for name in ("crypto", "hiredis", "ssl", "uring"):
            self.assertIn(f"/quiesce.libs/lib{name}-", mapped)

    def test_rdma_is_refused_with_the_cure(self):
        with quiesce.Worker(key=b"a" * 32) as worker:
            for start in (worker.listen, worker.connect):
                with self.assertRaisesRegex(quiesce.Error, "install rdma-core"):
                    start("rdma://127.0.0.1:7000")

    def test_a_plain_address_does_without_rdma(self):
        with quiesce.Worker() as server, quiesce.Worker() as client:
            peer = client.connect(server.listen("127.0.0.1:0"))
            self.assertEqual(peer.info().transport, "shm")


class Program(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, *arguments):
        """Gives the process, and the address at which it listens."""
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        process = self.enterContext(subprocess.Popen(["quiesce", *arguments], text=True, **pipes))
        self.addCleanup(process.kill)
        line = process.stderr.readline()
        self.assertRegex(line, "^listening on ")
        return process, line.split()[-1]

    def test_version_is_the_packages(self):
        self.assertEqual(attempt("--version").stdout, f"quiesce {quiesce.__version__}\n")

    def test_info_says_that_only_rdma_is_missing(self):
        transports = json.loads(attempt("info", "--json").stdout)["transports"]
        usable = {name for name, transport in transports.items() if transport["usable"]}
        self.assertEqual(usable, {"shm", "tcp"})
        self.assertIn("install rdma-core", transports["rdma"]["reason"])

    def test_moves_a_file(self):
        receiver, address = self.start("recv", "tcp://127.0.0.1:0", self.folder / "copy")
        self.assertEqual(attempt("send", address, __file__).returncode, 0)
        self.assertEqual(receiver.wait(PATIENCE_S), 0)
        self.assertEqual((self.folder / "copy").read_bytes(), Path(__file__).read_bytes())

    def test_cache_serves_the_package_and_its_metrics(self):
        options = ["--memory", "8M", "--metrics", "127.0.0.1:0"]
        node, address = self.start("cache", "serve", "shm://wheel-cache", *options)
        with quiesce.Worker() as worker, worker.cache(address) as cache:
            self.assertEqual(cache.put(["key"], [b"block"]).succeeded, 1)
        self.assertEqual(attempt("cache", "get", address, "key", "-").stdout, "block")
        with urllib.request.urlopen(node.stderr.readline().split()[-1]) as page:
            self.assertIn(b"quiesce_cache_", page.read())

    def test_exit_status_is_the_programs(self):
        self.assertEqual(attempt("no-such-command").returncode, 2)
        self.assertEqual(attempt("send", "shm://nobody", self.folder / "absent").returncode, 1)

    def test_signals_reach_the_program_itself(self):
        image = self.folder / "image"
        image.write_bytes(bytes(1 << 20))
        for number, status in ((signal.SIGTERM, 0), (signal.SIGINT, 0), (signal.SIGKILL, -9)):
            server, _ = self.start("volume", "serve", "tcp://127.0.0.1:0", image)
            self.assertEqual(Path(f"/proc/{server.pid}/exe").readlink().name, "quiesce")
            server.send_signal(number)
            self.assertEqual(server.wait(PATIENCE_S), status)


class Authorities(unittest.TestCase):
    def is_trusted(self, **variables):
        """Whether the program completes TLS with a server that has the test's certificate."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain("certificate.pem", "key.pem")
        with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
            listener.settimeout(PATIENCE_S)
            address = f"rediss://127.0.0.1:{listener.getsockname()[1]}"
            client = threads.submit(attempt, "cache", "stat", address, **variables)
            try:
                context.wrap_socket(listener.accept()[0], server_side=True).close()
            except ssl.SSLError:
                self.assertIn("certificate is not accepted", client.result().stderr)
                return False
            return True

    def test_rediss_trusts_the_systems_file_unless_told_otherwise(self):
        self.assertFalse(self.is_trusted())
        for file in AUTHORITIES:
            file.parent.mkdir(parents=True)
            file.write_bytes(Path("certificate.pem").read_bytes())
            self.assertTrue(self.is_trusted())
            self.assertFalse(self.is_trusted(SSL_CERT_FILE=os.devnull))
            file.unlink()
        self.assertTrue(self.is_trusted(SSL_CERT_FILE="certificate.pem"))


class StableAbi(unittest.TestCase):
    def test_constants_keep_their_references(self):
        """Before Python 3.12, the interpreter aborts if one of them runs out."""
        rounds = 1000
        with quiesce.Worker() as worker:
            operation = quiesce._native.await_event(worker._engine, 0)
            before = [sys.getrefcount(None), sys.getrefcount(True)]
            for _ in range(rounds):
                self.assertIsNone(operation.cancel())
                self.assertIs(quiesce._native.put_back(operation, ()), True)
            after = [sys.getrefcount(None), sys.getrefcount(True)]
        for first, last in zip(before, after, strict=True):
            self.assertGreater(last, first - rounds / 2)


if __name__ == "__main__":
    unittest.main()
