"""Paged attention in plain PyTorch. It takes every layout, so VLLM_KV_CACHE_LAYOUT can pick one."""

from typing import ClassVar

import torch
from vllm.v1.attention.backend import AttentionBackend, AttentionImpl, AttentionMetadataBuilder


class PlainBackend(AttentionBackend):
    forward_includes_kv_cache_update = False
    supported_dtypes: ClassVar = [torch.float32, torch.bfloat16]

    @staticmethod
    def get_name():
        return "CUSTOM"

    @staticmethod
    def get_impl_cls():
        return PlainAttention

    @staticmethod
    def get_builder_cls():
        return PlainBuilder


class PlainBuilder(AttentionMetadataBuilder):
    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)

    def build(self, common_prefix_len, common_attn_metadata, fast_build=False):
        return common_attn_metadata


class PlainAttention(AttentionImpl):
    """A layer's cache has the axes block, head and token, and then a key followed by a value."""

    def __init__(self, num_heads, head_size, scale, num_kv_heads, *arguments, **keywords):
        self.num_heads = num_heads
        self.head_size = head_size
        self.scale = scale
        self.num_kv_heads = num_kv_heads

    def do_kv_cache_update(self, layer, key, value, kv_cache, slot_mapping):
        block_size = kv_cache.shape[2]
        entries = torch.cat([key, value], dim=-1)[: len(slot_mapping)]
        kv_cache[slot_mapping // block_size, :, slot_mapping % block_size] = entries

    def forward(self, layer, query, key, value, kv_cache, attn_metadata, output, **keywords):
        if attn_metadata is None:
            return output
        starts = attn_metadata.query_start_loc.tolist()
        for place, length in enumerate(attn_metadata.seq_lens.tolist()):
            start, end = starts[place : place + 2]
            blocks = attn_metadata.block_table_tensor[place, : -(-length // kv_cache.shape[2])]
            entries = kv_cache[blocks].transpose(0, 1).flatten(1, 2)[None, :, :length]
            visible = torch.ones(end - start, length, dtype=torch.bool).tril(length - end + start)
            attended = torch.nn.functional.scaled_dot_product_attention(
                query[start:end].transpose(0, 1)[None],
                *entries.chunk(2, dim=-1),
                attn_mask=visible,
                scale=self.scale,
                enable_gqa=True,
            )
            output[start:end] = attended[0].transpose(0, 1)
        return output
