"""Kernels that are bound to their arguments, copies as tables, and recorded methods, against plain NumPy."""

import contextlib
import gc
import itertools
import weakref
from typing import NamedTuple

import numba
import numpy as np
import pytest
from helpers.reference import MODELS

import overlapsolvers as ovs
from overlapsolvers import boxes
from overlapsolvers.jit.compiling import kernel
from overlapsolvers.jit.foreign import call_named
from overlapsolvers.runtime.arguments import Cell, PerItem, PerSlot, Task
from overlapsolvers.runtime.recorded import Recorder, recorded
from overlapsolvers.runtime.runtime import context_of
from overlapsolvers.runtime.transfers import Exchange
from overlapsolvers.runtime.work import Work

pytestmark = pytest.mark.mpi


class Line(NamedTuple):
    slope: float
    offset: int


@kernel
def add_line(target, source, line, first, last):
    """``target += slope source + offset``. It returns the sums of the source and of the new target."""
    of_source = of_target = 0.0
    for i in range(first, last):
        target[i] += line.slope * source[i] + line.offset
        of_source += source[i]
        of_target += target[i]
    return of_source, of_target


@pytest.fixture
def engine(always_threaded):
    with ovs.Runtime(threads=3) as runtime, context_of(runtime):
        yield context_of(runtime).engine


class Script(Recorder):
    """It records whichever function of the verbs it is given."""

    @recorded(sums=2)
    def total(self, verbs, body, *args):
        body(verbs, *args)

    @recorded(sums=2, over_ranks=False)
    def own(self, verbs, body, *args):
        body(verbs, *args)


def test_a_work_follows_its_cells(engine):
    first, second, target = np.arange(10.0), np.arange(20.0)[::2].copy(), np.zeros(10)
    source, slope = Cell(first), Cell(2.0)
    work = Work("line", add_line, (target, source, Line(slope, -1)), over=range(1, 9))
    assert np.sum(engine.compute(work), axis=0).tolist() == [36, 64]
    source.set(second)
    slope.set(0.5)
    engine.compute(work)
    assert target.tolist() == [0, *(2 * first + 0.5 * second - 2)[1:9], 0]
    with pytest.raises(TypeError, match="cannot change its type"):
        source.set(first[::2])


def test_each_item_has_its_arguments_and_each_thread_its_buffer(engine):
    sources, buffers = np.arange(12.0).reshape(6, 2), np.zeros((3, 2))
    odd = PerItem(lambda item: item % 2 == 1)
    task = Task(add_line, PerSlot(list(buffers)), PerItem(list(sources)), Line(1.0, 0), 0, 2, when=odd)
    engine.compute(Work("items", [task], over=range(6)))
    assert buffers.tolist() == sources[1::2].tolist()


def test_what_a_kernel_cannot_be_bound_to(engine):
    rest = np.zeros(1), Line(1.0, 0)
    with pytest.raises(TypeError, match="bound to a list"):
        engine.compute(Work("line", add_line, ([0.0], *rest), over=range(1)))
    mixed = PerItem([np.zeros(1), np.zeros(1, np.float32)])
    with pytest.raises(TypeError, match="differ in their types"):
        engine.compute(Work("line", [Task(add_line, mixed, *rest, 0, 1)], over=range(2)))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16", "u1", "i2"])
def test_copies_of_any_strides(engine, dtype):
    source = np.random.default_rng(0).integers(1, 100, (4, 5, 6, 7)).astype(dtype)
    views = [np.s_[...], np.s_[::-1, :, 1:3], np.s_[1, ::2, :, -1], np.s_[..., ::-3], np.s_[2, 3, 1], np.s_[:0]]

    def check(view, order, shared):
        copied, cleared, expected = np.zeros_like(source, order=order), source.copy(order), np.zeros_like(source)
        if shared:
            Script(engine).own(lambda verbs: (verbs.copy(source[view], copied[view]), verbs.clear(cleared[view])))
        else:
            with pytest.MonkeyPatch.context() as patch:  # so that they are made in compiled code
                patch.setattr("overlapsolvers.runtime.engine.HAND_OFF_COST", 10**6)
                Script(engine).own(lambda verbs: verbs.assign([(copied[view], source[view]), (cleared[view], None)]))
        expected[view] = source[view]
        assert np.array_equal(copied, expected) and np.array_equal(cleared, source - expected)

    for case in itertools.product(views, "CF", (False, True)):
        check(*case)


def line_on(verbs, target, source, slope, offset):
    verbs.compute(Work("line", add_line, (target, source, Line(slope, offset)), over=range(len(target))))


def test_a_method_is_written_once_for_all_its_floats_and_arrays(engine):
    script, written = Script(engine), []

    def body(verbs, *args):
        written.append(True)
        line_on(verbs, *args)

    # Another length, dtype or integer needs other verbs.
    cases = [
        (5, "f8", 2.0, 1, 1),
        (5, "f8", -3.0, 1, 1),
        (9, "f8", 0.5, 1, 2),
        (5, "f4", 2.0, 1, 3),
        (5, "f8", 1.0, 7, 4),
    ]
    for length, dtype, slope, offset, times in [*cases, (9, "f8", 4.0, 1, 4)]:
        target, source = np.zeros(length), np.arange(length, dtype=dtype)
        sums = script.own(body, target, source, slope, offset)
        assert target.tolist() == (slope * source + offset).tolist()
        assert sums == [source.sum(), target.sum()] and len(written) == times


def test_a_method_that_is_recorded_ahead_runs_only_when_it_is_called(engine):
    class Lines(Recorder):
        @recorded(sums=2, over_ranks=False)
        def add(self, verbs, slope):
            written.append(slope)
            verbs.compute(Work("line", add_line, (target, np.ones(3), Line(slope, 1)), over=range(3)))

    written, target, lines = [], np.zeros(3), Lines(engine)
    lines.record_ahead([(lines.add, 0.0)])
    assert len(written) == 1 and not target.any()
    assert lines.add(2.0) == [3, 9] and len(written) == 1


def test_a_method_lets_go_of_its_arrays_even_after_an_error(engine):
    def fail(array):
        raise ZeroDivisionError(array.sum())

    script, array = Script(engine), np.ones(3)
    alive = weakref.ref(array)
    with pytest.raises(ZeroDivisionError, match="3"):
        script.own(lambda verbs, cell: verbs.call(fail, cell), array)
    del array
    assert alive() is None


@pytest.mark.parametrize("look", [bool, float, lambda alpha: alpha == 0, lambda alpha: alpha != 0])
def test_a_method_cannot_branch_on_a_float(engine, look):
    with pytest.raises(TypeError, match="changes from run to run"):
        Script(engine).own(lambda verbs, alpha: look(alpha), 1.0)


def test_equal_arguments_of_other_types_are_told_apart(engine):
    script, seen, given = Script(engine), [], [1, True, 1.0, np.int32(1), (1,), (1.0,), (True,)]

    def body(verbs, value):
        verbs.call(seen.append, value)

    for value in given:
        script.own(body, value)
    assert repr(seen) == repr(given)


def test_a_float_may_be_in_single_precision(engine):
    script = Script(engine)
    for slope in (np.float32(0.5), 3.0, np.float32(2)):
        assert script.own(line_on, np.zeros(4), np.ones(4), slope, 0) == [4, 4 * slope]


def test_a_python_kernel_gets_the_cells_in_a_tuple(engine):
    def body(verbs, slope):
        verbs.compute(Work("line", add_line.py_func, (np.zeros(4), np.ones(4), Line(slope, 0)), over=range(4)))

    assert Script(engine).own(body, 0.5) == [4, 2]


def test_a_method_may_be_entered_again_while_it_runs(engine):
    script, inner, outer = Script(engine), np.zeros(4), np.zeros(4)
    pending = []

    def body(verbs, target, slope):
        verbs.call(lambda: script.own(body, pending.pop(), 5.0) if pending else None, counts=False)
        line_on(verbs, target, np.ones(4), slope, 0)

    script.own(body, np.zeros(4), 0.0)
    pending.append(inner)
    assert script.own(body, outer, 2.0) == [4, 8]
    assert inner.tolist() == [5] * 4 and outer.tolist() == [2] * 4


def test_a_method_may_be_forgotten_while_it_runs_and_by_one_that_it_calls(engine):
    one, other, written = Script(engine), Script(engine), []

    def body(verbs):
        written.append(True)
        verbs.call(other.own, lambda verbs: verbs.call(other.forget))

    other.own(lambda verbs: verbs.call(one.own, lambda verbs: None))
    one.own(body)
    one.own(body)
    assert len(written) == 2


class Sums(Script):
    @recorded(sums=1, over_ranks=False)
    def first(self, verbs):
        line_on(verbs, np.zeros(4), np.ones(4), 2.0, 0)

    @recorded(sums=2, over_ranks=False)
    def of_others(self, verbs):
        verbs.call(self.first)
        verbs.call(self.total, line_on, np.zeros(4), np.ones(4), 3.0, 0)


def test_a_method_adds_what_those_that_it_calls_would_return_and_keeps_no_cycle(engine):
    sums = Sums(engine)
    assert sums.of_others() == [4 + 4 * engine.size, 12 * engine.size]
    alive = weakref.ref(sums)
    gc.disable()
    try:
        del sums
        assert alive() is None
    finally:
        gc.enable()


class Reversed(NamedTuple):
    offset: float
    slope: float


class Plain(NamedTuple):
    slope: float
    offset: float


def test_tuples_of_like_entries_are_told_apart(engine):
    for line in (Plain(slope=2.0, offset=1.0), Reversed(slope=2.0, offset=1.0)):
        target = np.zeros(1)
        engine.compute(Work("line", add_line, (target, np.full(1, 10.0), line), over=range(1)))
        assert target[0] == 21


def test_the_rows_of_an_array_may_be_the_threads_buffers(engine):
    buffers = np.zeros((3, 2))
    work = Work("line", add_line, (PerSlot(buffers), np.ones(2), Line(1.0, 0)), over=range(2))
    engine.compute(work)
    others = list(np.zeros((8, 2)))  # which would take the place of any views that had been freed
    engine.compute(work)
    assert buffers.sum() == 4 and not np.any(others)


def test_a_range_may_be_empty_but_not_have_a_step(engine):
    args = np.zeros(4), np.ones(4), Line(1.0, 0)
    assert Script(engine).own(lambda verbs: verbs.compute(Work("no", add_line, args, over=range(3, 1), cost=1))) == [
        0,
        0,
    ]
    with pytest.raises(ValueError, match="step of 1"):
        Work("line", add_line, args, over=range(0, 4, 2))


@numba.njit(nogil=True)
def reciprocal(x, first, last):
    return 1 / x


@pytest.mark.parametrize("threads", [1, 2])
def test_a_kernels_error_ends_the_call_even_if_it_is_caught(threads, always_threaded, monkeypatch):
    monkeypatch.setattr("overlapsolvers.runtime.engine.HAND_OFF_COST", 10)

    def body(verbs, x):
        verbs.compute(Work("reciprocal", reciprocal, (x,), over=range(2), cost=100))

    from mpi4py import MPI

    with ovs.Runtime(MPI.COMM_SELF, threads=threads) as runtime:
        script = Script(context_of(runtime).engine)
        with pytest.raises(ZeroDivisionError), context_of(runtime):
            with contextlib.suppress(ZeroDivisionError):
                script.own(body, 0.0)
            script.own(body, 2.0)
        with context_of(runtime):
            assert script.own(body, 2.0) == [0.5 * threads, 0]


def test_forgetting_reaches_the_methods_that_have_called_one(engine):
    inner, outer, target, sources = Script(engine), Script(engine), np.zeros(4), [np.ones(4)]

    def add(verbs, slope):
        line_on(verbs, target, sources[0], slope, 0)

    def twice(verbs, slope):
        verbs.call(inner.own, add, slope, counts=False)
        verbs.call(inner.own, add, slope)

    assert outer.own(twice, 1.0) == [4, 8]
    sources[0] = np.full(4, 10.0)
    inner.forget()
    assert outer.own(twice, 0.5) == [40, 48]


@pytest.mark.parametrize("overlap", MODELS)
@pytest.mark.parametrize("hand_off_cost", [0, 5, 100], ids=["no line is small", "some are", "all are"])
def test_a_method_gives_the_same_whichever_lines_are_joined(comm, overlap, hand_off_cost, monkeypatch):
    monkeypatch.setattr("overlapsolvers.runtime.engine.HAND_OFF_COST", hand_off_cost)
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    mine, got, target = np.arange(8.0) + comm.rank, np.zeros(8), np.zeros(8)

    def body(verbs, slope):
        verbs.assign([(target, None)])
        verbs.overlap(
            Exchange([(after, mine[::-1])], [(before, got)]),
            interior=[Work("interior", add_line, (target, mine, Line(slope, 0)), over=range(2, 8))],
            boundary=[Work("boundary", add_line, (target, got, Line(slope, 1)), over=range(2))],
        )

    with ovs.Runtime(threads=2, overlap=overlap) as runtime, context_of(runtime):
        script = Script(context_of(runtime).engine)
        transfers = runtime.totals["transfers"]
        for factor in (2.0, -3.0):
            of_source, of_target = script.total(body, factor)
            expected = np.array([7 + before, 6 + before, *mine[2:]])
            assert target.tolist() == (factor * expected + (np.arange(8) < 2)).tolist()
            assert of_source == sum(13 + 27 + 8 * rank for rank in range(comm.size))
            assert of_target == factor * of_source + 2 * comm.size
        assert runtime.totals["transfers"] - transfers == 2 * (1 + (comm.size > 1))


@kernel
def nap(first, last):
    call_named("usleep", (60_000,))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_routine_returns_to_python_so_that_ctrl_c_is_noticed(threads, always_threaded, monkeypatch):
    with ovs.Runtime(threads=threads, overlap="original") as runtime, context_of(runtime):
        engine, returns = context_of(runtime).engine, []
        monkeypatch.setattr(engine.team, "check", lambda: returns.append(True))
        Script(engine).own(lambda verbs: [verbs.compute(Work("nap", nap, over=range(2))) for _ in range(3)])
    assert len(returns) >= 2


@pytest.mark.parametrize("shape", [(128, 128, 128), (3, 50, 7), (1, 1, 40), (2, 2, 2), (5, 33), (17,), (0, 4)])
@pytest.mark.parametrize("parts", [1, 2, 7, 16, 64])
def test_the_pieces_of_a_box_cover_it_once(shape, parts):
    box, counts = tuple((1, 1 + length) for length in shape), np.zeros([length + 2 for length in shape], int)
    for part in range(parts):
        counts[boxes.slices(boxes.cut(box, part, parts))] += 1
    assert np.array_equal(counts, np.pad(np.ones(shape, int), 1))
