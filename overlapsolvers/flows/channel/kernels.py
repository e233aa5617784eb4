"""The passes of a channel step over the modes. ``channel.py`` numbers the steps, and ``grid.py`` lays out the arrays.

Plane k is counted from the lower ghost, and j counts kx. On a mode, d/dx is a product with i kx, and d/dy with i ky.

The SIMD kernels see a row of ky as real numbers, two to a mode, and take `LANES` of them at a time, from i on. So
``load(here, i)`` is u, and v and w lie one and two ``stride`` further. ``load(x, 0)`` fills a vector with a scalar x.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...jit.compiling import inline, kernel
from ...jit.intrinsics import row
from ...jit.simd import LANES, complex_product, fma, head, load, pair, reals, store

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

MEANS = 5
"""How many means come before the spectra in a row of `add_sample`'s sums."""


class SweepData(NamedTuple):
    """The arguments of `advance` that are the same in all of a thread's calls."""

    velocity: np.ndarray
    history: np.ndarray
    """The last step's rate of change. It has no ghost planes."""
    products: np.ndarray
    """For each cell of a stack of planes: the modes of uu - q, vv - q and uv, and on its upper face of uw and vw."""
    ky_offset: int
    """Where the modes begin in a row of ``products``."""
    ky_count: int
    """How many slots of a row hold modes."""
    face: np.ndarray
    """Scratch, which each plane leaves for the next: the fluxes of u and v, and w's rate, on the face between them."""
    metric: np.ndarray
    wavenumbers: tuple[np.ndarray, np.ndarray]
    viscosity: float


@inline
def _adams_bashforth(old: Any, history: Any, target: Any, at: int, rate: Any, weights: Any, lanes: int) -> None:
    """``target = old + weights[0] rate + weights[1] history``, and then ``history = rate``.

    The rate is cut to its first ``lanes``, so that the slots past the last ky stay zero.
    """
    rate = head(rate, lanes)
    with_history = fma(load(weights[1], 0), load(history, at), old)
    store(target, at, fma(load(weights[0], 0), rate, with_history), LANES)
    store(history, at, rate, LANES)


@kernel
def advance(
    data: SweepData,
    end_planes: np.ndarray,
    weights: tuple[float, float],
    first: int,
    start: int,
    stop: int,
    sweep: tuple[int, int],
) -> None:
    """Step 2, on planes ``start`` to ``stop``: find the rate of change H, and take an Adams-Bashforth step with it.

    With ``decay = -nu (kx^2 + ky^2)``, and on each face ``shear_u = nu du/dz`` and ``flux_u = uw - shear_u``::

        H_u = decay u + (flux_u below - flux_u above) / dz - i kx (uu - q) - i ky uv
        H_v = decay v + (flux_v below - flux_v above) / dz - i kx uv - i ky (vv - q)
        H_w = decay w - i kx (uw + shear_u) - i ky (vw + shear_v),   and zero on a wall

    The shears in H_w are its ``nu d2w/dz2``: by continuity that is ``-nu d/dz (du/dx + dv/dy)``, which needs no
    further plane.

    The velocity is overwritten in place, going up, so each plane works out what lies on its upper face while it has
    the old values, and leaves that in ``data.face``. The plane below the ``sweep``, a start and a stop, does only that.
    The sweep's first and last planes go to ``end_planes`` instead, as other sweeps read their old values.
    ``data.products[0]`` belongs to plane ``first``.
    """
    velocity = data.velocity
    metric = data.metric
    kx_count = velocity.shape[2]
    width = 2 * velocity.shape[3]
    stride = kx_count * width
    product_stride = data.products.strides[1] // 8  # in doubles
    iky_row = reals(row(data.wavenumbers[1], 0))
    nu = load(data.viscosity, 0)
    zero = load(0.0, 0)
    for k in range(start, stop):
        inverse_height = load(metric[k].inverse_height, 0)
        not_wall = load(metric[k + 1].not_wall, 0)
        nu_over_gap = load(data.viscosity * metric[k + 1].inverse_gap, 0)
        for j in range(kx_count):
            here = reals(row(velocity, (k, 0, j, 0)))
            above = reals(row(velocity, (k + 1, 0, j, 0)))
            history = reals(row(data.history, (k - 1, 0, j, 0)))
            face = reals(row(data.face, (0, j, 0)))
            products = reals(row(data.products, (k - first, 0, j, data.ky_offset)))
            if k == sweep[0]:
                target = reals(row(end_planes, (0, 0, j, 0)))
            elif k == sweep[1] - 1:
                target = reals(row(end_planes, (1, 0, j, 0)))
            else:
                target = here
            kx = data.wavenumbers[0][j]
            ikx = pair(0.0, kx)
            for i in range(0, width, LANES):
                lanes = 2 * data.ky_count - i
                iky = load(iky_row, i)
                # The product with 1 + i copies a real number into both lanes of a mode.
                minus_k_squared = complex_product(iky, iky) - pair(kx * kx, 0.0)
                decay = nu * complex_product(pair(1.0, 1.0), minus_k_squared)
                u = load(here, i)
                v = load(here, i + stride)
                w = load(here, i + 2 * stride)

                # On the upper face.
                uw = load(products, i + 3 * product_stride)
                vw = load(products, i + 4 * product_stride)
                shear_u = nu_over_gap * (load(above, i) - u)
                shear_v = nu_over_gap * (load(above, i + stride) - v)
                flux_u = uw - shear_u
                flux_v = vw - shear_v

                # The step of this plane.
                if k >= sweep[0]:
                    uu = load(products, i)
                    vv = load(products, i + product_stride)
                    uv = load(products, i + 2 * product_stride)
                    rate_u = fma(decay, u, inverse_height * (load(face, i) - flux_u))
                    rate_v = fma(decay, v, inverse_height * (load(face, i + stride) - flux_v))
                    rate_u = rate_u - complex_product(uu, ikx) - complex_product(uv, iky)
                    rate_v = rate_v - complex_product(uv, ikx) - complex_product(vv, iky)
                    _adams_bashforth(u, history, target, i, rate_u, weights, lanes)
                    _adams_bashforth(v, history, target, i + stride, rate_v, weights, lanes)
                    rate_w = load(face, i + 2 * stride)
                    _adams_bashforth(w, history, target, i + 2 * stride, rate_w, weights, lanes)

                # For the plane above.
                rate_above = zero - complex_product(uw + shear_u, ikx) - complex_product(vw + shear_v, iky)
                store(face, i, flux_u, LANES)
                store(face, i + stride, flux_v, LANES)
                store(face, i + 2 * stride, not_wall * fma(decay, load(above, i + 2 * stride), rate_above), LANES)


@kernel
def inflow(
    velocity: np.ndarray,
    out: np.ndarray,
    metric: np.ndarray,
    wavenumbers: tuple[np.ndarray, np.ndarray],
    start: int,
    stop: int,
) -> None:
    """Step 4: the net flow into each cell, which is minus the divergence, times the cell's height.

    ``out[k] = w[k] - w[k + 1] - dz (i kx u[k] + i ky v[k])``
    """
    width = 2 * velocity.shape[3]
    stride = velocity.shape[2] * width
    iky_row = reals(row(wavenumbers[1], 0))
    for k in range(start, stop):
        height = load(metric[k].height, 0)
        for j in range(velocity.shape[2]):
            here = reals(row(velocity, (k, 0, j, 0)))
            w_above = reals(row(velocity, (k + 1, 2, j, 0)))
            target = reals(row(out, (k, j, 0)))
            ikx = pair(0.0, wavenumbers[0][j])
            for i in range(0, width, LANES):
                du_dx = complex_product(load(here, i), ikx)
                dv_dy = complex_product(load(here, i + stride), load(iky_row, i))
                through_faces = load(here, i + 2 * stride) - load(w_above, i)
                store(target, i, through_faces - height * (du_dx + dv_dy), LANES)


@kernel
def subtract_gradient(
    velocity: np.ndarray,
    potential: np.ndarray,
    metric: np.ndarray,
    wavenumbers: tuple[np.ndarray, np.ndarray],
    start: int,
    stop: int,
) -> None:
    """Step 6: subtract the gradient of the potential phi from the velocity.

    ``u -= i kx phi[k]``,  ``v -= i ky phi[k]``,  and except on a wall ``w -= (phi[k] - phi[k - 1]) / gap``
    """
    width = 2 * velocity.shape[3]
    stride = velocity.shape[2] * width
    iky_row = reals(row(wavenumbers[1], 0))
    for k in range(start, stop):
        inverse_gap = load(metric[k].inverse_gap * metric[k].not_wall, 0)
        for j in range(velocity.shape[2]):
            here = reals(row(velocity, (k, 0, j, 0)))
            phi_here = reals(row(potential, (k, j, 0)))
            phi_below = reals(row(potential, (k - 1, j, 0)))
            ikx = pair(0.0, wavenumbers[0][j])
            for i in range(0, width, LANES):
                phi = load(phi_here, i)
                u = load(here, i)
                v = load(here, i + stride)
                w = load(here, i + 2 * stride)
                store(here, i, u - complex_product(phi, ikx), LANES)
                store(here, i + stride, v - complex_product(phi, load(iky_row, i)), LANES)
                store(here, i + 2 * stride, w - inverse_gap * (phi - load(phi_below, i)), LANES)


@inline
def _dot(a: complex, b: complex) -> float:
    """The real part of ``a conj(b)``."""
    return a.real * b.real + a.imag * b.imag


@kernel
def add_sample(velocity: np.ndarray, sums: np.ndarray, ky_zero: int, weight: float, start: int, stop: int) -> None:
    """Add ``weight`` times each plane's means and spectra to its row of ``sums``, which holds in this order:

    - the means of u, v, u v, u w and v w;
    - the spectra of u, v and w in kx;
    - the spectra of u, v and w in the absolute value of ky.

    By Parseval's theorem, the mean of a b over a plane is the sum of ``Re(a conj(b))`` over its modes. Whatever has w
    in it is taken on the faces, as the fluxes are, and then averaged to the centre.
    """
    kx_count = velocity.shape[2]
    ky_bins = ky_zero + 1
    for k in range(start, stop):
        out = sums[k - 1]
        uv = uw = vw = 0.0
        for j in range(kx_count):
            factor = weight * (2.0 if j else 1.0)  # a mode with kx > 0 stands for its complex conjugate too
            uu_of_kx = vv_of_kx = ww_of_kx = 0.0
            for i in range(2 * ky_zero + 1):
                u = velocity[k, 0, j, i]
                v = velocity[k, 1, j, i]
                w_low = velocity[k, 2, j, i]
                w_high = velocity[k + 1, 2, j, i]
                uv += factor * _dot(u, v)
                uw_low = _dot(w_low, u + velocity[k - 1, 0, j, i])  # twice u w on the lower face
                uw_high = _dot(w_high, u + velocity[k + 1, 0, j, i])
                uw += factor * (uw_low + uw_high) / 4
                vw_low = _dot(w_low, v + velocity[k - 1, 1, j, i])
                vw_high = _dot(w_high, v + velocity[k + 1, 1, j, i])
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
        out[0] += weight * velocity[k, 0, 0, ky_zero].real
        out[1] += weight * velocity[k, 1, 0, ky_zero].real
        out[2] += uv
        out[3] += uw
        out[4] += vw
