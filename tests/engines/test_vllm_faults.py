"""Whatever a node does, a real vLLM with default settings gives the same tokens."""

import engine_harness
from engine_harness import MODEL, EngineTest, prompt, slow_link, wait_until

PROMPT = prompt(0)
# With its null page, the pool has room for these three prompts, and not for what they generate.
CROWD = [prompt(1, tokens=96), prompt(2, tokens=96), prompt(3, tokens=96)]
POOL_PAGES = 23
NEW_TOKENS = 56


class Faults(EngineTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.engine = cls.start_engine(num_gpu_blocks_override=POOL_PAGES, max_model_len=256)
        first, *cls.expected_of_crowd = cls.expected_tokens([PROMPT, *CROWD], NEW_TOKENS)
        cls.expected = [first[:8]]

    def setUp(self):
        """The node has the prompt, and the engine has got over the last test's fault."""
        super().setUp()
        self.addCleanup(self.node.thaw)
        wait_until(lambda: self.generate()["load_blocks"] == 12)

    def generate(self, **options):
        result = self.engine.generate([PROMPT], **options)
        self.assertEqual(result["tokens"], self.expected)
        return result

    def assert_computed_after_a_failed_lookup(self):
        """In place of the save, another lookup asks in the background whether the node is back."""
        result = self.generate()
        self.assert_counts(result, loads=0, saves=0)
        self.assertGreater(result["lookup_failures"], 0)

    def test_an_empty_node(self):
        self.node.evict()
        self.assert_counts(self.generate(), lookups=1, lookup_hit_blocks=0, loads=0)

    def test_a_node_that_is_frozen_is_waited_for_once(self):
        self.node.freeze()
        self.assert_computed_after_a_failed_lookup()
        self.assertIn("quiesce: a ", self.engine.log())

        # The next request runs in its first step.
        self.engine.forget()
        self.engine.add(PROMPT)
        self.engine.step()
        self.assertGreater(self.engine.written_values(), 0)

    def test_a_node_that_is_dead(self):
        self.node.kill()
        self.addCleanup(self.node.start)
        self.assert_computed_after_a_failed_lookup()

    def test_a_node_that_freezes_after_the_lookup(self):
        result = self.generate(on_admission=self.node.freeze)
        self.assert_counts(result, lookup_hit_blocks=12, load_failures=1, load_missed_blocks=12)

    def test_a_node_that_is_killed_after_the_lookup(self):
        self.addCleanup(self.node.start)
        result = self.generate(on_admission=self.node.kill)
        self.assert_counts(result, lookup_hit_blocks=12, load_failures=1, load_missed_blocks=12)

    def test_a_node_that_evicts_everything_after_the_lookup(self):
        result = self.generate(on_admission=self.node.evict)
        self.assert_counts(result, lookup_hit_blocks=12, load_failures=0, load_missed_blocks=12)
        self.assert_counts(result, save_blocks=12)

    def test_a_node_that_evicts_the_tail_after_the_lookup(self):
        result = self.generate(on_admission=lambda: self.node.evict(kept_bytes=4 << 20))
        self.assert_counts(result, lookup_hit_blocks=12, load_blocks=5, load_missed_blocks=7)
        self.assert_counts(result, save_blocks=7)

    def test_a_node_that_is_too_slow(self):
        with slow_link(bytes_per_second=1 << 20):
            result = self.generate(settle=False)
            self.assert_counts(result, loads=1, load_failures=1)
            self.assertGreater(result["load_missed_blocks"], 0)

    def test_an_abort_in_mid_load_hands_back_only_quiet_pages(self):
        self.engine.forget()
        with slow_link(bytes_per_second=1 << 20):
            name = self.engine.add(PROMPT)
            wait_until(lambda: self.engine.step() or self.engine.written_values())
            self.node.freeze()
            self.engine.abort(name)
            self.assertEqual(self.engine.held_pages(), 12)
            self.engine.forget()
        aborted = self.engine.counted()
        self.assert_counts(aborted, loads=1, load_failures=0, saves=0)
        self.assertGreater(aborted["load_missed_blocks"], 0)

        # The node is free to send what it had left.
        self.node.thaw()
        wait_until(lambda: self.node.stats().leases == 0)
        self.assertEqual(self.engine.written_values(), 0)
        self.generate()

    def test_a_save_to_a_frozen_node_holds_up_no_step(self):
        self.node.evict()
        result = self.generate(on_admission=self.node.freeze, settle=False)
        self.assert_counts(result, saves=0)
        self.assertEqual(self.engine.held_pages(), 12)

        self.node.thaw()
        self.engine.settle()
        self.assert_counts(self.engine.counted(), save_blocks=12, save_failures=0)
        self.assert_counts(self.generate(), load_blocks=12)

    def test_preemption_takes_pages_back_from_saves_to_a_frozen_node(self):
        admissions = iter([lambda: None, lambda: None, self.node.freeze])
        result = self.engine.generate(
            CROWD, NEW_TOKENS, on_admission=lambda: next(admissions)(), settle=False
        )
        self.assertEqual(result["tokens"], self.expected_of_crowd)
        self.assertGreater(result["num_preemptions"], 0)
        self.assertGreater(result["saves"], result["save_failures"], "no save was cancelled")

        # Whatever reaches the node now is right, although those pages have been reused.
        self.node.thaw()
        for request, expected in zip(CROWD, self.expected_of_crowd, strict=True):
            self.assert_counts(self.engine.generate([request], NEW_TOKENS), tokens=[expected])

    def test_a_preempted_request_loads_its_pages_back(self):
        result = self.engine.generate(CROWD, NEW_TOKENS)
        self.assertEqual(result["tokens"], self.expected_of_crowd)
        self.assertGreater(result["num_preemptions"], 0)
        self.assertGreater(result["load_blocks"], 0)


if __name__ == "__main__":
    engine_harness.main(MODEL)
