"""Fixtures for the tests. Those marked ``mpi`` must pass on 1 to 4 ranks; the others must not start MPI."""

import collections
import contextlib
import gc
import io
import math
import os
import random
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import pytest
from helpers.deal import deal

ROOT = Path(__file__).parent


MOST_SEEDED = 12
"""A deal draws so many cases from a test of random problems, so that CI ends in time. ``make test-all`` runs all."""

WRONG_RANKS = "MPI processes, only"
"""In the reason for skipping a test on this number of ranks. In a share, that would lose the case."""

EXPECTED_SKIPS = (
    "../shared/data is absent",
    "needs two CPUs",
    "no affinity calls",
    "it needs Linux's user namespaces",
    "it needs Open MPI",
)
"""A test that is skipped for any other reason fails the run."""


def pytest_addoption(parser):
    parser.addoption("--share", type=int, choices=(1, 2, 3, 4), help="run only the cases dealt to so many ranks")
    parser.addoption("--deal", help="any word: the seed by which the cases are drawn and dealt")


def allowed_ranks(item):
    """The numbers of ranks that a case may be dealt to."""
    if isinstance(item, pytest.DoctestItem):
        allowed = (1,)
    elif chosen := item.get_closest_marker("ranks"):
        allowed = chosen.args
    elif item.get_closest_marker("long"):
        allowed = (1, 2)
    else:
        allowed = (1, 2, 3, 4)
    least = max(mark.kwargs.get("min_size", 1) for mark in item.iter_markers("mpi"))
    allowed = frozenset(allowed).intersection(range(least, 5))
    if not allowed:
        raise pytest.UsageError(f"the marks of {item.nodeid} allow it no number of ranks from 1 to 4")
    return allowed


def drawn(items, seed):
    """The cases that a deal runs. It does not depend on which other tests there are."""
    tests = collections.defaultdict(list)
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    kept = set()
    for test, cases in tests.items():
        shuffle, count = random.Random(f"{seed} {test}"), len(cases)
        if cases[0].get_closest_marker("costly"):
            count = math.ceil(count / 3) if count > 1 else int(shuffle.random() < 1 / 3)
        elif count > MOST_SEEDED and "seed" in cases[0].callspec.params:
            count = MOST_SEEDED
        kept.update(shuffle.sample(cases, count))
    return [item for item in items if item in kept]


def dealt(items, seed):
    """The number of ranks for each case that is marked ``mpi``. It does not depend on which other tests there are."""
    tests = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("mpi"):
            tests[item.nodeid.partition("[")[0], allowed_ranks(item)].append(item)
    ranks = {}
    for (test, allowed), cases in tests.items():
        ranks.update(zip(cases, deal(f"{seed} {test}", len(cases), allowed), strict=True))
    return ranks


@pytest.hookimpl(tryfirst=True)  # before pytest-mpi, which skips what is not marked
def pytest_collection_modifyitems(config, items):
    for item in items:
        if isinstance(item, pytest.DoctestItem):
            item.add_marker(pytest.mark.mpi)
        if item.get_closest_marker("mpi") and "tmp_path_factory" in item.fixturenames:
            # At exit, all ranks would race to delete the same folders of earlier runs, and one would fail.
            raise pytest.UsageError(f"{item.nodeid} runs on ranks: use `folder` or `own_folder`, and not `tmp_path`")
    seed, share = config.option.deal, config.option.share
    kept = drawn(items, seed) if seed else list(items)
    if share:
        ranks = dealt(kept, seed)
        kept = [item for item in kept if ranks.get(item) == share]
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


def pytest_runtest_setup(item):
    """A test may need the numbers of ranks that it is marked for, as when it hands whole arrays to SciPy."""
    if chosen := item.get_closest_marker("ranks"):
        from mpi4py import MPI

        if MPI.COMM_WORLD.size not in chosen.args:
            pytest.skip(f"Test allows {chosen.args} {WRONG_RANKS} those")


def pytest_report_collectionfinish(config):
    share, seed = config.option.share, config.option.deal
    return f"To run these cases again: make share-{share} DEAL={seed}" if share else []


def pytest_sessionfinish(session, exitstatus):
    """pytest-mpi skips what it cannot run, and would stay green."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if exitstatus != 0 or not reporter or session.config.option.collectonly:
        return
    expected_skips = EXPECTED_SKIPS if session.config.option.share else (*EXPECTED_SKIPS, WRONG_RANKS)
    for report in reporter.stats.get("skipped", ()):
        reason = report.longrepr[2]
        if not any(expected in reason for expected in expected_skips):
            reporter.write_line(f"\nunexpected skip of {report.nodeid}: {reason}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
    if not reporter.stats.get("passed"):
        session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED


@pytest.fixture(scope="module", autouse=True)
def fewer_objects_to_search():
    """The garbage collector would spend a twentieth of the time on searching what numba and pytest keep for good."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def comm():
    from mpi4py import MPI

    return MPI.COMM_WORLD


@pytest.fixture
def folder(comm):
    """A temporary folder that all ranks share."""
    path = Path(comm.bcast(tempfile.mkdtemp() if comm.rank == 0 else None))
    yield path
    if sys.exc_info()[0] is None and not hasattr(sys, "last_value"):
        comm.Barrier()
    if comm.rank == 0:
        shutil.rmtree(path)


@pytest.fixture
def write(comm, folder):
    """Put a file of text or bytes into `folder`, and return its path. Collective."""

    def write(name, contents):
        comm.Barrier()  # a rank may still be reading the old one
        if comm.rank == 0:
            (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        comm.Barrier()
        return folder / name

    return write


@pytest.fixture
def own_folder():
    """A temporary folder for this rank alone."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture
def always_threaded(monkeypatch):
    """Hand even the smallest work to the threads."""
    monkeypatch.setattr("overlapsolvers.runtime.engine.HAND_OFF_COST", 0)


@pytest.fixture
def drive(comm, folder):
    """Run ``python -m drivers.NAME ARGS`` in this process, on the test's ranks, and in `folder`. Collective.

    This saves the second that a job takes to start. Every rank gets the job's status and output, as from `launch`.
    """

    def run(name, *args):
        stdout, stderr, status = io.StringIO(), io.StringIO(), 0
        comm.Barrier()  # a rank may still be reading the last run's files
        with (
            pytest.MonkeyPatch.context() as patch,
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(stderr),
            warnings.catch_warnings(action="default"),
        ):
            patch.chdir(folder)
            patch.setattr(sys, "argv", [name, *map(str, args)])
            try:
                runpy.run_module(f"drivers.{name}", run_name="__main__")
            except SystemExit as stop:
                status = stop.code or 0
        statuses, printed, errors = zip(*comm.allgather((status, stdout.getvalue(), stderr.getvalue())), strict=True)
        return subprocess.CompletedProcess([name, *args], max(statuses), "".join(printed), "".join(errors))

    return run


@pytest.fixture
def mpiexec():
    """The launcher that MPIEXEC names, or else the one beside this Python."""
    assert "mpi4py.MPI" not in sys.modules, "MPI has started in this process, and some launchers then fail"
    name, *options = shlex.split(os.environ.get("MPIEXEC") or "mpiexec")
    return [shutil.which(name, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}"), *options]


@pytest.fixture
def launch(tmp_path, mpiexec):
    """Run ``python ARGS`` as a job of its own, in a temporary folder."""

    def run(*args, ranks=None, env=(), timeout=200):
        command = [*([*mpiexec, "-n", str(ranks)] if ranks else []), sys.executable, *map(str, args)]
        environment = {**os.environ, "PYTHONPATH": str(ROOT), **dict(env)}
        return subprocess.run(
            command,
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    return run
