"""The results as text, beside the paper's."""

from __future__ import annotations

from typing import Any

from ..common.figures import overlapping, spread_text
from ..common.job import say
from ..common.report import table
from .experiments import METHODS


def _name(case: dict[str, Any]) -> str:
    return f"type {case['paper']['name']}" if case["paper"] else "as given"


def links(cases: list[dict[str, Any]]) -> None:
    say("", "Milliseconds for a solve")
    table(
        ["stands for", "link", *METHODS],
        [
            [_name(c), c["link_name"], *(spread_text(c["methods"][m]["seconds"], ".1f", 1e3) for m in METHODS)]
            for c in cases
        ],
    )
    say("  Bytes sent by all ranks: " + ", ".join(f"{m} {cases[0]['methods'][m]['bytes']:,.0f}" for m in METHODS) + ".")

    say("", "The a2a code (Table 3), and its time over the others' (Fig. 7)")
    rows = []
    for case in cases:
        paper, methods = case["paper"] or {}, case["methods"]
        ratios = [
            spread_text(methods[m]["speed_up"], ".1f")
            + "*" * overlapping(methods[m]["seconds"], methods["a2a"]["seconds"])
            for m in METHODS[1:]
        ]
        rows.append(
            [
                _name(case) + " (emulated)" * bool(case["link"]),
                f"{case['a2a_over_tdma']['median']:.1f}",
                paper.get("a2a_over_tdma", ""),
                f"{case['bandwidth']['median'] / 1e9:.2f}",
                paper.get("gigabytes_per_second", ""),
                ratios[0],
                (paper and ("over 2" if paper["engines"] > 1 else "under 2")) or "",
                ratios[1],
            ]
        )
    table(["link", "all-to-all / TDMA", "paper", "GB/s", "paper", "a2a / shift", "paper", "a2a / reduced"], rows)
    if any("*" in row[5] + row[7] for row in rows):
        say("  * within the noise.")
    say("  Here TDMA is all the computing, packing included, and all-to-all the communication that nothing hid.")
    if not cases[0]["methods"]["a2a"]["bytes"] > 1e3:
        say("  On one rank nothing is sent, so the paper's effect cannot appear: start this with mpiexec -n 2.")
    elif any(case["link"] and case["paper"] for case in cases):
        say(
            "  The emulated links are as much slower than memory as the paper's. Shift gains more here than there",
            "  when few ranks share a line, as its pipeline then fills at once.",
        )


def batches(seconds: dict[str, Any], chosen: int, link_name: str) -> None:
    say("", f"Shift against the systems in a batch, link: {link_name}")
    best = min(seconds.values(), key=lambda figure: figure["median"])
    table(
        ["batch", "ms", ""],
        [
            [
                size + " (chosen)" * (size == str(chosen)),
                spread_text(figure, ".1f", 1e3),
                "fastest" if figure is best else "within the noise of it" * overlapping(figure, best),
            ]
            for size, figure in seconds.items()
        ],
    )
