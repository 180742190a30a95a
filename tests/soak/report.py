"""Prints what a run came to, and finds what is wrong with it."""

from statistics import median_high

from .cluster import Cluster
from .members import Member

# Figures swing as connections come and go. So growth is when the last third's median passes the
# first third's peak by more than this.
SLACK = {"resident KiB": 4096, "private KiB": 2048, "descriptors": 2}
LEAST_SAMPLES = 3
LONG_LIVED = ("server", "steady client")


def print_row(label: str, *cells: object) -> None:
    print(f"{label:<28}" + "".join(f"{cell!s:>15}" for cell in cells))


def print_totals(cluster: Cluster) -> None:
    columns = {name: member.totals for name, member in cluster.members.items()}
    columns["killed clients"] = cluster.killed_totals
    print_row("Totals", *columns)
    for key in max(columns.values(), key=len):
        print_row(key, *(totals.get(key, "-") for totals in columns.values()))
    print()
    print_row("Faults", "injected")
    for name, count in cluster.injected.items():
        print_row(name, count)


def find_growth(member: Member) -> list[str]:
    """Compares the first and last thirds of the process's own life."""
    third = len(member.samples) // 3
    if third < LEAST_SAMPLES:
        return [f"the {member.name} lived too briefly to measure; raise --duration"]
    problems = []
    life_s = member.samples[-1].time_s - member.samples[0].time_s
    print()
    print_row(
        f"{member.name}, {life_s:.0f} s", "first median", "first peak", "last median", "last peak"
    )
    for figure, slack in SLACK.items():
        values = [sample.figures[figure] for sample in member.samples]
        first, last = values[:third], values[-third:]
        print_row(figure, median_high(first), max(first), median_high(last), max(last))
        if median_high(last) > max(first) + slack:
            problems.append(
                f"the {member.name} grew from {max(first)} to {median_high(last)} {figure}"
            )
    return problems


def find_problems(cluster: Cluster) -> list[str]:
    """For a run that reached its end. Findings and stalls end one early."""
    problems = [
        f"'{name}' never happened; raise --duration"
        for name, count in cluster.injected.items()
        if not count
    ]
    for name in LONG_LIVED:
        problems += find_growth(cluster.members[name])
    return problems
