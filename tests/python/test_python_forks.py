"""What a forked child has of its parent's workers, and what it does not."""

import os
import signal
import unittest

import quiesce
from python_harness import PATIENCE_S, Scripts, run_script, shm_address, tcp_address

PRELUDE = """
            import os, warnings
            warnings.simplefilter("ignore", DeprecationWarning)
            def fork(work):
                '''Gives a function that lets the child do its work, and waits for it.'''
                waiting, release = os.pipe()
                if (child := os.fork()) == 0:
                    os.read(waiting, 1)
                    print(*work(), flush=True)
                    os._exit(0)
                def finish():
                    os.write(release, b"x")
                    assert os.waitpid(child, 0)[1] == 0
                return finish
"""


class Views(unittest.TestCase):
    def test_child_has_the_bytes_as_they_were_at_the_fork(self):
        script = """
            import numpy as np
            def read_and_write():
                seen = [bytes(view[-2:]).decode(), array.sum()]
                fork(lambda: [array.sum()])()
                array[:] = 5
                return [*seen, array.sum()]
            with quiesce.Worker() as worker, quiesce.Worker() as other:
                view, array = worker.alloc(5000), np.frombuffer(other.alloc(1 << 20), np.uint8)[1:4]
                view[-2:], array[:] = b"ok", 1
                finish = fork(read_and_write)
                view[-2:], array[:] = b"no", 2
            finish()
            print(array.sum())
            fork(lambda: [array.sum()])()
        """
        self.assertEqual(run_script(PRELUDE + script), ["3", "ok", "3", "15", "6", "6"])

    def test_large_view_is_not_copied_and_not_reused_while_the_child_lives(self):
        script = """
            def read_and_write():
                with open("/proc/self/status") as status:
                    copied_kib = int(status.read().split("RssAnon:")[1].split()[0])
                seen = [view[0], view[-1], copied_kib < 64 << 10]
                view[0] = 9
                return seen
            worker = quiesce.Worker(pool_bytes=128 << 20)
            view = worker.alloc(100 << 20)
            view[0], view[-1] = 1, 2
            fork(read_and_write)()
            print(view[0])
            finish = fork(read_and_write)
            del view
            try:
                worker.alloc(100 << 20)
            except quiesce.TryAgainError as error:
                print("forked child" in str(error), flush=True)
            finish()
            print(len(worker.alloc(100 << 20)) >> 20)
        """
        child = ["1", "2", "True"]
        self.assertEqual(run_script(PRELUDE + script), [*child, "1", "True", *child, "100"])

    def test_pool_that_has_no_file_is_inherited_too(self):
        script = """
            import resource
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
            view = quiesce.Worker().alloc(10)
            view[0] = 1
            finish = fork(lambda: [view[0]])
            view[0] = 2
            finish()
        """
        self.assertEqual(run_script(PRELUDE + script), ["1"])

    def test_child_has_no_descriptor_of_the_package(self):
        script = f"""
            import asyncio
            def descriptors():
                with os.scandir("/proc/self/fd") as entries:
                    targets = [os.readlink(entry.path) for entry in entries]
                return sorted(target for target in targets if target[:4] not in ("pipe", "/pro"))
            async def main():
                before = descriptors()
                async with quiesce.Worker() as worker, quiesce.Worker() as other:
                    view = worker.alloc(1)
                    for address in ("{shm_address()}", "tcp://127.0.0.1:0"):
                        await other.connect_async(worker.listen(address))
                    print(descriptors() == before, flush=True)
                    fork(lambda: [descriptors() == before])()
            asyncio.run(main())
        """
        self.assertEqual(run_script(PRELUDE + script), ["False", "True"])


class KilledParent(Scripts, unittest.TestCase):
    def check(self, address):
        script = f"""
            import os, sys, warnings
            warnings.simplefilter("ignore", DeprecationWarning)
            worker = quiesce.Worker()
            view = worker.alloc(4096)
            print(worker.listen("{address}"), flush=True)
            worker.recv(1)
            if os.fork() == 0:
                print(os.getpid(), flush=True)
            sys.stdin.read()
        """
        server = self.start(script)
        client = self.enterContext(quiesce.Worker(timeout=PATIENCE_S, peer_timeout=2 * PATIENCE_S))
        peer = client.connect(server.stdout.readline().strip())
        peer.send(1, b"", confirm=True)
        helper = int(server.stdout.readline())
        server.send_signal(signal.SIGKILL)
        server.wait()
        with quiesce.Worker() as restarted:
            restarted.listen(address)
            event = client.next_event()
            self.assertEqual((event.kind, event.peer), (quiesce.EventKind.PEER_DOWN, peer))
            peer.send(1, b"again")
            self.assertEqual(restarted.recv(1).data, b"again")
        os.kill(helper, 0)  # It has lived through all this.

    def test_server_restarts_on_shared_memory_while_its_helper_lives(self):
        self.check(shm_address())

    def test_server_restarts_on_tcp_while_its_helper_lives(self):
        self.check(tcp_address())
