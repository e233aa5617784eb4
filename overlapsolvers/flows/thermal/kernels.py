"""The kernels of a thermal step. ``stepping.py`` has the equations, and ``grid.py`` describes the arrays.

A ``state`` is ``[w, v, u, density]``, so that ``state[a]`` is the velocity along axis a, and so are its ``rates`` of
change. A row of ``boxes`` is a start and a stop along z, along y and along x. No kernel communicates.

Every quantity is a point's value, and every point has a control volume. Along an axis, its lower face is ``side`` 0 and
its upper face ``side`` 1. A *gap* is the distance across a face, from point to point, and a *size* is the distance from
face to face::

            side 0      side 1
      f[-1]   |    f[0]   |    f[1]
        <-- gap --->
              <-- size -->

The kernels take `LANES` neighbours along x at a time, as one SIMD vector. ``row`` is a pointer into an array,
``load(pointer, offset)`` reads a vector, and ``load(number, 0)`` repeats a number in every lane. Lanes cannot branch
apart, so the upwind direction is chosen by ``maximum`` and ``absolute``, and walls by zeros and ones in the metric.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...jit.compiling import inline, kernel
from ...jit.intrinsics import row
from ...jit.simd import LANES, absolute, fma, head, largest, load, maximum, store

DENSITY = 3
"""The density's index in a state. The three components of the velocity come before it."""

CENTERED, STAGGERED = range(2)
"""The kinds of point along an axis: at the cells' centres, or on their lower faces."""

# The quantities of the metric. All but the last belong to the face below a point.
WEIGHT = 0  # of that point, in a linear interpolation to the face
RATIO_BELOW = 1  # the face's gap over that of the next face below, or 0 if a wall is in the way
WALL_BELOW = 2  # 1 if a wall is in the way, and else 0
RATIO_ABOVE = 3  # likewise for the next face above
WALL_ABOVE = 4
INVERSE_GAP = 5
INVERSE_SIZE = 6  # of the point's own control volume


class Geometry(NamedTuple):
    """What the kernels know of the grid."""

    metric: np.ndarray
    """``metric[axis, kind, quantity]`` is a row of values, for all points along the axis.

    Along x it has one entry for each point, as the lanes of a vector are different points. Along z and y all the lanes
    are at one position, so each entry is repeated `LANES` times. One vector load then serves every axis.
    """
    axes: np.ndarray
    """The axes along which the flow varies. A two-dimensional flow leaves out y."""


class GasProperties(NamedTuple):
    """The gas's properties at the cells' centres, with their ghosts filled."""

    temperature: np.ndarray
    viscosity: np.ndarray
    """The dynamic viscosity, mu."""


class _Along(NamedTuple):
    """How to step along one axis from one point. It exists only inside kernels, where it costs nothing."""

    metric: Any
    """A pointer to the point's first quantity in the metric."""
    quantity_stride: int
    """From there to its next quantity."""
    metric_stride: int
    """From there to the same quantity of the next point."""
    stride: int
    """From a field's value at the point to that at the next point."""


@inline
def _along(metric: np.ndarray, field: np.ndarray, axis: int, kind: int, k: int, j: int, i: int) -> _Along:
    """How to step along ``axis`` from the point (k, j, i), for arrays that are shaped like ``field``."""
    if axis == 2:
        position = i
        metric_stride = 1
    else:
        position = LANES * (j if axis == 1 else k)
        metric_stride = LANES
    stride = field.strides[axis] // 8  # from bytes to doubles
    return _Along(row(metric, (axis, kind, 0, position)), metric.shape[3], metric_stride, stride)


@inline
def _metric(along: _Along, quantity: int, side: int) -> Any:
    """A quantity of the metric, for the point's lower or upper face."""
    return load(along.metric, quantity * along.quantity_stride + side * along.metric_stride)


@inline
def _difference(f: Any, along: _Along, side: int) -> Any:
    """f above a face, less f below it."""
    return load(f, side * along.stride) - load(f, (side - 1) * along.stride)


@inline
def _interpolated(f: Any, along: _Along, side: int) -> Any:
    """f on a face, by linear interpolation."""
    below = load(f, (side - 1) * along.stride)
    return fma(_metric(along, WEIGHT, side), _difference(f, along, side), below)


@inline
def _kawamura_kuwahara(f: Any, along: _Along, side: int) -> Any:
    """f on a face by the third-order upwind scheme of Kawamura and Kuwahara (K-K), as a central and an upwind part.

    The value is ``central + upwind`` if the flow is towards higher indexes, and else ``central - upwind``. With f[0]
    below the face and f[1] above it, on an even grid::

        central = (7 (f[0] + f[1]) - (f[-1] + f[2])) / 12
        upwind  = (f[2] - 3 f[1] + 3 f[0] - f[-1]) / 4

    They are computed from the differences across this face and its two neighbours. A neighbour's difference is scaled
    to this face's gap, which allows for stretching. Where a wall is in the way, this face's own stands in for it.
    """
    middle = _difference(f, along, side)
    below = _difference(f, along, side - 1)
    above = _difference(f, along, side + 1)
    scaled_below = fma(_metric(along, RATIO_BELOW, side), below, _metric(along, WALL_BELOW, side) * middle)
    scaled_above = fma(_metric(along, RATIO_ABOVE, side), above, _metric(along, WALL_ABOVE, side) * middle)
    central = fma(scaled_below - scaled_above, load(1 / 12, 0), _interpolated(f, along, side))
    upwind = (scaled_below + scaled_above - middle - middle) * load(0.25, 0)
    return central, upwind


@inline
def _minmod(a: Any, b: Any, c: Any) -> Any:
    """Of three numbers, the nearest to zero if they have one sign, and else zero."""
    zero = load(0.0, 0)
    lowest = zero - maximum(zero - a, maximum(zero - b, zero - c))
    highest = maximum(a, maximum(b, c))
    return maximum(lowest, zero) - maximum(zero - highest, zero)


@inline
def _mass_flux(density: Any, velocity: Any, along: _Along, side: int) -> Any:
    """``rho u`` on a face, with the K-K density limited so that it does not overshoot::

        rho = rho upwind + minmod(rho by K-K - rho upwind, the difference across the face, the next difference upwind)

    Both differences are taken in the direction of the flow.
    """
    zero = load(0.0, 0)
    central, upwind = _kawamura_kuwahara(density, along, side)
    low = load(density, (side - 1) * along.stride)
    high = load(density, side * along.stride)
    from_below = low + _minmod(central + upwind - low, high - low, _difference(density, along, side - 1))
    from_above = high - _minmod(high - central + upwind, high - low, _difference(density, along, side + 1))
    u = load(velocity, side * along.stride)
    return maximum(u, zero) * from_below - maximum(zero - u, zero) * from_above


@kernel
def mass(
    state: np.ndarray,
    excess: np.ndarray,
    base: float,
    expansion: np.ndarray,
    rates: np.ndarray,
    geometry: Geometry,
    boxes: np.ndarray,
) -> None:
    """Write the density's rate of change into ``rates``. With ``rho = base + excess``::

        d rho / dt = -base expansion + the sum over the axes of (excess u on the lower face - on the upper face) / size

    ``base`` is uniform, and ``excess`` has its ghosts and its boundary layers filled.
    """
    metric, axes = geometry
    for n in range(len(boxes)):
        for k in range(boxes[n, 0], boxes[n, 1]):
            for j in range(boxes[n, 2], boxes[n, 3]):
                for i in range(boxes[n, 4], boxes[n, 5], LANES):
                    rho = row(excess, (k, j, i))
                    rate = load(-base, 0) * load(row(expansion, (k, j, i)), 0)
                    for a in axes:
                        along = _along(metric, excess, a, CENTERED, k, j, i)
                        u = row(state, (a, k, j, i))
                        net_inflow = _mass_flux(rho, u, along, 0) - _mass_flux(rho, u, along, 1)
                        rate = fma(net_inflow, _metric(along, INVERSE_SIZE, 0), rate)
                    store(row(rates, (DENSITY, k, j, i)), 0, rate, boxes[n, 5] - i)


@inline
def _momentum_fluxes(u_a: Any, u_b: Any, mu: Any, along_a: _Along, along_b: _Along, a_is_b: bool, side: int) -> Any:
    """The convective flux and the viscous stress, on a face normal to axis b of the control volume of u_a::

        flux   = u_b (u_a on the face by K-K - u_a at the point)
        stress = mu (d u_a / d x_b + d u_b / d x_a)

    Taking off u_a at the point makes the divergence of the flux ``u . grad u_a``, in a flow that expands too.
    """
    central, upwind = _kawamura_kuwahara(u_a, along_b, side)
    dua_dxb = _difference(u_a, along_b, side) * _metric(along_b, INVERSE_GAP, side)
    if a_is_b:  # the face is at a cell's centre, where mu is known
        speed = _interpolated(u_a, along_b, side)
        stress = load(mu, (side - 1) * along_b.stride) * (dua_dxb + dua_dxb)
    else:  # the face is on an edge between four cells
        u_b_on_face = row(u_b, side * along_b.stride)
        speed = _interpolated(u_b_on_face, along_a, 0)
        mu_below = _interpolated(row(mu, (side - 1) * along_b.stride), along_a, 0)
        mu_above = _interpolated(row(mu, side * along_b.stride), along_a, 0)
        mu_on_edge = fma(_metric(along_b, WEIGHT, side), mu_above - mu_below, mu_below)
        strain = fma(_difference(u_b_on_face, along_a, 0), _metric(along_a, INVERSE_GAP, 0), dua_dxb)
        stress = mu_on_edge * strain
    flux = fma(speed, central - load(u_a, 0), absolute(speed) * upwind)
    return flux, stress


@kernel
def momentum(
    state: np.ndarray,
    properties: GasProperties,
    pressure: float,
    gravity: float,
    rates: np.ndarray,
    a: int,
    geometry: Geometry,
    boxes: np.ndarray,
) -> None:
    """Write the rate of change of the velocity along axis ``a`` into ``rates``, but for the gradient of p::

        d u_a / dt = (g - u . grad u_a) + (div stress - g) / rho

    The first bracket is ``acceleration``, and the second ``force``. ``gravity`` is g along that axis, and
    ``1 / rho = T / P``, where ``pressure`` is the thermodynamic pressure P.
    """
    temperature, viscosity = properties
    metric, axes = geometry
    for n in range(len(boxes)):
        for k in range(boxes[n, 0], boxes[n, 1]):
            for j in range(boxes[n, 2], boxes[n, 3]):
                for i in range(boxes[n, 4], boxes[n, 5], LANES):
                    u_a = row(state, (a, k, j, i))
                    mu = row(viscosity, (k, j, i))
                    along_a = _along(metric, viscosity, a, CENTERED, k, j, i)
                    acceleration = load(gravity, 0)
                    force = load(-gravity, 0)
                    for b in axes:
                        along_b = _along(metric, viscosity, b, STAGGERED if a == b else CENTERED, k, j, i)
                        u_b = row(state, (b, k, j, i))
                        lower_flux, lower_stress = _momentum_fluxes(u_a, u_b, mu, along_a, along_b, a == b, 0)
                        upper_flux, upper_stress = _momentum_fluxes(u_a, u_b, mu, along_a, along_b, a == b, 1)
                        inverse_size = _metric(along_b, INVERSE_SIZE, 0)
                        acceleration = fma(lower_flux - upper_flux, inverse_size, acceleration)
                        force = fma(upper_stress - lower_stress, inverse_size, force)
                    specific_volume = _interpolated(row(temperature, (k, j, i)), along_a, 0) * load(1 / pressure, 0)
                    store(row(rates, (a, k, j, i)), 0, fma(specific_volume, force, acceleration), boxes[n, 5] - i)


@inline
def _conduction(t: Any, mu: Any, along: _Along, side: int) -> Any:
    """``mu dT/dx`` on a face."""
    return _interpolated(mu, along, side) * _difference(t, along, side) * _metric(along, INVERSE_GAP, side)


@kernel
def imbalance(
    state: np.ndarray,
    properties: GasProperties,
    conduction: float,
    compression: float,
    expansion: np.ndarray,
    out: np.ndarray,
    geometry: Geometry,
    boxes: np.ndarray,
) -> None:
    """Write the divergence that the energy equation calls for, and what the velocity lacks of it::

        expansion = conduction div(mu grad T) - compression
        out       = expansion - div u

    ``conduction`` is ``1 / (Pr P)``, and ``compression`` is ``dP/dt / (gamma P)``.
    """
    temperature, viscosity = properties
    metric, axes = geometry
    for n in range(len(boxes)):
        for k in range(boxes[n, 0], boxes[n, 1]):
            for j in range(boxes[n, 2], boxes[n, 3]):
                for i in range(boxes[n, 4], boxes[n, 5], LANES):
                    t = row(temperature, (k, j, i))
                    mu = row(viscosity, (k, j, i))
                    heating = load(0.0, 0)
                    divergence = load(0.0, 0)
                    for a in axes:
                        along = _along(metric, temperature, a, CENTERED, k, j, i)
                        u = row(state, (a, k, j, i))
                        inverse_size = _metric(along, INVERSE_SIZE, 0)
                        lower = _conduction(t, mu, along, 0)
                        upper = _conduction(t, mu, along, 1)
                        heating = fma(upper - lower, inverse_size, heating)
                        divergence = fma(load(u, along.stride) - load(u, 0), inverse_size, divergence)
                    wanted = heating * load(conduction, 0) - load(compression, 0)
                    store(row(expansion, (k, j, i)), 0, wanted, boxes[n, 5] - i)
                    store(row(out, (k, j, i)), 0, wanted - divergence, boxes[n, 5] - i)


@kernel
def subtract_gradient(
    state: np.ndarray,
    p: np.ndarray,
    specific_volume: np.ndarray,
    dt: float,
    a: int,
    metric: np.ndarray,
    boxes: np.ndarray,
) -> None:
    """``u_a -= dt (d p / d x_a) / rho``, for the velocity along axis ``a``. The specific volume is ``1 / rho``."""
    for n in range(len(boxes)):
        for k in range(boxes[n, 0], boxes[n, 1]):
            for j in range(boxes[n, 2], boxes[n, 3]):
                for i in range(boxes[n, 4], boxes[n, 5], LANES):
                    along = _along(metric, p, a, CENTERED, k, j, i)
                    u = row(state, (a, k, j, i))
                    gradient = _difference(row(p, (k, j, i)), along, 0) * _metric(along, INVERSE_GAP, 0)
                    deceleration = _interpolated(row(specific_volume, (k, j, i)), along, 0) * gradient
                    store(u, 0, fma(deceleration, load(-dt, 0), load(u, 0)), boxes[n, 5] - i)


@kernel
def advance(
    out: np.ndarray, state: np.ndarray, rates: tuple[np.ndarray, ...], weights: tuple[float, ...], start: int, stop: int
) -> None:
    """``out = state + the sum of weights[n] rates[n]``, on the SIMD vectors from ``start`` to ``stop`` of flat arrays.

    One flat loop does all four fields. The rates are zero wherever no equation is solved, so given values stay.
    """
    for i in range(LANES * start, LANES * stop, LANES):
        new = load(row(state, 0), i)
        for n in range(3):
            new = fma(load(weights[n], 0), load(row(rates[n], 0), i), new)
        store(row(out, 0), i, new, LANES)


@kernel
def extremes(
    state: np.ndarray,
    properties: GasProperties,
    expansion: np.ndarray,
    diffusivity: float,
    geometry: Geometry,
    boxes: np.ndarray,
) -> tuple[float, float, float, float, float, float]:
    """The largest values, in the boxes, of six quantities. With sums over the axes, and h for a cell's size::

        convective rate = sum(|u| / h) + |expansion|
        viscous rate    = 4 diffusivity T sum(mu / h^2)
        decay rate      = 4 sum(|u| / h) + viscous rate          of the shortest wave, which K-K damps too
        |u|,  T,  and 1 / T

    Here ``|u|`` is the larger of the values on a cell's two faces. And mu is the cell's own, or if that is more, 3/4
    of a neighbour's: a hot wall acts on the cold gas beside it with the wall's viscosity.

    ``head`` zeroes the lanes beyond the end of a row, which suits a maximum and not a minimum. So the least temperature
    is found as the largest 1 / T.
    """
    temperature, viscosity = properties
    metric, axes = geometry
    zero = load(0.0, 0)
    one = load(1.0, 0)
    max_convective = max_viscous = max_decay = max_speed = max_t = max_inverse_t = zero
    for n in range(len(boxes)):
        for k in range(boxes[n, 0], boxes[n, 1]):
            for j in range(boxes[n, 2], boxes[n, 3]):
                for i in range(boxes[n, 4], boxes[n, 5], LANES):
                    remaining = boxes[n, 5] - i
                    t = load(row(temperature, (k, j, i)), 0)
                    mu = row(viscosity, (k, j, i))
                    u_over_h = zero
                    mu_over_h_squared = zero
                    for a in axes:
                        along = _along(metric, temperature, a, CENTERED, k, j, i)
                        u = row(state, (a, k, j, i))
                        speed = maximum(absolute(load(u, 0)), absolute(load(u, along.stride)))
                        inverse_size = _metric(along, INVERSE_SIZE, 0)
                        u_over_h = fma(speed, inverse_size, u_over_h)
                        mu_beside = maximum(load(mu, -along.stride), load(mu, along.stride))
                        largest_mu = maximum(load(mu, 0), load(0.75, 0) * mu_beside)
                        mu_over_h_squared = fma(largest_mu * inverse_size, inverse_size, mu_over_h_squared)
                        max_speed = maximum(head(speed, remaining), max_speed)
                    convective = head(u_over_h + absolute(load(row(expansion, (k, j, i)), 0)), remaining)
                    viscous = head(mu_over_h_squared * t * load(4 * diffusivity, 0), remaining)
                    decay = fma(head(u_over_h, remaining), load(4.0, 0), viscous)
                    max_convective = maximum(convective, max_convective)
                    max_viscous = maximum(viscous, max_viscous)
                    max_decay = maximum(decay, max_decay)
                    max_t = maximum(head(t, remaining), max_t)
                    max_inverse_t = maximum(head(one / t, remaining), max_inverse_t)
    return (
        largest(max_convective),
        largest(max_viscous),
        largest(max_decay),
        largest(max_speed),
        largest(max_t),
        largest(max_inverse_t),
    )
