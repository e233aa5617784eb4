"""The seven-point loops, on checkerboard fields (``checkerboard.py``). They compute::

    (A x)[i] = center[i] x[i] + the sum over the six neighbours n of coupling_n[i] x[n]     `product_at`
    x[i] += omega (b[i] - (A x)[i]) / center[i]                                             `_relax_points`

``textbook/sor.py`` has the same in NumPy. Here they are taken `LANES` points at a time, in SIMD vectors
(``jit/simd.py``), along a *run*: the points of one colour in one row, which are adjacent in memory.

Point ``(k, j, i)`` is in plane ``k`` (along z) and row ``j`` (along y), at ``i`` (along x). The arguments are:

``pool, offsets, form``
    The coefficients, as ``coefficients.py`` packs them.
``parity``
    The colour of the block's first point, so that ``(k, j, i)`` has the colour ``(parity + k + j + i) % 2``.
``period``
    The length of the rows if each joins up with itself, on a periodic x axis that no other rank shares; and else 0.
``odd``
    1 for the run of a row's points with odd ``i``, and 0 for the other.
``box``
    Six numbers: a start and a stop for z, for y and for x.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import fixed, row
from ..jit.simd import LANES, absolute, fma, head, load, prefetch, store, total, where_greater, widen

CONSTANT, VARYING_CENTER, VARYING = range(3)
"""The forms: which coefficients change along a row. The others stay in registers.

`load` takes a scalar for a constant row, so one function serves all three forms, and is compiled once for each.
"""
AHEAD = 256
"""How many points ahead of its use memory is prefetched."""


@inline
def ghost_layers(stored_length: int) -> int:
    """The ghost layers at each end of a field's z or y axis. An axis that the grid lacks has length 1, and none."""
    return 1 if stored_length > 1 else 0


@inline
def points_before(i: int, odd: int) -> int:
    """How many of a row's even points, or of its odd ones, come before point ``i``."""
    return (i + 1 - odd) >> 1


@inline
def place_of_row(field: np.ndarray, colour: int, k: int, j: int) -> int:
    """Where a row's points of one colour start, in the flat field."""
    planes, _, rows, pitch = field.shape
    half_plane = 2 * (k + ghost_layers(planes)) + colour
    return (half_plane * rows + j + ghost_layers(rows)) * pitch + 1


@inline
def flat_from(field: np.ndarray, place: int) -> Any:
    """``field.flat[place:]``, as a pointer."""
    return fixed(row(field, (0, 0, 0, place)))


@inline
def neighbours(x: np.ndarray, place: int, colour: int, odd: int) -> Any:
    """Seven pointers into x: to a run, and to its neighbours at z-, z+, y-, y+, x- and x+.

    Entry ``m`` of each belongs to point ``m`` of the run. All the neighbours are in the other colour's half planes.
    Along x, even point ``m`` lies between the odd ones ``m - 1`` and ``m``, and odd ``m`` between ``m`` and ``m + 1``.
    """
    planes, _, rows, pitch = x.shape
    half_plane = rows * pitch
    own = flat_from(x, place)
    dz = 2 * half_plane * ghost_layers(planes)  # an axis that the grid lacks has a step of 0, and couplings of 0
    dy = pitch * ghost_layers(rows)
    other = fixed(row(own, -half_plane if colour else half_plane))
    return own, row(other, -dz), row(other, dz), row(other, -dy), row(other, dy), row(other, odd - 1), row(other, odd)


@inline
def wrap_rows(x: np.ndarray, parity: int, period: int, rows: Any, fill: bool) -> None:
    """Fill the ghosts of some periodic rows, ``x[-1] = x[period - 1]`` and ``x[period] = x[0]``; or zero them.

    A kernel does both round its work on those rows, while they are in cache. An exchange would fetch a cache line
    for each point, and a boundary at each end would have runs of one point.
    """
    k, j_start, j_stop, i_start, i_stop = rows
    if period == 0 or i_start >= i_stop:
        return
    last = period - 1
    for j in range(j_start, j_stop):
        colour = (parity + k + j) & 1
        evens, odds = flat_from(x, place_of_row(x, colour, k, j)), flat_from(x, place_of_row(x, 1 - colour, k, j))
        if i_start == 0:
            odds[-1] = (odds if last & 1 else evens)[last >> 1] if fill else 0
        if i_stop == period:
            (odds if period & 1 else evens)[period >> 1] = evens[0] if fill else 0


@inline
def offsets_of_row(offsets: np.ndarray, k: int, j: int, odd: int) -> Any:
    """Where a run's seven coefficients start in the pool. An extent of 1 in ``offsets`` stands for any length."""
    return row(offsets, (min(k, offsets.shape[0] - 1), min(j, offsets.shape[1] - 1), odd, 0))


@inline
def constant_couplings(pool: Any, at: Any) -> Any:
    """A run's six couplings as scalars. ``at`` comes from `offsets_of_row`."""
    c = varying_couplings(pool, at)
    return c[0][0], c[1][0], c[2][0], c[3][0], c[4][0], c[5][0]


@inline
def varying_couplings(pool: Any, at: Any) -> Any:
    """A run's six couplings as pointers into the pool. ``at`` comes from `offsets_of_row`."""
    return (row(pool, at[1]), row(pool, at[2]), row(pool, at[3]), row(pool, at[4]), row(pool, at[5]), row(pool, at[6]))


@inline
def product_at(center: Any, couplings: Any, xs: Any, m: int) -> Any:
    """``A x`` at the `LANES` points of a run from ``m`` on. ``xs`` comes from `neighbours`.

    There are two partial sums, so that neither waits for the other. The order of the operations is fixed, so the
    bits are the same on any number of ranks.
    """
    across = load(couplings[0], m) * load(xs[1], m)  # z-
    across = fma(load(couplings[1], m), load(xs[2], m), across)  # z+
    across = fma(load(couplings[2], m), load(xs[3], m), across)  # y-
    across = fma(load(couplings[3], m), load(xs[4], m), across)  # y+
    along = load(center, m) * load(xs[0], m)  # the point itself
    along = fma(load(couplings[4], m), load(xs[5], m), along)  # x-
    along = fma(load(couplings[5], m), load(xs[6], m), along)  # x+
    return across + along


@inline
def _relax_points(center: Any, couplings: Any, xs: Any, b: Any, omega: Any, m: int, count: int) -> Any:
    """The SOR update, ``x += omega (b - A x) / center``, at ``count`` points of a run from ``m`` on.

    No point of a run is another's neighbour, so a whole vector can be updated at once. Returns their residuals
    from before the update, in double precision.
    """
    x = xs[0]
    r = load(b, m) - product_at(center, couplings, xs, m)  # r = b - A x
    diagonal = load(center, m)
    weight = load(omega, m) / diagonal  # weight = omega / center
    zero = load(type(omega)(0), m)
    weight = where_greater(absolute(diagonal), zero, weight, zero)  # or zero, in an empty row
    store(x, m, fma(r, weight, load(x, m)), count)  # x += weight r
    return widen(r)


@inline
def _relax_run(center: Any, couplings: Any, run: Any, omega: Any, squares: Any) -> Any:
    """Relax a run: its whole vectors, and then what is left. Return ``squares + r**2``, lane by lane."""
    xs, b, ahead, count = run
    whole = count - count % LANES
    for m in range(0, whole, LANES):
        prefetch(ahead, m)
        r = _relax_points(center, couplings, xs, b, omega, m, LANES)
        squares = fma(r, r, squares)
    if whole < count:
        r = _relax_points(center, couplings, xs, b, omega, whole, count - whole)
        r = head(r, count - whole)  # the lanes beyond the run must not count
        squares = fma(r, r, squares)
    return squares


@inline
def _multiply_run(center: Any, couplings: Any, xs: Any, y: Any, count: int, dot: Any) -> Any:
    """``y = A x`` along a run. Return ``dot + x y``, lane by lane."""
    for m in range(0, count, LANES):
        prefetch(xs[2], m + AHEAD)  # the plane above is the one that has not been read yet
        prefetch(y, m + AHEAD)
        product = product_at(center, couplings, xs, m)
        store(y, m, product, count - m)
        dot = dot + head(widen(product) * widen(load(xs[0], m)), count - m)
    return dot


@inline
def _relax_rows(fields: Any, matrix: Any, omega: Any, colour: int, rows: Any) -> float:
    """Relax one colour in some rows of one plane. Return the sum of the squares of the residuals."""
    x, b, ahead = fields  # ahead is prefetched in step with x
    pool, offsets, form, parity, period = matrix
    k, j_start, j_stop, i_start, i_stop = rows
    squares = load(0.0, 0)
    row_place = place_of_row(x, colour, k, j_start)
    wrap_rows(x, parity, period, rows, True)
    for j in range(j_start, j_stop):
        odd = (colour + parity + k + j) & 1
        first = points_before(i_start, odd)
        count = points_before(i_stop, odd) - first
        at = offsets_of_row(offsets, k, j, odd)
        place = row_place + first
        run = neighbours(x, place, colour, odd), flat_from(b, place), fixed(row(ahead, place)), count
        if form == CONSTANT:
            squares = _relax_run(row(pool, at[0])[0], constant_couplings(pool, at), run, omega, squares)
        elif form == VARYING_CENTER:
            squares = _relax_run(row(pool, at[0] + first), constant_couplings(pool, at), run, omega, squares)
        else:
            squares = _relax_run(row(pool, at[0] + first), varying_couplings(row(pool, first), at), run, omega, squares)
        row_place += x.shape[3]
    wrap_rows(x, parity, period, rows, False)
    return total(squares)


@inline
def _to_prefetch(x: np.ndarray, b: np.ndarray, h: int) -> Any:
    """What half-sweep ``h`` prefetches, as the origin to which it adds its own place in the field.

    It is in plane ``k - h`` when the wavefront is at ``k``. The next step will be the first to read plane ``k + 2``
    of x and plane ``k + 1`` of b, so four half-sweeps fetch one colour of one of them each.
    """
    if h < 2:
        return row(x, (h + 2, 0, h, 0))
    if h < 4:
        return row(b, (h + 1, 0, h, 0))
    return flat_from(x, 0)  # its own points, which costs no traffic


@kernel
def relax(
    x: np.ndarray,
    b: np.ndarray,
    pool: np.ndarray,
    offsets: np.ndarray,
    form: int,
    parity: int,
    period: int,
    omega: float,
    first_colour: int,
    stacks: np.ndarray,
    tile_rows_by_form: np.ndarray,
    sums: np.ndarray,
) -> None:
    """``x += omega (b - A x) / center``, for several half-sweeps in one pass over memory. In effect::

        for stack in stacks:
            for h, box in enumerate(stack):
                for each point in box whose colour is (first_colour + h) % 2:
                    r = b - A x
                    x += omega r / center
                    sums[h] += r**2

    The loops are reordered into the wavefront that ``passes.py`` draws. Each half-sweep follows one plane and one row
    behind the one before it, and so finds its neighbours both up to date and still in cache. The wavefront crosses
    all the planes for about one tile's rows, and then for the next ones.

    The arguments are not grouped, as the calls for boundaries and for coarse levels are many and small.
    """
    matrix = (pool, offsets, form, parity, period)
    typed_omega = x.dtype.type(omega)
    depth = stacks.shape[1]
    tile = tile_rows_by_form[form]
    for n in range(len(stacks)):
        # The wavefront's range: all the boxes, each shifted by its lag h. It starts out empty.
        k_start, k_stop = x.shape[0] + depth, 0
        j_start, j_stop = x.shape[2] + depth, 0
        for h in range(depth):
            box = row(stacks, (n, h, 0))
            if box[0] < box[1]:
                k_start = min(k_start, box[0] + h)
                k_stop = max(k_stop, box[1] + h)
                j_start = min(j_start, box[2] + h)
                j_stop = max(j_stop, box[3] + h)

        all_rows = j_stop - j_start
        tiles = max((all_rows + tile // 2) // tile, 1)  # rounded to the nearest
        tile_rows = max((all_rows + tiles - 1) // tiles, 1)  # rounded up
        for j in range(j_start, j_stop, tile_rows):
            for k in range(k_start, k_stop):
                for h in range(depth):
                    box = row(stacks, (n, h, 0))
                    if box[0] <= k - h < box[1]:
                        first_row = max(j - h, box[2])
                        stop_row = min(j + tile_rows - h, box[3])
                        rows = (k - h, first_row, stop_row, box[4], box[5])
                        fields = (x, b, _to_prefetch(x, b, h))
                        colour = (first_colour + h) & 1
                        sums[h] += _relax_rows(fields, matrix, typed_omega, colour, rows)


@kernel
def multiply(
    x: np.ndarray,
    y: np.ndarray,
    pool: np.ndarray,
    offsets: np.ndarray,
    form: int,
    parity: int,
    period: int,
    boxes: np.ndarray,
) -> float:
    """``y = A x`` in the boxes. Returns their part of ``x . y``, which saves CG a pass over both."""
    dot = load(0.0, 0)
    for n in range(len(boxes)):
        box = row(boxes, (n, 0))
        for k in range(box[0], box[1]):
            rows = (k, box[2], box[3], box[4], box[5])
            wrap_rows(x, parity, period, rows, True)
            for j in range(box[2], box[3]):
                for odd in range(2):
                    colour = (odd + parity + k + j) & 1
                    first = points_before(box[4], odd)
                    count = points_before(box[5], odd) - first
                    place = place_of_row(x, colour, k, j) + first
                    xs = neighbours(x, place, colour, odd)
                    out = flat_from(y, place)
                    at = offsets_of_row(offsets, k, j, odd)
                    if form == CONSTANT:
                        dot = _multiply_run(pool[at[0]], constant_couplings(pool, at), xs, out, count, dot)
                    elif form == VARYING_CENTER:
                        dot = _multiply_run(row(pool, at[0] + first), constant_couplings(pool, at), xs, out, count, dot)
                    else:
                        couplings = varying_couplings(row(pool, first), at)
                        dot = _multiply_run(row(pool, at[0] + first), couplings, xs, out, count, dot)
            wrap_rows(x, parity, period, rows, False)
    return total(dot)
