"""The methods, matrices and layouts of the tridiagonal tests."""

import numpy as np
import pytest

import overlapsolvers as ovs

from .reference import random_layout

methods = pytest.mark.parametrize("method", ["a2a", "shift", "reduced"])


def dense(lower, diag, upper, cyclic):
    n = len(diag)
    before, after = (np.roll(np.eye(n), step, 1) if cyclic else np.eye(n, k=step) for step in (-1, 1))
    return lower[:, None] * before + np.diag(diag) + upper[:, None] * after


def some_layout(rng, shape, runtime, periodic):
    if rng.random() < 0.5:
        return random_layout(rng, shape, runtime, periodic)
    procs = np.ones(len(shape), int)
    for factor in {4: (2, 2)}.get(runtime.size, (runtime.size,)):
        procs[rng.integers(len(shape))] *= factor
    return ovs.Layout(shape, procs=procs, periodic=periodic, runtime=runtime)
