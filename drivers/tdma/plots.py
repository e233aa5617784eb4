"""The paper's Figures 5 and 7, and the batch sweep."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

import overlapsolvers as ovs

from ..common.report import plot_sweep
from .experiments import METHODS

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw(figure: Figure, results: dict[str, Any], timelines: dict[str, ovs.Timeline]) -> None:
    figure.set_size_inches(11, 8.5)
    mosaic: Any = [["links", "batches"], *([name] * 2 for name in METHODS)]
    axes = figure.subplot_mosaic(mosaic, height_ratios=[2.4, 1, 1, 1])
    cases, ax = results["links"], axes["links"]
    for n, name in enumerate(METHODS):
        ax.bar(
            np.arange(len(cases)) + 0.27 * (n - 1),
            [1e3 * c["methods"][name]["seconds"]["median"] for c in cases],
            0.27,
            label=name,
        )
    rates = (c["link"] and c["link"]["bandwidth"] for c in cases)
    labels = [
        f"emulated\n{rate / 1e6:.4g} MB/s" if rate else c["link_name"].split()[0]
        for c, rate in zip(cases, rates, strict=True)
    ]
    ax.set_xticks(range(len(cases)), labels, fontsize=8)
    ax.set(yscale="log", ylabel="ms", title="Time for a solve (Fig. 7)")
    ax.legend(frameon=False)

    plot_sweep(axes["batches"], results["batches"], "shift")
    axes["batches"].set(xlabel="systems in a batch", title=f"Batch size, link: {cases[0]['link_name']}")

    for name in METHODS:
        ax = timelines[name].plot(axes[name])
        ax.set_title(
            f"{name}{', in 12 batches' * (name == 'shift')} (Fig. 5), link: {cases[0]['link_name']}",
            loc="left",
            fontsize=10,
        )
