"""Kernels that are bound to their arguments, copies as tables, and routines, against plain NumPy."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
from helpers.reference import MODELS

import overlapsolvers as ovs
from overlapsolvers import boxes
from overlapsolvers.jit.calls import Call, PerItem, PerSlot, Scalar, Variable
from overlapsolvers.jit.compiling import kernel
from overlapsolvers.jit.foreign import call_named
from overlapsolvers.runtime.routine import Routine
from overlapsolvers.runtime.runtime import context_of
from overlapsolvers.runtime.transport.transfers import Exchange
from overlapsolvers.runtime.work import CompiledWork, Items, OverRange, equal_edges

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


def test_a_work_follows_its_variables(engine):
    first, second, target = np.arange(10.0), np.arange(20.0)[::2].copy(), np.zeros(10)
    source, slope = Variable(first), Scalar(2)
    work = OverRange("line", add_line, (target, source, Line(slope, -1)), 9, start=1)
    assert np.sum(engine.compute(work), axis=0).tolist() == [36, 64]
    source.set(second)
    slope.value[0] = 0.5
    engine.compute(work)
    assert target.tolist() == [0, *(2 * first + 0.5 * second - 2)[1:9], 0]
    with pytest.raises(TypeError, match="cannot change its type"):
        source.set(first[::2])


def test_a_variable_in_a_tuple_is_looked_up_on_one_thread_too():
    target = np.zeros(2)
    OverRange("line", add_line, (target, np.ones(2), Line(Scalar(2), 1)), 2).run_whole()
    assert target.tolist() == [3, 3]


def test_each_item_has_its_arguments_and_each_thread_its_buffer(engine):
    sources, buffers = np.arange(12.0).reshape(6, 2), np.zeros((3, 2))
    odd = PerItem([item % 2 == 1 for item in range(6)])
    call = Call(add_line, PerSlot(list(buffers)), PerItem(list(sources)), Line(1.0, 0), 0, 2, when=odd)
    engine.compute(CompiledWork("items", lambda parts: Items([call], equal_edges(6, parts)), 1))
    assert buffers.tolist() == sources[1::2].tolist()


def test_what_a_kernel_cannot_be_bound_to():
    with pytest.raises(TypeError, match="bound to a list"):
        Call(add_line, [0.0], np.zeros(1), Line(1.0, 0), 0, 1)
    with pytest.raises(TypeError, match="differ in their types"):
        PerItem([np.zeros(1), np.zeros(1, np.float32)])


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16", "u1", "i2"])
def test_a_routine_copies_arrays_of_any_strides(dtype):
    source = np.random.default_rng(0).integers(1, 100, (4, 5, 6, 7)).astype(dtype)
    views = [np.s_[...], np.s_[::-1, :, 1:3], np.s_[1, ::2, :, -1], np.s_[..., ::-3], np.s_[2, 3, 1], np.s_[:0]]
    with ovs.Runtime(threads=1) as runtime, context_of(runtime):
        for view, order in itertools.product(views, "CF"):
            copied, cleared, expected = np.zeros_like(source, order=order), source.copy(order), np.zeros_like(source)
            routine = Routine(context_of(runtime).engine)
            routine.copy([(copied[view], source[view]), (cleared[view], None)])
            routine.run()
            expected[view] = source[view]
            assert np.array_equal(copied, expected) and np.array_equal(cleared, source - expected)


@pytest.mark.parametrize("overlap", MODELS)
@pytest.mark.parametrize("hand_off_cost", [0, 5, 100], ids=["no line is small", "some are", "all are"])
def test_a_routine_gives_the_same_whichever_lines_it_joins(comm, overlap, hand_off_cost, monkeypatch):
    monkeypatch.setattr("overlapsolvers.runtime.engine.HAND_OFF_COST", hand_off_cost)
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    mine, got, target, slope = np.arange(8.0) + comm.rank, np.zeros(8), np.zeros(8), Scalar()
    with ovs.Runtime(threads=2, overlap=overlap) as runtime, context_of(runtime):
        routine = Routine(context_of(runtime).engine, sums=2)
        routine.clear([target])
        routine.overlap(
            Exchange([(after, mine[::-1])], [(before, got)]),
            interior=[OverRange("interior", add_line, (target, mine, Line(slope, 0)), 8, start=2)],
            boundary=[OverRange("boundary", add_line, (target, got, Line(slope, 1)), 2)],
        )
        routine.sum_over_ranks()
        transfers = runtime.totals["transfers"]
        for factor in (2, -3):
            slope.value[0] = factor
            of_source, of_target = routine.run()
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
        routine = Routine(engine)
        for _ in range(3):
            routine.compute(OverRange("nap", nap, (), 2))
        monkeypatch.setattr(engine.team, "check", lambda: returns.append(True))
        routine.run()
    assert len(returns) >= 2


@pytest.mark.parametrize("shape", [(128, 128, 128), (3, 50, 7), (1, 1, 40), (2, 2, 2), (5, 33), (17,), (0, 4)])
@pytest.mark.parametrize("parts", [1, 2, 7, 16, 64])
def test_the_pieces_of_a_box_cover_it_once(shape, parts):
    box, counts = tuple((1, 1 + length) for length in shape), np.zeros([length + 2 for length in shape], int)
    for part in range(parts):
        counts[boxes.slices(boxes.cut(box, part, parts))] += 1
    assert np.array_equal(counts, np.pad(np.ones(shape, int), 1))
