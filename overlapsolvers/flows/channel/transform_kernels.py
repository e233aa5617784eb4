"""The products of the convective term, free of aliasing: step 1 of ``stepping.py``. `Products.tasks` runs these:

1a. Pad a plane's modes with zeros, to 3/2 as many in ky.
1b. Transform to points along y. Only the kx that are not padding need it.
1c. Join the lines of two neighbouring y into one complex line, padded in kx, and transform it to points along x. Its
    real and imaginary parts are then the two real lines, for the price of one FFT.
1d. Multiply.
1e. Transform the products to modes along x, and split each line into its two again.
1f. Transform to modes along y.

Steps 1c to 1e take a *block* of a few y at a time, and the others a *band* of a few kx. So each step finds in cache
what the one before has left, and only the lines between steps 1b and 1c, and 1e and 1f, are kept for a whole plane.
In single precision, ``fft/paired_kernels.py`` does steps 1c and 1e wherever the padded y are a multiple of 16.

The modes sit in the middle of their padded line, and not at its ends, so they are contiguous. That flips the sign of
every other point in y. A product of two fields loses the sign, and `multiply` puts it back.

The convective term is in divergence form, with five products. The sixth, q ~ w w at a cell's centre, is taken from the
diagonal of the stress, where it is a gradient and so becomes a part of the pressure (Basdevant 1983)::

    centres:  u u - q,   v v - q,   u v          faces:  w mean(u),   w mean(v)

    q = w0 w1 / 2 + (1/2 - gap0 / 4 dz) w0^2 + (1/2 - gap1 / 4 dz) w1^2,   from the cell's two faces

On even cells q is mean(w)^2. On stretched ones these weights are what makes the term conserve energy exactly.

A scalar s adds three products: ``u s`` and ``v s`` at the centres, and ``w mean(s)`` on the faces. These conserve its
mean and its variance.

Where ``profiles.py`` holds a plane's means apart, the points lack them, and a table ``means[plane, field]`` has them.
The product of two means is then left out: it is the same all over the plane, so it has no derivative along x or y, but
its round-off would reach every mode. With U and V for the means, ``u v`` becomes ``u (V + v) + U v``.

In the kernels, n counts the planes of a stack, c the fields, i the kx, and m the pairs of lines of a block.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...jit.compiling import inline, kernel
from ...jit.intrinsics import FLUSH_SUBNORMALS, row, swap_subnormal_mode
from ...jit.pairs import full_pair, load_columns, reals, reverse_pairs, store_columns, swap_pairs
from ...jit.simd import absolute, fma, full, full_lanes, largest, load_full, maximum, prefetch, store

SPEED, SCALAR, STRATIFICATION, RATES = range(4)
"""The entries of a thread's ``extremes``. From `RATES` on there is one for each plane, ghosts included."""


@kernel
def flush_subnormals(mode: np.ndarray) -> None:
    """Have this thread take subnormal numbers for zero, until `restore_subnormals`. ``mode[0]`` keeps how it was.

    In single precision they begin at 1e-38, which the products of decaying modes soon reach, and they are slow.
    """
    mode[0] = swap_subnormal_mode(FLUSH_SUBNORMALS)


@kernel
def restore_subnormals(mode: np.ndarray) -> None:
    """Undo `flush_subnormals`."""
    swap_subnormal_mode(mode[0])


@kernel
def pad(fields: np.ndarray, first: int, count: int, band: tuple[int, int], padded: np.ndarray, offset: int) -> None:
    """Step 1a: copy a band of ``count`` planes, from ``first`` on, to ``offset`` in the zero lines of ``padded``."""
    lanes = full_lanes(fields)
    for n in range(count):
        for c in range(len(fields)):
            for i in range(band[0], band[1]):
                source = reals(row(fields, (c, first + n, i, 0)))
                target = reals(row(padded, (n, c, i - band[0], offset)))
                for j in range(0, 2 * fields.shape[3], lanes):
                    store(target, j, load_full(source, j), lanes)


@inline
def _prefetch_next_kx(columns: Any, m: int, pitch: int) -> None:
    """Ask for pair m in the next vector's kx. Several pairs share a cache line, so each asks for two of the kx."""
    lanes = full_lanes(columns)
    kx = lanes // 2 + 2 * (m & (lanes // 4 - 1))
    prefetch(columns, 4 * m + kx * pitch)
    prefetch(columns, 4 * m + (kx + 1) * pitch)


@kernel
def join_pairs(columns: np.ndarray, y: int, lines: np.ndarray, length: int) -> None:
    """Step 1c: make one complex line of the half spectra a and b of each pair of real lines, from ``y`` on.

    ``line[kx] = a + i b``,  and as both are spectra of real numbers,  ``line[length - kx] = conj(a) + i conj(b)``

    For kx = 0 the second lands in the spare room after the line, which saves a branch.
    """
    kx_count = columns.shape[2]
    pitch = 2 * columns.shape[3]  # the real numbers from one kx to the next
    lanes = full_lanes(lines)
    at_a_time = lanes // 2
    conjugate = full_pair(1.0, -1.0, lines)
    for n in range(len(lines)):
        for c in range(lines.shape[1]):
            if kx_count >= at_a_time:
                for start in range(0, kx_count, at_a_time):
                    i = min(start, kx_count - at_a_time)  # the last vector may overlap the one before
                    source = reals(row(columns, (n, c, i, y)))
                    for m in range(lines.shape[2]):
                        _prefetch_next_kx(source, m, pitch)
                        a, b = load_columns(source, 4 * m, pitch)
                        i_b = swap_pairs(b * conjugate)
                        line = reals(row(lines, (n, c, m, 0)))
                        store(line, 2 * i, a + i_b, lanes)
                        store(line, 2 * (length - i - at_a_time + 1), reverse_pairs((a - i_b) * conjugate), lanes)
            else:  # too few to fill a vector
                for i in range(kx_count):
                    for m in range(lines.shape[2]):
                        one_a, one_i_b = columns[n, c, i, y + 2 * m], 1j * columns[n, c, i, y + 2 * m + 1]
                        lines[n, c, m, i] = one_a + one_i_b
                        lines[n, c, m, length - i] = (one_a - one_i_b).conjugate()
            for m in range(lines.shape[2]):  # at kx = 0, a and b are real
                lines[n, c, m, 0] = complex(columns[n, c, 0, y + 2 * m].real, columns[n, c, 0, y + 2 * m + 1].real)


@kernel
def split_pairs(lines: np.ndarray, length: int, columns: np.ndarray, y: int) -> None:
    """Step 1e: from each complex line, recover twice the half spectra a and b of its two real lines.

    With ``p = line[kx]`` and ``q = line[length - kx]``:  ``2 a = p + conj(q)``,  and  ``2 b = -i (p - conj(q))``
    """
    kx_count = columns.shape[2]
    pitch = 2 * columns.shape[3]
    at_a_time = full_lanes(lines) // 2
    conjugate = full_pair(1.0, -1.0, lines)
    for n in range(len(lines)):
        for c in range(lines.shape[1]):
            for m in range(lines.shape[2]):  # kx = 0 is its own mirror image, and there is room after the line
                lines[n, c, m, length] = lines[n, c, m, 0]
            if kx_count >= at_a_time:
                for start in range(0, kx_count, at_a_time):
                    i = min(start, kx_count - at_a_time)
                    target = reals(row(columns, (n, c, i, y)))
                    for m in range(lines.shape[2]):
                        _prefetch_next_kx(target, m, pitch)
                        line = reals(row(lines, (n, c, m, 0)))
                        p = load_full(line, 2 * i)
                        conjugate_q = reverse_pairs(load_full(line, 2 * (length - i - at_a_time + 1))) * conjugate
                        store_columns(target, 4 * m, pitch, p + conjugate_q, swap_pairs(p - conjugate_q) * conjugate)
            else:
                for i in range(kx_count):
                    for m in range(lines.shape[2]):
                        one_p, one_conjugate_q = lines[n, c, m, i], lines[n, c, m, length - i].conjugate()
                        columns[n, c, i, y + 2 * m] = one_p + one_conjugate_q
                        columns[n, c, i, y + 2 * m + 1] = -1j * (one_p - one_conjugate_q)


@inline
def _at_points(mean: float, points: np.ndarray) -> Any:
    """A plane's mean as the points would hold it: the imaginary parts are the odd y, whose sign is flipped."""
    return full_pair(mean, -mean, points)


@inline
def _from_level(means: np.ndarray, levels: np.ndarray, metric: np.ndarray, k: int, c: int) -> float:
    """What the points of a field in plane k lack, if it is counted from its level. No scalar is beyond a wall."""
    return means[k, c] - levels[c] if c < 3 or metric[k].height else 0.0


@kernel
def mirror_at_walls(
    points: np.ndarray,
    below: np.ndarray,
    length: int,
    metric: np.ndarray,
    means: np.ndarray,
    levels: np.ndarray,
    at_walls: np.ndarray,
    side: int,
    face: int,
    first: int,
    count: int,
) -> None:
    """Before step 1d: give the ghost beyond a wall such points that its mean with the cell is what w carries there.

    The wall is the lower ``face`` of that plane. Fluid that enters carries the wall's value, and so does fluid that
    leaves, as long as the cell resolves the layer in which a field adjusts to the wall. Past that, the wall's value
    would make the cell's grow without bound. So with ``out`` for the speed of leaving (Spalding's hybrid scheme)::

        carried = wall + max(1 - conductance / out, 0) (cell - wall),          ghost = 2 carried - cell
    """
    n = face - first
    if not 0 <= n < count:
        return
    lanes = full_lanes(points)
    stride = points.shape[2] * points.shape[3] * 2
    low = reals(row(points, (n - 1, 0, 0, 0))) if n else reals(row(below, (0, 0, 0)))
    high = reals(row(points, (n, 0, 0, 0)))
    ghosts, cells = (high, low) if side else (low, high)
    outwards = _at_points(2.0 * side - 1.0, points)
    zero, tiny = full(0.0, points), full(1e-30, points)
    for c in range(points.shape[1]):
        if c == 2:
            continue
        rule = at_walls[side, c]
        ghost_mean = _at_points(_from_level(means, levels, metric, face - 1 + side, c), points)
        cell_mean = _at_points(_from_level(means, levels, metric, face - side, c), points)
        value = _at_points(rule.value - (1 - rule.of_cell) * levels[c], points)
        of_cell, conductance = full(rule.of_cell, points), full(rule.conductance, points)
        for line in range(0, stride, 2 * points.shape[3]):
            end = line + 2 * length  # the room after a line must stay zero
            for i in range(line, end, lanes):
                cell = cell_mean + load_full(cells, i + c * stride)
                wall = fma(of_cell, cell, ghost_mean + load_full(ghosts, i + c * stride) + value)
                out = outwards * load_full(high, i + 2 * stride)
                carried = fma(maximum(out - conductance, zero) / maximum(out, tiny), cell - wall, wall)
                store(ghosts, i + c * stride, carried + (carried - cell) - ghost_mean, end - i)


@kernel
def multiply(
    points: np.ndarray,
    below: np.ndarray,
    products: np.ndarray,
    metric: np.ndarray,
    means: np.ndarray,
    first: int,
    count: int,
    scale: float,
    largest_k: tuple[float, float],
    extremes: np.ndarray,
) -> None:
    """Step 1d: the five products, times ``scale``, of the cell below each of ``count`` planes from ``first`` on.

    ``points`` has the velocity of these planes, in one block. ``below`` has that of the plane before, and is left with
    that of the last. While the velocity is at hand, ``extremes`` is raised to the largest speed, and to each plane's
    largest convective rate::

        speed = |u| + |v| + |w|          convective rate = |u| max(kx) + |v| max(ky) + |w| / dz

    It is called for every block, too often to pay for a NamedTuple.
    """
    lanes = full_lanes(points)
    stride = points.shape[2] * points.shape[3] * 2  # the real numbers of one field
    signed_scale = _at_points(scale, points)  # which puts the sign back
    half = full(0.5, points)
    speed = full(extremes[SPEED], points)
    kx = full(largest_k[0], points)
    ky = full(largest_k[1], points)
    low = reals(row(below, (0, 0, 0)))
    for n in range(count):
        k0, k1 = max(first + n - 1, 0), first + n  # the products below the lower ghost plane are never used
        high = reals(row(points, (n, 0, 0, 0)))
        out = reals(row(products, (n, 0, 0, 0)))
        low_weight = full(metric[k0].low_weight, points)
        high_weight = full(metric[k0].high_weight, points)
        inverse_height = full(metric[k1].inverse_height, points)
        mean_u0, mean_v0 = _at_points(means[k0, 0], points), _at_points(means[k0, 1], points)
        mean_u1, mean_v1 = _at_points(means[k1, 0], points), _at_points(means[k1, 1], points)
        rate = full(extremes[RATES + k1], points)
        for i in range(0, stride, lanes):
            u0 = load_full(low, i)
            v0 = load_full(low, i + stride)
            w0 = load_full(low, i + 2 * stride)
            u1 = load_full(high, i)
            v1 = load_full(high, i + stride)
            w1 = load_full(high, i + 2 * stride)
            whole_u0, whole_v0 = mean_u0 + u0, mean_v0 + v0
            whole_u1, whole_v1 = mean_u1 + u1, mean_v1 + v1

            q = fma(fma(half, w1, low_weight * w0), w0, high_weight * w1 * w1)
            store(out, i, (u0 * (whole_u0 + mean_u0) - q) * signed_scale, lanes)
            store(out, i + stride, (v0 * (whole_v0 + mean_v0) - q) * signed_scale, lanes)
            store(out, i + 2 * stride, fma(mean_u0, v0, u0 * whole_v0) * signed_scale, lanes)
            store(out, i + 3 * stride, (whole_u0 + whole_u1) * (w1 * half * signed_scale), lanes)
            store(out, i + 4 * stride, (whole_v0 + whole_v1) * (w1 * half * signed_scale), lanes)

            store(low, i, u1, lanes)
            store(low, i + stride, v1, lanes)
            store(low, i + 2 * stride, w1, lanes)

            abs_u = absolute(whole_u1)
            abs_v = absolute(whole_v1)
            abs_w = absolute(w1)
            speed = maximum(abs_u + abs_v + abs_w, speed)
            rate = maximum(fma(abs_u, kx, fma(abs_v, ky, abs_w * inverse_height)), rate)
        extremes[RATES + k1] = largest(rate)
    extremes[SPEED] = largest(speed)


@kernel
def multiply_scalars(
    points: np.ndarray,
    below: np.ndarray,
    products: np.ndarray,
    metric: np.ndarray,
    means: np.ndarray,
    first: int,
    count: int,
    scale: float,
    lowest: int,
    buoyancy: np.ndarray,
    levels: np.ndarray,
    extremes: np.ndarray,
) -> None:
    """Step 1d for the scalars, like `multiply`. It must come before that, which overwrites the velocity in ``below``.

    A scalar is counted from its entry in ``levels``. As div(u) is zero, that changes nothing but the round-off.

    ``extremes`` is raised to the largest ``|s|``, and to the largest stratification ``|buoyancy ds/dz|``, which is the
    square of the rate at which buoyancy makes the fluid oscillate, or overturn. ``lowest`` is the first plane of the
    sweep, for which ``below`` is left over from another.
    """
    lanes = full_lanes(points)
    stride = points.shape[2] * points.shape[3] * 2
    signed_scale = _at_points(scale, points)
    half = full(0.5, points)
    size = full(extremes[SCALAR], points)
    stratification = full(extremes[STRATIFICATION], points)
    for c in range(3, points.shape[1]):
        s_low = reals(row(below, (c, 0, 0)))
        level = _at_points(levels[c], points)
        for n in range(count):
            k0, k1 = max(first + n - 1, 0), first + n
            low = reals(row(points, (n - 1, 0, 0, 0))) if n else reals(row(below, (0, 0, 0)))
            high = reals(row(points, (n, 0, 0, 0)))
            out = reals(row(products, (n, 5 + 3 * (c - 3), 0, 0)))
            mean_u0, mean_v0 = _at_points(means[k0, 0], points), _at_points(means[k0, 1], points)
            mean_s0 = _at_points(_from_level(means, levels, metric, k0, c), points)
            mean_s1 = _at_points(_from_level(means, levels, metric, k1, c), points)
            has_cell_below = k1 > lowest
            buoyancy_over_gap = full(
                buoyancy[c] * metric[k1].inverse_gap * metric[k1].not_wall * has_cell_below, points
            )
            for i in range(0, stride, lanes):
                s0 = load_full(s_low, i)
                s1 = load_full(high, i + c * stride)
                whole_s0, whole_s1 = mean_s0 + s0, mean_s1 + s1
                w = load_full(high, i + 2 * stride)
                store(out, i, fma(mean_u0, s0, load_full(low, i) * whole_s0) * signed_scale, lanes)
                store(out, i + stride, fma(mean_v0, s0, load_full(low, i + stride) * whole_s0) * signed_scale, lanes)
                store(out, i + 2 * stride, (whole_s0 + whole_s1) * (w * half * signed_scale), lanes)
                store(s_low, i, s1, lanes)
                size = maximum(absolute(level + whole_s1), size)
                stratification = maximum(absolute(buoyancy_over_gap * (whole_s1 - whole_s0)), stratification)
    extremes[SCALAR] = largest(size)
    extremes[STRATIFICATION] = largest(stratification)
