"""The passes between the FFTs of a plane, which take its modes to the padded grid, and its products back.

The transform along y comes first, on the kx that are not padding. Along x, two neighbouring lines of real numbers are
the parts of one complex line, and a few such lines are transformed and multiplied while they are in cache.

The modes sit in the middle of their padded line, and not at its ends. That flips the sign of every other point in y,
which a product loses, and `multiply` puts back.

The convective term is in divergence form, with five products. The sixth, q ~ w w at a cell's centre, is taken from the
diagonal of the stress, where it is a gradient and so becomes a part of the pressure (Basdevant 1983)::

    centres:  u u - q,   v v - q,   u v          faces:  w mean(u),   w mean(v)

    q = w0 w1 / 2 + (1/2 - gap0 / 4 dz) w0^2 + (1/2 - gap1 / 4 dz) w1^2,   from the cell's two faces

On even cells q is mean(w)^2. On stretched ones these weights are what makes the term conserve energy exactly.
"""

from __future__ import annotations

import numpy as np

from ...jit.compiling import kernel
from ...jit.intrinsics import row
from ...jit.simd import LANES, absolute, fma, largest, load, maximum, pair, prefetch, reals, store


@kernel
def pad(velocity: np.ndarray, first: int, count: int, padded: np.ndarray, offset: int) -> None:
    """Put the modes of some planes among zeros."""
    for n in range(count):
        for c in range(3):
            for i in range(velocity.shape[2]):
                source, target = reals(row(velocity, (first + n, c, i, 0))), reals(row(padded, (n, c, i, offset)))
                for j in range(0, 2 * velocity.shape[3], LANES):
                    store(target, j, load(source, j), LANES)


@kernel
def pair_up(columns: np.ndarray, y: int, lines: np.ndarray, length: int) -> None:
    """``a + i b`` for all kx, from the half spectra a and b of each pair of lines from ``y`` on."""
    for n in range(len(lines)):
        for c in range(3):
            for i in range(columns.shape[2]):
                source = reals(row(columns, (n, c, i, y)))
                for m in range(lines.shape[2]):
                    prefetch(source, 4 * m + 8 * columns.shape[3])
                    ar, ai, br, bi = source[4 * m], source[4 * m + 1], source[4 * m + 2], source[4 * m + 3]
                    line = row(lines, (n, c, m, 0))
                    line[i], line[length - i] = complex(ar - bi, ai + br), complex(ar + bi, br - ai)
            for m in range(lines.shape[2]):
                lines[n, c, m, 0] = complex(columns[n, c, 0, y + 2 * m].real, columns[n, c, 0, y + 2 * m + 1].real)


@kernel
def part(lines: np.ndarray, length: int, columns: np.ndarray, y: int) -> None:
    """The reverse of `pair_up`, times two."""
    for n in range(len(lines)):
        for c in range(5):
            for i in range(columns.shape[2]):
                target, mirror = row(columns, (n, c, i, y)), length - i if i else 0
                for m in range(lines.shape[2]):
                    prefetch(target, 2 * m + 4 * columns.shape[3])
                    line = row(lines, (n, c, m, 0))
                    p, q = line[i], line[mirror]
                    target[2 * m] = complex(p.real + q.real, p.imag - q.imag)
                    target[2 * m + 1] = complex(p.imag + q.imag, q.real - p.real)


@kernel
def multiply(
    space: np.ndarray,
    below: np.ndarray,
    products: np.ndarray,
    metric: np.ndarray,
    first: int,
    count: int,
    scale: float,
    fastest: tuple[float, float],
    extremes: np.ndarray,
) -> None:
    """The products of the cells below some planes, from plane ``first`` on. ``below`` keeps the last of them.

    ``extremes`` is raised to the largest speed, and to the fastest turning of a mode.
    """
    size = space.shape[2] * space.shape[3] * 2
    signed, half, speed, rate = pair(scale, -scale), load(0.5, 0), load(extremes[0], 0), load(extremes[1], 0)
    kx, ky, low = load(fastest[0], 0), load(fastest[1], 0), reals(row(below, (0, 0, 0)))
    for n in range(count):
        cell = metric[max(first + n - 1, 0)]
        high, out = reals(row(space, (n, 0, 0, 0))), reals(row(products, (n, 0, 0, 0)))
        low_weight, high_weight = load(cell.low_weight, 0), load(cell.high_weight, 0)
        per_height = load(metric[first + n].per_height, 0)
        for i in range(0, size, LANES):
            u, v, w = load(low, i), load(low, i + size), load(low, i + 2 * size)
            u1, v1, w1 = load(high, i), load(high, i + size), load(high, i + 2 * size)
            q = fma(fma(half, w1, low_weight * w), w, high_weight * w1 * w1)
            store(out, i, (u * u - q) * signed, LANES)
            store(out, i + size, (v * v - q) * signed, LANES)
            store(out, i + 2 * size, u * v * signed, LANES)
            store(out, i + 3 * size, (u + u1) * (w1 * half * signed), LANES)
            store(out, i + 4 * size, (v + v1) * (w1 * half * signed), LANES)
            store(low, i, u1, LANES)
            store(low, i + size, v1, LANES)
            store(low, i + 2 * size, w1, LANES)
            u, v, w = absolute(u1), absolute(v1), absolute(w1)
            speed = maximum(u + v + w, speed)
            rate = maximum(fma(u, kx, fma(v, ky, w * per_height)), rate)
    extremes[0], extremes[1] = largest(speed), largest(rate)
