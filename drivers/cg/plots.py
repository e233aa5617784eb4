"""A panel for each experiment that was run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..common.report import plot_bars

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw(figure: Figure, results: dict[str, Any]) -> None:
    cases = results.get("variants", [])
    links = list(dict.fromkeys(case["link_name"] for case in cases))
    count = ("solves" in results) + len(links) + 2 * ("cache" in results)
    rows, columns = (count + 1) // 2, min(count, 2)
    figure.set_size_inches(6 * columns, 3.8 * rows)
    axes = (figure.add_subplot(rows, columns, n + 1) for n in range(count))
    for link in links:
        plot_bars(
            ax := next(axes), {case["block"]: case["seconds"] for case in cases if case["link_name"] == link}, 1e3
        )
        ax.set(xlabel="cells in each rank", ylabel="ms an iteration")
        ax.set_title(f"link: {link}", fontsize="medium")
    if "cache" in results:
        plot_bars(ax := next(axes), {f"{side}^3": found for side, found in results["cache"].items()}, 1)
        ax.set(ylabel="ns for a cell in an iteration", title="Remedies for cache conflicts")
        ax = next(axes)
        for name, label in (("plain", "a power of two"), ("padded", "plus one cache line")):
            sweep = results["strides"][name]
            ax.plot(list(map(int, sweep)), [figure["median"] for figure in sweep.values()], "o-", label=label)
        ax.set_xscale("log", base=2)
        ax.set(xlabel="stride, bytes", ylabel="ns for a load", ylim=(0, None), title="This machine's set conflicts")
        ax.legend(frameon=False)
    if "solves" in results:
        ax = next(axes)
        for name, run in results["solves"].items():
            ax.plot(np.maximum(run["history"], 1e-18), label=name.replace("$", r"\$").lstrip("_"))
        ax.set(yscale="log", xlabel="iteration", ylabel="relative residual", title="Convergence")
        ax.legend(frameon=False)
