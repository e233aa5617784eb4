"""Tables on the screen, and results in files."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import overlapsolvers as ovs

from . import files
from .job import WORLD, say

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [[str(cell) for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    say(*("  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    files.write_whole(path, write)
    say(f"Wrote {path}")


def write_json(path: Path | None, results: dict[str, Any]) -> None:
    if path and WORLD.rank == 0:
        write_whole(path, lambda scratch: scratch.write_text(json.dumps(results, indent=1) + "\n"))


def write_plot(path: Path | None, draw: Callable[[Figure], None]) -> None:
    if path and WORLD.rank == 0:
        from matplotlib.figure import Figure

        figure = Figure(layout="constrained")
        draw(figure)
        write_whole(path, lambda scratch: figure.savefig(scratch, dpi=110))


def write_trace(path: Path | None, timeline: ovs.Timeline, about: str) -> None:
    if path:
        timeline.save(path)
        say(f"Wrote {path}: {about}")


def plot_sweep(ax: Axes, seconds: dict[str, Any], label: str) -> None:
    """Medians and ranges, in milliseconds, against a setting that spans powers of two."""
    settings = [int(setting) for setting in seconds]
    median, low, high = ([1e3 * figure[key] for figure in seconds.values()] for key in ("median", "min", "max"))
    ax.plot(settings, median, "o-", label=label)
    ax.fill_between(settings, low, high, alpha=0.2)
    ax.set_xscale("log", base=2)
    ax.set_xticks(settings, list(seconds))
    ax.set_ylabel("ms")
    ax.update_datalim([(settings[0], 0)])
    ax.legend(frameon=False)


def plot_bars(ax: Axes, groups: dict[str, dict[str, Any]], scale: float = 1.0) -> None:
    """Medians and ranges, in groups that have the same names."""
    names = list(next(iter(groups.values())))
    for n, name in enumerate(names):
        median, *ends = (scale * np.array([g[name][key] for g in groups.values()]) for key in ("median", "min", "max"))
        places = np.arange(len(groups)) + 0.8 * ((n + 0.5) / len(names) - 0.5)
        ax.bar(places, median, 0.8 / len(names), yerr=np.abs(ends - median), label=name)
    ax.set_xticks(range(len(groups)), list(groups))
    ax.margins(y=0.3)
    ax.legend(frameon=False, ncols=3, fontsize="small")
