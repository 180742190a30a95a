"""NIXL agents on the backend, in this process and in others that a test can freeze or kill."""

import contextlib
import itertools
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import unittest
from typing import NamedTuple

import numpy as np
from nixl_cu12 import _api as api
from nixl_cu12 import _bindings as errors

PATIENCE_S = 30
MIB = 1 << 20
_numbers = itertools.count()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.0002)


def pattern(size, seed=0):
    """Random bytes from 1 to 127, so that tests can use the others as marks."""
    block = np.random.default_rng(seed).integers(1, 128, min(size, MIB + 13), np.uint8)
    return np.resize(block, size)


@contextlib.contextmanager
def reports():
    """Gives a function that reads what this process has since written to standard error."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            yield lambda: os.pread(file.fileno(), 64 * MIB, 0).decode()
        finally:
            os.dup2(original, 2)
            os.close(original)


class Place(NamedTuple):
    """Registered memory, as a NIXL descriptor describes it."""

    address: int
    size: int
    kind: str = "DRAM"
    device: int = 0

    def part(self, offset, size):
        return self._replace(address=self.address + offset, size=size)

    def descriptor(self):
        return self.address, self.size, self.device


class Agent:
    def __init__(self, name, **parameters):
        self.name = name
        threaded = api.nixl_thread_sync_t.NIXL_THREAD_SYNC_RW
        self.nixl = api.nixl_agent(name, api.nixl_agent_config(backends=[], sync_mode=threaded))
        self.arrays = {}
        self._handles = []
        self._notifications = []
        self.nixl.create_backend("QUIESCE", parameters)

    def close(self):
        for handle in self._handles:
            handle.release()
        del self.nixl, self._handles

    def register(self, place):
        self.nixl.register_memory([(*place.descriptor(), "")], place.kind)
        return place

    def deregister(self, place):
        self.nixl.deregister_memory(
            self.nixl.get_reg_descs([(*place.descriptor(), "")], place.kind)
        )

    def allocate(self, size, seed=None):
        """Registers zeroes, or a pattern."""
        array = np.zeros(size, np.uint8) if seed is None else pattern(size, seed)
        place = Place(array.ctypes.data, size)
        self.arrays[place] = array
        return self.register(place)

    def holds(self, place, seed):
        return np.array_equal(self.arrays[place], pattern(place.size, seed))

    def count(self, place, value):
        return np.count_nonzero(self.arrays[place] == value)

    def metadata(self):
        return self.nixl.get_agent_metadata()

    def load(self, metadata):
        self.nixl.add_remote_agent(metadata)

    def remove(self, agent):
        self.nixl.remove_remote_agent(agent)

    def descriptors(self, places):
        return self.nixl.get_xfer_descs([each.descriptor() for each in places], places[0].kind)

    def prepare(self, operation, ours, theirs, agent, notification=b""):
        """Each side is a place or a list of them. Gives a number that stands for the transfer."""
        sides = [self.descriptors([s] if isinstance(s, Place) else s) for s in (ours, theirs)]
        handle = self.nixl.initialize_xfer(operation, *sides, agent, notification)
        self._handles.append(handle)
        return self._handles.index(handle)

    def post(self, transfer):
        self.nixl.transfer(self._handles[transfer])
        return transfer

    def start(self, *arguments):
        return self.post(self.prepare(*arguments))

    def state(self, transfer):
        return self.nixl.check_xfer_state(self._handles[transfer])

    def finish(self, transfer):
        wait_until(lambda: self.state(transfer) == "DONE")

    def release(self, transfer):
        self._handles[transfer].release()

    def move(self, *arguments):
        transfer = self.start(*arguments)
        self.finish(transfer)
        self.release(transfer)

    def notify(self, agent, message):
        self.nixl.send_notif(agent, message)

    def notifications(self, count=0):
        """Takes all that have come, as pairs of sender and message, once there are so many."""

        def has_enough():
            for sender, messages in self.nixl.get_new_notifs().items():
                self._notifications += [(sender, message) for message in messages]
            return len(self._notifications) >= count

        wait_until(has_enough)
        taken, self._notifications = self._notifications, []
        return taken


def _serve(pipe, kind, name, parameters):
    agent = kind(name, **parameters)
    while True:
        method, arguments = pipe.recv()
        try:
            pipe.send(getattr(agent, method)(*arguments))
        except Exception as error:
            pipe.send(Raised(type(error).__name__, str(error)))


class Raised(Exception):
    """What an agent in another process raised: the name of its type, and its text."""


class AgentProcess:
    """An agent in another process, with the same methods. Between them it makes no NIXL calls."""

    def __init__(self, kind, name, parameters):
        context = multiprocessing.get_context("spawn")
        self.name = name
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, kind, name, parameters))
        self._process.start()
        theirs.close()

    def __getattr__(self, method):
        def call(*arguments):
            self._pipe.send((method, arguments))
            assert self._pipe.poll(2 * PATIENCE_S), f"{method} never returned"
            result = self._pipe.recv()
            if isinstance(result, Raised):
                raise result
            return result

        return call

    def freeze(self):
        os.kill(self._process.pid, signal.SIGSTOP)
        stop = os.waitid(os.P_PID, self._process.pid, os.WSTOPPED)
        assert stop.si_code == os.CLD_STOPPED

    def thaw(self):
        os.kill(self._process.pid, signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()


class AgentTest(unittest.TestCase):
    """Its agents listen on shared memory, or on TCP with OverTcp mixed in."""

    kind = Agent

    def address(self):
        return f"shm://nixl-test-{os.getpid()}-{next(_numbers)}"

    def here(self, name="here", **parameters):
        agent = self.kind(name, **{"address": self.address()} | parameters)
        self.addCleanup(lambda: hasattr(agent, "nixl") and agent.close())
        return agent

    def there(self, name="there", **parameters):
        agent = AgentProcess(self.kind, name, {"address": self.address()} | parameters)
        self.addCleanup(agent.kill)
        return agent

    @contextlib.contextmanager
    def refused(self, error, cause):
        """NIXL must raise the error of this name, and the backend must report the cause."""
        with reports() as written:
            with self.assertRaises(getattr(errors, f"nixl{error}Error")):
                yield
            text = written()
        self.assertRegex(text, f"quiesce-nixl: .*{cause}")


class OverTcp:
    def address(self):
        """The namespace is the test's own, so its ports are free."""
        return f"tcp://127.0.0.1:{20000 + next(_numbers)}"
