"""What the tests of the Python package share."""

import asyncio
import itertools
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import quiesce

PATIENCE_S = 20
LONG = 1 << 20  # A message of this size waits for its receive.
_names = itertools.count()


def shm_address():
    return f"shm://python-test-{os.getpid()}-{next(_names)}"


def tcp_address():
    """With a port that is free now, for a server that must come back to it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"tcp://127.0.0.1:{free.getsockname()[1]}"


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.001)


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():
            await asyncio.sleep(0.001)


def is_exported(buffer: bytearray):
    try:
        buffer.append(0)
    except BufferError:
        return True
    buffer.pop()
    return False


def python_command(script):
    return [sys.executable, "-B", "-X", "dev", "-c", "import quiesce\n" + textwrap.dedent(script)]


def run_script(script):
    """Gives what a script printed. It must end well, and complain of nothing."""
    result = subprocess.run(
        python_command(script), capture_output=True, text=True, timeout=PATIENCE_S
    )
    assert (result.returncode, result.stderr) == (0, ""), result
    return result.stdout.split()


def freeze(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)


class Scripts:
    """Mixed into a test case: scripts that run beside it, until their input ends with the test."""

    def start(self, script):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self.enterContext(subprocess.Popen(python_command(script), text=True, **pipes))
        self.addCleanup(process.kill)
        return process


class OverTcp:
    def address(self):
        return "tcp://127.0.0.1:0"


class Pair:
    """Mixed into a test case: a client, with `peer` for the server, which has `caller` for it."""

    def address(self):
        return shm_address()

    def setUp(self):
        self.threads = self.enterContext(ThreadPoolExecutor(16))
        self.server = self.new_worker()
        self.client = self.new_worker()
        self.bound = self.server.listen(self.address())
        self.peer = self.client.connect(self.bound)
        self.caller = self.server.next_event().peer

    def new_worker(self, **options):
        return self.enterContext(quiesce.Worker(timeout=PATIENCE_S, **options))

    def pending(self, worker, call, *arguments, **keywords):
        """Makes a blocking call on another thread, and returns once its operation has started."""
        before = worker.stats().operations
        future = self.threads.submit(call, *arguments, **keywords)
        wait_until(lambda: worker.stats().operations > before or future.done())
        return future

    def fails(self, kind, status, call, *arguments, **keywords):
        with self.assertRaises(kind) as caught:
            call(*arguments, **keywords)
        self.assertIs(caught.exception.status, quiesce.Status[status])
        return caught.exception


class PairTest(Pair, unittest.TestCase):
    pass


class AsyncPairTest(Pair, unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        asyncio.get_running_loop().set_debug(False)
