"""Finding cycles in linear time and without recursion."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

Vertex = TypeVar("Vertex", bound=Hashable)

SHOWN = 8


def find_cycles(graph: Mapping[Vertex, Iterable[Vertex]]) -> Iterator[tuple[list[Vertex], int]]:
    """For each edge that closes a cycle: the cycle's first few vertices, starting with that edge, and its length.

    Unlike `graphlib`, this goes on after the first.
    """
    done: set[Vertex] = set()
    for start in graph:
        if start in done:
            continue
        path, positions, edges = [start], {start: 0}, [iter(graph[start])]
        while path:
            for target in edges[-1]:
                if (position := positions.get(target)) is not None:
                    yield [path[-1], *path[position : min(position + SHOWN - 1, len(path) - 1)]], len(path) - position
                elif target in graph and target not in done:
                    positions[target] = len(path)
                    path.append(target)
                    edges.append(iter(graph[target]))
                    break
            else:
                edges.pop()
                done.add(path[-1])
                del positions[path.pop()]
