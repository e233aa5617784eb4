"""Finding the connected parts of a graph, by union-find.

``parents`` starts as ``arange(n)``. Following it from any node leads to the *root* of the node's part, which is the
part's lowest node. So a node's parent is never above it.
"""

from __future__ import annotations

import numpy as np

from ..jit.compiling import inline, kernel


@inline
def _root(parents: np.ndarray, node: int) -> int:
    """A node's root. The path there is halved on the way, so that the next search is shorter."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@inline
def _join(parents: np.ndarray, a: int, b: int) -> None:
    if parents[a] != parents[b]:
        root_a, root_b = _root(parents, a), _root(parents, b)
        parents[max(root_a, root_b)] = min(root_a, root_b)


@kernel
def join_pairs(parents: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Join each node ``first[n]`` to ``second[n]``."""
    for n in range(len(first)):
        _join(parents, first[n], second[n])


@kernel
def join_strided(parents: np.ndarray, joined: np.ndarray, stride: int) -> None:
    """Join each node i for which ``joined[i]`` is true to the node ``i + stride``."""
    for i in range(len(joined)):
        if joined[i]:
            _join(parents, i, i + stride)


@kernel
def join_rows(parents: np.ndarray, starts: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """Join each compressed row to the columns in which it is not zero, unless they lie beyond the last node."""
    for i in range(len(parents)):
        for n in range(starts[i], starts[i + 1]):
            if columns[n] < len(parents) and values[n] != 0:
                _join(parents, i, int(np.int64(columns[n])))


@kernel
def flatten(parents: np.ndarray) -> None:
    """Make each node's parent its root."""
    for i in range(len(parents)):
        parents[i] = parents[parents[i]]
