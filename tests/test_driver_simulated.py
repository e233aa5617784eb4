"""``--machine`` and ``--nodes``, and a busy machine."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

KEYS = {"machine", "size", "nodes", "model", "seconds", "communication", "hidden"}


@pytest.mark.mpi
@pytest.mark.ranks(1)
@pytest.mark.parametrize(
    ("driver", "machine", "nodes"),
    [("sor", "sx-ace", 16), ("tdma", "aoba-a", 8), ("channel", "aoba-a", 8), ("fft", "k", 82944), ("cg", "fx10", 64)],
)
@pytest.mark.costly
def test_a_papers_machine(drive, folder, driver, machine, nodes):
    files = "--json", "a.json", "--plot", "a.png", "--trace", "t.json"
    done = drive(driver, "--machine", machine, "--nodes", nodes, 3, *files)
    assert done.returncode == 0 and "Simulated" in done.stdout, done.stderr
    results = json.loads((folder / "a.json").read_text())
    rows = results["simulated"]
    assert all(set(row) >= KEYS and row["machine"] == machine for row in rows) and rows[0]["hidden"] is None
    assert {row["nodes"] for row in rows} == {nodes, 3}
    assert {claim["kind"] for claim in results["claims"]} == {"simulated"}
    assert (folder / "a.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((folder / "t.json").read_text())["traceEvents"]


@pytest.mark.mpi
def test_a_wrong_machine_file_gives_one_message(drive, write):
    done = drive("sor", "--machine", write("mine.toml", "core = 4\n"))
    assert done.returncode and done.stderr.count("did you mean 'cores'") == 1 and "Traceback" not in done.stderr


MACHINE = "cores = 4\ncore_bandwidth = {0}\nmemory_bandwidth = {0}\nlatency = {1}\nlink_bandwidth = {2}\n"
SIMULATED = ["sor", "tdma", "channel", "fft", "cg"]


@pytest.mark.mpi
@pytest.mark.ranks(1)
@pytest.mark.parametrize("driver", SIMULATED)
@pytest.mark.costly
def test_a_machines_name_stays_text_in_a_picture(drive, write, folder, driver):
    import matplotlib

    machine = write("a.toml", MACHINE.format(1e10, 0, "inf") + r'name = "$5k_#1 or \\$6k$ <b>\u0001"')
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        done = drive(driver, "--machine", machine, "--nodes", 2, "--plot", "a.svg")
    assert done.returncode == 0, done.stderr
    assert r"$5k_#1 or \$6k$ <b>?" in "".join(ElementTree.parse(folder / "a.svg").getroot().itertext())


@pytest.mark.mpi
@pytest.mark.ranks(1)
@pytest.mark.parametrize("driver", SIMULATED)
def test_numbers_that_overflow_are_refused_with_their_cause(drive, write, driver):
    causes = {(1e308, 0, "inf"): "at most 1e300", (1e300, 0, "inf"): "so fast", (1e10, 1e300, 1e9): "so slowly"}
    for numbers, cause in causes.items():
        done = drive(driver, "--machine", write("a.toml", MACHINE.format(*numbers)), "--nodes", 2)
        assert done.returncode and cause in done.stderr, done.stderr
    done = drive(driver, "--nodes", 2, "--size", "9" * 400)
    assert done.returncode and "argument --size: must" in done.stderr


def test_all_drivers_are_listed(launch):
    listed = {line.split()[0] for line in launch("-m", "drivers").stdout.splitlines() if line.startswith("  ")}
    experiments = {"sor", "tdma", "channel", "fft", "cg", "thermal"}
    assert listed == experiments | {"doctor", "trace", "assignments", "reproduce", "demos"}


@pytest.mark.mpi
@pytest.mark.ranks(1)
@pytest.mark.parametrize(("others", "verdict"), [(0.2, "reproduced"), (1.0, "withheld")])
def test_a_busy_machine_withholds_only_verdicts_on_times(comm, monkeypatch, capsys, others, verdict):
    from drivers.common import claims, load, report
    from overlapsolvers.runtime.rounds import spread

    monkeypatch.setattr(load, "_CPUS", {0, 1})
    monkeypatch.setattr(load, "_AT_THE_START", 0)
    clocks = np.array([10, 10 / comm.size, 10, 10 * others])  # ten seconds, in which we had one CPU
    monkeypatch.setattr(load, "_clocks", lambda: clocks)
    results = {}
    ours = 1, spread([1] * 9)
    report.verdicts(results, [claims.judge("", "", "measured", n, 1, source=claims.stated("Table 1")) for n in ours])
    assert [claim["verdict"] for claim in results["claims"]] == ["reproduced", verdict]
    assert ("is busy" in capsys.readouterr().out) == (verdict == "withheld" and comm.rank == 0)
