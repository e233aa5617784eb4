"""`Axis`: the cells along one direction of a grid."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import checks


class Axis:
    """``length`` cells between the given ``faces``, or else equal ones from 0 to 1.

    Cell n lies between faces n and n + 1. A range of cells may reach beyond the ends: on a periodic axis it wraps
    round, and beyond a wall it finds cells of no width, which stand for the wall itself.
    """

    def __init__(self, length: int, faces: np.ndarray | None, periodic: bool = False) -> None:
        self.length = length
        self.periodic = periodic
        self._faces = faces
        self.ends = (0.0, 1.0) if faces is None else (float(faces[0]), float(faces[-1]))
        """The positions of the first and the last face."""
        self.spacing: float | None = (self.ends[1] - self.ends[0]) / length
        """The width of every cell, or None if they differ by more than round-off."""
        if faces is not None:
            round_off = 8 * np.finfo(float).eps * np.abs(self.ends).max()
            if np.ptp(np.diff(faces)) > round_off:
                self.spacing = None

    def faces(self) -> np.ndarray:
        """The positions of all the faces."""
        return np.linspace(0, 1, self.length + 1) if self._faces is None else self._faces

    def lower_faces(self, start: int, stop: int) -> np.ndarray:
        """The position of the lower face of each cell in ``range(start, stop)``."""
        if self.periodic:
            return self.faces()[:-1].take(np.arange(start, stop), mode="wrap")
        return self.faces().take(np.arange(start, stop), mode="clip")

    def widths(self, start: int, stop: int, *, mirrored: bool = False) -> np.ndarray:
        """The width of each cell in ``range(start, stop)``.

        If ``mirrored``, a cell beyond a wall is as wide as the last cell inside it.
        """
        widths = np.diff(self.faces())
        cells = np.arange(start, stop)
        if self.periodic:
            return widths.take(cells, mode="wrap")
        if mirrored:
            return widths.take(cells, mode="clip")
        with_walls = np.pad(widths, 1)  # a zero at each end, so cell n is entry n + 1
        return with_walls.take(cells + 1, mode="clip")

    def centers(self, start: int, stop: int) -> np.ndarray:
        """The position of the centre of each cell in ``range(start, stop)``."""
        if self._faces is None:
            return (np.arange(start, stop) + 0.5) / self.length
        return self.lower_faces(start, stop) + self.widths(start, stop) / 2

    def gaps(self, start: int, stop: int) -> np.ndarray:
        """Across each face of the cells in ``range(start, stop)``, the distance between centres, or to the wall."""
        widths = self.widths(start - 1, stop + 1)
        return (widths[:-1] + widths[1:]) / 2


def checked_faces(faces: Any, axis: int, length: int) -> np.ndarray:
    """Check that an argument holds the increasing positions of all the faces of an axis, and return them as floats."""
    positions = checks.numeric(faces, f"faces[{axis}]", real=True).astype(float)
    if positions.shape != (length + 1,):
        raise ValueError(
            f"faces[{axis}] has shape {positions.shape}, but must hold all {length + 1} face positions of that axis"
        )
    if not (np.isfinite(positions).all() and (np.diff(positions) > 0).all()):
        raise ValueError(f"faces[{axis}] must be finite, and increase")
    return positions
