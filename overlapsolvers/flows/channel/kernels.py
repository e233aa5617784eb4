"""The projection's, the step size's and the statistics' passes over the modes. ``grid.py`` lays out the arrays.

Plane k is counted from the lower ghost, and j counts kx. On a mode, d/dx is a product with i kx, and d/dy with i ky.

The SIMD kernels see a row of ky as real numbers, two to a mode, and take a full vector of them at a time, from i on:
8 doubles, or 16 singles. So ``load_full(here, i)`` is u, and v and w lie one and two ``stride`` further. ``full(x, f)``
fills a vector with a scalar x, in the precision of the array f. Sums are in double precision.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...jit.compiling import inline, kernel
from ...jit.intrinsics import accumulate, row
from ...jit.pairs import complex_product, full_pair, reals
from ...jit.simd import full, full_lanes, load_full, store

METRIC = np.dtype(
    [
        ("height", float),  # dz of the cell
        ("inverse_height", float),
        ("inverse_gap", float),  # one over the distance between the centres on both sides of its lower face
        ("not_wall", float),  # zero if its lower face is a wall, and else one
        ("low_weight", float),  # of w^2 on its lower face, in q: see transform_kernels.py
        ("high_weight", float),  # and on its upper face
    ]
)
"""The geometry of one plane of cells."""

WALL = np.dtype([("value", float), ("of_cell", float), ("conductance", float)])
"""A field on a wall is what stands beyond it, plus ``value``, plus ``of_cell`` times that in the cell beside it.

``conductance`` is that of ``diffusion.py``, but infinite where the slope is given.
"""

MEANS = 5
"""How many means come before the spectra in a row of `add_sample`'s sums."""


@inline
def stride_of(array: np.ndarray, axis: int) -> int:
    """How many real numbers lie from one entry of a complex array to the next along an axis."""
    return 2 * array.strides[axis] // array.itemsize


@kernel
def inflow(
    velocity: np.ndarray,
    out: np.ndarray,
    metric: np.ndarray,
    wavenumbers: tuple[np.ndarray, np.ndarray],
    start: int,
    stop: int,
) -> None:
    """Step 5: the net flow into each cell, which is minus the divergence, times the cell's height.

    ``out[k] = w[k] - w[k + 1] - dz (i kx u[k] + i ky v[k])``
    """
    width = 2 * velocity.shape[3]
    lanes = full_lanes(velocity)
    stride = stride_of(velocity, 0)
    iky_row = reals(row(wavenumbers[1], 0))
    for k in range(start, stop):
        height = full(metric[k].height, velocity)
        for j in range(velocity.shape[2]):
            here = reals(row(velocity, (0, k, j, 0)))
            w_above = reals(row(velocity, (2, k + 1, j, 0)))
            target = reals(row(out, (k, j, 0)))
            ikx = full_pair(0.0, wavenumbers[0][j], velocity)
            for i in range(0, width, lanes):
                du_dx = complex_product(load_full(here, i), ikx)
                dv_dy = complex_product(load_full(here, i + stride), load_full(iky_row, i))
                through_faces = load_full(here, i + 2 * stride) - load_full(w_above, i)
                store(target, i, through_faces - height * (du_dx + dv_dy), lanes)


@kernel
def subtract_gradient(
    velocity: np.ndarray,
    potential: np.ndarray,
    metric: np.ndarray,
    wavenumbers: tuple[np.ndarray, np.ndarray],
    start: int,
    stop: int,
) -> None:
    """Step 7: subtract the gradient of the potential phi from the velocity.

    ``u -= i kx phi[k]``,  ``v -= i ky phi[k]``,  and except on a wall ``w -= (phi[k] - phi[k - 1]) / gap``
    """
    width = 2 * velocity.shape[3]
    lanes = full_lanes(velocity)
    stride = stride_of(velocity, 0)
    iky_row = reals(row(wavenumbers[1], 0))
    for k in range(start, stop):
        inverse_gap = full(metric[k].inverse_gap * metric[k].not_wall, velocity)
        for j in range(velocity.shape[2]):
            here = reals(row(velocity, (0, k, j, 0)))
            phi_here = reals(row(potential, (k, j, 0)))
            phi_below = reals(row(potential, (k - 1, j, 0)))
            ikx = full_pair(0.0, wavenumbers[0][j], velocity)
            for i in range(0, width, lanes):
                phi = load_full(phi_here, i)
                u = load_full(here, i)
                v = load_full(here, i + stride)
                w = load_full(here, i + 2 * stride)
                store(here, i, u - complex_product(phi, ikx), lanes)
                store(here, i + stride, v - complex_product(phi, load_full(iky_row, i)), lanes)
                store(here, i + 2 * stride, w - inverse_gap * (phi - load_full(phi_below, i)), lanes)


@kernel
def moments(fields: np.ndarray, out: np.ndarray, kx: np.ndarray, abs_ky: np.ndarray, start: int, stop: int) -> None:
    """For each field and plane, sum over its modes but the mean: the energy E, and E times kx, |ky| and kx^2 + ky^2.

    ``out`` is indexed by the sum, the field and the plane. ``abs_ky`` has an entry for each real number of a row.
    """
    mean = len(abs_ky) // 2 - 1  # where the mode ky = 0 starts in a row
    ky = row(abs_ky, 0)
    for k in range(start, stop):
        for field in range(len(fields)):
            energy = times_kx = times_ky = times_k_squared = 0.0
            for j in range(fields.shape[2]):
                modes = reals(row(fields, (field, k, j, 0)))
                of_row = of_row_times_ky = of_row_times_ky_squared = 0.0
                # The modes of negative ky in the row kx = 0 mirror the positive ones, as those of negative kx do all
                # the other rows. So each mode that is summed stands for two.
                for i in range(len(abs_ky) if j else mean):
                    square = 2 * np.float64(modes[i]) * modes[i]
                    of_row = accumulate(of_row, square)
                    of_row_times_ky = accumulate(of_row_times_ky, square * ky[i])
                    of_row_times_ky_squared = accumulate(of_row_times_ky_squared, square * ky[i] * ky[i])
                energy += of_row
                times_kx += of_row * kx[j]
                times_ky += of_row_times_ky
                times_k_squared += of_row * kx[j] * kx[j] + of_row_times_ky_squared
            out[0, field, k - 1] = energy
            out[1, field, k - 1] = times_kx
            out[2, field, k - 1] = times_ky
            out[3, field, k - 1] = times_k_squared


@inline
def _dot(a: complex, b: complex) -> float:
    """The real part of ``a conj(b)``."""
    return a.real * b.real + a.imag * b.imag


@inline
def _less_origin(fields: np.ndarray, origin: np.ndarray, field: int, k: int, j: int, i: int, ky_zero: int) -> complex:
    """A mode of a field, less the plane's origin if it is the mean."""
    return fields[field, k, j, i] - (origin[k - 1, field] if j == 0 and i == ky_zero else 0.0)


class Sampled(NamedTuple):
    """What the statistics' kernels read."""

    fields: np.ndarray
    origin: np.ndarray
    """By plane and field, what its mean mode is counted from."""
    on_walls: np.ndarray
    """`Profiles.on_walls`, for the mean of w."""
    at_walls: np.ndarray
    """A `WALL` for each side and field."""
    metric: np.ndarray
    ky_zero: int


@inline
def _w_less_mean(sampled: Sampled, k: int, j: int, i: int) -> complex:
    """A mode of w on the lower face of plane k, less its mean."""
    return sampled.fields[2, k, j, i] - (sampled.on_walls[0, 2] if j == 0 and i == sampled.ky_zero else 0.0)


@inline
def _twice_on_face(sampled: Sampled, field: int, k: int, side: int, j: int, i: int, here: complex) -> complex:
    """Twice a mode of a field on the lower or the upper face of plane k, in which it is ``here``."""
    beyond = sampled.fields[field, k - 1 + 2 * side, j, i]
    if sampled.metric[k + side].not_wall:
        return here + beyond
    return 2 * (beyond + sampled.at_walls[side, field].of_cell * here)


@kernel
def add_sample(sampled: Sampled, sums: np.ndarray, weight: float, start: int, stop: int) -> None:
    """Add ``weight`` times each plane's means and spectra to its row of ``sums``, which holds in this order:

    - the means of u, v, u v, u w and v w;
    - the spectra of u, v and w in kx;
    - the spectra of u, v and w in the absolute value of ky.

    By Parseval's theorem, the mean of a b over a plane is the sum of ``Re(a conj(b))`` over its modes. Whatever has w
    in it is taken on the faces, as the fluxes are, and then averaged to the centre. u and v are counted from
    ``origin[plane, field]``, which does not change their products with w, as that is counted from its mean.
    """
    velocity, origin, ky_zero = sampled.fields, sampled.origin, sampled.ky_zero
    kx_count = velocity.shape[2]
    ky_bins = ky_zero + 1
    for k in range(start, stop):
        out = sums[k - 1]
        uv = uw = vw = 0.0
        for j in range(kx_count):
            factor = weight * (2.0 if j else 1.0)  # a mode with kx > 0 stands for its complex conjugate too
            uu_of_kx = vv_of_kx = ww_of_kx = 0.0
            for i in range(2 * ky_zero + 1):
                u = _less_origin(velocity, origin, 0, k, j, i, ky_zero)
                v = _less_origin(velocity, origin, 1, k, j, i, ky_zero)
                w_low = _w_less_mean(sampled, k, j, i)
                w_high = _w_less_mean(sampled, k + 1, j, i)
                uv += factor * _dot(u, v)
                uw_low = _dot(w_low, _twice_on_face(sampled, 0, k, 0, j, i, u))  # twice u w on the lower face
                uw_high = _dot(w_high, _twice_on_face(sampled, 0, k, 1, j, i, u))
                uw += factor * (uw_low + uw_high) / 4
                vw_low = _dot(w_low, _twice_on_face(sampled, 1, k, 0, j, i, v))
                vw_high = _dot(w_high, _twice_on_face(sampled, 1, k, 1, j, i, v))
                vw += factor * (vw_low + vw_high) / 4

                uu = factor * _dot(u, u)
                vv = factor * _dot(v, v)
                ww = factor * (_dot(w_low, w_low) + _dot(w_high, w_high)) / 2
                ky_bin = MEANS + 3 * kx_count + abs(i - ky_zero)
                out[ky_bin] += uu
                out[ky_bin + ky_bins] += vv
                out[ky_bin + 2 * ky_bins] += ww
                uu_of_kx += uu
                vv_of_kx += vv
                ww_of_kx += ww
            out[MEANS + j] += uu_of_kx
            out[MEANS + kx_count + j] += vv_of_kx
            out[MEANS + 2 * kx_count + j] += ww_of_kx
        out[0] += weight * (velocity[0, k, 0, ky_zero].real - origin[k - 1, 0])
        out[1] += weight * (velocity[1, k, 0, ky_zero].real - origin[k - 1, 1])
        out[2] += uv
        out[3] += uw
        out[4] += vw


@kernel
def add_scalar_sample(sampled: Sampled, sums: np.ndarray, weight: float, start: int, stop: int) -> None:
    """Add ``weight`` times each plane's means of s, s s, u s, v s and w s to ``sums[plane, scalar]``, likewise."""
    fields, origin, ky_zero = sampled.fields, sampled.origin, sampled.ky_zero
    for k in range(start, stop):
        for field in range(3, len(fields)):
            ss = us = vs = ws = 0.0
            for j in range(fields.shape[2]):
                factor = weight * (2.0 if j else 1.0)
                for i in range(2 * ky_zero + 1):
                    s = _less_origin(fields, origin, field, k, j, i, ky_zero)
                    ss += factor * _dot(s, s)
                    us += factor * _dot(_less_origin(fields, origin, 0, k, j, i, ky_zero), s)
                    vs += factor * _dot(_less_origin(fields, origin, 1, k, j, i, ky_zero), s)
                    ws_low = _dot(_w_less_mean(sampled, k, j, i), _twice_on_face(sampled, field, k, 0, j, i, s))
                    ws_high = _dot(_w_less_mean(sampled, k + 1, j, i), _twice_on_face(sampled, field, k, 1, j, i, s))
                    ws += factor * (ws_low + ws_high) / 4
            out = sums[k - 1, field - 3]
            out[0] += weight * (fields[field, k, 0, ky_zero].real - origin[k - 1, field])
            out[1] += ss
            out[2] += us
            out[3] += vs
            out[4] += ws
