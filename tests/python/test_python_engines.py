"""What the connectors of inference engines share: settings, namespaces, and failures as misses."""

import subprocess
import sys
import unittest

import quiesce
from python_harness import tcp_address, wait_until
from quiesce._engines import Counters, EngineCache, Settings, namespace_of
from quiesce._steps import Job, run_blocking


class Configuration(unittest.TestCase):
    def test_a_mistake_is_named(self):
        for config, text in [
            (None, "needs the setting 'address'"),
            ({"adress": "a:1"}, "no setting 'adress'; it has address, "),
            ({"address": 7471}, "'address' must be a string, not 7471"),
            ({"address": "a:1", "replicas": 0}, "'replicas' must be a whole number from 1 to 8"),
            ({"address": "a:1", "replicas": True}, "'replicas' must be a whole number"),
            ({"address": "a:1", "no_auth": "false"}, "'no_auth' must be true or false"),
            ({"address": "a:1", "load_timeout": "5"}, "'load_timeout' must be a number of seconds"),
            ({"address": "a:1", "load_timeout": None}, "'load_timeout' must be a number"),
            ({"address": "a:1", "save_timeout": float("inf")}, "'save_timeout' must be a number"),
        ]:
            with self.subTest(config), self.assertRaisesRegex(ValueError, text):
                Settings.parse(config)

    def test_an_engines_own_keys_are_passed_over(self):
        config = {"address": "a:1", "key_file": None, "load_timeout": 2, "theirs": 1}
        self.assertEqual(Settings.parse(config, ["theirs"]), Settings("a:1", load_timeout=2))

    def test_a_namespace_follows_the_facts_and_not_their_order_or_the_address(self):
        name = namespace_of("e", Settings("a:1"), {"x": 1, "y": 2})
        self.assertEqual(name, namespace_of("e", Settings("b:2"), {"y": 2, "x": 1}))
        others = {
            namespace_of("f", Settings("a:1"), {"x": 1, "y": 2}),
            namespace_of("e", Settings("a:1"), {"x": 1, "y": 3}),
            namespace_of("e", Settings("a:1", namespace="ours"), {"x": 1, "y": 2}),
        }
        self.assertEqual(len(others - {name}), 3)

    def test_importing_the_package_imports_no_connector(self):
        script = (
            "import quiesce, sys; print([m for m in sys.modules if 'vllm' in m or 'torch' in m])"
        )
        self.assertEqual(subprocess.check_output([sys.executable, "-B", "-c", script]), b"[]\n")


class Misses(unittest.TestCase):
    def open(self, address, **settings):
        cache = EngineCache(Settings(address, **settings), "model")
        self.addCleanup(cache.close)
        return cache

    def test_blocks_and_bytes_are_counted_and_one_of_another_size_is_a_miss(self):
        node = self.enterContext(quiesce.Worker())
        self.enterContext(node.cache_server(1 << 20))
        cache = self.open(node.listen("127.0.0.1:0"), lookup_timeout=20)
        self.assertEqual(run_blocking(cache.save(["a"], [b"AAAA"], 4)), [True])
        self.assertEqual(run_blocking(cache.save(["a", "b"], [b"AAAA", b"BB"], 4)), [True, True])
        self.assertEqual(run_blocking(cache.lookup(["a", "c", "b"])), 1)
        buffers = [bytearray(4) for _ in range(3)]
        self.assertEqual(
            run_blocking(cache.load(["a", "b", "c"], buffers, 4)), [True, False, False]
        )
        self.assertEqual(buffers[0], b"AAAA")

        counted = cache.take_counters()
        self.assertEqual((counted.saves, counted.save_blocks), (2, 2))
        self.assertEqual((counted.lookup_blocks, counted.lookup_hit_blocks), (3, 1))
        self.assertEqual((counted.load_bytes, counted.load_missed_blocks), (4, 2))
        self.assertEqual(cache.take_counters(), Counters())

    def test_failures_are_misses_and_one_warning(self):
        times = dict.fromkeys(["lookup_timeout", "load_timeout", "save_timeout"], 0.01)
        cache = self.open(tcp_address(), **times)
        with self.assertLogs("quiesce") as logged:
            self.assertEqual(run_blocking(cache.lookup(["a"])), 0)
            self.assertEqual(run_blocking(cache.load(["a"], [bytearray(4)], 4)), [False])
            self.assertEqual(run_blocking(cache.save(["a"], [b"AAAA"], 4)), [False])
        self.assertEqual(len(logged.output), 1)
        counted = cache.take_counters()
        failures = counted.lookup_failures, counted.load_failures, counted.save_failures
        self.assertEqual((failures, cache.is_failing), ((1, 1, 1), True))

    def test_a_cancelled_job_lets_go_of_its_buffer_and_is_no_failure(self):
        cache, buffer = self.open(tcp_address()), bytearray(4)
        job = Job(cache.load(["a"], [buffer], 4))
        self.assertFalse(job.poll())
        self.assertRaises(BufferError, buffer.clear)
        job.cancel()
        wait_until(job.poll)
        buffer.clear()
        self.assertEqual((job.result, cache.take_counters().load_failures), ([False], 0))
