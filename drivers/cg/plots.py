"""A panel for each experiment that was run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def _bars(ax: Axes, groups: dict[str, dict[str, Any]], scale: float) -> None:
    names = list(next(iter(groups.values())))
    for n, name in enumerate(names):
        median, *ends = (scale * np.array([g[name][key] for g in groups.values()]) for key in ("median", "min", "max"))
        places = np.arange(len(groups)) + 0.8 * ((n + 0.5) / len(names) - 0.5)
        ax.bar(places, median, 0.8 / len(names), yerr=np.abs(ends - median), label=name)
    ax.set_xticks(range(len(groups)), list(groups))
    ax.margins(y=0.3)
    ax.legend(frameon=False, ncols=3, fontsize="small")


def draw(figure: Figure, results: dict[str, Any]) -> None:
    cases = results.get("variants", [])
    links = list(dict.fromkeys(case["link_name"] for case in cases))
    count = ("solves" in results) + len(links) + 2 * ("cache" in results)
    rows, columns = -(-count // 2), min(count, 2)
    figure.set_size_inches(6 * columns, 3.8 * rows)
    axes = (figure.add_subplot(rows, columns, n + 1) for n in range(count))
    for link in links:
        _bars(ax := next(axes), {case["block"]: case["seconds"] for case in cases if case["link_name"] == link}, 1e3)
        ax.set(xlabel="cells in each rank", ylabel="ms an iteration")
        ax.set_title(f"link: {link}", fontsize="medium")
    if "cache" in results:
        _bars(ax := next(axes), {f"{side}^3": found for side, found in results["cache"].items()}, 1)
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
