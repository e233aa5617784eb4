import json
import os
import re

import pytest

import overlapsolvers as ovs
from drivers.common import options

QUICK = ["--size", "20x9x11", "--steps", "2", "--sweeps", "2", "--repeat", "3"]
ALL = [*QUICK, "--experiment", "all", "--json", "a.json", "--trace", "t.json"]


def test_as_a_job(launch, tmp_path):
    check_all_experiments(launch("-m", "drivers.sor", *ALL, "--plot", "a.png", ranks=2), tmp_path, 2)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.mpi
@pytest.mark.ranks(1, 4)
@pytest.mark.parametrize(("picture", "mark"), [("a.pdf", b"%PDF"), ("a.svg", b"<svg")])
def test_all_experiments(drive, comm, folder, picture, mark):
    check_all_experiments(drive("sor", *ALL, "--plot", picture), folder, comm.size)
    assert mark in (folder / picture).read_bytes()


def check_all_experiments(done, folder, ranks):
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Checked:") == 1 and "emulated" in done.stdout and "sx-ace x 512" in done.stdout
    assert ("1x2x2 ranks" in done.stdout) == (ranks == 4)
    results = json.loads((folder / "a.json").read_text())
    assert results["error"] < 1e-13
    assert [row["ranks"] for row in results["ranks"]] == [n for n in (1, 2, 4) if n <= ranks]
    native, emulated = results["models"][:2]
    assert native["link"] is None and emulated["link"]["bandwidth"] > 0
    assert list(emulated["models"]) == list(options.MODELS)
    assert json.loads((folder / "t.json").read_text())["traceEvents"]


@pytest.mark.mpi
@pytest.mark.ranks(2, 3, 4)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--size", "3x4"], "XxYxZ"),
        (["--size", "100000"], "choose a smaller --size"),
        (["--link", "fast"], "latency and a bandwidth"),
        (["--json", "absent/a.json"], "does not exist"),
        (["--plot", "a.doc"], "must end in .png"),
    ],
)
def test_bad_input_gives_one_message(drive, arguments, message):
    done = drive("sor", *QUICK, *arguments)
    assert done.returncode and done.stderr.count(message) == 1 and "Traceback" not in done.stderr


def test_a_failure_on_one_rank_in_mid_run_ends_the_job_and_leaves_no_file(launch):
    code = """
import os, runpy
from mpi4py import MPI
from drivers.common import leftovers
from drivers.sor.problem import Problem
print("held:", *leftovers.held_by(os.getpid()), *leftovers.held_by(os.getppid()), flush=True)
if MPI.COMM_WORLD.rank:
    Problem.run = lambda *_: open("absent")
runpy.run_module("drivers.sor", run_name="__main__")
"""
    done = launch("-c", code, *QUICK, ranks=2, timeout=60)
    assert done.returncode and done.stderr.count("error on rank 1") == 1
    assert not any(map(os.path.exists, re.findall(r"/dev/shm/mpich\w+|/tmp/hydra\w+", done.stdout)))


@pytest.mark.mpi
@pytest.mark.ranks(2)
def test_a_wrong_answer_fails(drive, monkeypatch):
    solve = ovs.SOR.solve
    monkeypatch.setattr(ovs.SOR, "solve", lambda self, b, *args, **options: solve(self, 1.001 * b, *args, **options))
    done = drive("sor", *QUICK)
    assert done.returncode and done.stderr.count("wrong answer") == 1


def test_sizes_and_links_as_people_write_them():
    parse = options.grid({"small": "516x204x204"})
    assert {parse(text) for text in ("516x204x204", "516 X 204 X 204", "516,204,204", "Small")} == {(204, 204, 516)}
    for words in (["50us,125MB/s"], ["5e-5", "1.25e8"], ["0.05ms:1Gbit/s"], ["5.d-5,1Gb/s"], ["Gigabit"]):
        link = options.parse_link(words)
        assert (link.latency, link.bandwidth) == pytest.approx((50e-6, 125e6))
    assert options.parse_link(["0,1e9,offloaded"]) == ovs.Link(0, 1e9, progress="offloaded")
    assert options.parse_link(["native"]) is None
    with pytest.raises(ValueError, match="add units"):
        options.parse_link(["50", "125"])
