"""The jobs that the report needs, and running one. Each source's first job gives its finding and its picture."""

from __future__ import annotations

import importlib.util
import json
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from ..common.claims import Claim
from ..common.launching import Job

MOST_SECONDS = 600

SOR = "A dedicated communication core for SOR (Soga et al., 2020)"
CHANNEL = "Channel flow without all-to-all (Yamamoto, Takizawa, Kato and Isobe, 2021)"
FFT = "The six-step FFT in global view (Shimosaka, Murai and Sato)"
CG = "Overlap and cache conflicts in CG (Nakajima's lecture)"


class Experiment(NamedTuple):
    source: str
    title: str
    caption: str
    command: str
    quick: str = ""
    """What ``--quick`` adds to it."""
    parallel: bool = False
    fit: str = ""
    """Its entry in ``fits.json``."""

    @property
    def is_simulated(self) -> bool:
        return "--machine" in self.command


# fmt: off
ALL = {
    "sx-ace": Experiment(SOR, "SX-ACE, simulated", "The three models in each of the paper's cases, under the "
        "paper's times. Below, Original against nodes and threads. The paper's stall grows from two threads to four, "
        "which ours does only with the core that was not fitted.", "sor --machine sx-ace", fit="sx-ace"),
    "tsubasa": Experiment(SOR, "SX-Aurora TSUBASA, simulated", "The three models in each of the paper's cases. The "
        "diamonds are the paper's times.", "sor --machine tsubasa", fit="tsubasa"),
    "sor": Experiment(SOR, "SOR on this computer", "Above, the paper's bars beside ours. Below, what each thread does.",
        "sor --experiment all", "--size 192x96x48 --repeat 15", True),
    "thermal": Experiment(SOR, "SOR inside the flow code", "The jet's temperature, and the time under each model.",
        "thermal", "--size 64x32x32 --steps 2 --link native", True),
    "table-2": Experiment(CHANNEL, "A whole step on AOBA-A, simulated", "The bars are fitted to the diamonds. A ring "
        "shows what is predicted for a case when it is left out of the fit.", "channel --machine aoba-a", fit="aoba-a"),
    "table-3": Experiment(CHANNEL, "The pressure solve on AOBA-A, simulated", "Table 3 and Fig. 7. Of the latter, the "
        "text says only that it is over 2 on more than one engine.", "tdma --machine aoba-a"),
    "table-2-ace": Experiment(CHANNEL, "A whole step on SX-ACE, simulated", "The last two rows of Table 2.",
        "channel --machine sx-ace", fit="sx-ace-channel"),
    "tdma": Experiment(CHANNEL, "The tridiagonal methods on this computer", "Each method's time, the effect of shift's "
        "batches, and what each rank does in a solve.", "tdma", "--size 256x64x192", True),
    "channel": Experiment(CHANNEL, "A step on this computer", "A step by each method, and what each rank does in one.",
        "channel", "--size 48x48x64 --steps 10", True),
    "channel-link": Experiment(CHANNEL, "The same, on an emulated link", "On a slow link, a2a's all-to-all fills most "
        "of the step.", "channel --link gigabit --threads 1", "--size 48x48x64 --steps 3", True),
    "wave": Experiment(CHANNEL, "A wave of known speed (our own check)", "The growth and the phase of a small wave on "
        "laminar flow, against the Orr-Sommerfeld equation.", "channel --case orr-sommerfeld"),
    "k": Experiment(FFT, "The K computer, simulated", "The rate, the all-to-all's share, and the cost of making "
        "communicators in the transform. The text gives only the last points.", "fft --machine k"),
    "fft": Experiment(FFT, "The FFT on this computer", "The time of each step, the effect of the tile, and what each "
        "rank does.", "fft", "--size 2^20", True),
    "fx10": Experiment(CG, "Oakleaf-FX, simulated", "Above, CG's loads and stores that miss a simulated cache. Below, "
        "the misses of the busiest thread by variant, beside the lecture's times.", "cg --machine fx10"),
    "course": Experiment(CG, "The course's problem", "The residual in each iteration.", "cg --size 128 --variant auto",
        "", True),
    "variants": Experiment(CG, "CG's variants on this computer", "An iteration of each variant, around a power of two.",
        "cg --experiment variants --repeat 30", "--size 32 --repeat 10", True),
    "cache": Experiment(CG, "Cache conflicts", "The lecture's remedies, and the time of loads that fall into one set "
        "of this computer's cache.", "cg --experiment cache", "--size 64"),
}
# fmt: on


class Run(NamedTuple):
    command: str
    printed: str
    seconds: float
    results: dict[str, Any]
    """Empty if it failed."""
    picture: bytes | None

    @property
    def claims(self) -> list[Claim]:
        """Those with a source. A real run repeats the simulated ones, which have their own sections."""
        claims = [Claim(**claim) for claim in self.results.get("claims", ()) if claim["origin"]]
        return [claim for claim in claims if claim.kind != "simulated" or "--machine" in self.command]


def run(name: str, mpiexec: list[str], ranks: int, quick: bool, folder: Path) -> Run:
    """Run one experiment as a job of its own, which leaves its results and its picture in ``folder``."""
    experiment, results, picture = ALL[name], folder / f"{name}.json", folder / f"{name}.png"
    driver = f"-m drivers.{experiment.command} {experiment.quick if quick else ''}".split()
    command, shown = [sys.executable, *driver, "--json", str(results)], " ".join(["python", *driver])
    if importlib.util.find_spec("matplotlib"):
        command += ["--plot", str(picture)]
    if experiment.parallel:
        command, shown = [*mpiexec, "-n", str(ranks), *command], f"mpiexec -n {ranks} {shown}"
    began = time.monotonic()
    log = folder / f"{name}.txt"
    with open(log, "wb") as output, Job(command, MOST_SECONDS, output=output, errors=output) as job:
        while job.runs_on(tick=2.0):  # looking at it more often would disturb its timings
            pass
    printed = f"It took more than {MOST_SECONDS} s." if job.status is None else log.read_text(errors="replace")
    kept = "\n".join(line for line in printed.splitlines() if not line.startswith("Wrote ")) or "It printed nothing."
    found = json.loads(results.read_text()) if job.status == 0 else {}
    return Run(shown, kept, time.monotonic() - began, found, picture.read_bytes() if picture.exists() else None)
