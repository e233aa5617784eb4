"""Real processes that compete for a folder, or are killed while they write to it."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from overlapsolvers.flows.io import lock

HOME = Path(lock.__file__).parent

CONTENDER = """
import socket, sys
from pathlib import Path
import lock  # alone, as the package takes a second to import

if sys.argv[1]:
    socket.gethostname = lambda: sys.argv[1]
lock.HEARTBEAT = 0.02
print("ready", flush=True)
for line in sys.stdin:
    try:
        lock.Lock(Path(line.strip())).take()
        print("won", flush=True)
    except FileExistsError:
        print("refused", flush=True)
"""


@pytest.fixture
def contender():
    """Start a process, on this host or as if on another, which takes the locks that it is asked to and keeps them."""
    with contextlib.ExitStack() as jobs:

        def start(host=""):
            command = [sys.executable, "-c", CONTENDER, host]
            job = subprocess.Popen(command, cwd=HOME, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            jobs.enter_context(job)
            assert job.stdout.readline() == "ready\n"
            return job

        yield start


def ask(jobs, folder):
    for job in jobs:
        print(folder, file=job.stdin, flush=True)
    return sorted(job.stdout.readline().strip() for job in jobs)


@pytest.mark.parametrize("host", ["", "node-7.cluster"])
def test_a_lock_lasts_as_long_as_its_owner(tmp_path, monkeypatch, contender, host):
    owner, mine = contender(host), lock.Lock(tmp_path)
    assert ask([owner], tmp_path) == ["won"]
    with pytest.raises(FileExistsError, match=f"process {owner.pid} on {host}"):
        mine.take()
    owner.kill()
    assert owner.stdout.read() == ""
    if host:
        monkeypatch.setattr(lock, "HEARTBEAT", 0.001)
    else:
        owner.wait()
        monkeypatch.delattr(lock, "SILENT_BEATS")  # there is no waiting for a heartbeat
    mine.take()
    assert mine.is_held()
    mine.release()
    assert not list(tmp_path.iterdir())


def test_of_two_that_take_over_a_lock_one_wins(tmp_path, contender):
    folders = [tmp_path / str(n) for n in range(20)]
    dead, *rivals = contender(), contender(), contender()
    assert all(ask([dead], folder) == ["won"] for folder in folders)
    dead.kill()
    dead.wait()
    assert all(ask(rivals, folder) == ["refused", "won"] for folder in folders)


def test_a_rival_that_comes_between_looking_and_locking_is_seen(tmp_path, monkeypatch):
    mine, rival, new_name = lock.Lock(tmp_path), lock.Lock(tmp_path), lock._new_name

    def late(folder):
        monkeypatch.setattr(lock, "_new_name", new_name)
        rival.take()
        return new_name(folder)

    monkeypatch.setattr(lock, "_new_name", late)
    with pytest.raises(FileExistsError, match="another job"):
        mine.take()
    assert rival.is_held() and not mine.is_held()
    rival.release()


KILLS = """
import itertools, os, shutil, signal, sys
from pathlib import Path
sys.modules["h5netcdf"] = None  # statistics.nc is slow to write, and is replaced as the text files are
import pytest
from scipy.io import netcdf_file
import overlapsolvers as ovs

runtime = ovs.Runtime(threads=1)

def new():
    return ovs.ChannelFlow(nx=4, ny=4, nz=8, re_tau=180, statistics_every=1, effort="estimate", runtime=runtime)

def load(folder, **changes):
    return ovs.ChannelFlow.load(folder / "checkpoint", runtime, **changes)

def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

def is_killed(action, count, events=("os.rename", "os.remove", "os.link"), mode=None):
    '''Do something in a process that is killed just before it changes a name for the count-th time.'''
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    seen = itertools.count()
    def hook(event, arguments):
        if event in events and (not mode or arguments[1] == mode) and next(seen) == count:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)
    action()
    os._exit(0)

# A run that is killed in its first save. It leaves nothing of value, so the same job can be started again.
folder = Path("first")
for count in (2, 5):
    assert is_killed(lambda: new().run(steps=1, output=folder), count, ["os.rename"])
    with pytest.raises(FileNotFoundError, match="first save was cut short"):
        load(folder)
assert len({path.suffixes[0] for path in folder.glob("checkpoint/*.npy")}) == 1  # the second cleared the first's
new().run(steps=2, output=folder, snapshot_every=2)
before = contents(folder)

# A restart with other physics, killed all along its way.
for count in itertools.count(0, int(sys.argv[1])):
    folder = Path(shutil.copytree("first", str(count)))
    changed = load(folder, re_tau=100)
    if not is_killed(lambda: changed.run(steps=1, output=folder, snapshot_every=1), count):
        break
    again = load(folder, re_tau=100)
    again.run(steps=1, output=folder, snapshot_every=1)
    assert contents(folder / "earlier-1") == before, count
    assert load(folder).steps == again.steps and not (folder / "snapshots/step-000000002.xmf").exists()
    assert not [*folder.glob("*/.*"), *folder.glob(".overlapsolvers*")], count
    assert len(list(folder.glob("checkpoint/*"))) == len(list(folder.glob("earlier-1/checkpoint/*")))
print(count)

# A run with probes and a checkpoint after each step, killed before each change to its series.
asked = {"probes": [(1, 1, 0)], "checkpoint_seconds": 1e-9}
new().run(steps=1, output="probed", **asked)
for count in itertools.count():
    folder = Path(shutil.copytree("probed", f"probed-{count}"))
    flow = load(folder)
    killed = is_killed(lambda: flow.run(steps=2, output=folder, **asked), count, ["open"], "r+")
    flow = load(folder)
    flow.run(steps=4 - flow.steps, output=folder, probes=asked["probes"])
    with netcdf_file(folder / "probes.nc", mmap=False) as file:
        assert file.variables["step"][:].tolist() == [1, 2, 3, 4], count
    if not killed:
        break
assert count == 4
"""


def test_a_kill_at_any_moment_loses_nothing(launch):
    done = launch("-c", KILLS, 7)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 50
