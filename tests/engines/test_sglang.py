"""The SGLang backend, driven by SGLang's own cache controller against real nodes."""

if __name__ == "__main__":
    import sglang_launcher

    sglang_launcher.relaunch(__file__)

import os
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path
from unittest import mock

import quiesce
import torch
from engine_harness import Node, wait_until
from sglang.srt.mem_cache.memory_pool_host import LogicalHostPool
from sglang.srt.runtime_context import get_context
from sglang_harness import Rank, Shape, entry_of, prompt_of

MHA = Shape()
MLA = Shape(attention="mla")
LAYOUTS = ("layer_first", "page_first", "page_first_direct")
LOGGER = "quiesce.sglang"


class NodeTest(unittest.TestCase):
    def setUp(self):
        self.node = self.enterContext(Node("64MiB"))
        self.cache = self.enterContext(quiesce.Worker()).cache(self.node.address)

    def rank(self, shape=MHA, side_pool=None, **settings):
        return Rank(shape, {"address": self.node.address, **settings}, side_pool)

    def save(self, shape, prompt, **settings):
        with self.rank(shape, **settings) as rank:
            pages, count = rank.save(prompt)
        self.assertEqual(count, len(pages))
        return pages

    def load(self, shape, prompt, **settings):
        with self.rank(shape, **settings) as rank:
            return rank.load(prompt)

    def assert_pages(self, loaded, saved):
        """Unlike assertEqual, this does not print megabytes."""
        self.assertEqual(len(loaded), len(saved))
        self.assertEqual([n for n, page in enumerate(saved) if loaded[n] != page], [])


class Sharing(NodeTest):
    def test_a_second_engine_gets_the_bytes_in_every_layout(self):
        shapes = [replace(MHA, layout=layout) for layout in (*LAYOUTS, "page_head")]
        shapes += [replace(MLA, layout=layout) for layout in LAYOUTS]
        shapes += [replace(MHA, layout=layout, value_size=32) for layout in LAYOUTS[1:]]
        shapes += [replace(MHA, dtype=torch.float8_e4m3fn), replace(MHA, page_size=1)]
        for shape in shapes:
            with self.subTest(shape):
                # SGLang moves 128 pages at a time, and the pools may differ in size.
                prompt = prompt_of(shape, 130)
                saved = self.save(shape, prompt)
                self.assert_pages(self.load(replace(shape, pages=200), prompt), saved)

    def test_shared_memory_works_too(self):
        self.node.kill()
        self.node.address = f"shm://sglang-test-{os.getpid()}"
        self.node.start()
        saved = self.save(MHA, prompt_of(MHA, 9))
        self.assert_pages(self.load(MHA, prompt_of(MHA, 9)), saved)

    def test_a_longer_prompt_loads_its_prefix_and_touches_no_other_page(self):
        for layout in LAYOUTS:
            shape = replace(MHA, layout=layout)
            saved = self.save(shape, prompt_of(shape, 5))
            with self.subTest(layout), self.rank(shape) as rank:
                self.assert_pages(rank.load(prompt_of(shape, 20)), saved)
                self.assertEqual(sum(any(page) for page in rank.read_pool()), 5)

    def test_pages_that_are_there_already_count_as_saved(self):
        first = self.save(MHA, prompt_of(MHA, 3))
        second = self.save(MHA, prompt_of(MHA, 5))
        self.assert_pages(self.load(MHA, prompt_of(MHA, 5)), first + second[3:])

    def test_a_lookup_may_have_more_keys_than_a_batch(self):
        shape = replace(MHA, page_size=1, layers=1, heads=1, pages=9000)
        self.save(shape, prompt_of(shape, 8500))
        with self.rank(shape) as rank:
            self.assertEqual(rank.look_up(prompt_of(shape, 70_000)).storage_hit_count, 8500)

    def test_the_cache_is_given_the_pool_itself(self):
        with (
            self.rank() as rank,
            mock.patch.object(quiesce._native, "batch", wraps=quiesce._native.batch) as batch,
        ):
            rank.save(prompt_of(MHA, 4))
            self.assertEqual(len(rank.load(prompt_of(MHA, 4))), 4)
            given = [[array.ctypes.data for array in call.args[5]] for call in batch.call_args_list]
            halves = [rank.pool.k_buffer.data_ptr(), rank.pool.v_buffer.data_ptr()]
            self.assertEqual(given, [halves, [], halves])

    def test_transfers_reach_sglangs_metrics_once(self):
        with self.rank() as rank:
            rank.save(prompt_of(MHA, 130))
            rank.load(prompt_of(MHA, 7))
            metrics = rank.backend.get_stats()
            self.assertEqual((metrics.backup_pgs, metrics.prefetch_pgs), ([128, 2], [7]))
            self.assertGreater(min(metrics.backup_bandwidth + metrics.prefetch_bandwidth), 0)
            self.assertEqual(rank.backend.get_stats().backup_pgs, [])


class Namespaces(NodeTest):
    def test_each_tensor_and_pipeline_rank_gets_its_own_pages(self):
        places = [{"tp_rank": tp, "pp_rank": pp} for tp in range(2) for pp in range(2)]
        shapes = [replace(MHA, tp_size=2, pp_size=2, **place) for place in places]
        prompt = prompt_of(MHA, 4)
        saved = [self.save(shape, prompt) for shape in shapes]
        for shape, pages in zip(shapes, saved, strict=True):
            self.assert_pages(self.load(shape, prompt), pages)

    def test_every_tensor_rank_of_mla_gets_what_the_first_saved(self):
        first, prompt = replace(MLA, tp_size=2), prompt_of(MLA, 4)
        saved = self.save(first, prompt)
        for shape in (replace(first, tp_rank=1), replace(first, tp_rank=3, tp_size=4), MLA):
            self.assert_pages(self.load(shape, prompt), saved)
        self.assertEqual(self.load(replace(first, pp_rank=1, pp_size=2), prompt), [])

    def test_whatever_changes_the_bytes_is_a_miss(self):
        prompt = prompt_of(MHA, 4)
        saved = self.save(MHA, prompt)
        options = {
            "model_path": "test/other",
            "revision": "v2",
            "quantization": "fp8",
            "json_model_override_args": '{"rope_theta": 5}',
            "weight_version": "step-2",
            "attention_backend": "triton",
            "speculative_draft_model_path": "test/draft",
        }
        others = [replace(MHA, options={name: value}) for name, value in options.items()]
        others += [replace(MHA, layout=name) for name in ("page_first_direct", "page_head")]
        others += [replace(MHA, dtype=torch.float16), replace(MHA, tp_size=2)]
        for shape in others:
            with self.subTest(shape):
                self.assertEqual(len(self.load(shape, prompt)), 0)
        self.assertEqual(len(self.load(MHA, prompt, namespace="tenant")), 0)
        replica = replace(MHA, options={"download_dir": "/x", "engine_info_bootstrap_port": 1})
        self.assert_pages(self.load(replica, prompt), saved)

    def test_two_types_of_eight_bits_share_nothing(self):
        self.save(replace(MHA, dtype=torch.float8_e4m3fn), prompt_of(MHA, 4))
        self.assertEqual(self.load(replace(MHA, dtype=torch.float8_e5m2), prompt_of(MHA, 4)), [])

    def test_salts_and_adapters_share_nothing(self):
        with self.rank() as rank:
            saved, _ = rank.save(prompt_of(MHA, 4, cache_salt="a"))
            for other in ({}, {"cache_salt": "b"}, {"cache_salt": "a", "extra_key": "adapter"}):
                self.assertEqual(len(rank.load(prompt_of(MHA, 4, **other))), 0)
            self.assert_pages(rank.load(prompt_of(MHA, 4, cache_salt="a")), saved)

    def test_new_weights_under_an_old_name_are_a_miss(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        local = replace(MHA, options={"model_path": str(folder)})
        hub = replace(MHA, options={"download_dir": str(folder)})
        repository = folder / "models--test--model"
        (repository / "refs").mkdir(parents=True)
        for commit in ("a" * 40, "b" * 40):
            (folder / "model.safetensors").write_text(commit)
            (repository / "snapshots" / commit).mkdir(parents=True)
            (repository / "snapshots" / commit / "config.json").write_text("{}")
            (repository / "refs" / "main").write_text(commit)
            for shape in (local, hub):
                self.assertEqual(len(self.load(shape, prompt_of(MHA, 2))), 0)
                saved = self.save(shape, prompt_of(MHA, 2))
                self.assert_pages(self.load(shape, prompt_of(MHA, 2)), saved)

    def test_an_update_of_the_weights_stops_the_backend_until_it_is_attached_again(self):
        with self.rank() as rank:
            rank.save(prompt_of(MHA, 4))
            get_context().override("scheduler.weight_version", weight_version="step-2")
            with self.assertLogs(LOGGER, "WARNING") as logs:
                self.assertEqual(rank.load(prompt_of(MHA, 4)), [])
            self.assertIn("the weights have changed", logs.output[0])
            self.assertEqual(rank.save(prompt_of(MHA, 6))[1], 0)
            self.assertEqual(self.cache.stats().blocks, 4)

            rank.controller.detach_storage_backend()
            rank.attach()
            saved, _ = rank.save(prompt_of(MHA, 4))
            self.assert_pages(rank.load(prompt_of(MHA, 4)), saved)


class Refusals(NodeTest):
    def test_wrong_settings(self):
        for settings, text in (
            ({"adress": "x"}, "no setting 'adress'"),
            ({"address": ""}, "needs the setting 'address'"),
            ({"tp_lcm_size": 2}, "cannot serve 'tp_lcm_size'"),
        ):
            with self.subTest(text), self.assertRaisesRegex(ValueError, text):
                self.rank(**settings)

    def test_pages_that_ranks_divide_by_tokens_or_by_another_scheme(self):
        with self.rank(MLA) as rank:
            config = rank.controller.storage_config
            divided = {"tp_size": 2, "dcp_size": 2, "logical_page_size": 32}
            for change in (divided, {"kv_sharded_store": True}, {"unified_suffixes": ["a"]}):
                with self.subTest(change), self.assertRaisesRegex(ValueError, "cannot serve"):
                    type(rank.backend)(replace(config, **change))

    def test_a_model_with_a_second_pool(self):
        with self.assertRaisesRegex(ValueError, "cannot serve the host pool 'swa'"):
            self.rank(side_pool="swa")

    def test_a_pool_that_comes_later_ends_all_hits(self):
        with self.rank() as rank:
            rank.save(prompt_of(MHA, 4))
            with self.assertRaisesRegex(ValueError, "cannot serve the host pool 'draft'"):
                rank.controller.register_host_pool_entry(entry_of("draft", MHA))
            self.assertEqual(rank.load(prompt_of(MHA, 4)), [])

    def test_a_pool_of_another_kind(self):
        with self.rank() as rank, self.assertRaisesRegex(ValueError, "a LogicalHostPool"):
            rank.backend.register_mem_pool_host(LogicalHostPool(64, 16))

    def test_a_page_that_no_block_can_hold(self):
        huge = replace(MHA, page_size=1 << 16, layers=9, pages=1, options={"hicache_ratio": 0.5})
        with self.assertRaisesRegex(ValueError, "lower --page-size"):
            self.rank(huge)

    def test_a_clear(self):
        with self.rank() as rank, self.assertRaisesRegex(ValueError, "cannot serve a clear"):
            rank.controller.clear_storage_backend()


class Faults(NodeTest):
    """In each, a rank has saved eight pages and found them again."""

    def setUp(self):
        super().setUp()
        self.engine = self.enterContext(self.rank(load_timeout=0.5, save_timeout=0.5))
        self.prompt = prompt_of(MHA, 8)
        self.saved, _ = self.engine.save(self.prompt)
        self.found = self.engine.look_up(self.prompt)
        self.assertEqual(len(self.found.hash_value), 8)

    def tearDown(self):
        self.assertEqual(self.engine.controller.dead_storage_workers(), [])

    def assert_all_fails(self):
        with self.assertLogs(LOGGER, "WARNING") as logs:
            self.assertEqual(self.engine.fetch(self.found), [])
        self.assertIn("a load failed", logs.output[0])
        # SGLang logs an exception from a backend as an error.
        with self.assertNoLogs("sglang", "ERROR"):
            self.assertEqual(self.engine.load(self.prompt), [])
            self.assertEqual(self.engine.save(prompt_of(MHA, 2, first_token=1))[1], 0)

    def test_a_frozen_node_is_a_miss_and_writes_nothing_when_it_wakes(self):
        self.node.freeze()
        self.assert_all_fails()
        self.engine.pool.kv_buffer.zero_()

        self.node.thaw()
        wait_until(lambda: self.engine.look_up(self.prompt).hash_value)
        self.assertFalse(self.engine.pool.kv_buffer.view(torch.uint8).any())
        self.assert_pages(self.engine.load(self.prompt), self.saved)

    def test_a_killed_node_is_a_miss_and_its_successor_is_used(self):
        self.node.kill()
        self.assert_all_fails()

        self.node.start()
        wait_until(lambda: self.engine.save(prompt_of(MHA, 1, first_token=2))[1])
        self.assertEqual(self.engine.load(self.prompt), [])
        saved, _ = self.engine.save(self.prompt)
        self.assert_pages(self.engine.load(self.prompt), saved)

    def test_an_engine_starts_while_the_node_is_down(self):
        self.node.kill()
        with self.assertLogs(LOGGER, "WARNING") as logs:
            self.assertEqual(self.load(MHA, self.prompt), [])
        self.assertIn("a lookup failed", logs.output[0])

    def test_an_eviction_after_the_lookup_is_a_miss(self):
        for key in range(80):
            self.cache.put([str(key)], [bytes(1 << 20)])
        self.assertGreaterEqual(self.cache.stats().evictions, 8)
        self.assertEqual(self.engine.fetch(self.found), [])

    def test_a_gap_ends_the_prefix(self):
        namespace = self.engine.backend._cache.namespace
        self.assertTrue(self.cache.delete([self.found.hash_value[5]], namespace=namespace)[0])
        self.assert_pages(self.engine.fetch(self.found), self.saved[:5])

    def test_a_block_of_another_size_ends_the_prefix(self):
        namespace = self.engine.backend._cache.namespace
        for page, change in ((6, 1), (3, -1)):
            key = self.found.hash_value[page]
            self.cache.delete([key], namespace=namespace)
            block = bytes(len(self.saved[0]) + change)
            self.assertTrue(self.cache.put([key], [block], namespace=namespace)[0])
            self.assert_pages(self.engine.load(self.prompt), self.saved[:page])
