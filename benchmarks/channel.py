"""The channel flow's benchmarks."""

from __future__ import annotations

from typing import Any

from . import harness
from .harness import CORES, Contender, figure, launcher, once, report

STEPS = 10  # one of them samples the statistics


def step() -> None:
    """A whole step, with statistics, against nine plain padded 2-D FFTs for each plane"""
    for shape in ((128, 128, 128), (96, 64, 64)):
        ours = {f"{ranks} rank(s)": Contender("channel", "ours", [shape, STEPS], ranks) for ranks in (CORES, 1)}
        samples = harness.race({**ours, "FFTs": Contender("channel", "plain_ffts", [shape, STEPS])})
        for name, runs in samples.items():
            report(f"{shape[::-1]}, {name}, ms", figure((1e3 * run["seconds"] / STEPS for run in runs), ".1f"))
            if name in ours:
                report("    over the FFTs' time", harness.speed_up(samples, "FFTs", name))


def options() -> None:
    """What implicit viscosity and a scalar add to a step at 128^3, and what implicit viscosity saves on thin cells"""
    shape = 128, 128, 128
    thin = {"re_tau": 500, "stretch": 0.99}
    variants: dict[str, dict[str, Any]] = {"plain": {}, "implicit": {"viscous": "implicit"}, "scalar": {"scalar": True}}
    variants |= {"thin": thin, "thin, implicit": thin | {"viscous": "implicit"}}
    samples = harness.race(
        {name: Contender("channel", "ours", [shape, STEPS, given]) for name, given in variants.items()}
    )
    found = {
        name: once(launcher(CORES), "channel", "memory_and_step", shape, given) for name, given in variants.items()
    }
    tiny = once(launcher(CORES), "channel", "memory_and_step", (8, 8, 8), {})["bytes"]
    for name, runs in samples.items():
        milliseconds = figure((1e3 * run["seconds"] / STEPS for run in runs), ".1f")
        report(name, f"{milliseconds} ms, {(found[name]['bytes'] - tiny) / 1e6:.0f} MB, dt = {found[name]['dt']:.2e}")
        report("    over the plain step's time", harness.speed_up(samples, "plain", name))


def memory() -> None:
    """The paper's smallest case, 500x384x384: the peak resident memory of both ranks"""
    for method in ("shift", "reduced", "a2a"):
        found = once(launcher(CORES), "channel", "footprint", (384, 384, 500), method)
        report(method, f"{found['bytes'] / 1e9:.2f} GB, {found['seconds']:.1f} s a step")


BENCHMARKS = [step, options, memory]
