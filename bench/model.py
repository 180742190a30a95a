"""Reports the share of a 400 Gb/s line that verbs fill, in the simulator's model of a NIC.

The model is deterministic, so each figure is one run. bench/model.c has its costs.
"""

from pathlib import Path

from .command import Parser, local_host, run_main
from .host import output_of
from .printing import print_line

LINE_GBPS = 400
NICS = 4
NICS_GOAL = 3.6
DEVICES = ("mlx5", "mlx5-no-windows", "bnxt_re", "irdma", "erdma")
# Each case's goal for one NIC, and whether it can use several.
CASES = {
    "messages-1M": (0.9, True),
    "messages-1M-public": (0.9, True),
    "blocks": (0.9, True),
    "messages-8K": (0.5, False),
}
LINE = "{:<16} {:<19} {:>7} {:<12} {:>13} {:>10} {}"


def verdict(figure: float, goal: float) -> str:
    return f"{goal}, {'holds' if figure >= goal else 'MISSED'}"


def measure(program: Path, device: str, case: str, nics: int) -> tuple[float, str]:
    """Gives the rate in Gb/s, and the registrations for each transfer."""
    rate, registrations = output_of([program, device, case, nics]).split()
    return float(rate), registrations


def report(program: Path, device: str, case: str) -> None:
    goal, spreads = CASES[case]
    rate, registrations = measure(program, device, case, 1)
    share = rate / LINE_GBPS
    cells = ["", ""]
    if spreads:
        gain = measure(program, device, case, NICS)[0] / rate
        cells = [f"{gain:.2f}", verdict(gain, NICS_GOAL)]
    print_line(LINE, device, case, f"{share:.2f}", verdict(share, goal), registrations, *cells)


def main() -> None:
    parser = Parser("bench.model", __doc__, pairs=1)
    parser.add_names("--devices", list(DEVICES))
    parser.add_names("--cases", list(CASES))
    options = parser.parse_args()
    with local_host(options) as host:
        print("\nA model's figures, with default options. No hardware has been measured.\n")
        print_line(LINE, "Device", "Case", "Of line", "Goal", "Registrations", "Four NICs", "Goal")
        for device in options.devices:
            for case in options.cases:
                report(host.quiesce.with_name("quiesce-model"), device, case)


if __name__ == "__main__":
    run_main(main)
