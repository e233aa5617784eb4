"""The doctor's predictions, against runs on the real rate-limited link."""

from __future__ import annotations

import json
import subprocess
import tempfile
from pathlib import Path

from . import harness
from .harness import report


def predictions() -> None:
    """The error in the predicted time of an SOR iteration of 516x204x64, on 2 ranks"""
    for rate in (3e8, 1e9, 3e9):
        if not (launch := harness.slow_link(rate)):
            return
        with tempfile.TemporaryDirectory() as folder:
            options = ["--size", "516x204x64", "--threads", "1", "--measure", "--json", f"{folder}/a.json"]
            subprocess.run([*launch, "-m", "drivers.doctor", *options], stdout=subprocess.DEVNULL, check=True)
            measured = json.loads(Path(folder, "a.json").read_text())["measured"]
        for name, row in measured.items():
            report(f"{rate / 1e9:g} Gbit/s, {name}", f"{1e3 * row['seconds']['median']:.1f} ms, {row['error']:+.0%}")


BENCHMARKS = [predictions]
