"""The tridiagonal benchmarks: 384 rows of 24,096 systems, and ten times as many."""

from __future__ import annotations

from . import harness
from .harness import CORES, TRIAD, Contender, Samples, figure, launcher, once, report

SHAPE, TENFOLD = (384, 96, 500), (384, 960, 500)
ROWS = 384 * 24_096
METHODS = ("a2a", "shift", "reduced")


def _lapack(shape: tuple[int, ...], adi: bool = False) -> dict[str, Contender]:
    python = harness.peers_python("LAPACK")
    library = python and harness.compile_for_peers("lapack.c", "lapack")
    return {"LAPACK": Contender("tdma", "lapack", [shape, library, adi], python=python)} if python and library else {}


def _show(samples: Samples, names: list[str], nbytes: float) -> None:
    harness.same_answers(samples, names)
    for name in names:
        report(f"{name}, ms", figure((1e3 * run["seconds"] for run in samples[name]), ".1f"))
        if name != "LAPACK":
            if "LAPACK" in samples:
                report("    times LAPACK", harness.speed_up(samples, name, "LAPACK"))
            report("    share of the triad", harness.share_of_triad(samples, name, nbytes))


def factored() -> None:
    """Real coefficients, factored once, and complex data, against zpttrs; 40 bytes a row must move"""
    ours = {method: Contender("tdma", "ours", [SHAPE, method]) for method in METHODS}
    contenders = {**ours, "1 rank x 2 threads": Contender("tdma", "ours", [SHAPE, "auto"], 1), **_lapack(SHAPE)}
    samples = harness.race({**contenders, "triad": TRIAD})
    _show(samples, list(contenders), 40 * ROWS)
    report("shift, times a2a", harness.speed_up(samples, "shift", "a2a"))


def tenfold() -> None:
    """The same, with ten times the systems"""
    for method in METHODS:
        peer = _lapack(TENFOLD) if method == "shift" else {}
        sizes = {
            "small": Contender("tdma", "ours", [SHAPE, method]),
            method: Contender("tdma", "ours", [TENFOLD, method]),
        }
        samples = harness.race({**sizes, **peer, "triad": TRIAD})
        _show(samples, [method, *peer], 400 * ROWS)
        report(f"{method}: time per row, over that of the small size", harness.speed_up(samples, "small", method, 0.1))


def adi() -> None:
    """Real systems with new coefficients at every solve: `update` and `solve` against dgtsv; 40 bytes a row"""
    contenders = {method: Contender("tdma", "ours", [SHAPE, method, True]) for method in METHODS[1:]} | _lapack(
        SHAPE, True
    )
    _show(harness.race({**contenders, "triad": TRIAD}), list(contenders), 40 * ROWS)


def axes() -> None:
    """The time of a solve along the last axis, over that along the middle one"""
    for n in (128, 200, 256):
        samples = harness.race({str(axis): Contender("tdma", "along", [(n, n, n), axis]) for axis in (1, 2)})
        report(f"{n}^3", harness.speed_up(samples, "1", "2"))


def link() -> None:
    """The methods on the real link, limited to 1 Gbit/s"""
    if launch := harness.slow_link(1e9):
        for method, row in once(launch, "tdma", "on_this_link", SHAPE, 5).items():
            report(f"{method}, ms", figure((1e3 * seconds for seconds in row["seconds"]["samples"]), ".0f"))
            report("    times a2a", figure(row["speed_up"]["samples"], ".1f"))


def memory() -> None:
    """What the plan, and a solve in place, add to the peak memory, as multiples of the right-hand side"""
    for method in METHODS:
        added = once(launcher(CORES), "tdma", "footprint", SHAPE, method)
        report(method, f"plan {added['plan']:.2f}, solve {added['solve']:.2f}")


BENCHMARKS = [factored, tenfold, adi, axes, link, memory]
