import json

import numpy as np
import pytest

import overlapsolvers as ovs
from drivers.tdma import systems

QUICK = ["--size", "14x5x12", "--repeat", "2"]


@pytest.mark.mpi
@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize(("picture", "mark"), [("a.pdf", b"%PDF"), ("a.png", b"\x89PNG")])
@pytest.mark.costly
def test_the_experiment(drive, comm, folder, picture, mark):
    done = drive("tdma", *QUICK, "--json", "a.json", "--plot", picture, "--trace", "t.json")
    assert done.returncode == 0, done.stderr
    assert "emulated" in done.stdout and "98.0" in done.stdout and (folder / picture).read_bytes().startswith(mark)
    results = json.loads((folder / "a.json").read_text())
    assert results["systems"] == 40 and results["error"] < 1e-14 and len(results["links"]) == 2
    names = {event["name"] for event in json.loads((folder / "t.json").read_text())["traceEvents"]}
    assert names >= ({"forward", "backward"} if comm.size > 1 else {"solve"})  # one rank needs no pipeline
    if comm.size == 3:  # two thirds of the array go there and back; one row crosses each of two cuts, both ways
        sent = {name: row["bytes"] for name, row in results["links"][0]["methods"].items()}
        assert 0 <= sent["a2a"] - 2 * 16 * 320 < 1000 and 0 <= sent["shift"] - 4 * 16 * 40 < 1000


@pytest.mark.mpi
@pytest.mark.ranks(2)
def test_a_wrong_answer_fails(drive, monkeypatch):
    def slightly_off(layout, lower, diag, upper, make=ovs.Tridiagonal, **options):
        return make(layout, lower, 1.000001 * diag, upper, **options)

    monkeypatch.setattr(ovs, "Tridiagonal", slightly_off)
    done = drive("tdma", *QUICK)
    assert done.returncode and done.stderr.count("wrong answer") == 1


def test_the_grid_has_the_papers_cell_heights():
    _, diag, _ = systems.coefficients((384, 384, 500), *np.ix_(range(384), range(2)))
    heights = 500 * (diag[:, 1] - diag[:, 0]) / (2 * np.pi / 16) ** 2
    assert (round(heights.min(), 1), round(heights.max(), 1)) == (0.4, 5.3)
