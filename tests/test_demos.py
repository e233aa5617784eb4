import re
import threading
import time
from pathlib import Path

import pytest

DEMOS = Path(__file__).parent.parent / "drivers/demos"
SHOWS = {
    "progress": r"second thread waits +100%",
    "heat": r"(?s)original +([\d.]{12,})(.*\1){4}",
    "shallow_water": r"(?s)crest is at r = 0\.3[0-6].*changed by (0e\+00|\de-1[4-9])",
    "red_black": r"omega = 1\.8\d+ takes 1[23]\d\.",
    "pipeline": r"16 +44\.2 +69\.6% +69\.6%",
    "six_steps": r"differs from numpy.fft.fft by \de-1\d",
    "convolution": r"(?s)natural +123456 +0.05.*transposed +123456 +0.05",
    "cache_conflicts": r"1024 +\d",
    "taylor_green": r"(?s)is (0\.00746)\d, and by the series \1.*fallen by (0\.08\d\d)\d.*adds up to \2",
    "duct": r"(?s)divergence of \de-1\d.*flow rate is 0\.0353",
    "elasticity": r"(?s)takes [12]\d iterations with AMG.*solution by \de-(09|1\d).*by 22\.2 micrometres.*beams 22\.9",
    "drop_in": r"2 +50 to 199 +\d +7.0e-05",
}


def opening(name):
    return (DEMOS / f"{name}.py").read_text().split('"""')[1]


def on_its_ranks(name):
    """A case for the ranks that the demo's own command names."""
    ranks = re.search(rf"(?:mpiexec -n (\d) )?python (-m mpi4py )?-m drivers.demos.{name}  ", opening(name))[1]
    return pytest.param(name, marks=pytest.mark.ranks(int(ranks or 1)))


@pytest.mark.mpi
@pytest.mark.parametrize("name", [on_its_ranks(path.stem) for path in sorted(DEMOS.glob("[a-z]*.py"))])
@pytest.mark.costly
def test_a_demo_runs_as_it_says(drive, comm, folder, monkeypatch, request, name):
    """The lessons also run four of them as jobs."""
    if (comm.size,) != request.node.get_closest_marker("ranks").args and name not in ("duct", "taylor_green"):
        pytest.skip("What it prints is known for other MPI processes, only")
    if name == "progress":  # a slice of computing lasts as long as its second thread needs, however busy the host
        others = set(threading.enumerate())
        monkeypatch.setattr(time, "sleep", lambda _: [each.join() for each in set(threading.enumerate()) - others])
    done = drive(f"demos.{name}")
    assert done.returncode == 0 and re.search(SHOWS[name], done.stdout), done.stdout + done.stderr
    assert all((folder / picture).exists() for picture in re.findall(r"writes (\w+\.png)", opening(name)))


def test_the_list_has_every_demos_command(launch):
    assert sorted(re.findall(r"-m drivers\.demos\.(\w+)", launch("-m", "drivers.demos").stdout)) == sorted(SHOWS)
