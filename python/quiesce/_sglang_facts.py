"""Collects what decides the bytes of a page in SGLang, for the namespace.

SGLang's keys cover the rest: the tokens, images, LoRA adapter and cache salt of a request.
"""

from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from sglang.srt.arg_groups.fields.model import Model
from sglang.srt.runtime_context import get_context
from sglang.version import __version__

from ._vllm_model import hash_files

# Every option of SGLang's "model" group counts, so a new one keeps engines apart by default. Those
# that start with one of these say only how the weights are brought in, and differ between replicas.
_LOADING_OPTIONS = (
    "checkpoint_engine_",
    "delete_ckpt_after_loading",
    "download_dir",
    "engine_info_bootstrap_port",
    "modelexpress_config",
    "remote_instance_",
    "startup_weight_load_mode",
    "weight_cache_",
    "weight_loader_",
)
# An attention backend may have its own order of bytes, and a draft model's layers may share a page.
_OTHER_OPTIONS = (
    "attention_backend",
    "decode_attention_backend",
    "dllm_algorithm",
    "enable_deterministic_inference",
    "mm_process_config",
    "prefill_attention_backend",
    "speculative_algorithm",
    "speculative_draft_kv_cache_dtype",
    "speculative_draft_model_path",
    "speculative_draft_model_quantization",
    "speculative_draft_model_revision",
    "weight_version",
)


def model_facts() -> dict[str, object]:
    """Reads the options of the server that this process is part of."""
    option = get_context().config_leaf
    names = [name for name in Model.__struct_fields__ if not name.startswith(_LOADING_OPTIONS)]
    folder = option("download_dir")
    return {
        "sglang": __version__,
        "options": {name: option(name) for name in (*names, *_OTHER_OPTIONS)},
        "weights": _weights_of(option("model_path"), option("revision"), folder),
        "draft_weights": _weights_of(
            option("speculative_draft_model_path"),
            option("speculative_draft_model_revision"),
            folder,
        ),
    }


def rank_facts(config: Any) -> dict[str, object]:
    """Says which part of the model's state a rank has, from its HiCacheStorageConfig."""
    # With MLA every tensor rank has the same pages. SGLang saves them from one, and all load them.
    tensor_rank = None if config.is_rank_replicated else [config.tp_rank, config.tp_size]
    return {
        # SGLang adds the true type of the keys to this, since a pool holds all of 8 bits as uint8.
        "name": config.model_name,
        "tensor_rank": tensor_rank,
        "pipeline_rank": [config.pp_rank, config.pp_size],
        "context_rank": [config.attn_cp_rank, config.attn_cp_size],
    }


def pool_facts(pool: Any) -> dict[str, object]:
    return {
        "pool": type(pool).__name__,
        "layout": pool.layout,
        "dtype": str(pool.dtype),
        "page_size": pool.page_size,
        "layers": [pool.start_layer, pool.end_layer],
    }


def count_weight_changes() -> int:
    """Grows when the running server loads weights from disk or is given a new weight version."""
    changes = get_context().overrides_log()
    return sum("model_path" in fields or "weight_version" in fields for _, fields in changes)


def _weights_of(model: str | None, revision: str | None, download_dir: str | None) -> str | None:
    """Gives a digest of local files, or the commit that a hub's model was downloaded at."""
    if not model:
        return None
    if Path(model).exists():
        return hash_files(Path(model)).hex()
    for folder in (download_dir, None):
        try:
            config = try_to_load_from_cache(model, "config.json", folder, revision)
        except ValueError:  # It is no hub's name, but for example an s3:// address.
            return None
        if isinstance(config, str):
            return Path(config).parent.name
    return None
