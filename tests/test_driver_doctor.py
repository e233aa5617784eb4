import json
import os
import types

import pytest

DOCTOR = ["-m", "drivers.doctor", "--size", "16x12x10"]


@pytest.mark.costly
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
    assert "Simulated" in done.stdout and "Undecided" in done.stdout and "emulated" in done.stdout
    assert {row["nodes"] for row in results["simulated"]} == {1, 4, 16, 64, 256, 1000}
    assert results["predicted"]["2x1"]["original"] > 3e-3 + 2 * 4 * 16 * 12 / 1e6  # what the link alone charges


def test_faults_have_remedies(launch, tmp_path):
    (tmp_path / "mpiexec").write_text("")  # it comes first on the PATH, and does not run
    (tmp_path / "mpiexec").chmod(0o755)
    env = {"MPI4PY_RC_THREAD_LEVEL": "funneled", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = launch(*DOCTOR, "--threads", "64", env=env)
    assert done.returncode == 0 and done.stdout.count("FAULT") == done.stdout.count("remedy:") == 3, done.stdout


@pytest.mark.mpi
def test_thread_levels_that_do_not_count_from_zero(monkeypatch):
    from drivers.doctor import checks

    levels = {"THREAD_SINGLE": 0, "THREAD_FUNNELED": 1024, "THREAD_SERIALIZED": 2048, "THREAD_MULTIPLE": 4096}
    monkeypatch.setattr(checks, "MPI", types.SimpleNamespace(**levels, Query_thread=lambda: 2048))
    assert checks.thread_level().found == "THREAD_SERIALIZED"


INTEL = {"cpu_atom/cpus": "2,4-7\n"}
ARM = {f"system/cpu/cpu{cpu}/cpu_capacity": f"{capacity}\n" for cpu, capacity in enumerate([1024, 980, 446])}


@pytest.fixture
def processor(monkeypatch, own_folder):
    """Mock Linux's description of the processor, and the CPUs that this rank may run on."""
    from drivers.common import cores

    def mock(files, cpus):
        for name, text in files.items():
            (own_folder / name).parent.mkdir(parents=True)
            (own_folder / name).write_text(text)
        monkeypatch.setattr(cores, "DEVICES", own_folder)
        monkeypatch.setattr(cores, "sys", types.SimpleNamespace(platform="linux"))
        monkeypatch.setattr(cores, "os", types.SimpleNamespace(sched_getaffinity=lambda _: cpus))

    return mock


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("files", "cpus", "unequal"),
    [({}, [0, 1], False), (INTEL, [0, 3], False), (INTEL, [0, 7], True), (ARM, [0, 1], False), (ARM, [1, 2], True)],
)
def test_efficiency_cores_are_found(comm, processor, files, cpus, unequal):
    from drivers.doctor import checks

    processor(files, cpus if comm.size == 1 else [cpus[comm.rank % 2]])
    assert bool(checks.equal_cores().remedy) == unequal


@pytest.mark.mpi
@pytest.mark.ranks(1)
def test_the_main_job_says_when_cores_are_unequal(processor, drive):
    processor(INTEL, [0, 2])
    done = drive(
        "sor", "--size", "8x8x8", "--repeat", "1", "--threads", "1", "--overlap", "original", "--link", "native"
    )
    assert done.returncode == 0 and "efficiency cores" in done.stdout, done.stderr
