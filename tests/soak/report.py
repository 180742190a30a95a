"""Prints what a run came to, and finds what is wrong with it."""

from statistics import median_high

from .cluster import Cluster
from .members import Member

LEAST_SAMPLES = 3


def print_row(label: str, *cells: object) -> None:
    print(f"{label:<28}" + "".join(f"{cell!s:>15}" for cell in cells))


def print_totals(cluster: Cluster) -> None:
    columns = {name: member.totals for name, member in cluster.members.items() if member.totals}
    columns["ended"] = cluster.killed_totals
    print_row("Totals", *columns)
    for key in dict.fromkeys(key for totals in columns.values() for key in totals):
        print_row(key, *(totals.get(key, "-") for totals in columns.values()))
    print()
    print_row("Faults", "injected")
    for name in cluster.faults:
        print_row(name, cluster.injected[name])


def find_growth(member: Member, slacks: dict[str, int]) -> list[str]:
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
    for figure, slack in slacks.items():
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
    problems = [f"'{name}' never happened; raise --duration" for name in cluster.unreached()]
    for name in cluster.long_lived:
        problems += find_growth(cluster.members[name], cluster.slacks)
    return problems
