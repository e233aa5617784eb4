"""Plain NumPy statements of what the tuned code computes, and random problems to try it on."""

import itertools
import math

import numpy as np
import scipy.sparse

import overlapsolvers as ovs

MODELS = ["original", "nonblocking", "schedule", "manual", "dynamic"]


def product(center, lower, upper, x, periodic):
    y = center * x
    for axis in range(x.ndim):
        widths = [(int(a == axis),) * 2 for a in range(x.ndim)]
        padded = np.pad(x, widths, mode="wrap" if periodic[axis] else "constant")
        y = y + lower[axis] * padded.take(range(x.shape[axis]), axis)
        y = y + upper[axis] * padded.take(range(2, x.shape[axis] + 2), axis)
    return y


def red_black(center, lower, upper, b, periodic, omega, iterations, x=None):
    x = np.zeros_like(b) if x is None else x.copy()
    index = np.indices(b.shape)
    odd = [axis for axis, n in enumerate(b.shape) if periodic[axis] and n % 2 and n > 1]
    group = sum((index[axis] == b.shape[axis] - 1) * 1 for axis in odd) % 2
    for _, colour, stage in itertools.product(range(iterations), (0, 1), (0, 1)):
        step = omega * (b - product(center, lower, upper, x, periodic)) / center
        x += np.where((index.sum(axis=0) % 2 == colour) & (group == stage), step, 0)
    return x


def matrix(center, lower, upper, shape, periodic):
    units = np.eye(math.prod(shape)).reshape(-1, *shape)
    return np.array([product(center, lower, upper, unit, periodic).ravel() for unit in units]).T


def random_layout(rng, shape, runtime, periodic=False):
    """Uneven blocks, often empty, in any rank order, and not always in a grid."""
    boxes = [[(0, n) for n in shape]]
    while len(boxes) < runtime.size:
        box, axis = boxes.pop(rng.integers(len(boxes))), rng.integers(len(shape))
        start, stop = box[axis]
        cut = int(rng.integers(start, stop + 1))
        boxes += [[*box[:axis], part, *box[axis + 1 :]] for part in ((start, cut), (cut, stop))]
    mine = boxes[rng.permutation(len(boxes))[runtime.rank]]
    start, local_shape = [a for a, _ in mine], [b - a for a, b in mine]
    return ovs.Layout.from_local(start, local_shape, periodic=periodic, runtime=runtime)


def random_stencil(rng, shape):
    """Diagonally dominant coefficients: constant, per axis, with repeated rows, full, or symmetric."""
    kind = rng.choice(["constant", "center", "mixed", "full", "symmetric"])

    def draw(varies):
        extents = [n if varies and (kind != "mixed" or rng.random() < 0.5) else 1 for n in shape]
        values = rng.uniform(0.5, 1, extents)
        return values[np.ix_(*(np.arange(n) // 2 for n in extents))] if rng.random() < 0.3 else values

    center = 2 * len(shape) + draw(kind != "constant")
    lower, upper = ([-draw(kind not in ("constant", "center")) for _ in shape] for _ in range(2))
    if kind == "symmetric":
        upper = [np.roll(low, -1, axis) for axis, low in enumerate(lower)]
    return center, lower, upper


def whole_matrix(A):
    """An operator's matrix on every rank, from its own rows, for SciPy's solvers to check ours against."""
    layout = A.layout
    own = np.ravel_multi_index(np.broadcast_arrays(*layout.indices()), layout.shape) if all(layout.local_shape) else []
    rows, order = zip(*layout.runtime.comm.allgather((A.tocsr(), np.ravel(own))), strict=True)
    return scipy.sparse.vstack(rows).tocsr()[np.argsort(np.concatenate(order))]


def everywhere(layout, block):
    """The whole array, on every rank."""
    return layout.runtime.comm.bcast(layout.gather(block))


def upwind(layout, viscosity, flow, h):
    """First-order upwind convection and diffusion, with zero on the walls."""
    lower = tuple(-viscosity / h**2 - np.maximum(v, 0) / h for v in flow)
    upper = tuple(-viscosity / h**2 + np.minimum(v, 0) / h for v in flow)
    return ovs.Stencil(layout, -sum(lower) - sum(upper), lower, upper)


def recirculating_wind(layout, viscosity):
    """The double-glazing problem's wind (Elman, Silvester and Wathen), in the last two axes of a grid."""
    h = 2 / (layout.shape[-1] + 1)
    *others, y, x = ((i + 1) * h - 1 for i in layout.indices())
    return upwind(layout, viscosity, [*(0 * z for z in others), -2 * x * (1 - y * y), 2 * y * (1 - x * x)], h)


def local(layout, value):
    """This rank's part of a coefficient, or of each in a list."""
    if isinstance(value, list):
        return [local(layout, entry) for entry in value]
    return value[tuple(own if n > 1 else slice(None) for own, n in zip(layout.slices, value.shape, strict=True))]


def as_users_hold(array):
    """The same values in Fortran order, strided, reversed, read-only, big-endian and as a list."""
    wide = np.repeat(array, 2, axis=-1)
    frozen = array.copy()
    frozen.flags.writeable = False
    swapped = array.astype(array.dtype.newbyteorder(">"))
    held = [np.asfortranarray(array), wide[..., ::2], array[::-1].copy()[::-1], frozen, swapped]
    return [*held, array.tolist() if array.size else array]
