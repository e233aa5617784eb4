"""The passes of a channel step over the modes. Planes are counted from the lower ghost."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...jit.compiling import inline, kernel
from ...jit.intrinsics import row
from ...jit.simd import LANES, complex_product, fma, head, load, pair, reals, store

METRIC = np.dtype([(name, float) for name in ("height", "per_height", "per_gap", "inner", "low_weight", "high_weight")])
"""For each plane. The gap is across its lower face, and ``inner`` is zero if that face is a wall."""


@inline
def _adams_bashforth(old: Any, history: Any, target: Any, at: int, rate: Any, weights: Any, live: int) -> None:
    rate = head(rate, live)
    store(target, at, fma(load(weights[0], 0), rate, fma(load(weights[1], 0), load(history, at), old)), LANES)
    store(history, at, rate, LANES)


@kernel
def advance(
    velocity: np.ndarray,
    history: np.ndarray,
    wave: np.ndarray,
    live: tuple[int, int],
    carry: np.ndarray,
    aside: np.ndarray,
    metric: np.ndarray,
    wavenumbers: tuple[np.ndarray, np.ndarray],
    viscosity: float,
    weights: tuple[float, float],
    first: int,
    start: int,
    stop: int,
    ends: tuple[int, int],
) -> None:
    """Step planes ``start`` to ``stop`` of a sweep over ``ends``; ``wave[0]`` has the products of plane ``first``.

    ``live`` is where the modes begin in its rows, and how many they are.
    ``carry`` brings the two fluxes and w's rate of change on the face between one plane and the next. The plane before
    the sweep only fills it. The sweep's first and last planes go ``aside``, as other sweeps read their old values.
    """
    modes, width = velocity.shape[2], 2 * velocity.shape[3]
    apart, wave_apart = modes * width, wave.strides[1] // 8
    iky_row, nu, zero = reals(row(wavenumbers[1], 0)), load(viscosity, 0), load(0.0, 0)
    for k in range(start, stop):
        per_height, inner = load(metric[k].per_height, 0), load(metric[k + 1].inner, 0)
        conductance = load(viscosity * metric[k + 1].per_gap, 0)
        for j in range(modes):
            here, above = reals(row(velocity, (k, 0, j, 0))), reals(row(velocity, (k + 1, 0, j, 0)))
            past, face = reals(row(history, (k - 1, 0, j, 0))), reals(row(carry, (0, j, 0)))
            target = reals(row(aside, (int(k > ends[0]), 0, j, 0))) if k == ends[0] or k == ends[1] - 1 else here
            products = reals(row(wave, (k - first, 0, j, live[0])))
            kx = wavenumbers[0][j]
            ikx = pair(0.0, kx)
            for i in range(0, width, LANES):
                left, iky = 2 * live[1] - i, load(iky_row, i)
                decay = nu * complex_product(pair(1.0, 1.0), complex_product(iky, iky) - pair(kx * kx, 0.0))
                u, v, w = load(here, i), load(here, i + apart), load(here, i + 2 * apart)
                uw, vw = load(products, i + 3 * wave_apart), load(products, i + 4 * wave_apart)
                shear_u, shear_v = conductance * (load(above, i) - u), conductance * (load(above, i + apart) - v)
                if k >= ends[0]:
                    uu, vv, uv = load(products, i), load(products, i + wave_apart), load(products, i + 2 * wave_apart)
                    du = fma(decay, u, per_height * (load(face, i) - (uw - shear_u)))
                    dv = fma(decay, v, per_height * (load(face, i + apart) - (vw - shear_v)))
                    du = du - complex_product(uu, ikx) - complex_product(uv, iky)
                    dv = dv - complex_product(uv, ikx) - complex_product(vv, iky)
                    _adams_bashforth(u, past, target, i, du, weights, left)
                    _adams_bashforth(v, past, target, i + apart, dv, weights, left)
                    _adams_bashforth(w, past, target, i + 2 * apart, load(face, i + 2 * apart), weights, left)
                # By continuity, d2w/dz2 = -d/dz (du/dx + dv/dy), which needs no further plane.
                dw = zero - complex_product(uw + shear_u, ikx) - complex_product(vw + shear_v, iky)
                store(face, i, uw - shear_u, LANES)
                store(face, i + apart, vw - shear_v, LANES)
                store(face, i + 2 * apart, inner * fma(decay, load(above, i + 2 * apart), dw), LANES)


@kernel
def inflow(
    velocity: np.ndarray,
    out: np.ndarray,
    metric: np.ndarray,
    wavenumbers: tuple[np.ndarray, np.ndarray],
    start: int,
    stop: int,
) -> None:
    """Minus the divergence, times the cell's height."""
    width, iky_row = 2 * velocity.shape[3], reals(row(wavenumbers[1], 0))
    apart = velocity.shape[2] * width
    for k in range(start, stop):
        height = load(metric[k].height, 0)
        for j in range(velocity.shape[2]):
            here, above = reals(row(velocity, (k, 0, j, 0))), reals(row(velocity, (k + 1, 2, j, 0)))
            target, ikx = reals(row(out, (k, j, 0))), pair(0.0, wavenumbers[0][j])
            for i in range(0, width, LANES):
                level = complex_product(load(here, i), ikx) + complex_product(load(here, i + apart), load(iky_row, i))
                store(target, i, load(here, i + 2 * apart) - load(above, i) - height * level, LANES)


@kernel
def subtract_gradient(
    velocity: np.ndarray,
    potential: np.ndarray,
    metric: np.ndarray,
    wavenumbers: tuple[np.ndarray, np.ndarray],
    start: int,
    stop: int,
) -> None:
    width, iky_row = 2 * velocity.shape[3], reals(row(wavenumbers[1], 0))
    apart = velocity.shape[2] * width
    for k in range(start, stop):
        per_gap = load(metric[k].per_gap * metric[k].inner, 0)
        for j in range(velocity.shape[2]):
            here, ikx = reals(row(velocity, (k, 0, j, 0))), pair(0.0, wavenumbers[0][j])
            level, below = reals(row(potential, (k, j, 0))), reals(row(potential, (k - 1, j, 0)))
            for i in range(0, width, LANES):
                p = load(level, i)
                u, v, w = load(here, i), load(here, i + apart), load(here, i + 2 * apart)
                store(here, i, u - complex_product(p, ikx), LANES)
                store(here, i + apart, v - complex_product(p, load(iky_row, i)), LANES)
                store(here, i + 2 * apart, w - per_gap * (p - load(below, i)), LANES)


@inline
def _dot(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


@kernel
def add_sample(velocity: np.ndarray, sums: np.ndarray, top: int, weight: float, start: int, stop: int) -> None:
    """Add to each cell's row of ``sums``: the means of u, v, u v, u w and v w; then the spectra in kx and in ky.

    Whatever has w in it is taken on the faces, as the fluxes are, and then averaged to the centre.
    """
    columns, rows = velocity.shape[2], top + 1
    for k in range(start, stop):
        out = sums[k - 1]
        uv = uw = vw = 0.0
        for i in range(columns):
            both = weight * (2.0 if i else 1.0)  # a mode stands for its mirror image too
            along_u = along_v = along_w = 0.0
            for j in range(2 * top + 1):
                u, v, w, w1 = velocity[k, 0, i, j], velocity[k, 1, i, j], velocity[k, 2, i, j], velocity[k + 1, 2, i, j]
                uv += both * _dot(u, v)
                uw += both * (_dot(w, u + velocity[k - 1, 0, i, j]) + _dot(w1, u + velocity[k + 1, 0, i, j])) / 4
                vw += both * (_dot(w, v + velocity[k - 1, 1, i, j]) + _dot(w1, v + velocity[k + 1, 1, i, j])) / 4
                uu, vv, ww = both * _dot(u, u), both * _dot(v, v), both * (_dot(w, w) + _dot(w1, w1)) / 2
                at = 5 + 3 * columns + abs(j - top)
                out[at] += uu
                out[at + rows] += vv
                out[at + 2 * rows] += ww
                along_u, along_v, along_w = along_u + uu, along_v + vv, along_w + ww
            out[5 + i] += along_u
            out[5 + columns + i] += along_v
            out[5 + 2 * columns + i] += along_w
        out[0] += weight * velocity[k, 0, 0, top].real
        out[1] += weight * velocity[k, 1, 0, top].real
        out[2] += uv
        out[3] += uw
        out[4] += vw
