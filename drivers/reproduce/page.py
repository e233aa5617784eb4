"""The report: one HTML file that needs no other, and has no script."""

from __future__ import annotations

import base64
import collections
import datetime
from collections.abc import Mapping
from html import escape

from .claims import Judged
from .experiments import Run
from .verdicts import NOISE, NOT_SEEN, REPRODUCED, Claim

TITLE = "<title>overlapsolvers: four experiments, rerun</title>"
"""By this a later run knows the page for one that it may replace."""

_STYLE = """
body { font: 16px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 68rem; margin: 0 auto; padding: 1rem }
h2 { margin: 2.5rem 0 0; border-top: 2px solid #1b4f8a; padding-top: 1rem }
.credit, small { color: #556 }
.wide, pre { overflow-x: auto }
table { border-collapse: collapse; width: 100%; min-width: 40rem; table-layout: fixed }
th, td { text-align: left; vertical-align: top; padding: .4rem .6rem; border-bottom: 1px solid #d5dae2 }
th:nth-child(2) { width: 16% }
td b { padding: .1rem .4rem; border-radius: .25rem }
.yes { background: #d3efd6 } .no { background: #fbe0c8 } .noise { background: #e4e6ea }
img { max-width: 100%; max-height: 42rem; display: block; margin: 1rem auto }
pre { background: #f4f6f9; padding: .7rem; font-size: 13px }
code { overflow-wrap: anywhere }
"""
_LOOKS = {REPRODUCED: "yes", NOT_SEEN: "no", NOISE: "noise"}


def tally(sources: Judged) -> str:
    counts = collections.Counter(c.verdict for _, found in sources for claims in found.values() for c in claims)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in _LOOKS)


def _row(claim: Claim) -> str:
    verdict = f'<b class="{_LOOKS[claim.verdict]}">{claim.verdict}</b><br><small>{escape(claim.why)}</small>'
    return "<tr>" + "".join(f"<td>{cell}</td>" for cell in (*map(escape, claim[:3]), verdict)) + "</tr>"


def _experiment(run: Run, claims: list[Claim] | None) -> list[str]:
    parts = [f"<h3>{escape(run.title)}</h3>", f"<p><code>{escape(run.command)}</code> ({run.seconds:.0f} s)</p>"]
    if claims is None:
        return [
            *parts,
            f'<p><b class="no">It failed.</b></p><pre>{escape(run.printed)}</pre>',
        ]
    parts.append('<div class="wide"><table><tr><th>Claim</th><th>The source</th><th>Here</th><th>Verdict</th></tr>')
    parts += [*map(_row, claims), "</table></div>"]
    if run.picture:
        data = base64.b64encode(run.picture).decode()
        parts.append(f'<img alt="{escape(run.title)}" src="data:image/png;base64,{data}">')
    return [*parts, f"<details><summary>What it printed</summary><pre>{escape(run.printed)}</pre></details>"]


def document(sources: Judged, runs: Mapping[str, Run], quick: bool, seconds: float) -> str:
    machine = next((run.results["machine"] for run in runs.values() if run.results), "")
    parts = [
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"{TITLE}<style>{_STYLE}</style></head><body>",
        "<h1>Four experiments, rerun</h1>",
        f"<p><b>{tally(sources)}.</b> Measured on {datetime.date.today()}, in {seconds / 60:.1f} minutes"
        f"{', at the small sizes of --quick' * quick}.</p>",
        "<p>A figure is a median, with its range. A claim is reproduced if the middle half of the samples (or all, of "
        "three) meets the stated need, not seen if it misses it, and otherwise within the noise. The reason given with "
        "&ldquo;not seen&rdquo; is the usual one, and is not itself measured. An emulated link is a model of a slow "
        "network, not a real one.</p>",
        f"<pre>{escape(machine)}</pre>",
    ]
    for source, found in sources:
        if names := [name for name in source.experiments if name in runs]:
            parts += [f"<h2>{escape(source.title)}</h2>", f'<p class="credit">{escape(source.credit)}</p>']
            parts += [part for name in names for part in _experiment(runs[name], found.get(name))]
    return "\n".join([*parts, "</body></html>\n"])
