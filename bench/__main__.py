"""Holds Quiesce to its goals against UCX and bare mechanisms, in short alternating runs.

QUIESCE_UCX_DIR holds bin/ucx_perftest. The rdma rows run in the emulated guest, in one boot.
"""

from .command import Parser, local_host, run_main
from .compare import compare
from .host import GUEST_ADDRESS, run_in_guest
from .printing import print_headings, print_result
from .rows import ROWS
from .ucx import require_perftest

MAX_GUEST_PAIRS = 9


def main() -> None:
    parser = Parser("bench", __doc__, pairs=31)
    parser.add_names("--rows", [row.name for row in ROWS])
    options = parser.parse_args()
    require_perftest()
    guest_pairs = min(options.pairs, MAX_GUEST_PAIRS)
    rows = [row for row in ROWS if row.name in options.rows]
    for_guest = [row.name for row in rows if row.workload.transport == "rdma" and not GUEST_ADDRESS]
    with local_host(options, needs_guest=bool(for_guest)) as host:
        if not GUEST_ADDRESS:
            print_headings(
                f"Pairs of runs: {options.pairs}, and {guest_pairs} in the guest. A run gives its "
                "mean.\nEach figure is the median of those, or of the pairs' ratios."
            )
        for row in rows:
            if row.name not in for_guest:
                print_result(row.name, row.metric, compare(host, row, options.pairs), row.goal)
                host.release()
    if for_guest:
        chosen = f"--rows={','.join(for_guest)}"
        run_in_guest("bench", chosen, f"--pairs={guest_pairs}", f"--quiesce={host.quiesce}")


if __name__ == "__main__":
    run_main(main)
