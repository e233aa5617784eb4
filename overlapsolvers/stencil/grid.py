"""The cells of a stretched Cartesian grid, as one rank sees them."""

from __future__ import annotations

import math
from collections.abc import Container
from typing import Any

import numpy as np

from ..layout import arrays
from ..layout.layout import Layout


class Grid:
    """Cell widths and centres, as arrays that broadcast to a block. The constructor checks ``faces``.

    On the axes in ``even`` they must be evenly spaced, as far as single precision or six printed digits can tell.
    """

    def __init__(self, layout: Layout, faces: Any, even: Container[int] = ()) -> None:
        if not all(layout.shape):
            raise ValueError(f"the layout must have at least one cell on every axis, but has {layout.shape}")
        if layout.ndim == 1 and isinstance(faces, list | tuple) and len(faces) > 1:
            faces = [faces]
        self.ends: list[tuple[float, float]] = []
        self.centers: list[np.ndarray] = []
        self.padded_widths: list[np.ndarray] = []
        """With one more cell at each end. A uniform axis has one width, which keeps coefficients constant."""
        self.widths: list[np.ndarray] = []
        for axis, given in enumerate(arrays.per_axis(faces, "faces", layout.ndim)):
            length, own = layout.shape[axis], layout.slices[axis]
            if given is None:
                ends, widths = (0.0, 1.0), np.array([1 / length])
                centers = (np.arange(own.start, own.stop) + 0.5) / length
            else:
                positions = checked_faces(given, axis, length)
                positions = _evened(positions, axis) if axis in even else positions
                ends, widths = (positions[0], positions[-1]), np.diff(positions)
                centers = (positions[:-1] + widths / 2)[own]
                if np.ptp(widths) <= 8 * np.finfo(float).eps * np.abs(ends).max():
                    widths = np.array([(ends[1] - ends[0]) / length])
                else:
                    mode: Any = "wrap" if layout.periodic[axis] else "clip"
                    widths = widths.take(np.arange(own.start - 1, own.stop + 1), mode=mode)
            shape = [-1 if other == axis else 1 for other in range(layout.ndim)]
            self.ends.append(ends)
            self.centers.append(centers.reshape([len(centers) if n < 0 else 1 for n in shape]))
            self.padded_widths.append(widths.reshape(shape))
            self.widths.append(arrays.window(self.padded_widths[-1], axis, 1, -1))

    def area(self, axis: int) -> Any:
        """Of the faces that are normal to an axis."""
        return math.prod(width for other, width in enumerate(self.widths) if other != axis)

    def volume(self) -> np.ndarray:
        return self.area(0) * self.widths[0]


def _evened(positions: np.ndarray, axis: int) -> np.ndarray:
    exact = np.linspace(positions[0], positions[-1], len(positions))
    off, width = np.abs(positions - exact).max(), exact[1] - exact[0]
    if off > min(5e-6 * np.abs(exact).max(), 1e-2 * width):
        raise ValueError(
            f"faces[{axis}] must be evenly spaced, but one is {off / width:.1e} of a cell off: only z can stretch"
        )
    return exact


def lost_to_rounding(dtype: np.dtype) -> str:
    """The warning for a problem that has come out singular, and is not."""
    remedy = "use dtype=float64" if dtype == np.float32 else "use a coarser grid"
    return (
        f"what keeps this problem regular, such as s, is lost to rounding in {dtype} on this grid, so it is taken "
        f"for singular, and that part of its solution for zero: {remedy}"
    )


def checked_faces(faces: Any, axis: int, length: int) -> np.ndarray:
    positions = arrays.numeric(faces, f"faces[{axis}]", real=True).astype(float)
    if positions.shape != (length + 1,):
        raise ValueError(
            f"faces[{axis}] has shape {positions.shape}, but must hold all {length + 1} face positions of that axis"
        )
    if not (np.isfinite(positions).all() and (np.diff(positions) > 0).all()):
        raise ValueError(f"faces[{axis}] must be finite, and increase")
    return positions
