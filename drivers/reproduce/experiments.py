"""The jobs that the report needs, and running one."""

from __future__ import annotations

import importlib.util
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

MOST_SECONDS = 600


class Experiment(NamedTuple):
    title: str
    command: str
    quick: str
    """What ``--quick`` adds to it."""
    parallel: bool = True


ALL = {
    "sor": Experiment("SOR under the overlap models", "sor --experiment all", "--size 192x96x48 --steps 4 --repeat 3"),
    "thermal": Experiment("SOR inside the flow code", "thermal", "--size 64x32x32 --steps 3 --link native"),
    "tdma": Experiment("The tridiagonal methods", "tdma", "--size 128x64x192 --repeat 3"),
    "channel": Experiment("The channel flow's step", "channel", "--size 48x48x64 --steps 10"),
    "channel-link": Experiment(
        "The same, on an emulated link", "channel --link gigabit --threads 1 --steps 20", "--size 48x48x64 --steps 5"
    ),
    "wave": Experiment("A wave of known speed", "channel --case orr-sommerfeld", "--size 4x1x96", False),
    "fft": Experiment("The six-step FFT", "fft", "--size 2^20 --repeat 3"),
    "course": Experiment("The course's problem", "cg --size 128 --variant auto", ""),
    "variants": Experiment("CG's four variants", "cg --experiment variants", "--size 32 --repeat 3"),
    "cache": Experiment("Cache conflicts", "cg --experiment cache", "--size 64 --repeat 3", False),
}


class Run(NamedTuple):
    title: str
    command: str
    printed: str
    seconds: float
    results: dict[str, Any] | None
    """None if it failed."""
    picture: bytes | None


def launcher(given: str | None) -> list[str]:
    """The one beside this Python comes first, as an embedded MPI must be started by its own."""
    if any(name in os.environ for name in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")):
        raise ValueError("start this with plain python, not with mpiexec: it launches its own jobs")
    words = shlex.split(given or "mpiexec")
    if not (found := shutil.which(words[0], path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")):
        raise ValueError(f"there is no {words[0]}: load your cluster's MPI module, pip install mpich, or use --mpiexec")
    version = subprocess.run([found, "--version"], capture_output=True, text=True).stdout.lower()
    return [found, *words[1:], *["--bind-to", "none"] * (not given and "open" in version.split("\n")[0])]


def run(name: str, mpiexec: list[str], ranks: int, quick: bool, folder: Path) -> Run:
    experiment, results, picture = ALL[name], folder / f"{name}.json", folder / f"{name}.png"
    driver = ["-m", *f"drivers.{experiment.command} {experiment.quick * quick}".split()]
    start = ["-n", str(ranks)] * experiment.parallel
    outputs = ["--json", str(results), *["--plot", str(picture)] * bool(importlib.util.find_spec("matplotlib"))]
    command, began = [*mpiexec * experiment.parallel, *start, sys.executable, *driver, *outputs], time.monotonic()
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, errors="replace", **pipes) as process:
        try:
            printed = process.communicate(timeout=MOST_SECONDS)[0]
        except subprocess.TimeoutExpired:
            printed = f"It took more than {MOST_SECONDS} s."
        finally:
            process.terminate()  # a launcher passes this on to its ranks, which a kill would leave behind
    kept = "\n".join(line for line in printed.splitlines() if not line.startswith("Wrote ")) or "It printed nothing."
    return Run(
        experiment.title,
        " ".join([*["mpiexec"] * experiment.parallel, *start, "python", *driver]),
        kept,
        time.monotonic() - began,
        None if process.returncode else json.loads(results.read_text()),
        picture.read_bytes() if picture.exists() else None,
    )
