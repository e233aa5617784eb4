"""The explicit terms H of the velocity and the scalars, from the products' modes: step 2 of ``stepping.py``.

Each H goes straight to the integrator (``integrator_kernels.py``), which overwrites the field in place, going up. So
each plane works out what lies on its upper face while it has the old values, and leaves that in ``face`` for the next.
The plane below the ``sweep``, which is a start and a stop, does only that.

Both kernels take the planes from ``start`` to ``stop``, and the kx in a ``band``, which is a start and a stop too.
``products`` begins with plane ``first``, and with the band's first kx.
``kernels.py`` says how a SIMD kernel sees the modes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...jit.compiling import inline, kernel
from ...jit.intrinsics import row
from ...jit.pairs import complex_product, full_pair, reals
from ...jit.simd import fma, full, full_lanes, load_full, store
from .integrator_kernels import SweepData, add_stage, destination
from .kernels import stride_of


class Terms(NamedTuple):
    """What the terms are made of. Each thread has its own."""

    products: np.ndarray
    """For each cell of a stack of planes, the modes of the products that ``transform_kernels.py`` lists."""
    ky_offset: int
    """Where the modes begin in a row of ``products``."""
    ky_count: int
    """How many slots of a row hold modes."""
    face: np.ndarray
    """For each field, its flux through a face; but for w, its H there."""
    metric: np.ndarray
    wavenumbers: tuple[np.ndarray, np.ndarray]
    diffusivity: np.ndarray
    buoyancy: np.ndarray
    """These two have a number for each field."""
    explicit_along_z: float
    """One if the diffusion along z is a part of H, and zero if it is implicit."""


@inline
def _decay(diffusivity: Any, kx: float, iky: Any, fields: np.ndarray) -> Any:
    """``-diffusivity (kx^2 + ky^2)``. The product with 1 + i copies a real number into both lanes of a mode."""
    minus_k_squared = complex_product(iky, iky) - full_pair(kx * kx, 0.0, fields)
    return diffusivity * complex_product(full_pair(1.0, 1.0, fields), minus_k_squared)


@kernel
def advance_velocity(
    data: SweepData,
    terms: Terms,
    end_planes: np.ndarray,
    weights: tuple[float, float],
    first: int,
    start: int,
    stop: int,
    sweep: tuple[int, int],
    band: tuple[int, int],
) -> None:
    """With ``decay = -nu (kx^2 + ky^2)``, and on each face ``shear_u = nu du/dz`` and ``flux_u = uw - shear_u``::

        H_u = decay u + (flux_u below - flux_u above) / dz - i kx (uu - q) - i ky uv
        H_v = decay v + (flux_v below - flux_v above) / dz - i kx uv - i ky (vv - q)
        H_w = decay w - i kx (uw + shear_u) - i ky (vw + shear_v) + sum(buoyancy mean(s)),   and zero on a wall

    The shears in H_w are its ``nu d2w/dz2``: by continuity that is ``-nu d/dz (du/dx + dv/dy)``, which needs no
    further plane. The scalars s must still have their old values.
    """
    fields = data.fields
    metric = terms.metric
    width = 2 * fields.shape[3]
    lanes = full_lanes(fields)
    # From one field to the next.
    stride = stride_of(fields, 0)
    face_stride = stride_of(terms.face, 0)
    product_stride = stride_of(terms.products, 1)
    iky_row = reals(row(terms.wavenumbers[1], 0))
    nu = full(terms.diffusivity[0], fields)
    zero = full(0.0, fields)
    for k in range(start, stop):
        inverse_height = full(metric[k].inverse_height, fields)
        not_wall = full(metric[k + 1].not_wall, fields)
        nu_over_gap = full(terms.explicit_along_z * data.conductance[0, k + 1], fields)
        for j in range(band[0], band[1]):
            here = reals(row(fields, (0, k, j, 0)))
            above = reals(row(fields, (0, k + 1, j, 0)))
            face = reals(row(terms.face, (0, j, 0)))
            products = reals(row(terms.products, (k - first, 0, j - band[0], terms.ky_offset)))
            history_u = reals(row(data.history, (k - 1, 0, j, 0)))
            history_v = reals(row(data.history, (k - 1, 1, j, 0)))
            history_w = reals(row(data.history, (k - 1, 2, j, 0)))
            new_u = destination(fields, end_planes, 0, k, j, sweep)
            new_v = destination(fields, end_planes, 1, k, j, sweep)
            new_w = destination(fields, end_planes, 2, k, j, sweep)
            kx = terms.wavenumbers[0][j]
            ikx = full_pair(0.0, kx, fields)
            for i in range(0, width, lanes):
                in_use = 2 * terms.ky_count - i
                iky = load_full(iky_row, i)
                decay = _decay(nu, kx, iky, fields)
                u = load_full(here, i)
                v = load_full(here, i + stride)
                w = load_full(here, i + 2 * stride)

                # On the upper face.
                uw = load_full(products, i + 3 * product_stride)
                vw = load_full(products, i + 4 * product_stride)
                shear_u = nu_over_gap * (load_full(above, i) - u)
                shear_v = nu_over_gap * (load_full(above, i + stride) - v)
                flux_u = uw - shear_u
                flux_v = vw - shear_v

                # The step of this plane.
                if k >= sweep[0]:
                    uu = load_full(products, i)
                    vv = load_full(products, i + product_stride)
                    uv = load_full(products, i + 2 * product_stride)
                    rate_u = fma(decay, u, inverse_height * (load_full(face, i) - flux_u))
                    rate_v = fma(decay, v, inverse_height * (load_full(face, i + face_stride) - flux_v))
                    rate_u = rate_u - complex_product(uu, ikx) - complex_product(uv, iky)
                    rate_v = rate_v - complex_product(uv, ikx) - complex_product(vv, iky)
                    add_stage(u, rate_u, history_u, new_u, i, weights, in_use)
                    add_stage(v, rate_v, history_v, new_v, i, weights, in_use)
                    add_stage(w, load_full(face, i + 2 * face_stride), history_w, new_w, i, weights, in_use)

                # For the plane above.
                rate_w = zero - complex_product(uw + shear_u, ikx) - complex_product(vw + shear_v, iky)
                rate_w = fma(decay, load_full(above, i + 2 * stride), rate_w)
                for s in range(3, len(fields)):
                    twice_the_mean = load_full(here, i + s * stride) + load_full(above, i + s * stride)
                    rate_w = fma(full(terms.buoyancy[s] / 2, fields), twice_the_mean, rate_w)
                store(face, i, flux_u, lanes)
                store(face, i + face_stride, flux_v, lanes)
                store(face, i + 2 * face_stride, not_wall * rate_w, lanes)


@kernel
def advance_scalars(
    data: SweepData,
    terms: Terms,
    end_planes: np.ndarray,
    weights: tuple[float, float],
    first: int,
    start: int,
    stop: int,
    sweep: tuple[int, int],
    band: tuple[int, int],
) -> None:
    """With ``decay = -kappa (kx^2 + ky^2)``, and on each face ``flux = ws - kappa ds/dz``::

    H_s = decay s + (flux below - flux above) / dz - i kx us - i ky vs
    """
    fields = data.fields
    lanes = full_lanes(fields)
    product_stride = stride_of(terms.products, 1)
    iky_row = reals(row(terms.wavenumbers[1], 0))
    for k in range(start, stop):
        inverse_height = full(terms.metric[k].inverse_height, fields)
        for field in range(3, len(fields)):
            kappa = full(terms.diffusivity[field], fields)
            conductance = full(terms.explicit_along_z * data.conductance[field, k + 1], fields)
            for j in range(band[0], band[1]):
                here = reals(row(fields, (field, k, j, 0)))
                above = reals(row(fields, (field, k + 1, j, 0)))
                face = reals(row(terms.face, (field, j, 0)))
                products = reals(row(terms.products, (k - first, 5 + 3 * (field - 3), j - band[0], terms.ky_offset)))
                history = reals(row(data.history, (k - 1, field, j, 0)))
                new = destination(fields, end_planes, field, k, j, sweep)
                kx = terms.wavenumbers[0][j]
                ikx = full_pair(0.0, kx, fields)
                for i in range(0, 2 * fields.shape[3], lanes):
                    s = load_full(here, i)
                    flux = load_full(products, i + 2 * product_stride) - conductance * (load_full(above, i) - s)
                    if k >= sweep[0]:
                        iky = load_full(iky_row, i)
                        us = load_full(products, i)
                        vs = load_full(products, i + product_stride)
                        rate = fma(_decay(kappa, kx, iky, fields), s, inverse_height * (load_full(face, i) - flux))
                        rate = rate - complex_product(us, ikx) - complex_product(vs, iky)
                        add_stage(s, rate, history, new, i, weights, 2 * terms.ky_count - i)
                    store(face, i, flux, lanes)
