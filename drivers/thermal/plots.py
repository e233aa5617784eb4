"""The flow in the middle plane, and each case's own figures."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

import overlapsolvers as ovs

from ..common.job import WORLD
from ..common.report import plot_bars

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def middle_plane(flow: ovs.ThermalFlow) -> dict[str, Any] | None:
    """On rank 0: u, w and the temperature, half way along y. Collective."""
    u, _, w = flow.velocity()
    nz, ny, nx = flow.layout.shape
    planes = np.zeros((3, nz, nx))
    if u.size:
        fields = np.array([u, w, flow.temperature()])
        own_z, own_y, _ = flow.layout.slices
        for j in (ny // 2, (ny - 1) // 2):  # the mean of the two middle rows, which are one if ny is odd
            if own_y.start <= j < own_y.stop:
                planes[:, own_z] += fields[:, :, j - own_y.start] / 2
    if (whole := WORLD.reduce(planes)) is None:
        return None
    z, _, x = ((faces[1:] + faces[:-1]) / 2 for faces in flow.faces)
    return dict(zip(("u", "w", "temperature"), whole, strict=True)) | {"z": z, "x": x, "faces": flow.faces}


def _flow(figure: Figure, ax: Axes, plane: Any, values: np.ndarray, label: str, colours: str, lines: int = 14) -> None:
    """Colours, under lines of the stream function, which in three dimensions are only a guide."""
    z_faces, _, x_faces = plane["faces"]
    figure.colorbar(ax.pcolormesh(x_faces, z_faces, values, cmap=colours), ax=ax, label=label, shrink=0.8)
    stream = np.cumsum(plane["u"] / plane["temperature"] * np.diff(z_faces)[:, None], axis=0)
    if lines and np.ptp(stream):
        ax.contour(plane["x"], z_faces[1:], stream, lines, colors="0.45", linewidths=0.6, linestyles="solid")
    ax.set(xlabel="x", ylabel="z", aspect="equal")


def jet(figure: Figure, results: dict[str, Any], plane: Any) -> None:
    figure.set_size_inches(9, 7)
    above, below = figure.subplots(2)
    _flow(figure, above, plane, plane["temperature"], "temperature / ambient", "inferno", lines=0)
    above.set_title(f"The jet after {results['steps']} steps, {results['size']}")
    plot_bars(below, {case["link_name"]: case["seconds"] for case in results["links"]})
    below.set(ylabel="seconds", xlabel="link")


def cavity(figure: Figure, results: dict[str, Any], plane: Any, reference: dict[str, list[float]] | None) -> None:
    figure.set_size_inches(11, 4.6)
    left, right = figure.subplots(1, 2)
    left.set_title(f"{results['title']}, {results['size']}")
    if "profiles" not in results:
        _flow(figure, left, plane, plane["temperature"], "temperature / mean", "coolwarm")
        right.plot(*([now[key] for now in results["history"]] for key in ("time", "change")))
        right.set(yscale="log", xlabel="time", ylabel="largest rate of change")
        right.set_title(f"Nusselt number {results['nusselt']:.4f}")
        return
    _flow(figure, left, plane, np.hypot(plane["u"], plane["w"]), "speed", "YlGnBu")
    for n, (along, name) in enumerate((("z", "u"), ("x", "w"))):
        right.plot(results["profiles"][along], results["profiles"][name], f"C{n}", label=f"{name} against {along}")
        if reference:
            right.plot(reference[along], reference[name], "ok", markersize=3, label="Ghia, Ghia & Shin" if n else None)
    right.set(xlabel="position", ylabel="velocity", title="On the centrelines")
    right.legend(frameon=False)
