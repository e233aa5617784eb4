"""How cost follows size: ten times each driver's usual problem."""

from __future__ import annotations

import math

from . import harness
from .harness import Contender, report

SIZES = {
    "SOR": ((64, 128, 192), (160, 256, 384)),
    "FFT": ((2**22,), (10 * 2**22,)),
    "CG": ((128, 64, 64), (320, 128, 128)),
    "multigrid": ((128, 128, 128), (320, 256, 256)),
    "channel": ((96, 64, 64), (240, 128, 128)),
    "thermal": ((32, 32, 96), (64, 64, 240)),
}
USUAL = {name: usual for name, (usual, _) in SIZES.items()} | {"tridiagonal": (384, 96, 251)}
CALLS = {"SOR": 20, "CG": 20, "multigrid": 4, "channel": 4, "thermal": 1, "FFT": 1, "tridiagonal": 1}
"""The iterations or steps in a round."""
AGREEMENT = dict.fromkeys(CALLS, 1e-6) | {"thermal": 1e-4}
"""How far the baseline's answer may be from ours. The hot jet's pressure is solved only to 1e-4."""


def tenfold() -> None:
    """Time and memory for each point at ten times the usual size, over those at the usual one"""
    for name, shapes in SIZES.items():
        samples = harness.race(
            {str(n): Contender("growth", "solver", [name, shape, CALLS[name]]) for n, shape in enumerate(shapes)}
        )
        small, large = (math.log2(math.prod(shape)) if name == "FFT" else 1 for shape in shapes)
        memory = samples["1"][-1]["bytes"] / samples["0"][-1]["bytes"] / 10
        report(name, f"time {harness.speed_up(samples, '0', '1', small / large / 10)}, memory {memory:.2f}")


BENCHMARKS = [tenfold]
