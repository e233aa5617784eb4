"""A panel for each experiment that was run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..common.report import as_label, plot_bars

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def draw(figure: Figure, results: dict[str, Any]) -> None:
    """Two panels to a row."""
    cases = results.get("variants", [])
    links = list(dict.fromkeys(case["link_name"] for case in cases))
    count = len(links) + (2 if "cache" in results else 0) + (1 if "solves" in results else 0)
    rows, columns = (count + 1) // 2, min(count, 2)
    figure.set_size_inches(6 * columns, 3.8 * rows)
    axes = (figure.add_subplot(rows, columns, n + 1) for n in range(count))
    for link in links:
        _variants(next(axes), [case for case in cases if case["link_name"] == link])
    if "cache" in results:
        _remedies(next(axes), results["cache"])
        _strides(next(axes), results["strides"])
    if "solves" in results:
        _convergence(next(axes), results["solves"])


def _variants(ax: Axes, cases: list[dict[str, Any]]) -> None:
    plot_bars(ax, {case["block"]: case["seconds"] for case in cases}, 1e3)
    ax.set(xlabel="cells in each rank", ylabel="ms an iteration")
    ax.set_title(f"link: {cases[0]['link_name']}", fontsize="medium")


def _remedies(ax: Axes, by_side: dict[str, Any]) -> None:
    plot_bars(ax, {f"{side}^3": found for side, found in by_side.items()}, 1)
    ax.set(ylabel="ns for a cell in an iteration", title="Remedies for cache conflicts")


def _strides(ax: Axes, sweeps: dict[str, Any]) -> None:
    for name, label in (("plain", "a power of two"), ("padded", "plus one cache line")):
        sweep = sweeps[name]
        ax.plot(list(map(int, sweep)), [figure["median"] for figure in sweep.values()], "o-", label=label)
    ax.set_xscale("log", base=2)
    ax.set(xlabel="stride, bytes", ylabel="ns for a load", ylim=(0, None), title="This machine's set conflicts")
    ax.legend(frameon=False)


def _convergence(ax: Axes, solves: dict[str, Any]) -> None:
    for name, run in solves.items():
        ax.plot(np.maximum(run["history"], 1e-18), label=as_label(name))
    ax.set(yscale="log", xlabel="iteration", ylabel="relative residual", title="Convergence")
    ax.legend(frameon=False)
