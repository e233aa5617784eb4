"""The results as the paper's stacked bars, over a timeline of the threads in each model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

import overlapsolvers as ovs

from .tables import title

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def _bars(ax: Axes, rows: Mapping[str, dict[str, Any]], heading: str) -> None:
    total, waiting, low, high = np.array(
        [
            [r["total"]["median"], r["communication"]["median"], r["total"]["min"], r["total"]["max"]]
            for r in rows.values()
        ]
    ).T
    ax.bar(list(rows), total - waiting, color="#7fb2e0", label="computation")
    ax.bar(list(rows), waiting, bottom=total - waiting, color="#d9532b", label="communication, not hidden")
    ax.errorbar(list(rows), total, [total - low, high - total], fmt="none", color="black", capsize=3, label="range")
    ax.set_title(heading, fontsize=9)
    ax.set_ylabel("seconds")
    ax.tick_params(labelsize=8)


def draw(figure: Figure, results: dict[str, Any], timelines: Mapping[str, ovs.Timeline], about: str) -> None:
    panels = [
        ({name.capitalize(): row for name, row in case["models"].items() if row}, title(case).replace(", link: ", "\n"))
        for case in results.get("models", [])
    ]
    for key in ("ranks", "threads"):
        if rows := results.get(key):
            panels.append(({str(row[key]): row for row in rows}, f"against {key}\n{rows[0]['link_name']}"))
    figure.set_size_inches(max(3.8 * len(panels), 10), 4.2 + 1.3 * len(timelines))
    top, bottom = np.ravel(figure.subfigures(2, 1, squeeze=False, height_ratios=[3.4, 0.8 + 1.3 * len(timelines)]))
    for ax, (bars, heading) in zip(top.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        _bars(ax, bars, heading)
    top.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)

    bottom.suptitle(f"The start of a time step: {about}", fontsize=10)
    keys: dict[str, Any] = {}
    axes = bottom.subplots(len(timelines), sharex=True, squeeze=False)[:, 0]
    for ax, (name, timeline) in zip(axes, timelines.items(), strict=True):
        timeline.plot(ax)
        keys.update(zip(*reversed(ax.get_legend_handles_labels()), strict=True))
        ax.legend([], [], frameon=False)
        ax.set_title(name.capitalize(), loc="left", fontsize=9)
        ax.tick_params(labelsize=8)
        ax.label_outer()
    bottom.legend(keys.values(), keys.keys(), loc="outside right center", frameon=False)
    ax.set_xlim(0, 0.5e3 * max(event.stop for timeline in timelines.values() for event in timeline.events))
