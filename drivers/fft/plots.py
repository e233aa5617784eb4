"""The steps, the tiles and a timeline."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import overlapsolvers as ovs

from ..common.report import plot_sweep
from .tables import STEPS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = ("#9aa5b1", "#1b4f8a", "#c9ced6", "#7fb2e0", "#66707a", "#6aa56a", "#d9532b")


def draw(figure: Figure, results: dict[str, Any], timeline: ovs.Timeline) -> None:
    figure.set_size_inches(11, 7)
    figure.suptitle(f"Global FFT of {results['n']} points, link: {results['link_name']}")
    axes = figure.subplot_mosaic([["steps", "tiles" if "tiles" in results else "steps"], ["timeline"] * 2])

    ax, columns = axes["steps"], results["steps"]
    bottom = [0.0] * len(columns)
    for key, colour in zip(STEPS, _COLOURS, strict=True):
        heights = [1e3 * column[key]["median"] if key in column else 0.0 for column in columns.values()]
        if any(heights):
            ax.bar(list(columns), heights, bottom=bottom, color=colour, label=key)
            bottom = [a + b for a, b in zip(bottom, heights, strict=True)]
    if view := results.get("global_view"):
        ax.bar("global view", 1e3 * view["global_view"]["median"], color="white", edgecolor="black", hatch="/")
    ax.set(ylabel="ms", title="Time in each step")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

    for name, figures in results.get("tiles", {}).items():
        plot_sweep(axes["tiles"], figures, name)
        axes["tiles"].set(xlabel="tile", title="Time against the tile")

    ax = timeline.plot(axes["timeline"])
    ax.set_title(f"The start of a transform, under {results['model']}")
    events = sorted(event.stop for event in timeline.events)
    ax.set_xlim(0, 1e3 * events[min(len(events) - 1, 150)])
