"""Whatever happens to the cache of compiled kernels costs a recompile, and nothing else."""

import fcntl
import os
import queue
import subprocess
import sys

import pytest

from overlapsolvers.jit import sharing

KERNELS = """
from overlapsolvers.jit.compiling import kernel
from callee_kernels import factor

@kernel
def scaled(x):
    return factor() * x
"""
CALLEE = "from overlapsolvers.jit.compiling import inline\n@inline\ndef factor():\n    return {}\n"
USE = "from kernels import scaled; print(scaled({}), len(scaled.stats.cache_misses))"


@pytest.fixture
def use(launch, tmp_path):
    """Call a small kernel in a new process. Returns its result, and how many signatures were compiled."""
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "callee_kernels.py").write_text(CALLEE.format(2))

    def run(argument=1.5, before=""):
        done = launch("-B", "-c", before + USE.format(argument), env={"NUMBA_CACHE_DIR": str(tmp_path / "cache")})
        assert done.returncode == 0, done.stderr
        result, compiled = done.stdout.split()
        return float(result), int(compiled)

    return run


def test_a_damaged_file_is_compiled_again_and_replaced(use, tmp_path):
    three_signatures = "scaled(True) + scaled(1) / 2"
    assert use(three_signatures) == (6, 3)
    empty, short, altered = tmp_path.rglob("*.nbc")
    empty.write_bytes(b"")
    short.write_bytes(short.read_bytes()[:-100])
    sound = altered.read_bytes()
    middle = sound.index(b"ELF") + 200 if b"ELF" in sound else len(sound) // 2
    altered.write_bytes(sound[:middle] + b"\xff" * 50 + sound[middle + 50 :])
    assert [use(three_signatures), use(three_signatures)] == [(6, 3), (6, 0)]


def test_an_upgrade_on_a_full_disk_never_loads_the_old_code(use, tmp_path):
    assert use(1) == (2, 1)
    (tmp_path / "callee_kernels.py").write_text(CALLEE.format(5))
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1024, -1)); "
    assert [use(1.5, full), use(1.5), use(1)] == [(7.5, 1), (7.5, 1), (5, 1)]


def test_without_numbas_private_hooks_its_public_cache_serves(use):
    hide = "import numba.experimental.function_type, numba.core.caching as c; del c.FunctionCache; "
    assert [use(before=hide), use(before=hide)] == [(3, 1), (3, 0)]


def test_a_python_of_another_abi_has_its_own_files(use):
    assert [use(), use(before="import numba, sys; sys.abiflags += 't'; "), use()] == [(3, 1), (3, 1), (3, 0)]


def test_an_untested_numba_gets_no_short_cuts_but_keeps_the_safe_cache(use, tmp_path):
    newer = "import numba, sys; numba.version_info = numba.version_info._replace(short=(0, 999)); "
    newer += "sys.modules['overlapsolvers.jit.shortcuts'] = type(sys)('changed'); "
    assert use(before=newer) == (3, 1)
    assert list(tmp_path.rglob("*.nbc")) and not list(tmp_path.rglob("*.nbi"))  # which is numba's own index


@pytest.mark.costly
def test_users_can_debug_their_kernels_with_the_jit_disabled(launch, tmp_path):
    code = """
import numba, numpy as np, overlapsolvers as ovs
ovs.runtime.engine.HAND_OFF_COST = 0

@numba.njit(nogil=True)
def shift(u, new, lo, hi):
    new[lo[0] : hi[0]] = u[lo[0] - 1 : hi[0] - 1]

layout = ovs.Layout(4, periodic=True, runtime=ovs.Runtime(threads=2, overlap="dynamic"))
halo, u, new = ovs.Halo(layout), np.arange(6.0), np.zeros(6)
halo.apply(shift, u, new)
x = ovs.SOR(ovs.Stencil(layout, 3.0, -1.0, -1.0)).solve(np.ones(4)).x
print(type(shift).__name__, new[halo.owned].tolist(), x.round(6).tolist())
"""
    done = launch("-W", "error", "-c", code, env={"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": str(tmp_path)})
    assert done.stdout.strip() == "function [4.0, 1.0, 2.0, 3.0] [1.0, 1.0, 1.0, 1.0]", done.stderr


def test_a_rank_does_all_else_before_it_waits_for_anothers_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "_chores", queue.SimpleQueue())
    done = []

    def prepare(name):
        with sharing.claimed(tmp_path / name):
            done.append(name)
        return name.upper()

    with open(tmp_path / "taken", "w") as other_rank:
        fcntl.flock(other_rank, fcntl.LOCK_EX)
        for chore in ("taken", "chore"):
            sharing.meanwhile(lambda chore=chore: prepare(chore))
        sharing.meanwhile(other_rank.close)
        sharing.meanwhile(lambda: prepare("needless"))
        results = sharing.in_any_order(lambda names: sharing.in_any_order(prepare, names), [["taken"], ["a", "b"]])
    assert results == [["TAKEN"], ["A", "B"]]
    assert done == ["a", "b", "chore", "taken"]


def on_a_terminal(command, folder, **streams):
    """What a command shows on the terminal that is its stdout and stderr, unless ``streams`` says otherwise."""
    screen, terminal = os.openpty()
    env = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    streams = {"stdin": subprocess.DEVNULL, "stdout": terminal, "stderr": terminal} | streams
    subprocess.run(command, cwd=folder, env=env, timeout=100, check=True, **streams)
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    return shown.decode()


@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.costly
def test_compiling_is_announced_once_and_only_on_a_terminal(use, tmp_path, mpiexec, ranks):
    def job(code):
        return [*([*mpiexec, "-n", str(ranks)] if ranks else []), sys.executable, "-c", code]

    # Each rank has a kernel of its own to compile, and then one that they share.
    own = "import os; scaled(1j if os.environ.get('PMI_RANK', os.environ.get('OMPI_COMM_WORLD_RANK')) == '1' else 1)"
    assert on_a_terminal(job(f"{USE.format(1.5)}; {own}"), tmp_path).count("compiling") == 1
    with open(tmp_path / "log", "w") as log:
        assert "compiling" not in on_a_terminal(job(USE.format(True)), tmp_path, stderr=log)
    assert "compiling" not in (tmp_path / "log").read_text()
    if not ranks:  # nothing is said of loading, nor where Python's stderr is captured
        code = f"{USE.format(1.5)}; import io, sys; sys.stderr = io.StringIO(); scaled(2j)"
        assert "compiling" not in on_a_terminal(job(code), tmp_path)
