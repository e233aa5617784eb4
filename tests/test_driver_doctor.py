import json
import os

import pytest

DOCTOR = ["-m", "drivers.doctor", "--size", "16x12x10"]


def test_predictions_and_a_projection(launch, tmp_path):
    options = [
        "--measure",
        "--repeat",
        "1",
        "--link",
        "1ms,1MB/s",
        "--nodes",
        "1000",
        "--json",
        "a.json",
        "--plot",
        "a.png",
    ]
    done = launch(*DOCTOR, *options, ranks=2)
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "a.json").read_text())
    assert "PROJECTION" in done.stdout and "Undecided" in done.stdout and "emulated" in done.stdout
    assert [row["nodes"] for row in results["projection"]] == [1, 4, 16, 64, 256, 1000]
    assert results["predicted"]["2x1"]["original"] > 3e-3 + 2 * 4 * 16 * 12 / 1e6  # what the link alone charges


def test_faults_have_remedies(launch, tmp_path):
    (tmp_path / "mpiexec").write_text("")  # it comes first on the PATH, and does not run
    (tmp_path / "mpiexec").chmod(0o755)
    env = {"MPI4PY_RC_THREAD_LEVEL": "funneled", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = launch(*DOCTOR, "--threads", "64", env=env)
    assert done.returncode == 0 and done.stdout.count("FAULT") == done.stdout.count("remedy:") == 3, done.stdout


def test_the_formulas(launch):
    code = """
from drivers.doctor import model
times = model.iteration((100, 100, 100), 2, 5e5, 2.0, model.Network(0.0, 8e4, 0.5))  # 1 s of each
print(model.halo_bytes((90, 90, 10), 9), model.slowdown({1: 10, 2: 15, 4: 20}, 2, 2), *times.values())
print(model.iteration((100, 100, 100), 2, 5e5, None, model.Network(0.0, 8e4, 0.5, 0.5))["manual"])
"""
    interior = 0.85 * 0.84  # 8 of a rank's 50 planes are edge, so it computes for 1.16 s
    rest = 1.16 - interior
    times = [2.16, 1.66, rest + 2 * interior, rest + 1 + interior - 0.5]
    expected = [2 * 2 * 4 * 30 * 10, 20 / 15, *times, 1.66]
    assert [*map(float, launch("-c", code).stdout.split())] == pytest.approx(expected, abs=1e-3)


def test_thread_levels_that_do_not_count_from_zero(launch):
    code = """
import types
from drivers.doctor import checks
levels = {"THREAD_SINGLE": 0, "THREAD_FUNNELED": 1024, "THREAD_SERIALIZED": 2048, "THREAD_MULTIPLE": 4096}
checks.MPI = types.SimpleNamespace(**levels, Query_thread=lambda: 2048)
print(checks.thread_level().found)
"""
    assert launch("-c", code).stdout.strip() == "THREAD_SERIALIZED"
