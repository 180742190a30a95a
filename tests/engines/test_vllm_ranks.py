"""Real vLLM engines of two ranks, each of which has its own part of every page."""

import engine_harness
from engine_harness import MODEL, OTHER_MODEL, EngineTest, prompt


class TwoRanks:
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.prefill = cls.start_engine("kv_producer", model=cls.model, **cls.options)
        cls.decode = cls.start_engine("kv_consumer", model=cls.model, **cls.options)
        cls.expected = cls.expected_tokens([prompt(0)], model=cls.model)

    def test_a_decode_engine_loads_both_shards(self):
        request = prompt(0) | {"handoff": {"do_remote_decode": True}}
        prefill = self.prefill.generate([request], new_tokens=1)
        self.assert_counts(prefill, save_blocks=24, lookups=0)

        decode = self.decode.generate([request | {"handoff": prefill["handoffs"][0]}])
        self.assert_counts(decode, tokens=self.expected, loads=2, load_blocks=24, saves=0)

    def test_one_rank_that_loses_its_shards_makes_both_compute(self):
        self.prefill.generate([prompt(0)], new_tokens=1)
        namespace, keys = self.decode.keys_of(prompt(0), shard=1)

        def delete_tail():
            with self.node.client() as cache:
                cache.delete([bytes.fromhex(key) for key in keys[5:]], namespace=namespace)

        result = self.decode.generate([prompt(0)], on_admission=delete_tail)
        self.assert_counts(result, tokens=self.expected, lookup_hit_blocks=24)
        self.assert_counts(result, load_blocks=17, load_missed_blocks=7)


class PipelineRanks(TwoRanks, EngineTest):
    model = MODEL
    options = {  # noqa: RUF012
        "pipeline_parallel_size": 2,
        "environment": {"VLLM_KV_CACHE_LAYOUT": "BHLNC"},
    }


class TensorRanks(TwoRanks, EngineTest):
    model = OTHER_MODEL  # Two ranks cannot divide the nine heads of the usual one.
    options = {  # noqa: RUF012
        "tensor_parallel_size": 2,
        "environment": {"VLLM_KV_CACHE_LAYOUT": "LHBNC"},
    }


if __name__ == "__main__":
    engine_harness.main(MODEL, OTHER_MODEL)
