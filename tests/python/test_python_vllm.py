"""The vLLM connector's planner and movers against a real node, with no vLLM.

tests/engines/ has the same with real engines.
"""

import dataclasses
import hashlib
import pickle
import socket
import types
import unittest

import numpy as np
import quiesce
from python_harness import wait_until
from quiesce._engines import EngineCache, Settings
from quiesce._vllm_ranks import Layout, Mover, Report
from quiesce._vllm_scheduler import Planner

TOKENS = 4  # In a page.
PAGES = 16


def request_of(name, tokens, text="story", handoff=None):
    hashes = [hashlib.sha256(f"{text} {page}".encode()).digest() for page in range(PAGES)]
    return types.SimpleNamespace(
        request_id=name,
        block_hashes=hashes,
        num_tokens=tokens,
        num_prompt_tokens=tokens,
        num_computed_tokens=0,
        num_in_flight_tokens=0,
        kv_transfer_params=handoff,
    )


class Pool:
    def __init__(self):
        self.blocks = [types.SimpleNamespace(ref_cnt=0) for _ in range(PAGES)]

    def touch(self, blocks):
        for block in blocks:
            block.ref_cnt += 1

    def free_blocks(self, blocks):
        for block in blocks:
            block.ref_cnt -= 1

    def get_num_free_blocks(self):
        return sum(block.ref_cnt == 0 for block in self.blocks)


class Engine:
    """Calls a planner and its ranks' movers in the order in which vLLM does."""

    def __init__(self, test, settings, shards=(0,), layout="plain", facts=None, **roles):
        self.now = 0.0
        self.pool = Pool()
        self.caches = [EngineCache(settings, "") for _ in range(1 + len(shards))]
        for cache in self.caches:
            test.addCleanup(cache.close)
        self.tensors = np.zeros((len(shards), 2, PAGES, 64), np.uint8)
        self.movers = [
            Mover(cache, list(layers), 128, rank, Layout(shard, layout), shard not in shards[:rank])
            for rank, (cache, layers, shard) in enumerate(
                zip(self.caches[1:], self.tensors, shards, strict=True)
            )
        ]
        self.planner = Planner(
            self.caches[0],
            self.pool,
            facts or {},
            page_tokens=TOKENS,
            rank_count=len(shards),
            clock=lambda: self.now,
            **roles,
        )
        self.loaded = []
        self.unfilled = set()
        self.settle()

    def step(self, scheduled=None, pages=(), ended=()):
        plan = pickle.loads(pickle.dumps(self.planner.plan(scheduled or {}, lambda _: pages)))
        report = Report()
        for mover in self.movers:
            mover.begin_step(plan)
            mover.end_step(plan)
            self.loaded += mover.poll(ended)
            self.unfilled |= mover.take_unfilled_pages()
            report.add(mover.take_report() or Report())
        self.planner.hear(report)
        return plan

    def step_until(self, condition):
        wait_until(lambda: self.step() and condition())

    def settle(self):
        self.step_until(lambda: not self.planner.needs_steps())

    def match(self, request, local_tokens=0, suffix=b""):
        self.planner.add(request, suffix)
        self.step_until(lambda: self.planner.match(request, local_tokens) is not None)
        return self.planner.match(request, local_tokens)

    def prefill(self, request, pages):
        """Computes it in one step, and gives that step's plan."""
        self.planner.add(request)
        self.planner.admit(request, pages, 0)
        shape = self.tensors[:, :, pages].shape
        self.tensors[:, :, pages] = np.random.default_rng(0).integers(1, 256, shape)
        plan = self.step({request.request_id: request.num_tokens}, pages)
        request.num_computed_tokens = request.num_tokens
        return plan

    def load(self, request, pages, tokens):
        self.loaded.clear()
        self.planner.admit(request, pages, tokens)
        self.step_until(lambda: len(self.loaded) == len(self.movers))


class ConnectorTest(unittest.TestCase):
    def setUp(self):
        node = self.enterContext(quiesce.Worker())
        self.node = self.enterContext(node.cache_server(1 << 20))
        self.settings = Settings(node.listen("127.0.0.1:0"), lookup_timeout=20)
        silent = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        self.frozen = Settings(f"tcp://127.0.0.1:{silent.getsockname()[1]}", lookup_timeout=20)

    def saved(self, tokens=14, **options):
        engine = Engine(self, self.settings, **options)
        engine.prefill(request_of("first", tokens), [5, 2, 7, 9])
        engine.settle()
        return engine


class Sharing(ConnectorTest):
    def test_each_rank_loads_its_own_shard_after_the_local_hit(self):
        first, second = self.saved(shards=(0, 1)), Engine(self, self.settings, shards=(0, 1))
        request = request_of("second", 14)
        self.assertEqual(second.match(request, local_tokens=4), 8)
        second.load(request, [1, 3, 4, 6], 8)
        np.testing.assert_array_equal(second.tensors[:, :, [3, 4]], first.tensors[:, :, [2, 7]])
        self.assertFalse(np.delete(second.tensors, [3, 4], axis=2).any())
        self.assertEqual((second.unfilled, first.pool.get_num_free_blocks()), (set(), PAGES))

    def test_ranks_that_have_the_same_bytes_save_them_once(self):
        first, second = self.saved(shards=(0, 0)), Engine(self, self.settings, shards=(0, 0))
        self.assertEqual(first.caches[2].take_counters().saves, 0)
        request = request_of("second", 14)
        second.load(request, [1, 3, 4, 6], second.match(request))
        np.testing.assert_array_equal(second.tensors[1, :, 4], first.tensors[0, :, 7])

    def test_the_last_token_is_left_to_compute(self):
        self.assertEqual(self.saved(tokens=12).match(request_of("second", 12)), 8)

    def test_whatever_changes_the_bytes_is_a_miss(self):
        first = self.saved()
        for options in ({"facts": {"model": "other"}}, {"layout": "other"}, {"shards": (0, 1)}):
            with self.subTest(options):
                self.assertEqual(
                    Engine(self, self.settings, **options).match(request_of("a", 14)), 0
                )
        self.assertEqual(first.match(request_of("a", 14), suffix=b"adapter"), 0)
        self.assertEqual(first.match(request_of("b", 14)), 12)
        first.planner.stop_sharing()
        self.assertEqual(first.match(request_of("c", 14)), 0)

    def test_a_chunked_prompt_is_saved_after_its_last_chunk_and_its_answer_at_the_end(self):
        engine, request, pages = Engine(self, self.settings), request_of("a", 10), [1, 2, 3, 4, 5]
        engine.planner.add(request)
        self.assertEqual(engine.step({"a": 8}, pages).saves, {})
        request.num_computed_tokens = 8
        self.assertEqual(engine.step({"a": 2}, pages).saves[0].pages, [1, 2])
        request.num_computed_tokens, request.num_in_flight_tokens = 16, 1
        engine.planner.finish(request, pages)
        self.assertEqual(engine.step().saves[1].pages, [1, 2, 3])

    def test_a_decode_engine_waits_for_a_handoff_until_its_timeout(self):
        prefill = Engine(self, self.settings, loads=False)
        decode = Engine(self, self.settings, saves=False)
        early, lost = (request_of(text, 14, text, {"quiesce_tokens": 12}) for text in ("a", "b"))
        for request in (early, lost):
            decode.planner.add(request)
            self.assertIsNone(decode.planner.match(request, 0))
        decode.step_until(lambda: not decode.planner._pending_lookups)
        self.assertIsNone(decode.planner.match(early, 0))

        request = request_of("a", 14, "a", {"do_remote_decode": True})
        prefill.prefill(request, [1, 2, 3, 4])
        self.assertEqual(prefill.planner.finish(request, [1, 2, 3, 4])["quiesce_tokens"], 12)
        prefill.settle()
        decode.now = 1
        decode.step_until(lambda: decode.planner.match(early, 0) == 12)
        decode.now = self.settings.load_timeout
        self.assertEqual(decode.planner.match(lost, 0), 0)


class Faults(ConnectorTest):
    def test_pages_that_were_evicted_after_the_lookup_are_reported_and_saved_again(self):
        engine, request = self.saved(), request_of("second", 14)
        self.assertEqual(engine.match(request), 12)
        cache = engine.caches[0]
        key = request.block_hashes[1] + bytes(2)
        cache.worker.cache(self.settings.address).delete([key], namespace=cache.namespace)
        engine.load(request, [1, 3, 4, 6], 12)
        self.assertEqual(engine.unfilled, {3})

        request.num_computed_tokens = 4
        engine.planner.admit(request, [], 0)
        engine.step({"second": 10}, [1, 3, 4, 6])
        engine.settle()
        self.assertEqual(engine.match(request_of("third", 14)), 12)

    def test_a_pending_lookup_puts_off_only_its_request(self):
        engine, request = Engine(self, self.frozen), request_of("a", 14)
        engine.planner.add(request)
        self.assertIsNone(engine.planner.match(request, 0))
        self.assertEqual(engine.match(request_of("short", 3)), 0)
        self.assertIsNone(engine.planner.match(request, 0))

    def test_after_a_failure_nothing_is_waited_for_or_saved(self):
        engine = Engine(self, dataclasses.replace(self.frozen, lookup_timeout=0.05))
        with self.assertLogs("quiesce"):
            self.assertEqual(engine.match(request_of("a", 14)), 0)
        request = request_of("b", 14)
        engine.planner.add(request)
        self.assertEqual(engine.planner.match(request, 0), 0)
        self.assertEqual(engine.prefill(request, [1, 2, 3, 4]).saves, {})

    def test_an_engine_that_only_saves_finds_out_that_the_cache_is_back(self):
        engine, request = Engine(self, self.settings, loads=False), request_of("a", 14)
        engine.planner.hear(Report(has_failed_save=True))
        self.assertEqual(engine.prefill(request, [1, 2, 3, 4]).saves, {})
        engine.step_until(lambda: not engine.planner._pending_lookups)
        engine.planner.finish(request, [1, 2, 3, 4])
        self.assertEqual(len(engine.step().saves), 1)

    def test_loads_rest_for_longer_after_each_failure(self):
        engine = self.saved()
        for rest in (1, 2, 4):
            engine.planner.hear(Report(has_failed_load=True))
            engine.now += rest - 0.25
            self.assertEqual(engine.match(request_of("a", 14)), 0)
            engine.now += 0.25
            engine.step_until(lambda: engine.match(request_of("a", 14)) == 12)

    def test_an_abort_cancels_a_load_and_saves_none_of_its_pages(self):
        engine, request = Engine(self, self.frozen), request_of("a", 14)
        engine.planner.add(request)
        engine.planner.admit(request, [1, 2, 3, 4], 12)
        engine.step()
        self.assertEqual(engine.loaded, [])
        request.num_computed_tokens = 16
        engine.planner.finish(request, [1, 2, 3, 4])
        self.assertEqual(engine.step(ended=["a"]).saves, {})
        engine.step_until(lambda: engine.loaded == ["a"])
        self.assertEqual(engine.caches[1].take_counters().load_failures, 0)

    def test_a_save_keeps_its_pages_until_vllm_needs_them_and_every_rank_has_stopped(self):
        engine = Engine(self, self.frozen, shards=(0, 1))
        held = engine.pool.blocks[1:5]
        engine.pool.touch(held)
        engine.prefill(request_of("a", 14), [1, 2, 3, 4])
        self.assertFalse(engine.planner.reclaim_pages(), "the request has them too")

        engine.pool.free_blocks(held)  # vLLM preempts it.
        self.assertTrue(engine.planner.reclaim_pages())
        self.assertEqual(engine.step().cancelled_saves, [])
        engine.now = 0.25
        self.assertTrue(engine.planner.reclaim_pages())
        plan = engine.planner.plan({}, lambda _: [])
        for mover in engine.movers:
            self.assertEqual(engine.pool.get_num_free_blocks(), PAGES - 3)
            mover.begin_step(plan)
            wait_until(lambda mover=mover: mover.poll() or not mover._saves)
            engine.planner.hear(mover.take_report())
        self.assertEqual(engine.pool.get_num_free_blocks(), PAGES)
