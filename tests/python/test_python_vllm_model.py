"""Which vLLM configurations are refused, and which share blocks. They are stand-ins here."""

import functools
import tempfile
import unittest
from pathlib import Path
from types import SimpleNamespace as Fields

from quiesce._vllm_model import check_servable, model_facts


class Revision(str):
    """As the hub's client gives one."""

    resolved = "1234"


def configuration(**changes):
    """It serves as both of vLLM's objects. In `changes`, two underscores stand for a dot."""
    model = Fields(
        model="maker/model",
        model_weights="",
        revision=Revision("main"),
        code_revision=None,
        model_impl="auto",
        hf_config=Fields(to_dict=lambda: {"rope_theta": 1, "_name_or_path": model.model}),
        dtype="bfloat16",
        quantization=None,
        quantization_config=None,
        max_model_len=512,
        disable_sliding_window=False,
        seed=0,
        runner_type="generate",
        is_diffusion=False,
        is_prefix_caching_supported=True,
        multimodal_config=Fields(
            mm_processor_cache_gb=0,
            mm_processor_kwargs=None,
            media_io_kwargs={},
            video_pruning_rate=None,
            video_pruning_method=None,
        ),
    )
    group = Fields(manager_cls=type("FullAttentionManager", (), {}), prefix_cacheable=True)
    config = Fields(
        model_config=model,
        cache_config=Fields(
            cache_dtype="auto",
            block_size=16,
            prefix_caching_hash_algo="sha256",
            enable_prefix_caching=True,
        ),
        parallel_config=Fields(
            tensor_parallel_size=1,
            pipeline_parallel_size=1,
            decode_context_parallel_size=1,
            prefill_context_parallel_size=1,
            distributed_executor_backend="mp",
        ),
        load_config=Fields(load_format="auto"),
        speculative_config=None,
        lora_config=None,
        weight_transfer_config=None,
        group=group,
        kv_cache_groups=[group],
    )
    for path, value in changes.items():
        *parents, name = path.split("__")
        owner = functools.reduce(getattr, parents, config)
        assert hasattr(owner, name), path
        setattr(owner, name, value)
    return config


class Refusals(unittest.TestCase):
    def test_each_says_why(self):
        check_servable(configuration(), configuration())
        for path, value, text in [
            ("model_config__runner_type", "pooling", "does not generate"),
            ("kv_cache_groups", [None, None], "in 2 groups"),
            ("group__manager_cls", type("MambaManager", (), {}), "with a MambaManager"),
            ("group__prefix_cacheable", False, "cannot reuse its prefixes"),
            ("parallel_config__decode_context_parallel_size", 2, "context parallelism"),
            ("parallel_config__distributed_executor_backend", "external_launcher", "executor"),
            ("weight_transfer_config", Fields(), "weights can change"),
            ("cache_config__prefix_caching_hash_algo", "xxhash", "could collide"),
            ("cache_config__enable_prefix_caching", False, "multimodal inputs"),
        ]:
            config = configuration(**{path: value})
            with self.subTest(path), self.assertRaisesRegex(ValueError, f"maker/model: .*{text}"):
                check_servable(config, config)


class Facts(unittest.TestCase):
    def test_whatever_changes_the_bytes_changes_them(self):
        moved = Revision("main")
        moved.resolved = "5678"
        draft = configuration(model_config__model="maker/draft").model_config
        for path, value in [
            ("model_config__model", "maker/other"),
            ("model_config__revision", moved),
            ("model_config__dtype", "float16"),
            ("model_config__quantization", "fp8"),
            ("model_config__hf_config", Fields(to_dict=lambda: {"rope_theta": 2})),
            ("model_config__multimodal_config__mm_processor_kwargs", {"crops": 4}),
            ("cache_config__cache_dtype", "fp8"),
            ("cache_config__block_size", 32),
            ("parallel_config__tensor_parallel_size", 2),
            ("parallel_config__pipeline_parallel_size", 2),
            ("load_config__load_format", "dummy"),
            ("speculative_config", Fields(draft_model_config=draft)),
        ]:
            with self.subTest(path):
                changed = model_facts(configuration(**{path: value}))
                self.assertNotEqual(changed, model_facts(configuration()))

    def test_a_folder_is_known_by_its_bytes(self):
        def facts_of(weights):
            folder = self.enterContext(tempfile.TemporaryDirectory())
            Path(folder, "model.safetensors").write_bytes(weights)
            return model_facts(configuration(model_config__model=folder))

        self.assertEqual(facts_of(b"weights"), facts_of(b"weights"))
        self.assertNotEqual(facts_of(b"weights"), facts_of(b"weighty"))
