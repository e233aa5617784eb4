"""The results as text, beside the paper's."""

from __future__ import annotations

from typing import Any

from ..common.figures import overlapping, spread_text
from ..common.job import say
from ..common.report import table

PAPER_HIDES = {"schedule": "0-57%", "manual": "60-90%"}
"""The range over the paper's eight cases, on SX-ACE and SX-Aurora TSUBASA."""


def title(case: dict[str, Any]) -> str:
    worker = "dedicated core" if case["dedicated_core"] else "shared core"
    return f"{case['ranks']} rank(s) x {case['threads']} thread(s), {worker}, link: {case['link_name']}"


def _share(row: dict[str, Any]) -> float:
    return row["communication"]["median"] / row["total"]["median"]


def _times(row: dict[str, Any]) -> list[str]:
    return [spread_text(row["total"]), *(f"{row[key]['median']:.3f}" for key in ("computation", "communication"))]


def models(case: dict[str, Any]) -> None:
    say("", title(case))
    rows = []
    for name, row in case["models"].items():
        label = name.capitalize() + (" (shared core)" if name == "manual" and not case["dedicated_core"] else "")
        if row is None:
            rows.append([label, "as Original, on 1 thread", "", "", "", PAPER_HIDES.get(name, "")])
            continue
        hidden = "" if name == "original" else row["why"] or spread_text(row["share"], ".0%")
        rows.append([label, *_times(row), hidden, PAPER_HIDES.get(name, "")])
    table(["model", "seconds", "computing", "communicating", "hidden share", "paper"], rows)
    share = _share(case["models"]["original"])
    say(f"  Communication is {share:.0%} of Original's time (paper: 16-39%).")
    if any(row and row.get("why") == "within the noise" for row in case["models"].values()):
        say(
            "  That is too little to show the paper's effect"
            + (": between ranks on one host, MPI is a memory copy." if case["link"] is None else ".")
            if share < 0.2
            else "  Runs on this machine differ by about as much as there is to hide: try a larger --repeat."
        )
    if case["oversubscribed"]:
        say("  The cores are oversubscribed, so these times say little about overlap.")


def gain(bound: dict[str, float], threads: int) -> None:
    say(
        f"  In the thread sweep, {threads - 1} thread(s) take {bound['slowdown']:.2f} times as long as {threads}. "
        f"So Manual could gain\n  at most {bound['seconds']:+.3f} s, a hidden share of {bound['share']:.0%}."
    )
    if bound["share"] < 0.6:
        say("  In the paper, memory was saturated and the last core added little. Here it does too much to give up.")


def threads(rows: list[dict[str, Any]]) -> None:
    say("", f"Time against threads, on one rank, link: {rows[0]['link_name']}")
    first = rows[0]["total"]["median"]
    table(
        ["threads", "seconds", "computing", "communicating", "speed-up", "GB/s"],
        [
            [
                row["threads"],
                *_times(row),
                f"{first / row['total']['median']:.2f}",
                f"{row['bandwidth']['median'] / 1e9:.1f}",
            ]
            for row in rows
        ],
    )
    say("  Paper (Fig. 5): from 2 threads to 4, the time stalled on memory grows, and the last core adds little.")
    if len(rows) > 1:
        fewer, most = (row["computation"] for row in rows[-2:])
        if overlapping(fewer, most):
            say("  Here, what the last thread adds is within the noise.")
        else:
            saved = 1 - most["median"] / fewer["median"]
            verdict = "memory is not saturated" if saved * rows[-1]["threads"] > 0.5 else "it adds little, too"
            say(f"  Here, the last thread saves {saved:.0%} of the computing time: {verdict}.")


def ranks(rows: list[dict[str, Any]]) -> None:
    say("", f"Time against ranks, {rows[0]['threads']} thread(s) each, link: {rows[0]['link_name']}")
    table(
        ["ranks", "seconds", "computing", "communicating", "its share"],
        [[row["ranks"], *_times(row), f"{_share(row):.0%}"] for row in rows],
    )
    say("  Paper (small data): 742 + 145 s on 4 nodes, and 208 + 132 s on 16; the share grows from 16% to 39%.")
    if len(rows) == 1:
        say("  One rank gives one row: start this with mpiexec -n P.")
