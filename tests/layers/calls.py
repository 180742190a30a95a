"""The rule for which object file may call which, read from their symbols."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import layers

MOST_FILES_IN_CYCLE = 8

# For each source file, the files that define what it uses, each with one such symbol.
Graph = dict[Path, dict[Path, str]]


def symbols(object_file: Path, which: str) -> list[str]:
    command = ["nm", "--extern-only", "--format=just-symbols", which, str(object_file)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()


def read_graph(objects: dict[Path, Path]) -> Graph:
    """Takes the object file of each source file."""
    homes = {
        name: source for source in objects for name in symbols(objects[source], "--defined-only")
    }
    graph: Graph = {source: {} for source in objects}
    for source, object_file in objects.items():
        for name in symbols(object_file, "--undefined-only"):
            callee = homes.get(name)
            # A private symbol says more about a call than a public one.
            if callee and (callee not in graph[source] or not name.startswith("qs_")):
                graph[source][callee] = name
    return graph


def may_call(caller: Path, callee: Path, name: str) -> bool:
    layer = layers.layer_of(caller)
    if layer in layers.SERVICES and (
        name.startswith("qs_") or callee == layers.THREAD_POOL.with_suffix(".c")
    ):
        return True
    return layer is not None and layers.layer_of(callee) in layers.allowed_layers(layer)


def reachable(graph: Graph, start: Path) -> set[Path]:
    found, frontier = set(), {start}
    while frontier:
        frontier = {callee for caller in frontier for callee in graph[caller]} - found
        found |= frontier
    return found


def cycles(graph: Graph) -> set[frozenset[Path]]:
    """Gives each largest set of files that can all reach each other."""
    reach = {source: reachable(graph, source) for source in graph}
    found = {frozenset(far for far in reach[source] if source in reach[far]) for source in graph}
    return found - {frozenset()}


def violations(graph: Graph) -> Iterator[str]:
    for caller, callees in sorted(graph.items()):
        for callee, name in sorted(callees.items()):
            if not may_call(caller, callee, name):
                yield f"{caller} may not use {name} of {callee}"
    for cycle in cycles(graph):
        names = " ".join(sorted(map(str, cycle)))
        if len({source.parent for source in cycle}) > 1:
            yield f"a cycle spans folders: {names}"
        if len(cycle) > MOST_FILES_IN_CYCLE:
            yield f"a cycle has {len(cycle)} files: {names}"
