"""Reads vLLM's configuration: whether the connector can serve it, and what its pages depend on.

It takes vLLM's VllmConfig and KVCacheConfig, and imports nothing of vLLM.
"""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


def check_servable(config: Any, cache_config: Any) -> None:
    """Raises ValueError unless a page's bytes follow from its hash and from model_facts()."""
    if reason := _refusal(config, cache_config):
        raise ValueError(f"QuiesceConnector cannot serve {config.model_config.model}: {reason}")


def _refusal(config: Any, cache_config: Any) -> str | None:
    model, parallel, groups = (
        config.model_config,
        config.parallel_config,
        cache_config.kv_cache_groups,
    )
    if model.runner_type != "generate" or model.is_diffusion:
        return "it does not generate tokens one after another"
    if len(groups) != 1:
        return f"its layers are in {len(groups)} groups, and the connector needs exactly one"
    # The other managers drop or overwrite pages, as for a sliding window or a recurrent state.
    if (manager := groups[0].manager_cls.__name__) != "FullAttentionManager":
        return f"vLLM keeps its pages with a {manager}, and the connector needs full attention"
    if not (model.is_prefix_caching_supported and groups[0].prefix_cacheable):
        return "vLLM cannot reuse its prefixes"
    if parallel.decode_context_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        return "context parallelism splits a page's tokens among ranks; turn it off"
    if parallel.distributed_executor_backend == "external_launcher":
        return "each rank would have a scheduler, and their hits could differ; use another executor"
    if config.weight_transfer_config is not None:
        return "its weights can change while it runs; remove --weight-transfer-config"
    if not config.cache_config.prefix_caching_hash_algo.startswith("sha256"):
        return "its hashes could collide; pass --prefix-caching-hash-algo sha256"
    multimodal = model.multimodal_config
    if multimodal and not (
        multimodal.mm_processor_cache_gb or config.cache_config.enable_prefix_caching
    ):
        return (
            "vLLM would number its multimodal inputs, not hash them; pass --enable-prefix-caching"
        )
    return None


def model_facts(config: Any) -> dict[str, object]:
    """All that the pages depend on, but for the request and the ranks' layouts."""
    model, multimodal = config.model_config, config.model_config.multimodal_config
    draft = config.speculative_config and config.speculative_config.draft_model_config
    facts = {
        "model": _identity(model),
        # A draft model's layers have pages too.
        "draft": draft and (draft.model == model.model or _identity(draft)),
        "random_seed": model.seed if config.load_config.load_format == "dummy" else None,
        "cache_dtype": config.cache_config.cache_dtype,
        "page_tokens": config.cache_config.block_size,
        "hash": config.cache_config.prefix_caching_hash_algo,
        "tensor_ranks": config.parallel_config.tensor_parallel_size,
        "pipeline_ranks": config.parallel_config.pipeline_parallel_size,
        "lora": config.lora_config
        and [config.lora_config.lora_dtype, config.lora_config.target_modules],
        "multimodal": multimodal
        and [
            multimodal.mm_processor_kwargs,
            multimodal.media_io_kwargs,
            multimodal.video_pruning_rate,
            multimodal.video_pruning_method,
        ],
    }
    # Such values as a dtype become their names.
    plain: dict[str, object] = json.loads(json.dumps(facts, default=str))
    return plain


def _identity(model: Any) -> dict[str, object]:
    """A model on a hub is known by its commit, and one on disk by its bytes and not by its path."""
    if Path(model.model).exists():
        source = [hash_files(Path(model.model)).hex(), model.model_weights]
    else:
        source = [model.model, getattr(model.revision, "resolved", model.revision)]
    unimportant = ("_name_or_path", "transformers_version")
    return {
        "source": source,
        "code": [model.model_impl, model.code_revision],
        # This has the user's overrides in it.
        "config": {k: v for k, v in model.hf_config.to_dict().items() if k not in unimportant},
        "dtype": model.dtype,
        "quantization": [model.quantization, model.quantization_config],
        # Some rotary embeddings are scaled by it.
        "max_length": model.max_model_len,
        "no_sliding_window": model.disable_sliding_window,
    }


def hash_files(path: Path) -> bytes:
    """Hashes one file, or the names and contents of those that are directly in a folder."""
    if not path.is_dir():
        return _hash_file(path)
    files = sorted(each for each in path.iterdir() if each.is_file() and each.name[0] != ".")
    whole = hashlib.sha256()
    with ThreadPoolExecutor() as threads:
        for file, digest in zip(files, threads.map(_hash_file, files), strict=True):
            whole.update(bytes(file.relative_to(path)) + b"\0" + digest)
    return whole.digest()


def _hash_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
