"""A long job that is struck down ends at once, whole, and leaves a checkpoint that loads."""

import os
import shlex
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
def test_a_signal(mpiexec, launch, tmp_path, flow, fault):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on SIG_IGN
    command = [*mpiexec, "-n", "2", sys.executable, "-m", *DRIVERS[flow], *SAVING]
    with psutil.Popen(command, cwd=tmp_path, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as job:
        while not (tmp_path / "run/checkpoint/manifest.json").exists() and job.poll() is None:
            time.sleep(0.05)
        time.sleep(0.2)
        family = job.children(recursive=True)
        family[-1].kill() if fault == "kill" else job.send_signal(getattr(signal, fault))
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
    assert done.stdout.split()[-1] == "1" and done.stdout.count(".npy") == 8


def test_random_delays_change_nothing(launch):
    done = launch("-m", "mpi4py", "-m", "benchmarks.shake", 500, ranks=2)
    assert done.returncode == 0 and done.stdout.count("the same bits") == 5, done.stderr
