"""A long job that is struck down ends at once, whole, and leaves a checkpoint that loads."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

DRIVERS = {
    "ChannelFlow": ["drivers.channel", "--case", "re180", "--size", "16x16x16", "--until", "1000"],
    "ThermalFlow": ["drivers.thermal", "--case", "heated", "--size", "12x12x12"],
}
SAVING = ["--output", "run", "--checkpoint-seconds", "0.001"]  # so that a fault most likely strikes during a save
LOAD = "import overlapsolvers as ovs; print(ovs.{}.load('run/checkpoint').steps)"


@pytest.mark.parametrize(
    ("flow", "fault"),
    [("ChannelFlow", "kill"), ("ChannelFlow", "SIGINT"), ("ThermalFlow", "kill"), ("ThermalFlow", "SIGTERM")],
)
@pytest.mark.costly
def test_a_signal(mpiexec, launch, tmp_path, flow, fault):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on SIG_IGN
    command = [*mpiexec, "-n", "2", sys.executable, "-m", *DRIVERS[flow], *SAVING]
    with psutil.Popen(command, cwd=tmp_path, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as job:
        while not (tmp_path / "run/checkpoint/manifest.json").exists() and job.poll() is None:
            time.sleep(0.05)
        time.sleep(0.2)
        family = job.children(recursive=True)
        rank = next(each for each in family if each.cmdline()[:1] == [sys.executable])  # a rank may have children
        rank.kill() if fault == "kill" else job.send_signal(getattr(signal, fault))
        assert job.wait(10) != 0
    left = psutil.wait_procs(family, 1)[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)
    assert int(launch("-c", LOAD.format(flow)).stdout) > 0


def test_a_full_disk(mpiexec, tmp_path):
    """The disk has room for one checkpoint, but not for two."""
    private = ["unshare", "-rm", "sh", "-c"]
    if sys.platform != "linux" or subprocess.run([*private, f"mount -t tmpfs none {tmp_path}"]).returncode:
        pytest.skip("it needs Linux's user namespaces")
    job = shlex.join([*mpiexec, "-n", "2", sys.executable, "-m", *DRIVERS["ChannelFlow"], *SAVING])
    load = shlex.join([sys.executable, "-c", LOAD.format("ChannelFlow")])
    script = f"mkdir run && mount -t tmpfs -o size=400k none run && ! {job} && ls -A run/checkpoint && {load}"
    done = subprocess.run([*private, script], cwd=tmp_path, capture_output=True, text=True, timeout=200, env=os.environ)
    assert done.returncode == 0 and done.stderr.count("error: ") == 1 and "cannot write" in done.stderr, done.stderr
    saves = [name.split(".")[1] for name in done.stdout.split() if name.endswith(".npy")]
    assert done.stdout.split()[-1] == "1" and len(saves) == 10 and len(set(saves)) == 1


@pytest.mark.parametrize("component", ["ompio", "romio321"])
def test_awkward_names_and_a_full_disk_under_open_mpi(tmp_path, component):
    private = ["unshare", "-rm", "sh", "-c"]
    if not shutil.which("mpiexec.openmpi"):
        pytest.skip("it needs Open MPI")
    if subprocess.run([*private, f"mount -t tmpfs none {tmp_path}"]).returncode:
        pytest.skip("it needs Linux's user namespaces")
    code = """
import os, numpy as np, overlapsolvers as ovs
layout = ovs.Layout((3, 4), procs=(1, 2))
whole = np.arange(12.0).reshape(3, 4)
os.makedirs(deep := "a" * 150 + "/" + "b" * 150, exist_ok=True)
for name in ("12:30.npy", deep + "/u.npy"):
    layout.save(name, whole[layout.slices])
    assert np.array_equal(np.load(name), whole) and np.array_equal(layout.load(name), whole[layout.slices])
layout = ovs.Layout((300, 300), procs=(1, 2))
for name in ("full.npy", "full:too.npy"):
    try:
        layout.save(name, np.ones(layout.local_shape))
    except OSError as error:
        print(error, flush=True)
"""
    job = shlex.join(["mpiexec.openmpi", "--oversubscribe", "-n", "2", sys.executable, "-m", "mpi4py", "-c", code])
    env = {"MPI4PY_LIBMPI": "libmpi.so.40", "OMPI_MCA_io": component, "OMPI_MCA_mpi_yield_when_idle": "1"}
    env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    script = f"mkdir disk && mount -t tmpfs -o size=512k none disk && cd disk && timeout 100 {job} && ls -A"
    done = subprocess.run([*private, script], cwd=tmp_path, capture_output=True, text=True, env=os.environ | env)
    assert done.returncode == 0 and done.stdout.count("cannot write full") == 4, done.stderr
    assert done.stdout.splitlines()[4:] == ["12:30.npy", "a" * 150]


def test_random_delays_change_nothing(launch):
    done = launch("-m", "mpi4py", "-m", "benchmarks.shake", 500, ranks=2)
    assert done.returncode == 0 and "the same bits in 10 calls a model" in done.stdout, done.stderr
