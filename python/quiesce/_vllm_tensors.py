"""Views vLLM's attention tensors as arrays of pages, whatever their layout. Nothing is copied."""

from collections.abc import Iterable, Sequence

import torch


def page_arrays(layers: Iterable[torch.Tensor], page_count: int) -> list[torch.Tensor]:
    """Gives bytes with one page for each step along the first axis, and the rest in memory's order.

    A layer's first axis counts its kernel's blocks, of which a page may have several. Layers that
    share a tensor give one array.
    """
    arrays = {}
    for layer in layers:
        array = layer.view(torch.uint8).unflatten(0, (page_count, -1))
        inner_axes = sorted(range(1, array.dim()), key=array.stride, reverse=True)
        arrays[array.data_ptr()] = array.permute(0, *inner_axes)
    return list(arrays.values())


def memory_spans(arrays: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Gives flat views that cover the arrays. Arrays that interleave share one."""
    spans: list[torch.Tensor] = []
    for array in sorted(arrays, key=torch.Tensor.data_ptr):
        size = 1 + sum((array.size(axis) - 1) * array.stride(axis) for axis in range(array.dim()))
        if spans and (offset := array.data_ptr() - spans[-1].data_ptr()) < len(spans[-1]):
            spans[-1] = spans[-1].as_strided([max(len(spans[-1]), offset + size)], [1])
        else:
            spans.append(array.as_strided([size], [1]))
    return spans
