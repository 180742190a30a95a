"""What the model runner calls in `torch.ops._C`, for greedy sampling with no draft tokens.

The runner has a row of state for each request. `rows` gives the row of each request in the batch,
and `starts` where its tokens begin among the batch's.
"""

import torch


def _spans(rows, starts):
    """Gives each request's place in the batch, its row, and its slice of the batch's tokens."""
    bounds = starts.tolist()
    for place, row in enumerate(rows.tolist()):
        yield place, row, slice(bounds[place], bounds[place + 1])


def init_cpu_memory_env(nodes):
    """Binds memory to NUMA nodes, which the tests can do without."""


def gather_block_table_cpu(table, output, rows, block_counts, padded_count):
    for place, row in enumerate(rows.tolist()):
        output[place, : block_counts[row]] = table[row, : block_counts[row]]


def compute_slot_mapping_cpu(table, slots, rows, starts, positions, block_size, enabled, padding):
    slots.fill_(padding)
    for _, row, span in _spans(rows, starts) if enabled else ():
        blocks = table[row, positions[span] // block_size]
        slots[span] = blocks * block_size + positions[span] % block_size


def prepare_prefill_inputs_cpu(inputs, _, rows, starts, tokens, prefill_lengths, computed):
    for _, row, span in _spans(rows, starts):
        if computed[row] < prefill_lengths[row]:
            inputs[span] = tokens[row, computed[row] :][: span.stop - span.start]


def prepare_pos_seq_lens_cpu(rows, starts, computed, positions, lengths):
    lengths.zero_()
    for place, row, span in _spans(rows, starts):
        lengths[place] = computed[row] + span.stop - span.start
        positions[span] = torch.arange(computed[row], lengths[place])


def combine_sampled_and_draft_tokens_cpu(inputs, rows, last, starts, lengths, prefill_lengths, *_):
    for place, row, span in _spans(rows, starts):
        if lengths[place] > prefill_lengths[row]:
            inputs[span.stop - 1] = last[row, 0]
    return starts[1 : len(rows) + 1].long() - 1


def gumbel_sample_cpu(logits, rows, temperatures, *_):
    assert not temperatures[rows].any(), "this platform samples only with temperature 0"
    return logits.argmax(dim=-1)


def post_update_cpu(rows, computed, last, _, sampled, counts, rejected, starts, tokens, totals):
    for place, row in enumerate(rows.tolist()):
        if row < 0:
            continue
        if counts[place]:
            last[row] = tokens[row, totals[row]] = sampled[place, 0]
            totals[row] += 1
        if starts is not None:
            computed[row] += starts[place + 1] - starts[place]
        computed[row] -= rejected[place]


def gelu_new(output, inputs):
    output.copy_(torch.nn.functional.gelu(inputs, approximate="tanh"))


def install():
    for name, kernel in globals().items():
        if name.endswith("_cpu") or name in ("init_cpu_memory_env", "gelu_new"):
            setattr(torch.ops._C, name, kernel)
