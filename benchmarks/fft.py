"""The FFT's benchmarks: complex double precision, natural order in and out."""

from __future__ import annotations

import importlib.util
import math
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from . import harness
from .harness import BUILD, CORES, TRIAD, Contender, figure, launcher, once, report

LENGTHS = (2**20, 2**24, 2**7 * 3**4 * 5**4)
LARGE, PRIME = 2**24, 4_194_301


def _gflops(n: int, seconds: float) -> float:
    return 5 * n * math.log2(n) / seconds / 1e9


def fftw_mpi() -> tuple[Path | None, str | None]:
    """The peers' Python, and the library that calls FFTW-MPI, if they are there."""
    if not (python := harness.peers_python("FFTW-MPI")):
        return None, None
    return python, harness.compile_for_peers("fftw_mpi.c", "fftw3_mpi", "fftw3", "mpi")


def speed() -> None:
    """FFT against FFTW-MPI and ducc0. FFTW's planning takes minutes, and its wisdom is kept in build/"""
    python, library = fftw_mpi()
    if not (has_ducc := importlib.util.find_spec("ducc0")):
        harness.missing("ducc0", "pip install ducc0")
    for n in LENGTHS:
        peers = {"ducc0": Contender("fft", "ducc", [n, CORES], 1)} if has_ducc else {}
        if python and library:
            peers["FFTW-MPI"] = Contender("fft", "fftw_mpi", [n, library, str(BUILD / "fftw.wisdom")], python=python)
        ours = {"ours": Contender("fft", "ours", [n]), "ours on 2 threads": Contender("fft", "ours", [n], 1)}
        samples = harness.race({**ours, **peers, "rfft": Contender("fft", "ours", [n, True]), "triad": TRIAD})
        harness.same_answers(samples, [*ours, *peers])
        for name in (*ours, *peers):
            rate = figure((_gflops(n, run["seconds"]) for run in samples[name]), ".1f")
            report(f"n = {n}: {name}, Gflop/s", f"{rate}; set-up {samples[name][0]['setup']:.1f} s")
        for peer in peers:
            report(f"    times {peer}", harness.speed_up(samples, "ours", peer))
        report("    rfft's time over fft's", harness.speed_up(samples, "ours", "rfft"))
        report(
            "    share of the triad, for two passes of 32 bytes a point",
            harness.share_of_triad(samples, "ours", 64 * n),
        )


def hpcc() -> None:
    """FFT against HPC Challenge's MPIFFT, each from the same hpccinf.txt"""
    example = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
    if not (shutil.which("hpcc") and shutil.which("mpiexec.openmpi") and example.exists()):
        harness.missing("hpcc", "apt-get install hpcc")
        return
    lines = example.read_text().splitlines()
    lines[5], lines[10], lines[11] = "3000 Ns", "1 Ps", f"{CORES} Qs"
    commands = (
        ["mpiexec.openmpi", "--allow-run-as-root", "-n", str(CORES), "hpcc"],
        [*launcher(CORES), "-m", "drivers.fft", "--input", "hpccinf.txt", "--experiment", "hpcc", "--repeat", "15"],
    )
    rates = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "hpccinf.txt").write_text("\n".join(lines) + "\n")
            _, printed = (
                subprocess.run(c, cwd=folder, capture_output=True, text=True, check=True).stdout for c in commands
            )
            ours, theirs = (
                dict(re.findall(r"MPIFFT_(\w+)=(\S+)", text))
                for text in (printed, Path(folder, "hpccoutf.txt").read_text())
            )
        if ours["N"] != theirs["N"]:
            raise RuntimeError(f"the lengths differ: {ours['N']} and {theirs['N']}")
        rates.append((float(ours["Gflops"]), float(theirs["Gflops"])))
    report(f"n = {ours['N']}: hpcc, Gflop/s", figure(peer for _, peer in rates))
    report("    times hpcc", figure(mine / peer for mine, peer in rates))


def memory() -> None:
    """FFT: peak memory above a tiny run's, in vectors, with `out=`; the input and the output count"""
    tiny = once(launcher(CORES), "fft", "footprint", 64, True)["peak"]
    for n, overwrite, real in (
        (LARGE, True, False),
        (2**20, True, False),
        (LARGE, False, False),
        (LARGE, True, True),
        (PRIME, True, False),
    ):
        peak = once(launcher(CORES), "fft", "footprint", n, overwrite, real)["peak"] - tiny
        report(
            f"n = {n}, {'real' if real else 'complex'}, overwrite={overwrite}",
            f"{peak / (n * (8 if real else 16)):.2f}",
        )


def hiding() -> None:
    """FFT of 2^24 points on the real rate-limited link: what a model hides of computation or communication"""
    hiding_on_link("fft", LARGE, (2e9, 8e9))


def hiding_on_link(module: str, size: Any, rates: tuple[float, ...]) -> None:
    """Run the function ``hiding`` of a contender's module at each rate."""
    for rate in rates:
        if not (launch := harness.slow_link(rate)):
            return
        samples = once(launch, module, "hiding", size, harness.ROUNDS)
        original = samples.pop("original")
        report(f"{rate / 1e9:.0f} Gbit/s: Original computes, s", figure(total - waited for total, waited in original))
        report("    and communicates, s", figure(waited for _, waited in original))
        for model, runs in samples.items():
            pairs = zip(original, runs, strict=True)
            report(
                f"    {model} hides, of the smaller",
                figure(((t - run[0]) / min(w, t - w) for (t, w), run in pairs), ".0%"),
            )


BENCHMARKS = [speed, hpcc, memory, hiding]
