"""Real lines in pairs, to points and back, in single precision: steps 1c and 1e of the channel flow's products.

``flows/channel/transform_kernels.py`` numbers those steps, and does them through FFTW where these do not apply.

FFTW takes one line at a time, in vectors that are half as wide as ours at best. Here a full vector holds one complex
number of each of eight lines, so a block is 16 neighbouring y, and is indexed ``[plane, field, x, line]``. Line m has
the block's y number m as its real part a, and number m + 8 as its imaginary part b.

The transforms are those of ``butterflies.py``, with ``w = exp(2 pi i / L)`` on the way to the points, but are in place.
That leaves the points in digit-reversed order. A product does not mind, so they are never sorted: the way back undoes
the sweeps one by one, from the last.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.pairs import full_pair, reals, swap_pairs
from ..jit.simd import fma, full, load_full, store
from .dft_kernels import dft3, dft4, dft5

PAIRS = 8
"""The complex lines of a block."""
_LANES = 2 * PAIRS


class Tables(NamedTuple):
    """For one length, and one direction."""

    radices: np.ndarray
    roots: np.ndarray
    """Row n has ``c + i s = exp(2 pi i n / length)``, or on the way back its conjugate, as (c, c, -s, s)."""
    signs: np.ndarray
    """For each lane, (-1)^y. The columns have the sign of every odd y flipped, and `multiply` expects that of every
    imaginary part. So a is multiplied by these, and b by their negatives."""


def tables_for(length: int, *, back: bool) -> Tables:
    """The tables for a length with no prime factor over five."""
    radices, left = [], length
    for radix in (4, 2, 3, 5):
        while left % radix == 0:
            radices.append(radix)
            left //= radix
    roots = np.exp((-2j if back else 2j) * np.pi * np.arange(length) / length)
    rows = np.column_stack([roots.real, roots.real, -roots.imag, roots.imag])
    signs = np.repeat((-1) ** np.arange(PAIRS), 2)
    return Tables(np.array(radices, int), rows.astype(np.float32), signs.astype(np.float32))


@inline
def _twiddled(z: Any, roots: Any, n: int) -> Any:
    """z times the n-th root."""
    return fma(z, full(roots[4 * n], roots), swap_pairs(z) * full_pair(roots[4 * n + 2], roots[4 * n + 3], roots))


@inline
def _get(place: Any, k: int) -> Any:
    """Input k of a butterfly. On the way back, the twiddle factors come first."""
    x, step, roots, n, before, _ = place
    z = load_full(x, k * step)
    return _twiddled(z, roots, k * n) if before and k else z


@inline
def _put(place: Any, k: int, z: Any) -> None:
    """Store output k of a butterfly."""
    x, step, roots, n, _, after = place
    store(x, k * step, _twiddled(z, roots, k * n) if after and k else z, _LANES)


@inline
def _butterfly(radix: int, place: Any, turn: Any) -> None:
    """The DFT of ``radix`` vectors."""
    a0, a1 = _get(place, 0), _get(place, 1)
    if radix == 4:
        y0, y1, y2, y3 = dft4(a0, a1, _get(place, 2), _get(place, 3), turn)
        _put(place, 0, y0)
        _put(place, 1, y1)
        _put(place, 2, y2)
        _put(place, 3, y3)
    elif radix == 3:
        y0, y1, y2 = dft3(a0, a1, _get(place, 2), turn)
        _put(place, 0, y0)
        _put(place, 1, y1)
        _put(place, 2, y2)
    elif radix == 5:
        y0, y1, y2, y3, y4 = dft5(a0, a1, _get(place, 2), _get(place, 3), _get(place, 4), turn)
        _put(place, 0, y0)
        _put(place, 1, y1)
        _put(place, 2, y2)
        _put(place, 3, y3)
        _put(place, 4, y4)
    else:
        _put(place, 0, a0 + a1)
        _put(place, 1, a0 - a1)


@inline
def _sweep(radix: int, lines: Any, length: int, roots: np.ndarray, back: bool) -> None:
    """All the butterflies between the transforms of this ``length`` and ``radix`` times as many shorter ones."""
    part, blocks, table = length // radix, len(roots) // length, row(roots, (0, 0))
    sign = -1.0 if back else 1.0
    turn = full_pair(-sign, sign, lines), full_pair(sign, -sign, lines)
    for block in range(blocks):
        first = row(lines, block * length * _LANES)
        _butterfly(radix, (first, part * _LANES, table, 0, False, False), turn)  # its twiddle factors are one
        for p in range(1, part):
            _butterfly(radix, (row(first, p * _LANES), part * _LANES, table, p * blocks, back, not back), turn)


@inline
def _any_sweep(radix: int, lines: Any, length: int, roots: np.ndarray, back: bool) -> None:
    """`_sweep`, with the radix as a constant, so that each has a loop of its own."""
    if radix == 4:
        _sweep(4, lines, length, roots, back)
    elif radix == 3:
        _sweep(3, lines, length, roots, back)
    elif radix == 5:
        _sweep(5, lines, length, roots, back)
    else:
        _sweep(2, lines, length, roots, back)


@kernel
def join_and_transform(columns: np.ndarray, y: int, points: np.ndarray, count: int, tables: Tables) -> None:
    """Step 1c for ``count`` planes: `join_pairs`, and the transform to points."""
    kx_count, nx = columns.shape[2], points.shape[2]
    conjugate, real_part = full_pair(1.0, -1.0, points), full_pair(1.0, 0.0, points)
    signs = load_full(row(tables.signs, 0), 0)
    for n in range(count):
        for c in range(points.shape[1]):
            lines = reals(row(points, (n, c, 0, 0)))
            for i in range(kx_count):
                source = reals(row(columns, (n, c, i, y)))
                a, minus_b = signs * load_full(source, 0), signs * load_full(source, _LANES)
                if i:
                    minus_i_b = swap_pairs(minus_b * conjugate)
                    store(lines, i * _LANES, a - minus_i_b, _LANES)
                    store(lines, (nx - i) * _LANES, (a + minus_i_b) * conjugate, _LANES)
                else:  # a and b are real
                    store(lines, 0, a * real_part - swap_pairs(minus_b * real_part), _LANES)
            for i in range(kx_count, nx - kx_count + 1):
                store(lines, i * _LANES, full(0.0, points), _LANES)

            length = nx
            for sweep in range(len(tables.radices)):
                _any_sweep(tables.radices[sweep], lines, length, tables.roots, False)
                length //= tables.radices[sweep]


@kernel
def transform_and_split(products: np.ndarray, columns: np.ndarray, y: int, count: int, tables: Tables) -> None:
    """Step 1e for ``count`` planes: the transform to modes, and `split_pairs`."""
    kx_count, nx = columns.shape[2], products.shape[2]
    conjugate = full_pair(1.0, -1.0, products)
    signs = load_full(row(tables.signs, 0), 0)
    for n in range(count):
        for c in range(products.shape[1]):
            lines = reals(row(products, (n, c, 0, 0)))
            length = 1
            for sweep in range(len(tables.radices) - 1, -1, -1):
                length *= tables.radices[sweep]
                _any_sweep(tables.radices[sweep], lines, length, tables.roots, True)

            for i in range(kx_count):
                p = load_full(lines, i * _LANES)
                conjugate_q = load_full(lines, (nx - i if i else 0) * _LANES) * conjugate
                target = reals(row(columns, (n, c, i, y)))
                store(target, 0, signs * (p + conjugate_q), _LANES)
                store(target, _LANES, (signs * conjugate) * swap_pairs(conjugate_q - p), _LANES)
