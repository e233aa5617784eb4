import gc
import itertools
import json
import math
import os
import threading
import time
import types

import numpy as np
import pytest
from helpers.reference import MODELS

import overlapsolvers as ovs
from overlapsolvers.runtime.arguments import PerSlot, Task
from overlapsolvers.runtime.host.cores import Cores, affinity
from overlapsolvers.runtime.native import link_kernels, steps
from overlapsolvers.runtime.native.network_kernels import NetworkRecord
from overlapsolvers.runtime.native.transport.mpi import MpiTransport
from overlapsolvers.runtime.runtime import context_of
from overlapsolvers.runtime.transfers import Exchange, Reduction, UserRequests
from overlapsolvers.runtime.work import Work

pytestmark = pytest.mark.mpi


def ring_solver(runtime, shape=(48, 6, 8)):
    layout = ovs.Layout(shape, periodic=(True, False, False), runtime=runtime)
    return ovs.SOR(ovs.Stencil(layout, 7.0, -1.0, -1.0), 1.2), np.ones(layout.local_shape)


def recorded(overlap, threads=3):
    with ovs.Runtime(threads=threads, overlap=overlap, link=ovs.Link(1e-3, math.inf)) as runtime:
        solver, b = ring_solver(runtime)
        with runtime.record() as timeline:
            solver.solve(b, rtol=0, maxiter=3)
    return timeline


def threads_doing(timeline, kind, name):
    return {e.thread for e in timeline.events if (e.kind, e.name) == (kind, name)}


@pytest.mark.parametrize(
    ("overlap", "exchange", "interior"),
    [
        ("original", {0}, {0, 1, 2}),
        ("nonblocking", {0}, {0, 1, 2}),
        ("schedule", {1}, {0, 1, 2}),
        ("manual", {1}, {0, 2}),
    ],
)
def test_who_communicates_and_who_computes(overlap, exchange, interior):
    timeline = recorded(overlap)
    assert threads_doing(timeline, "communicate", "exchange") == exchange
    assert threads_doing(timeline, "compute", "interior") == interior
    assert threads_doing(timeline, "compute", "boundary") == {0, 1, 2}


def test_under_dynamic_free_threads_take_the_pieces_of_a_busy_one(comm, always_threaded):
    """The worker is held in its exchange until the caller has taken every piece but the one that it then takes."""
    taken, all_but_one, worker_took_one = [], threading.Event(), threading.Event()

    def run(slot, part, parts):
        taken.append(slot)
        if slot == 1:
            worker_took_one.set()
        elif len(taken) == parts - 1:
            all_but_one.set()
            assert worker_took_one.wait(20)
        return part

    with ovs.Runtime(threads=2, overlap="dynamic") as runtime, context_of(runtime):
        engine = context_of(runtime).engine
        engine.start(exchange := held_until(all_but_one.is_set, comm), 1)
        parts = engine.compute(Work("pieces", run, [PerSlot(range(8))], over=lambda *share: share, cost=1))
        engine.finish(exchange)
    assert len(parts) > 2 and parts == list(range(len(parts))) and taken == [0] * (len(parts) - 1) + [1]


def held_until(condition, comm):
    exchange = Exchange([(comm.rank, np.ones(1))], [(comm.rank, np.zeros(1))])
    exchange.unpack.append(Task(condition))
    return exchange


def test_waiting_for_the_workers_share_is_communication(comm, always_threaded, monkeypatch):
    """On a clock that the test sets, the worker's share ends 5 seconds after the caller has begun to wait."""
    now = [0.0]

    def run(slot, part, parts):
        if slot == 1:
            while not engine.team._shared.caller_waits:
                time.sleep(0.001)
            now[0] += 5

    with ovs.Runtime(threads=2, overlap="schedule") as runtime, context_of(runtime):
        engine = context_of(runtime).engine
        engine.start(exchange := Exchange([(comm.rank, np.ones(1))], [(comm.rank, np.zeros(1))]), 1)
        monkeypatch.setattr("overlapsolvers.runtime.engine.time", types.SimpleNamespace(perf_counter=lambda: now[0]))
        before = runtime.totals
        engine.compute(Work("shares", run, [PerSlot(range(8))], over=lambda *share: share, cost=1))
        added = [runtime.totals[key] - before[key] for key in ("computation", "communication")]
        engine.finish(exchange)
    assert added == pytest.approx([0, 5], abs=1e-9)


def test_nothing_runs_beside_an_exchange_under_original(comm):
    events = [e for e in recorded("original").events if e.rank == comm.rank]
    moves, work = ([e for e in events if e.kind == kind] for kind in ("communicate", "compute"))
    assert moves and all(w.stop <= m.start or m.stop <= w.start for m in moves for w in work)


@pytest.mark.parametrize(("overlap", "mover"), [("manual", 1), ("schedule", 0), ("dynamic", 0)])
def test_one_thread_has_a_worker_only_under_manual(overlap, mover):
    timeline = recorded(overlap, threads=1)
    assert threads_doing(timeline, "communicate", "exchange") == {mover}
    assert threads_doing(timeline, "compute", "interior") == {0}


def test_timeline_is_summarised_saved_and_drawn(comm, folder):
    from matplotlib.figure import Figure

    timeline = recorded("manual")
    timeline.save(folder / "trace.json")
    comm.Barrier()
    trace = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert {(e["pid"], e["tid"]) for e in trace} == {(r, t) for r in range(comm.size) for t in range(3)}
    assert f"rank {comm.rank} worker" in timeline.summary()
    rows = len(timeline.plot(Figure().subplots()).get_yticks())
    assert rows == 3 * (comm.size if comm.rank == 0 else 1)


def test_small_work_runs_inline():
    with ovs.Runtime(threads=3, overlap="manual") as runtime:
        solver, b = ring_solver(runtime)
        with runtime.record() as timeline:
            solver.solve(b, rtol=0, maxiter=2)
    assert {event.thread for event in timeline.events} == {0}


def test_a_link_queues_a_ranks_messages():
    wire, arrivals, network = np.array([0.5, 100, 0]), np.zeros(2), NetworkRecord(attended_for=10)
    link_kernels.charge(wire, network.address, np.array([200.0, 100]), arrivals)
    assert arrivals.tolist() == [12.5, 13.5] and link_kernels.seconds_until(network.address, arrivals) == 3.5


@pytest.mark.parametrize("progress", ["polled", "offloaded"])
@pytest.mark.parametrize("reduce", [False, True])
def test_a_link_charges_its_time_and_only_an_offloaded_one_advances_unattended(comm, progress, reduce):
    """The link charges 0.1 + 0.024 seconds. The test sleeps, so that it knows a least time that has passed."""
    with ovs.Runtime(overlap="nonblocking") as runtime:
        runtime.link = ovs.Link(0.1, 1000, progress=progress)
        engine, sent, got = context_of(runtime).engine, np.arange(3.0), np.zeros(3)
        network = engine.network.record
        transfer = Reduction(got) if reduce else Exchange([(comm.rank, sent)], [(comm.rank, got)])
        with context_of(runtime):
            began = time.time()
            engine.move(transfer)
            assert time.time() - began >= 0.124
            engine.start(transfer)
            comm.Barrier()
            time.sleep(0.125)
            attended_for = network.attended_for
            engine.post(transfer)
            assert network.attended_for == attended_for
            assert network.quiet_for > 0 if progress == "polled" else network.quiet_for == 0
            engine.finish(transfer)
        assert reduce or (got == sent).all()


def test_many_messages_on_an_offloaded_link(comm):
    with ovs.Runtime(threads=1, link=ovs.Link(1e-6, 1e10, progress="offloaded")) as runtime, context_of(runtime):
        after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
        sent, got = np.zeros((2, 40, 1))
        exchange = Exchange([(after, a) for a in sent], [(before, a) for a in got])
        for n in range(3):
            sent[:] = n + comm.rank
            context_of(runtime).engine.move(exchange)
            assert (got == n + before).all()


@pytest.mark.parametrize("bad", [(-1, 1), (0, 0), (math.nan, 1), (0, math.nan), ("1", 1)])
def test_bad_links(bad):
    with pytest.raises((ValueError, TypeError), match=r"latency|bandwidth"):
        ovs.Link(*bad)


@pytest.mark.parametrize(
    "options", [{"threads": 0}, {"threads": 10**6}, {"threads": 1.5}, {"overlap": "x"}, {"link": 3}]
)
@pytest.mark.ranks(2, 3, 4)
def test_a_bad_option_on_one_rank_raises_on_all(comm, options):
    before = threading.active_count()
    with pytest.raises((ValueError, TypeError), match=f"rank {comm.size - 1}: {next(iter(options))}"):
        ovs.Runtime(**(options if comm.rank == comm.size - 1 else {}))
    assert threading.active_count() <= before


@pytest.mark.mpi(min_size=2)
def test_ranks_that_disagree_are_told(comm):
    with ovs.Runtime() as runtime:
        with pytest.raises(ValueError, match="disagree on shape"):
            ovs.Layout(8 + comm.rank, runtime=runtime)
        with pytest.raises(ValueError, match="disagree on overlap"):
            runtime.overlap = "manual" if comm.rank else "original"
        solver, b = ring_solver(runtime)
        with pytest.raises(ValueError, match="disagree on call"):
            solver.solve(b) if comm.rank else solver.A @ b
        assert runtime.overlap == "auto" and solver.solve(b).converged


@pytest.mark.parametrize("overlap", MODELS)
@pytest.mark.parametrize("link", [None, ovs.Link(1e-3, 1e9)])
def test_a_failure_on_any_thread_reaches_the_caller(comm, overlap, link, always_threaded):
    def fail(slot, part, parts):
        if part == parts - 1:
            raise ZeroDivisionError("in a kernel")

    with ovs.Runtime(threads=3, overlap=overlap, link=link) as runtime:
        solver, b = ring_solver(runtime)
        engine, exchange = context_of(runtime).engine, solver._sor.sweeps._exchanges[0]
        with pytest.raises(ZeroDivisionError, match="in a kernel"), context_of(runtime):
            engine.start(exchange, 1)
            engine.compute(Work("failing", fail, [PerSlot(range(8))], over=lambda *share: share, cost=1))
        if comm.size > 1:
            with pytest.raises(RuntimeError, match="broken"):
                solver.solve(b)
        else:
            assert solver.solve(b).converged


def test_a_second_thread_is_refused():
    refused = []

    def enter():
        with pytest.raises(RuntimeError, match="another thread") as caught:
            solver.solve(b)
        refused.append(caught)

    def callback(iteration, residual):
        thread = threading.Thread(target=enter)
        thread.start()
        thread.join()

    with ovs.Runtime() as runtime:
        solver, b = ring_solver(runtime)
        solver.solve(b, rtol=0, maxiter=1, callback=callback)
    assert refused
    with pytest.raises(RuntimeError, match="closed"):
        solver.solve(b)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="no affinity calls")
def test_a_call_leaves_affinity_and_threads_as_they_were(always_threaded):
    mask, before = os.sched_getaffinity(0), set(threading.enumerate())
    with ovs.Runtime(threads=2, overlap="manual") as runtime:
        solver, b = ring_solver(runtime)
        team = set(threading.enumerate()) - before
        solver.solve(b)
        assert os.sched_getaffinity(0) == mask
        assert set(threading.enumerate()) - before == team and len(team) == 1
    assert not any(thread.is_alive() for thread in team)


def test_default_threads_divide_the_cores(comm):
    with ovs.Runtime() as runtime:
        assert runtime.threads == max(runtime._cores.in_mask // comm.size, 1)
        assert runtime.model == ("dynamic" if runtime.threads > 1 else "nonblocking")
        assert runtime.model in runtime.describe()


@pytest.mark.long
def test_dropped_solvers_leave_nothing_behind():
    with ovs.Runtime(check=False) as runtime:
        solver, b = ring_solver(runtime, (4, 1, 1))
        gc.collect()
        solver.solve(b)
        owned = len(context_of(runtime).engine.network.mpi.owned)
        for _ in range(3000):
            ovs.SOR(solver.A, 1.0)
        gc.collect()
        assert solver.solve(b).converged
        assert len(context_of(runtime).engine.network.mpi.owned) == owned


@pytest.mark.ranks(1)
@pytest.mark.costly
def test_dropped_runtimes_free_their_communicators(comm):
    for _ in range(2100 if comm.size == 1 else 5):
        layout = ovs.Layout(4, runtime=ovs.Runtime(threads=1))
    assert layout.scatter(np.arange(4)).tolist() == list(range(4))[layout.slices[0]]


def test_sub_communicators_work_side_by_side(comm):
    half = comm.Split(comm.rank % 2)
    with ovs.Runtime(half) as runtime:
        layout = ovs.Layout(3 + comm.rank % 2, runtime=runtime)
        x = ovs.SOR(ovs.Stencil(layout, 2.0, -1.0, -1.0)).solve(np.ones(layout.local_shape)).x
        assert np.allclose(x, np.array([2, 3, 3, 2] if comm.rank % 2 else [1.5, 2, 1.5])[layout.slices])
    half.Free()


def test_a_callback_runs_as_if_between_calls(comm, always_threaded):
    def callback(iteration, residual):
        masks.append(affinity())
        with pytest.raises(ValueError, match="rank 0: block has shape"):
            solver.A.layout.gather(b[comm.rank == 0 :])

    masks = []
    with ovs.Runtime(threads=2) as runtime:
        solver, b = ring_solver(runtime)
        solver.solve(b, rtol=0, maxiter=2, callback=callback)
    assert masks == [affinity()] * 2


@pytest.mark.parametrize("progress", ["polled", "offloaded"])
def test_a_lone_rank_survives_a_failure_while_it_posts(progress, monkeypatch):
    from mpi4py import MPI

    def fail_once():
        if not failed:
            failed.append(True)
            raise MemoryError

    def half_posted(transport, transfer):
        plan = whole(transport, transfer)
        return plan._replace(before=[*plan.before, steps.python(fail_once)])

    failed, whole = [], MpiTransport.plan
    monkeypatch.setattr(MpiTransport, "plan", half_posted)
    with ovs.Runtime(MPI.COMM_SELF, overlap="nonblocking", link=ovs.Link(0, 1e9, progress=progress)) as runtime:
        halo = ovs.Halo(ovs.Layout(3, periodic=True, runtime=runtime))
        with pytest.raises(MemoryError):
            halo.exchange(np.zeros(5))
        halo.exchange(u := np.arange(5.0))
        assert u.tolist() == [3, 1, 2, 3, 1]


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize(("overlap", "mover"), [("original", 0), ("manual", 1)])
def test_waiting_for_a_late_peer_is_told_from_moving_data(comm, overlap, mover, always_threaded):
    """Rank 1 starts only when rank 0 has posted. The test compares the order of events, and no lengths of time."""
    with ovs.Runtime(threads=2, overlap=overlap) as runtime:
        engine, other = context_of(runtime).engine, [1 - comm.rank] * (comm.rank < 2)
        exchange = Exchange([(r, np.ones(10**4)) for r in other], [(r, np.zeros(10**4)) for r in other])
        if comm.rank == 0:
            exchange.pack.append(Task(lambda: comm.send("soon", 1)))
        with runtime.record() as timeline, context_of(runtime):
            if comm.rank == 1:
                comm.recv(source=0)
                time.sleep(0.2)
            engine.start(exchange, 1)
            engine.finish(exchange)
    if comm.rank == 0:
        (wait,) = (event for event in timeline.events if event.name == "peer")
        assert (wait.rank, wait.thread, wait.kind) == (0, mover, "wait")
        early, late = ([e for e in timeline.events if (e.rank, e.kind) == (r, "communicate")] for r in (0, 1))
        assert wait.start < late[0].start <= wait.stop <= late[0].stop
        assert [early[0].stop, early[1].start] == [wait.start, wait.stop]
        assert "wait: peer" in timeline.summary()


@pytest.mark.parametrize("overlap", ["schedule", "manual"])
def test_waiting_for_the_worker_is_not_drawn_as_computing(comm, overlap):
    events = [event for event in recorded(overlap).events if (event.rank, event.thread) == (comm.rank, 0)]
    assert ("wait", "exchange") in {(event.kind, event.name) for event in events}
    assert all(one.stop <= following.start for one, following in itertools.pairwise(events))


def test_a_slow_poll_lets_no_message_overtake_another_on_a_polled_link(comm):
    """A transfer between the two takes so long to unpack that both of them fall due meanwhile."""
    polls, got = itertools.count(), np.zeros((2, 1))
    first, second = (Exchange([(comm.rank, np.full(1, n + 1.0))], [(comm.rank, got[n])]) for n in range(2))
    between = UserRequests([])
    between.unpack = [Task(lambda: next(polls) > 5 and time.sleep(0.1))]
    with ovs.Runtime(threads=1, link=ovs.Link(1e-4, 1e9)) as runtime, context_of(runtime):
        engine = context_of(runtime).engine
        for transfer in (first, between, second):
            engine.start(transfer)
        for transfer in (first, between, second):
            engine.finish(transfer)
    assert got.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("threads", "usable", "cpus"),
    [(1, 2, [{0, 1}, {0, 1}]), (2, 2, [{0}, {1}]), (5, 2, [{0}, {1}, {0}, {1}, {0}]), (2, 1, [set(), set()])],
    ids=["a lone caller and its worker", "a core each", "too few cores", "a quota of one core"],
)
def test_where_threads_are_pinned(threads, usable, cpus):
    cores = Cores(threads, [frozenset({0}), frozenset({1})], in_mask=2, usable=usable, on_host=1, in_memory_group=1)
    assert [cores.of_thread(thread) for thread in range(len(cpus))] == cpus
