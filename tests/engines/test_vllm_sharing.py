"""Real vLLM engines share what they may, and nothing else."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import engine_harness
from engine_harness import MODEL, Engine, EngineError, EngineTest, connector, prompt

PAGE_BYTES = 30 * 3 * 16 * 2 * 64 * 4  # Layers, heads, tokens, keys and values, floats.
PROMPTS = [prompt(0), prompt(0, tokens=260), prompt(0, tokens=192)]


class Sharing(EngineTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.first, cls.second = cls.start_engine(), cls.start_engine()
        cls.expected = cls.expected_tokens(PROMPTS)

    def test_a_second_engine_loads_the_prefix_and_gives_the_same_tokens(self):
        cold = self.first.generate([prompt(0)])
        self.assert_counts(cold, tokens=self.expected[:1], lookup_blocks=12, lookup_hit_blocks=0)
        self.assert_counts(cold, loads=0, save_blocks=12, save_bytes=12 * PAGE_BYTES)

        warm = self.second.generate([prompt(0)])
        self.assert_counts(warm, tokens=self.expected[:1], lookup_hit_blocks=12, saves=0)
        self.assert_counts(warm, load_blocks=12, load_bytes=12 * PAGE_BYTES, load_failures=0)
        self.assertGreater(warm["load_seconds"], 0)

    def test_a_longer_prompt_loads_its_start_and_saves_its_rest(self):
        self.first.generate([prompt(0)])
        longer = self.second.generate([PROMPTS[1]])
        self.assert_counts(longer, tokens=self.expected[1:2], load_blocks=12, save_blocks=4)

        # This engine has the first 12 pages itself.
        longer = self.first.generate([PROMPTS[1]], forget=False)
        self.assert_counts(longer, tokens=self.expected[1:2], lookup_blocks=4, load_blocks=4)

    def test_a_prompt_that_is_cached_whole_still_computes_its_last_page(self):
        self.first.generate([prompt(0)])
        whole = self.second.generate([PROMPTS[2]])
        self.assert_counts(whole, tokens=self.expected[2:], load_blocks=11)

    def test_the_next_turn_loads_what_was_generated(self):
        answer = self.first.generate([prompt(0)], new_tokens=20)["tokens"][0]
        turn = {"ids": self.first.encode(prompt(0)) + answer[:12]}
        self.assert_counts(self.second.generate([turn]), tokens=[answer[12:]], load_blocks=13)

    def test_two_salts_share_nothing(self):
        self.first.generate([prompt(0) | {"salt": "ours"}])
        for other in (prompt(0) | {"salt": "theirs"}, prompt(0)):
            self.assert_counts(self.second.generate([other]), lookup_hit_blocks=0, save_blocks=12)
        self.assert_counts(self.second.generate([prompt(0) | {"salt": "ours"}]), load_blocks=12)

    def test_two_models_of_one_shape_share_nothing(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory())) / "model"
        shutil.copytree(downloaded(MODEL), folder)
        with Engine(connector(self.node.address), model=str(folder)) as engine:
            self.assert_counts(engine.generate([prompt(0)]), save_blocks=12)
            self.assert_counts(engine.generate([prompt(0)]), load_blocks=12)

        # One weight changes, under the same path.
        with (folder / "model.safetensors").open("r+b") as weights:
            weights.seek(-1_000_000, 2)
            weights.write(b"\x01\x02")
        with Engine(connector(self.node.address), model=str(folder)) as engine:
            self.assert_counts(engine.generate([prompt(0)]), lookup_hit_blocks=0, save_blocks=12)

            # A reset is for weights that changed in a running engine.
            self.assertTrue(engine.reset_connector())
            self.assert_counts(engine.generate([prompt(0)]), lookup_hit_blocks=0, save_blocks=12)

    def test_a_decode_engine_waits_for_what_a_prefill_engine_still_saves(self):
        request = prompt(0) | {"handoff": {"do_remote_decode": True}}
        self.second.forget()
        with engine_harness.slow_link(bytes_per_second=8 << 20):
            prefill = self.first.generate([request], new_tokens=1, settle=False)
            self.assert_counts(prefill, saves=0)
            request["handoff"] = prefill["handoffs"][0]
            decode = self.second.generate([request], forget=False)
        self.assert_counts(decode, tokens=self.expected[:1], load_blocks=12)
        self.assertGreater(decode["lookups"], 1)
        self.first.settle()
        self.assert_counts(self.first.counted(), save_blocks=12)

    def test_a_model_that_drops_pages_is_refused_at_the_start(self):
        window = {"architectures": ["MistralForCausalLM"], "sliding_window": 64}
        with (
            Engine(connector(self.node.address), hf_overrides=window) as engine,
            self.assertRaisesRegex(EngineError, "cannot serve .* SlidingWindowManager"),
        ):
            engine.held_pages()


def downloaded(model):
    find = f"import huggingface_hub as hub; print(hub.hf_hub_download({model!r}, 'config.json'))"
    command = [engine_harness.vllm_programs() / "python", "-c", find]
    found = subprocess.check_output(command, env=engine_harness.vllm_environment(), text=True)
    return Path(found.strip()).parent


if __name__ == "__main__":
    engine_harness.main(MODEL)
