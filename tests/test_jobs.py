"""What only a job of its own can show: start-up, exits, launchers and the compile cache."""

import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from helpers.jobs import ANSWER, SOLVE

import overlapsolvers


def test_importing_starts_nothing(launch):
    code = "import sys, threading, overlapsolvers; print('mpi4py.MPI' in sys.modules, threading.active_count())"
    assert launch("-c", code).stdout.split() == ["False", "1"]


def test_threads_stop_before_mpi_is_finalised(launch):
    ending = "from mpi4py import MPI; import threading; MPI.Finalize(); print(threading.active_count())"
    done = launch("-c", SOLVE.format("threads=3") + ending)
    assert (done.returncode, done.stderr, done.stdout.split()[-1]) == (0, "", "1")


def test_low_thread_level(launch):
    env = {"MPI4PY_RC_THREAD_LEVEL": "funneled"}
    assert f"nonblocking {ANSWER}" in launch("-c", SOLVE.format("threads=2"), env=env).stdout
    done = launch("-c", SOLVE.format("overlap='manual'"), env=env, ranks=2)
    assert done.returncode and done.stderr.count("needs MPI at THREAD_SERIALIZED") == 2


def test_a_system_with_no_affinity_calls(launch):
    hide = "import os, psutil; vars(os).pop('sched_getaffinity', None), vars(os).pop('sched_setaffinity', None)"
    code = hide + SOLVE.format("threads=2, overlap='manual'")
    printed = launch("-c", code + "print(runtime.describe())").stdout
    assert ANSWER in printed and "unpinned, as this system has no affinity calls" in printed


def test_another_mpis_launcher(launch, tmp_path):
    done = launch("-m", "drivers.sor", "--json", "out.json", env={"OMPI_COMM_WORLD_SIZE": "2"})
    assert done.returncode and "launcher started 2 ranks" in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", lambda _: [])(0)) < 2, reason="needs two CPUs")
def test_a_rank_bound_to_one_core_is_warned(launch):
    bind = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    done = launch("-c", bind + SOLVE.format("threads=2"))
    assert "--bind-to none" in done.stderr and ANSWER in done.stdout


@pytest.mark.costly
def test_an_empty_cache_on_four_ranks(launch, tmp_path):
    for _ in range(2):
        done = launch("-m", "mpi4py", "-c", SOLVE.format(""), ranks=4, env={"NUMBA_CACHE_DIR": str(tmp_path)})
        assert ANSWER in done.stdout
    assert list(tmp_path.rglob("*relax*.nbc"))


@pytest.mark.costly
def test_nowhere_to_cache(launch, tmp_path):
    # Files stand where the folders would go, which stops root as well.
    copy = shutil.copytree(
        Path(overlapsolvers.__file__).parent, tmp_path / "overlapsolvers", ignore=shutil.ignore_patterns("__pycache__")
    )
    for package in list(copy.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    home = str(copy / "__pycache__")
    done = launch("-c", SOLVE.format(""), env={"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""})
    assert ANSWER in done.stdout and not list(tmp_path.rglob("*.nbc"))


@pytest.mark.parametrize("overlap", ["original", "manual"])
def test_a_failure_on_one_rank_ends_the_job(launch, overlap):
    failing = "solver.solve(np.ones(layout.local_shape), callback=lambda n, r: 1 / (1 - runtime.rank) < 0)"
    done = launch("-c", SOLVE.format(f"overlap='{overlap}'") + failing, ranks=2, timeout=60)
    assert done.returncode and done.stderr.count("ZeroDivisionError") == 1


def test_an_error_on_one_rank_between_calls_ends_the_job(launch):
    code = "import overlapsolvers as ovs; 1 / ovs.Layout(4).runtime.rank; ovs.Layout(4)"
    done = launch("-c", code, ranks=2, timeout=60)
    assert done.returncode and done.stderr.count("ZeroDivisionError") == 1


def test_after_an_error_on_all_ranks_each_may_finish_what_it_is_saving(launch):
    code = """
import time, overlapsolvers as ovs
runtime = ovs.Runtime()
try:
    ovs.Layout(-1, runtime=runtime)
finally:
    if runtime.rank == 0:
        time.sleep(1.5)
        print("saved")
"""
    done = launch("-c", code, ranks=2, timeout=60)
    assert done.returncode and done.stdout == "saved\n"


def test_windows_is_told_of_wsl(launch):
    done = launch("-c", "import sys; sys.platform = 'win32'; import overlapsolvers")
    assert "ImportError" in done.stderr and "WSL" in done.stderr


def test_ctrl_c_reaches_the_caller_and_leaves_one_rank_usable():
    code = """
import signal, numpy as np, overlapsolvers as ovs
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
layout = ovs.Layout(8, periodic=True, runtime=ovs.Runtime(threads=2, overlap="manual", link=ovs.Link(1e-3, 1e9)))
solver = ovs.SOR(ovs.Stencil(layout, 3.0, -1.0, -1.0))
solver.solve(np.ones(8))
try:
    print(flush=True)
    solver.solve(np.ones(8), rtol=0, maxiter=10**4)
except KeyboardInterrupt:
    print(solver.solve(np.ones(8)).x.round(6).tolist())
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0].strip() == str([1.0] * 8)


def _script_in(page):
    text = (Path(__file__).parent.parent / page).read_text()
    return textwrap.dedent(re.search(r"code-block:: python\n((?:\n|    .*\n)+)", text)[1])


def test_the_tutorials_script(launch, tmp_path):
    (tmp_path / "plate.py").write_text(_script_in("docs/tutorial.rst"))
    printed = launch("plate.py", ranks=2).stdout
    assert printed == "A block is (20, 60), and the middle is at [26.25 24.58]\n"  # 25 + 75 / 60, and 25 - 25 / 60


def test_the_readmes_example(launch, tmp_path):
    (tmp_path / "poisson.py").write_text(_script_in("README.rst"))
    assert "max u = 0.0562" in launch("poisson.py", ranks=2).stdout  # the series gives 0.05621
    assert (tmp_path / "timeline.png").exists()
