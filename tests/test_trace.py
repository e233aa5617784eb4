"""The tracer, on programs whose waits are known. A job takes a while to start, so each tries many things.

A comment such as ``# late`` names a line of a script. A rank that comes late sleeps, so a time is only ever compared
with the least that it can be.
"""

import json
import pickle
import textwrap
from pathlib import Path

import pytest

import overlapsolvers as ovs
from drivers.trace import clocks, polls, report, stuck, timelines
from drivers.trace.analysis import Analysis, communication_efficiency, load_balance, overlap_bound
from drivers.trace.records import MAIN, Call, Communicator, Operation, Place, RankTrace, Sums

KEEP = """
import pickle, sys
from pathlib import Path
from drivers.trace import job, recorder
options = eval(sys.argv[1])
job.MOST_CALLS = options.pop("most", job.MOST_CALLS)
noting = recorder.Recorder("script.py", synchronous=options.pop("synchronous", False))
job.run(noting, ["script.py"], lambda trace: Path("trace").write_bytes(pickle.dumps(trace)), **options)
"""
HEAD = """\
import threading, time
from array import array
from mpi4py import MPI
from mpi4py.MPI import COMM_WORLD as comm
rank, other = comm.rank, 1 - comm.rank
def doubles(n): return array("d", [rank] * n)
"""


@pytest.fixture
def script(tmp_path):
    """Write the script. The function that is returned gives the number of the line that has a comment."""

    def write(text, head=HEAD):
        lines = (head + textwrap.dedent(text)).splitlines()
        (tmp_path / "script.py").write_text("\n".join(lines) + "\n")
        return lambda name: next(n for n, line in enumerate(lines, 1) if line.endswith(f"# {name}"))

    return write


@pytest.fixture
def traced(launch, tmp_path):
    """Run the script through `job.run`, and return the process and the trace."""

    def run(ranks=2, **options):
        done = launch("-c", KEEP, options, ranks=ranks, timeout=100)
        assert (tmp_path / "trace").exists(), done.stderr
        return done, pickle.loads((tmp_path / "trace").read_bytes())

    return run


def slow_machine(**options):
    return ovs.Machine(cores=1, core_bandwidth=1e9, memory_bandwidth=1e9, latency=0, link_bandwidth=1e3, **options)


def test_each_kind_of_call_has_its_line_bytes_and_other_side(script, traced):
    line = script("""
        import pickle
        from mpi4py.util import pkl5
        class Mine(MPI.Intracomm): pass
        assert type(comm) is MPI.Intracomm and pickle.loads(pickle.dumps(comm)) is comm
        mine, turned = Mine(comm.Dup()), comm.Split(0, -rank)
        line = comm.Create_cart([2], periods=[False])
        below, above = line.Shift(0, 1)
        a, b = doubles(8), doubles(8)
        mine.Sendrecv(dest=other, sendbuf=a, recvbuf=b)  # by name
        line.Sendrecv([a, 3, MPI.DOUBLE], above, 0, b, below)  # null
        turned.Sendrecv_replace([a, (2, 1), "d"], rank, source=rank)  # turned
        every_other = MPI.DOUBLE.Create_vector(4, 1, 2).Commit()
        comm.Sendrecv([a, 1, every_other], other, recvbuf=b)  # datatype
        assert comm.sendrecv(b"x" * 1000, other) == b"x" * 1000  # object
        comm.Allreduce(MPI.IN_PLACE, a)  # in place
        comm.Allgather(MPI.IN_PLACE, a)  # own block
        comm.Bcast(a, root=1)  # root
        comm.Scatterv([a, [1, 5], [0, 1], MPI.DOUBLE] if rank == 0 else None, doubles(1 + 4 * rank))  # vector
        comm.Alltoallw([a, ([1, 1], [0, 8]), [MPI.DOUBLE] * 2], [b, ([1, 1], [0, 8]), [MPI.DOUBLE] * 2])  # types
        line.Neighbor_alltoall(a, b)  # neighbours
        comm.Ialltoall([a, 2, MPI.DOUBLE], [b, 2, MPI.DOUBLE]).Wait()  # blocks
        MPI.pickle.__init__(lambda x: b"12345", lambda data: 7)
        assert comm.alltoall([0, 0]) == [7, 7]  # own pickle
        MPI.pickle.__init__()
        assert pkl5.Intracomm(comm).sendrecv([rank], other) == [other]  # package
        pair = [comm.Recv_init(b, other), comm.Send_init(a, other)]
        for finish in (MPI.Request.Waitall, lambda pair: [MPI.Request.Waitany(pair) for _ in pair]):
            MPI.Prequest.Startall(pair)  # persistent
            finish(pair)
        requests = [comm.irecv(tag=2), comm.irecv(), comm.isend(1, other, 1), comm.isend(2, other, 2)]
        assert MPI.Request.waitall(requests)[:2] == [2, 1]
        for finish in (MPI.Request.Testall, MPI.Request.Testany, MPI.Request.Testsome, MPI.Request.waitsome):
            requests = [comm.irecv(), MPI.REQUEST_NULL, comm.isend(0, other)]
            while any(requests): finish(requests)
        sending, status = MPI.Request(comm.Isend(a, other, 5)), MPI.Status()
        comm.Probe(status=status)
        comm.Mprobe().Recv(b)
        sending.Wait()
        assert (status.source, status.tag, status.count) == (other, 5, 64)
        comm.Isendrecv(a, other, 6, b, other).Wait()
        unwanted = comm.Irecv(b, other)
        unwanted.Cancel(); unwanted.Wait(); comm.Barrier()
        thread = threading.Thread(target=lambda: comm.Sendrecv(a, other, recvbuf=b))  # thread
        thread.start(); thread.join()
        for bad in (lambda: comm.Send(None), lambda: comm.Allreduce("text", b), lambda: comm.Send(a, 9)):
            try: bad()
            except (TypeError, MPI.Exception) as error: assert error.__traceback__.tb_next.tb_next is None or "mpi4py" in error.__traceback__.tb_next.tb_next.tb_frame.f_code.co_filename
            else: assert False
        comm.Isend(a, other).Free(); comm.Recv(b)
        for _ in range(3):
            comm.Isend(a, other)  # forgotten
            comm.Recv(b)
        """)  # noqa: E501
    done, trace = traced()
    assert done.returncode == 0, done.stderr
    analysis = Analysis(trace.ranks)
    sent = {(each.place.line, each.place.call): (each.count, each.nbytes) for each in analysis.sums()}
    expected = {
        ("by name", "Sendrecv"): 128,
        ("null", "Sendrecv"): 24,
        ("turned", "Sendrecv_replace"): 32,
        ("datatype", "Sendrecv"): 64,
        ("object", "sendrecv"): 2 * len(pickle.dumps(b"x" * 1000, pickle.HIGHEST_PROTOCOL)),
        ("in place", "Allreduce"): 128,
        ("own block", "Allgather"): 64,
        ("root", "Bcast"): 64,
        ("vector", "Scatterv"): 48,
        ("types", "Alltoallw"): 32,
        ("neighbours", "Neighbor_alltoall"): 64,
        ("blocks", "Ialltoall"): 64,
        ("own pickle", "alltoall"): 20,
        ("thread", "Sendrecv"): 128,
    }
    assert {(name, call): sent[line(name), call] for name, call in expected} == {k: (2, n) for k, n in expected.items()}
    assert sent[line("persistent"), "Startall"] == (4, 256)
    assert line("package") in {place.line for place in analysis.waiting_at}
    assert {place.file.rpartition("/")[2] for place in analysis.waiting_at} == {"script.py"}
    assert [(place.line, n) for place, n in analysis.never_awaited().items()] == [(line("forgotten"), 6)]

    for operation, (_, rank) in analysis.posted.items():
        if operation.kind in ("send", "receive", "probe"):
            theirs = analysis.other_end[operation]
            assert operation.kind == "probe" or analysis.other_end[theirs] is operation
            assert operation.peer == analysis.posted[theirs].rank == 1 - rank
            assert operation.tag == theirs.tag or None in (operation.tag, theirs.tag)
    assert all(len(parts) == 2 and parts[0].kind == parts[1].kind for parts in analysis.collectives.values())
    assert timelines.replayed(analysis, slow_machine()).seconds > 1  # the object alone takes a second


def test_a_late_rank_is_waited_for_at_the_right_line(script, traced):
    line = script("""
        from concurrent.futures import ThreadPoolExecutor
        (comm, first), (twin, second) = comm.Idup(), comm.Idup()
        MPI.Request.Waitall([first, second])
        a = doubles(1)
        def late():
            comm.Barrier()
            time.sleep(0.1 * rank)
        if rank: comm.Send(a, 0, 1); twin.Send(a, 0, 2)
        late()
        if rank: comm.Send(a, 0, 2)
        else: comm.Recv(a, MPI.ANY_SOURCE, 2)  # sender
        if not rank: comm.Recv(a); twin.Recv(a)  # on time
        late()
        if rank: comm.Recv(a)
        else: comm.Ssend(a, 1)  # receiver
        late()
        twin.allreduce(1)  # collective
        late()
        request = comm.isend(0, 0) if rank else comm.irecv()
        while not request.test()[0]: pass  # polls
        late()
        if rank: comm.send(0, 0)
        else: ThreadPoolExecutor(1).submit(lambda: comm.recv()).result()  # pool
        """)
    analysis = Analysis(traced()[1].ranks)
    late = [call for call in analysis.ranks[1].calls if call.posts and call.place.call != "Barrier"][-5:]
    for name, cause in zip(("sender", "receiver", "collective"), late[:3], strict=True):
        (call,) = (call for call in analysis.ranks[0].calls if call.place.line == line(name))
        assert analysis.waits_until(call) == max(cause.start, call.start)
    for poll in (call for call in analysis.ranks[0].calls if call.place.line == line("polls")):
        assert analysis.waits_until(poll) == min(max(late[3].start, poll.start), poll.stop)
    assert not any(seconds for place, seconds in analysis.waiting_at.items() if place.line == line("on time"))
    pooled, held_up = (call for call in analysis.ranks[0].calls if call.place.line == line("pool"))
    assert (held_up.thread, held_up.stop) == (MAIN, pooled.stop)
    assert analysis.waits_until(held_up) == max(late[4].start, held_up.start)
    in_mpi = [each.stop - each.start for each in analysis.ranks[0].calls if each.thread == MAIN]
    assert analysis.times[0].computing == pytest.approx(analysis.ranks[0].stop - analysis.ranks[0].start - sum(in_mpi))
    assert analysis.times[1].computing >= 0.5
    assert sum(analysis.times[0]) == pytest.approx(sum(analysis.times[1]))


def test_communicators_of_the_same_members_are_told_apart(script, traced):
    line = script("""
        a, everyone, alone = doubles(1), comm.Get_group(), comm.Split(rank)
        if rank: comm.Create_group(everyone.Incl([1]))  # which rank 0 knows nothing of
        for make in (
            lambda: comm.Create_group(everyone),
            lambda: alone.Create_intercomm(0, comm, other),
            lambda: comm.Create(everyone),
        ):
            first, second = make(), make()
            peer = 0 if first.is_inter else other
            if rank: MPI.Request.Waitall([first.Isend([a, 1], peer), second.Isend([a, 0], peer)])
            else: second.Recv(a, peer); first.Recv(a, peer)  # out of order
        """)
    analysis = Analysis(traced()[1].ranks)
    receives = [call.posts[0] for call in analysis.ranks[0].calls if call.place.line == line("out of order")]
    assert [analysis.other_end[receive].nbytes for receive in receives] == [0, 8] * 3


def known_run():
    """Rank 0 computes for 1 s and rank 1 for 5 s. Then 1000 bytes go from rank 1 to rank 0 in 1 s. Both compute 2 s."""
    comm, place = Communicator(0, (0, 1), (0, 1), 0), Place("script.py", 3, "Sendrecv")
    ends = [Operation("receive", comm, 1, 0)], [Operation("send", comm, 0, 0, 1000)]
    calls = [Call(place, 0, start, 6.0, end, end) for start, end in zip((1.0, 5.0), ends, strict=True)]
    return Analysis([RankTrace([call], stop=8.0) for call in calls])


def test_the_figures_of_a_known_run():
    analysis = known_run()
    assert analysis.times == [(3, 1, 4, 0), (7, 1, 0, 0)]
    assert load_balance(analysis.times) == 5 / 7
    assert communication_efficiency(analysis.times) == 7 / 8
    assert overlap_bound(analysis.times) == 1
    assert report.advice(analysis) == "share the work more evenly, which could save 2.000 s. Rank 1 computes longest."
    events = [(each.kind, each.start, each.stop) for each in timelines.measured(analysis).events if each.rank == 0]
    assert events == [("compute", 0, 1), ("wait", 1, 5), ("communicate", 5, 6), ("compute", 6, 8)]
    slower = ovs.Machine(cores=1, core_bandwidth=1e9, memory_bandwidth=1e9, latency=0.5, link_bandwidth=250)
    assert timelines.replayed(analysis, slower).seconds == 5 + 1000 / 250 + 0.5 + 2


def test_a_clock_that_is_ahead_and_drifts_is_set_right():
    def theirs(time):
        return 500 + 1.001 * time

    trace = RankTrace([Call(Place("", 0, ""), 0, theirs(30), theirs(70))], start=theirs(10), stop=theirs(110))
    ours = RankTrace(start=10, stop=100)
    clocks.set_clocks([ours, trace], [(5, 120), (theirs(5), theirs(120))])
    assert (ours.start, ours.stop) == pytest.approx((0, 90))
    assert (trace.calls[0].start, trace.calls[0].stop, trace.stop) == pytest.approx((20, 60, 100))


def test_past_the_limit_only_sums_are_kept_and_a_low_thread_level_is_as_asked(script, traced):
    head = "import mpi4py, sys\nassert 'numpy' not in sys.modules\nmpi4py.rc.initialize = False\n"
    script(
        """
        from mpi4py import MPI
        assert MPI.Init_thread(MPI.THREAD_FUNNELED) == MPI.Query_thread() == MPI.THREAD_FUNNELED
        for _ in range(100):
            MPI.COMM_WORLD.Bcast(bytearray(10))
        MPI.Finalize()
        print("after")
        """,
        head,
    )
    done, trace = traced(most=20)
    assert (done.returncode, done.stdout.count("after")) == (0, 2)
    analysis = Analysis(trace.ranks)
    assert [len(rank.calls) for rank in trace.ranks] == [20, 20]
    assert [(each.count, each.nbytes) for each in analysis.sums()] == [(200, 1000)]
    assert all(rank.unsplit > 0 and sum(rank) == pytest.approx(analysis.seconds) for rank in analysis.times)
    assert "only sums were kept" in "\n".join(report.screen(analysis, ""))
    assert timelines.measured(analysis).seconds <= analysis.kept_until
    assert timelines.replayed(analysis, slow_machine()).seconds > 0


def test_a_long_computation_on_another_thread_is_no_deadlock_and_a_reused_buffer_is_found(script, traced):
    line = script("""
        a, b = doubles(4), doubles(4)
        if rank: threading.Thread(target=lambda: (time.sleep(1.6), comm.send(0, 0))).start()
        if rank: comm.recv()
        else: comm.send(comm.recv(), 1)
        requests = [comm.Isend(a, other), comm.Irecv(b)]  # reused
        a[3] = 9
        MPI.Request.Waitall(requests)
        requests = [comm.Isend([a, 2], other), comm.Irecv(b)]
        a[3] = 10
        MPI.Request.Waitall(requests)
        assert comm.sendrecv(sendobj=rank, dest=other) == other
        """)
    done, trace = traced(stuck=0.25, synchronous=True)
    assert (done.returncode, trace.halts) == (0, [])
    assert [(place.line, n) for place, n in Analysis(trace.ranks).changed_buffers().items()] == [(line("reused"), 2)]


def test_synchronous_sends_show_a_cycle_that_small_messages_hide(script, launch):
    line = script("""
        print("before", rank)
        comm.send(rank, (rank + 1) % 3, tag=4)  # send
        comm.recv()
        """)
    done = launch("-m", "drivers.trace", "--synchronous", "--stuck", 0.2, "script.py", ranks=3)
    assert done.returncode == 1
    assert done.stdout.count("before") == 3
    assert f"rank 2 waits for rank 0 to receive (tag 4), in send at script.py:{line('send')}" in done.stderr
    assert "0 -> 1 -> 2 -> 0" in done.stderr


def test_only_the_peer_that_has_left_is_blamed(script, traced):
    line = script("""
        for tag in range(1500): comm.sendrecv(0, rank, tag, None, rank, tag)  # past the limit on calls
        if rank == 1: raise SystemExit(3)
        if rank == 2:
            comm.send(0, 0)
            comm.Barrier()  # barrier
        requests = [comm.irecv(source=2, tag=0), comm.irecv(source=1)]
        thread = threading.Thread(target=lambda: MPI.Request.waitall(requests))  # both
        thread.start(); thread.join()
        """)
    done, trace = traced(ranks=3, stuck=0.2, most=2)
    assert done.returncode == 3
    places = [(halt.place and halt.place.line, halt.peers) for halt in trace.halts]
    assert places == [(line("both"), [1]), (None, []), (line("barrier"), [0, 1])]
    assert trace.halts[1].why == "has ended with status 3"
    assert stuck.cycle(trace.halts) == []


def test_a_first_reduction_that_only_one_rank_calls_is_stuck_and_leaves_no_file(script, traced):
    line = script("""
        for each in (comm, comm.Dup(), comm.Split(rank).Create_intercomm(0, comm, other)):
            assert each.allreduce(1) == each.allreduce(1) == (1 if each.is_inter else 2)
        derived = comm.Split(0, -rank)
        if rank == 0:
            import psutil
            print(*(file.path for each in (psutil.Process(), psutil.Process().parent()) for file in each.open_files()))
            if psutil.LINUX: print(open("/proc/self/maps").read())
            derived.allreduce(1)  # alone
        derived.Barrier()  # barrier
        """)
    done, trace = traced(stuck=0.2)
    assert done.returncode == 1 and [halt.place.line for halt in trace.halts] == [line("alone"), line("barrier")]
    assert not any(Path(word).exists() for word in done.stdout.split() if "mpich_shm" in word or "hydra_hwloc" in word)


@pytest.mark.parametrize("then", ["MPI.Init(); MPI.COMM_WORLD.Barrier()", "MPI.Init(); MPI.Finalize()"])
def test_a_rank_may_exit_before_it_has_started_mpi(script, traced, then):
    head = "import mpi4py, os, sys\nmpi4py.rc.initialize = False\nfrom mpi4py import MPI\n"
    script(f"try: os.mkdir('only one rank can')\nexcept OSError: sys.exit()\n{then}", head)
    done, trace = traced(stuck=0.2)
    assert (done.returncode, len(trace.halts)) == ((1, 2) if "Barrier" in then else (0, 0)), done.stderr


def test_a_rank_may_exit_while_another_calls_finalize(script, traced):
    script("if rank: raise SystemExit(3)\nMPI.Finalize()")
    done, trace = traced()
    assert (done.returncode, len(trace.ranks)) == (3, 2)


def test_a_rank_that_has_exited_says_so_but_lets_the_others_go_on(script, launch):
    line = script("""
        import os, sys
        if rank:
            class Errors:
                def write(self, text): os.write(2, text.encode())
                def flush(self): open("said", "w").close()
            sys.__stderr__ = Errors()
            sys.exit(3)  # exit
        while not os.path.exists("said"): time.sleep(0.01)
        print("saved")
        """)
    done = launch("-m", "drivers.trace", "--stuck", 0.1, "script.py", ranks=2, timeout=60)
    assert (done.returncode, done.stdout) == (3, "saved\n")
    assert f"Rank 1 exited with status 3 at script.py:{line('exit')}" in done.stderr


def test_endless_loops_of_polls_are_stuck(script, traced):
    line = script("""
        request = comm.Irecv(doubles(1), 1, 7)
        while rank == 0:
            if request.Test(): break  # test
        while not comm.Iprobe(0):  # probe
            time.sleep(0.002)
        """)
    done, trace = traced(stuck=0.3)
    assert done.returncode == 1
    assert [(halt.place.line, halt.why) for halt in trace.halts] == [
        (line("test"), "waits for rank 1 to send (tag 7)"),
        (line("probe"), "waits for rank 0 to send"),
    ]


def test_work_between_polls_is_no_deadlock_and_sleep_between_them_is_waiting(script, traced):
    line = script("""
        if rank:
            request, until = comm.irecv(), time.monotonic() + 1.2
            while not request.Get_status() and time.monotonic() < until: pass
            comm.send(0, 0); request.wait()
        else:
            while not comm.iprobe():  # sleeps
                time.sleep(0.01)
            comm.send(comm.recv(), 1)
        """)
    done, trace = traced(stuck=0.2)
    assert (done.returncode, trace.halts) == (0, [])
    (loop,) = (call for call in trace.ranks[0].calls if call.place.line == line("sleeps"))
    (send,) = (call for call in trace.ranks[1].calls if call.place.call == "send")
    assert Analysis(trace.ranks).waits_until(loop) == max(send.start, loop.start)


@pytest.mark.parametrize(
    "text",
    [
        """
        comm.Barrier()
        if rank: time.sleep(0.1); comm.send(0, 0)
        while not comm.iprobe(): time.sleep(0.01 if rank else 1)  # its message comes as it sleeps
        comm.recv()
        if not rank: comm.send(0, 1)
        """,
        """
        import signal
        alarms = []
        signal.signal(signal.SIGALRM, lambda *_: alarms.append(1))
        signal.setitimer(signal.ITIMER_REAL, 1.5)
        while not alarms:
            if comm.iprobe(): comm.recv()
            else: time.sleep(0.01)
        """,
    ],
    ids=["a long sleep", "a signal"],
)
def test_an_idle_loop_that_will_end_is_no_deadlock(script, traced, text):
    script(text)
    done, trace = traced(stuck=0.2)
    assert (done.returncode, trace.halts) == (0, [])


def test_only_the_polls_that_wait_for_a_peer_count_as_waiting(script, traced):
    line = script("""
        request = comm.irecv(source=other)
        if rank: time.sleep(0.2); comm.send(0, 0)
        while not request.Get_status(): time.sleep(0.001)  # status
        request.wait()
        if not rank: comm.send(0, 1)
        for _ in range(3):
            results = []
            threading.Timer(0.05, results.append, [0]).start()
            while not results:
                if comm.iprobe(): comm.recv()
                else: time.sleep(0.005)
            time.sleep(0.1)
        """)
    analysis = Analysis(traced()[1].ranks)
    (loop,) = (call for call in analysis.ranks[0].calls if call.place.line == line("status"))
    (send,) = (call for call in analysis.ranks[1].calls if call.place.call == "send")
    assert analysis.waits_until(loop) == max(send.start, loop.start)
    assert analysis.times[0].computing >= 0.3
    assert not analysis.never_awaited()


def test_the_advice_on_polls_says_no_more_than_is_known():
    analysis = known_run()
    analysis.ranks[1].between_polls = 4.0
    assert "Rank 1 spent 4.000 s between polls" in report.advice(analysis)
    assert "Sleep less" in report._advice_on(Sums(Place("script.py", 3, "iprobe"), 2, 0, 1.0), waiting=0.3)


def test_the_source_is_that_which_ran_and_reading_it_warns_of_nothing(script, launch):
    script(r"""
        import pathlib, warnings
        pattern = "\d"
        warnings.simplefilter("always")
        pathlib.Path(__file__).write_text(pathlib.Path(__file__).read_text().replace("tag=7", "tag=8"))
        for _ in range(2): comm.iprobe(tag=7); time.sleep(0.2)
        """)
    done = launch("-m", "drivers.trace", "script.py")
    assert "comm.iprobe(tag=7)" in done.stderr
    assert "<unknown>" not in done.stderr
    assert "s between polls" in done.stderr


def test_after_an_error_the_scripts_objects_are_deleted_as_usual(script, launch):
    script("""
        class Log:
            def __del__(self): print("closed by", comm.rank)
        log = Log()
        1 / 0
        """)
    assert launch("-m", "drivers.trace", "script.py").stdout == launch("script.py").stdout == "closed by 0\n"


IDLE_LOOPS = [
    "while not request.Test(): pass",
    "while not MPI.Request.testall(requests)[0]: sleep(pause)",
    "while not done: done, message = request.test()",
    "while True:\n if comm.Iprobe(MPI.ANY_SOURCE): work(comm.recv())\n else: time.sleep(0.1)",
    "while len(results) < n:\n found = comm.iprobe()\n if not found: continue\n results.append(comm.recv())",
]
OTHER_LOOPS = [
    "while not request.Test(): work()",
    "while not request.Test(): u += 1",
    "while not request.Test(): time.sleep(work())",
    "while not request.Test(): model.Test()",
    "while not request.Test() and time.time() < deadline: pass",
    "while not comm.Iprobe(next(sources)): pass",
    "while not timer.expired: done = request.Test()",
    "while not request.test(): pass",  # a pair is true, so this ends at once
    "while done: done = request.Test()",
    "while True:\n if not request.Test(): break",
    "while True:\n if request.Test(): break\n else: work()",
    "for _ in range(n): request.Test()",
]


@pytest.mark.parametrize("loop", IDLE_LOOPS + OTHER_LOOPS)
def test_a_loop_is_idle_only_if_nothing_but_its_poll_can_end_it(loop, tmp_path):
    (tmp_path / "loop.py").write_text(loop)
    assert len(polls.idle_loops(str(tmp_path / "loop.py"))) == (loop in IDLE_LOOPS)


def test_a_call_of_this_library_on_one_rank_alone_is_found(script, traced):
    line = script("""
        import overlapsolvers as ovs
        halo = ovs.Halo(ovs.Layout((8, 100), runtime=ovs.Runtime(threads=1)))
        if rank == 0: halo.exchange(halo.allocate())  # alone
        comm.Barrier()  # barrier
        """)
    halts = traced(stuck=0.2)[1].halts
    assert [(halt.place.line, halt.peers) for halt in halts] == [(line("alone"), [1]), (line("barrier"), [0])]


def test_a_wait_whose_other_side_is_posted_gets_time_for_its_bytes():
    comm = Communicator(0, (0, 1), (0, 1), 0)

    def patience(*operations):
        calls = [Call(Place("", 0, "Wait"), 0, 0, posts=[each], awaits=[each]) for each in operations]
        return stuck.patience([stuck.Snapshot(0, None, "", [c], c.awaits, {0: comm}, 10**8) for c in calls], 10)

    assert patience(Operation("send", comm, 1, 7), Operation("receive", comm, None, None)) == 210
    assert patience(Operation("send", comm, 1, 7), Operation("receive", comm, 0, 8)) == 10
    assert patience(Operation("alltoall", comm, None, 0), Operation("alltoall", comm, None, 0)) == 210
    assert patience(Operation("bcast", comm, 0, 0), Operation("bcast", comm, 1, 0)) == 10
    comm.messages["send", 0, 7] = 1  # as after a Bsend
    assert patience(Operation("receive", comm, 1, 7), Operation("receive", comm, 0, 9)) == 210
    assert patience(Operation("receive", comm, 1, 8), Operation("receive", comm, 0, 9)) == 10


def test_an_error_on_one_rank_ends_the_job_with_the_scripts_traceback(script, launch):
    line = script("""
        if rank: comm.Send("text", 0)  # bad
        time.sleep(1000)
        """)
    done = launch("-m", "drivers.trace", "script.py", ranks=2, timeout=60)
    assert done.returncode == 1
    assert f'script.py", line {line("bad")}' in done.stderr
    assert "TypeError" in done.stderr
    assert "drivers" not in done.stderr


def test_an_error_before_mpi_has_started_ends_the_job_too(script, launch):
    script("import os\nos.mkdir('only one rank can')\nfrom mpi4py import MPI\nMPI.COMM_WORLD.Barrier()", head="")
    done = launch("-m", "drivers.trace", "script.py", ranks=2, timeout=60)
    assert done.returncode != 0
    assert "FileExistsError" in done.stderr


def test_the_script_sees_what_it_would_without_the_tracer(script, launch):
    script("""
        import atexit, os, sys, __main__
        print(sys.argv, sys.path[0], __file__, __spec__, sorted(vars(__main__).keys() - {"__annotations__"}))
        print(repr(sys.stdin.read()), threading.active_count(), MPI.Query_thread(), os.environ["MPI4PY_RC_THREAD_LEVEL"])
        atexit.register(lambda: print(comm.allreduce(5)))
        os.chdir("/")
        sys.exit(7)
        """)  # noqa: E501
    command, env = ("script.py", "--json", "-h", "--", "x"), {"MPI4PY_RC_THREAD_LEVEL": "funneled"}
    plain, under = launch(*command, env=env), launch("-m", "drivers.trace", *command, env=env)
    assert (under.returncode, under.stdout) == (plain.returncode, plain.stdout)
    assert plain.returncode == 7
    assert "allreduce" in under.stderr


@pytest.mark.parametrize(("folder", "flags"), [("project", []), (".", ["-P"])])
def test_the_script_may_have_drivers_of_its_own(launch, tmp_path, folder, flags):
    own = tmp_path / folder / "drivers"
    own.mkdir(parents=True)
    (own / "__init__.py").write_text("")
    (own / "trace.py").write_text("from mpi4py import MPI\nprint('mine', MPI.COMM_WORLD.allreduce(1))")
    own.with_name("script.py").write_text("import drivers.trace")
    done = launch(*flags, "-m", "drivers.trace", f"{folder}/script.py")
    assert (done.returncode, done.stdout) == (0, "mine 1\n"), done.stderr
    assert "trace.py:2  allreduce" in done.stderr


def test_no_output_may_take_the_scripts_place(script, launch):
    script("print('ran')")
    done = launch("-m", "drivers.trace", "--json", "script.py", "script.py")
    assert (done.returncode, done.stdout) == (2, "")
    assert "would overwrite the script" in done.stderr


def test_a_script_on_this_library_gets_one_timeline_and_all_the_files(script, launch, tmp_path):
    line = script("""
        import numpy as np, overlapsolvers as ovs
        with ovs.Runtime(threads=2, overlap="manual") as runtime:
            halo = ovs.Halo(ovs.Layout((8, 100), runtime=runtime))
            u, a, b = halo.allocate(), doubles(1), doubles(1)
            halo.exchange(u)  # library
            with runtime.record() as timeline:
                halo.exchange(u)  # recorded
            assert "exchange" in {event.name for event in timeline.events}
            with runtime.progress([comm.Irecv(a, other), comm.Isend(b, other)]):  # own
                pass
        """)
    files = "--json", "a.json", "--plot", "a.png", "--trace", "a.trace", "--machine", "k"
    done = launch("-m", "drivers.trace", *files, "script.py", ranks=2)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    found = json.loads((tmp_path / "a.json").read_text())
    calls = {(row["line"], row["call"]): (row["count"], row["bytes"]) for row in found["calls"]}
    assert calls[line("library"), "exchange"] == calls[line("recorded"), "exchange"] == (2, 2 * 8 * 100)
    assert calls[line("own"), "Isend"] == (2, 16)
    assert found["never_awaited"] == []
    assert 0 < found["load_balance"] <= 1
    assert found["replay"]["seconds"] > 0
    names = {event["name"] for event in json.loads((tmp_path / "a.trace").read_text())["traceEvents"]}
    assert {f"Isend at script.py:{line('own')}", "requests", "script"} <= names
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
