"""Measures the block cache: puts and fetches in memory, fetches from disk, and its longest polls.

QUIESCE_MOONCAKE_DIR holds Mooncake's Python package. Verbs runs in the emulated guest.
"""

import argparse
from pathlib import Path

from . import cache_disk, cache_memory, cache_polls
from .cache_clients import Blocks
from .cache_mooncake import find_mooncake
from .command import Parser, local_host, number_up_to, run_main
from .host import GUEST_ADDRESS, ROOT, Host, run_in_guest
from .printing import print_headings

# Emulation is slow, and its figures say little of hardware.
GUEST_PAIRS = 2
ROWS = [
    *(one.row(action) for one in cache_memory.BLOCKS for action in cache_memory.actions_of(one)),
    *(cache_disk.row(blocks) for blocks in cache_disk.BLOCKS),
    *cache_polls.ROWS,
]


def parse_options() -> argparse.Namespace:
    parser = Parser("bench.cache", __doc__, pairs=6)
    parser.add_names("--rows", ROWS)
    add = parser.add_argument
    add("--without-mooncake", action="store_true")
    text = "on the disk to measure, with 2 GiB free (default: build/)"
    add("--disk-folder", type=Path, default=ROOT / "build", help=text)
    text = "in the node whose polls are timed (default: %(default)s)"
    add("--blocks", type=number_up_to(1 << 30), default=20_000_000, help=text)
    options = parser.parse_args()
    if options.blocks < cache_polls.MIN_BLOCKS:
        parser.error(f"argument --blocks: give at least {cache_polls.MIN_BLOCKS}")
    return options


def report_rates(host: Host, options: argparse.Namespace, rows: list[str]) -> None:
    in_memory: dict[Blocks, list[str]] = {}
    for blocks in cache_memory.BLOCKS:
        if actions := [one for one in cache_memory.actions_of(blocks) if blocks.row(one) in rows]:
            in_memory[blocks] = actions
    on_disk = [blocks for blocks in cache_disk.BLOCKS if cache_disk.row(blocks) in rows]
    has_rivals = any(cache_memory.has_rivals(*part) for part in in_memory.items())
    mooncake = find_mooncake() if has_rivals and not options.without_mooncake else None
    if (in_memory or on_disk) and not GUEST_ADDRESS:
        print_headings(
            'Puts and fetches of COUNTxSIZE blocks. "By N" is the blocks in each batch. '
            f"Pairs: {options.pairs}."
        )
    for blocks, actions in in_memory.items():
        cache_memory.report(host, blocks, actions, options.pairs, mooncake)
    for blocks in on_disk:
        cache_disk.report(host, blocks, options.pairs, options.disk_folder)


def main() -> None:
    options = parse_options()
    for_guest = [row for row in options.rows if row.startswith("rdma-") and not GUEST_ADDRESS]
    with local_host(options, needs_guest=bool(for_guest)) as host:
        report_rates(host, options, [row for row in options.rows if row not in for_guest])
        if for_guest:
            pairs = options.pairs if for_guest == options.rows else GUEST_PAIRS
            rows = f"--rows={','.join(for_guest)}"
            run_in_guest("bench.cache", rows, f"--pairs={pairs}", f"--quiesce={host.quiesce}")
        polls = [row for row in cache_polls.ROWS if row in options.rows]
        if polls:
            cache_polls.print_headings(options.blocks)
        for row in polls:
            cache_polls.report(host, row, options.blocks)


if __name__ == "__main__":
    run_main(main)
