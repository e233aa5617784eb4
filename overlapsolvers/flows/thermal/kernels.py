"""The passes of a thermal step, over boxes of the arrays that ``grid.py`` describes.

A state is ``[w, v, u, density]``. ``axes`` leaves y out of a flat flow. ``metric[axis, kind, name]`` is a row whose
entries are single along x, and else repeated for each SIMD lane, so that one loop serves all axes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...jit.compiling import inline, kernel
from ...jit.intrinsics import row
from ...jit.simd import LANES, absolute, fma, head, largest, load, maximum, store

CENTERED, STAGGERED = range(2)
"""The kinds of point along an axis."""
WEIGHT, LOW, NO_LOW, HIGH, NO_HIGH, PER_GAP, PER_SIZE = range(7)
"""For the face below each point: that point's share of a value there; the gap across it over the next gap below, and
above, or else a flag that a wall is in the way; one over its gap. And one over the size of the point's own cell."""
DENSITY = 3


@inline
def _along(metric: np.ndarray, field: np.ndarray, axis: int, kind: int, k: int, j: int, i: int) -> Any:
    """An axis's metric at a point: where it starts, how far apart its names are, and its points; and the field's."""
    at = i if axis == 2 else LANES * (j if axis else k)
    return row(metric, (axis, kind, 0, at)), metric.shape[3], 1 if axis == 2 else LANES, field.strides[axis] // 8


@inline
def _get(along: Any, name: int, side: int) -> Any:
    return load(along[0], name * along[1] + side * along[2])


@inline
def _between(f: Any, along: Any, side: int) -> Any:
    """The linear value on a point's lower face (side 0) or its upper one (1), and the difference across it."""
    below = load(f, (side - 1) * along[3])
    difference = load(f, side * along[3]) - below
    return fma(_get(along, WEIGHT, side), difference, below), difference


@inline
def _kawamura_kuwahara(f: Any, along: Any, side: int) -> Any:
    """The central value on a face, and what is added to it for a flow upwards or taken off for one downwards.

    On an even grid they are ``(7 (f0 + f1) - (f-1 + f2)) / 12`` and ``(f2 - 3 f1 + 3 f0 - f-1) / 4``, whose differences
    are the K-K scheme. Also returns the differences across the faces below and above.
    """
    (linear, middle), step = _between(f, along, side), along[3]
    below, above = (
        load(f, (side - 1) * step) - load(f, (side - 2) * step),
        load(f, (side + 1) * step) - load(f, side * step),
    )
    low = fma(_get(along, LOW, side), below, _get(along, NO_LOW, side) * middle)
    high = fma(_get(along, HIGH, side), above, _get(along, NO_HIGH, side) * middle)
    return fma(low - high, load(1 / 12, 0), linear), (low + high - middle - middle) * load(0.25, 0), below, above


@inline
def _clipped(change: Any, a: Any, b: Any) -> Any:
    """The smallest of three, if they have one sign, and else zero."""
    zero = load(0.0, 0)
    most = maximum(zero - maximum(zero - change, maximum(zero - a, zero - b)), zero)
    return most - maximum(zero - maximum(change, maximum(a, b)), zero)


@inline
def _mass_flux(density: Any, velocity: Any, along: Any, side: int) -> Any:
    """This is the hybrid: the density on a face falls back towards its upwind value where K-K would overshoot."""
    central, lean, below, above = _kawamura_kuwahara(density, along, side)
    low, high, zero = load(density, (side - 1) * along[3]), load(density, side * along[3]), load(0.0, 0)
    rising = low + _clipped(central + lean - low, high - low, below)
    falling = high - _clipped(high - central + lean, high - low, above)
    u = load(velocity, side * along[3])
    return maximum(u, zero) * rising - maximum(zero - u, zero) * falling


@kernel
def mass(
    state: np.ndarray, density: np.ndarray, rates: np.ndarray, metric: np.ndarray, axes: np.ndarray, boxes: np.ndarray
) -> None:
    for n in range(len(boxes)):
        for k in range(boxes[n, 0], boxes[n, 1]):
            for j in range(boxes[n, 2], boxes[n, 3]):
                for i in range(boxes[n, 4], boxes[n, 5], LANES):
                    rho, rate = row(density, (k, j, i)), load(0.0, 0)
                    for a in axes:
                        along, u = _along(metric, density, a, CENTERED, k, j, i), row(state, (a, k, j, i))
                        rate = fma(
                            _mass_flux(rho, u, along, 0) - _mass_flux(rho, u, along, 1), _get(along, PER_SIZE, 0), rate
                        )
                    store(row(rates, (DENSITY, k, j, i)), 0, rate, boxes[n, 5] - i)


@inline
def _momentum_fluxes(u: Any, carrier: Any, mu: Any, own: Any, across: Any, normal: bool, side: int) -> Any:
    """Through one face of a velocity's cell: what the flow carries in excess of the cell's value, and the stress."""
    central, lean, _, _ = _kawamura_kuwahara(u, across, side)
    speed, difference = _between(u, across, side)
    strain = difference * _get(across, PER_GAP, side)
    if normal:
        stress = load(mu, (side - 1) * across[3]) * (strain + strain)
    else:
        speed, shear = _between(row(carrier, side * across[3]), own, 0)
        low, high = _between(row(mu, (side - 1) * across[3]), own, 0)[0], _between(row(mu, side * across[3]), own, 0)[0]
        stress = fma(_get(across, WEIGHT, side), high - low, low) * fma(shear, _get(own, PER_GAP, 0), strain)
    return fma(speed, central - load(u, 0), absolute(speed) * lean), stress


@kernel
def momentum(
    state: np.ndarray,
    temperature: np.ndarray,
    viscosity: np.ndarray,
    pressure: float,
    gravity: float,
    rates: np.ndarray,
    a: int,
    metric: np.ndarray,
    axes: np.ndarray,
    boxes: np.ndarray,
) -> None:
    """One component's rate of change, but for the pressure's gradient."""
    for n in range(len(boxes)):
        for k in range(boxes[n, 0], boxes[n, 1]):
            for j in range(boxes[n, 2], boxes[n, 3]):
                for i in range(boxes[n, 4], boxes[n, 5], LANES):
                    u, mu, own = (
                        row(state, (a, k, j, i)),
                        row(viscosity, (k, j, i)),
                        _along(metric, viscosity, a, CENTERED, k, j, i),
                    )
                    carried, force = load(gravity, 0), load(-gravity, 0)
                    for b in axes:
                        across, carrier = (
                            _along(metric, viscosity, b, STAGGERED if a == b else CENTERED, k, j, i),
                            row(state, (b, k, j, i)),
                        )
                        low = _momentum_fluxes(u, carrier, mu, own, across, a == b, 0)
                        high = _momentum_fluxes(u, carrier, mu, own, across, a == b, 1)
                        carried = fma(low[0] - high[0], _get(across, PER_SIZE, 0), carried)
                        force = fma(high[1] - low[1], _get(across, PER_SIZE, 0), force)
                    volume = _between(row(temperature, (k, j, i)), own, 0)[0] * load(1 / pressure, 0)
                    store(row(rates, (a, k, j, i)), 0, fma(volume, force, carried), boxes[n, 5] - i)


@kernel
def imbalance(
    state: np.ndarray,
    temperature: np.ndarray,
    viscosity: np.ndarray,
    conduction: float,
    compression: float,
    expansion: np.ndarray,
    out: np.ndarray,
    metric: np.ndarray,
    axes: np.ndarray,
    boxes: np.ndarray,
) -> None:
    """The divergence that heating calls for, into ``expansion``; and what the velocity lacks of it, into ``out``."""
    for n in range(len(boxes)):
        for k in range(boxes[n, 0], boxes[n, 1]):
            for j in range(boxes[n, 2], boxes[n, 3]):
                for i in range(boxes[n, 4], boxes[n, 5], LANES):
                    t, mu, heat, spread = (
                        row(temperature, (k, j, i)),
                        row(viscosity, (k, j, i)),
                        load(0.0, 0),
                        load(0.0, 0),
                    )
                    for a in axes:
                        along, u = _along(metric, temperature, a, CENTERED, k, j, i), row(state, (a, k, j, i))
                        low = _between(mu, along, 0)[0] * _between(t, along, 0)[1] * _get(along, PER_GAP, 0)
                        high = _between(mu, along, 1)[0] * _between(t, along, 1)[1] * _get(along, PER_GAP, 1)
                        heat = fma(high - low, _get(along, PER_SIZE, 0), heat)
                        spread = fma(load(u, along[3]) - load(u, 0), _get(along, PER_SIZE, 0), spread)
                    wanted = heat * load(conduction, 0) - load(compression, 0)
                    store(row(expansion, (k, j, i)), 0, wanted, boxes[n, 5] - i)
                    store(row(out, (k, j, i)), 0, wanted - spread, boxes[n, 5] - i)


@kernel
def subtract_gradient(
    state: np.ndarray, p: np.ndarray, volume: np.ndarray, dt: float, a: int, metric: np.ndarray, boxes: np.ndarray
) -> None:
    """Take from one component ``dt`` times the specific volume times the gradient of p."""
    for n in range(len(boxes)):
        for k in range(boxes[n, 0], boxes[n, 1]):
            for j in range(boxes[n, 2], boxes[n, 3]):
                for i in range(boxes[n, 4], boxes[n, 5], LANES):
                    along, u = _along(metric, p, a, CENTERED, k, j, i), row(state, (a, k, j, i))
                    gradient = _between(row(p, (k, j, i)), along, 0)[1] * _get(along, PER_GAP, 0)
                    change = _between(row(volume, (k, j, i)), along, 0)[0] * gradient
                    store(u, 0, fma(change, load(-dt, 0), load(u, 0)), boxes[n, 5] - i)


@kernel
def advance(
    out: np.ndarray, state: np.ndarray, rates: tuple[np.ndarray, ...], weights: tuple[float, ...], start: int, stop: int
) -> None:
    for i in range(LANES * start, LANES * stop, LANES):
        new = load(row(state, 0), i)
        for n in range(3):
            new = fma(load(weights[n], 0), load(row(rates[n], 0), i), new)
        store(row(out, 0), i, new, LANES)


@kernel
def extremes(
    state: np.ndarray,
    temperature: np.ndarray,
    viscosity: np.ndarray,
    expansion: np.ndarray,
    diffusivity: float,
    metric: np.ndarray,
    axes: np.ndarray,
    boxes: np.ndarray,
) -> tuple[float, float, float, float, float, float]:
    """The largest: convective rate; viscous rate; decay by both; speed; temperature; and one over the temperature."""
    zero, one = load(0.0, 0), load(1.0, 0)
    fastest = stiffest = both = speed = hottest = coldest = zero
    for n in range(len(boxes)):
        for k in range(boxes[n, 0], boxes[n, 1]):
            for j in range(boxes[n, 2], boxes[n, 3]):
                for i in range(boxes[n, 4], boxes[n, 5], LANES):
                    t, left, rate, decay = load(row(temperature, (k, j, i)), 0), boxes[n, 5] - i, zero, zero
                    for a in axes:
                        along, u = _along(metric, temperature, a, CENTERED, k, j, i), row(state, (a, k, j, i))
                        size, per_size = (
                            maximum(absolute(load(u, 0)), absolute(load(u, along[3]))),
                            _get(along, PER_SIZE, 0),
                        )
                        rate, decay, speed = (
                            fma(size, per_size, rate),
                            fma(per_size, per_size, decay),
                            maximum(head(size, left), speed),
                        )
                    decay = head(decay * t * load(row(viscosity, (k, j, i)), 0) * load(4 * diffusivity, 0), left)
                    fastest = maximum(head(rate + absolute(load(row(expansion, (k, j, i)), 0)), left), fastest)
                    stiffest, both = maximum(decay, stiffest), maximum(fma(head(rate, left), load(4.0, 0), decay), both)
                    hottest, coldest = maximum(head(t, left), hottest), maximum(head(one / t, left), coldest)
    return largest(fastest), largest(stiffest), largest(both), largest(speed), largest(hottest), largest(coldest)
