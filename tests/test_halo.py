import contextlib

import numba
import numpy as np
import pytest
from reference import MODELS, random_layout

import overlapsolvers as ovs

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("seed", range(30))
def test_ghosts_equal_numpys_padding(seed):
    rng = np.random.default_rng(seed)
    ndim, width, corners = 1 + seed % 3, int(rng.integers(1, 4)), bool(seed % 2)
    shape, periodic = rng.integers(1, 7, ndim).tolist(), (rng.random(ndim) < 0.5).tolist()
    padded = whole = rng.integers(1, 1000, shape)
    for axis in range(ndim):
        widths = [(width * (a == axis),) * 2 for a in range(ndim)]
        padded = np.pad(padded, widths, "wrap") if periodic[axis] else np.pad(padded, widths, constant_values=-1)
    with ovs.Runtime() as runtime:
        layout = random_layout(rng, shape, runtime, periodic)
        halo = ovs.Halo(layout, width, corners=corners)
        arrays = [halo.allocate("f4"), np.asfortranarray(halo.allocate(">i2")), halo.allocate(complex)]
        for array in arrays:
            array[...] = -1
            array[halo.owned] = whole[layout.slices]
        halo.exchange(*arrays)
    if all(layout.local_shape):
        expected = padded[tuple(slice(s.start, s.stop + 2 * width) for s in layout.slices)]
        outside = sum((i < width) | (i >= n - width) for i, n in zip(np.indices(halo.shape), halo.shape, strict=True))
        for array in arrays:
            assert np.array_equal(array, np.where(corners or outside < 2, expected, -1))


def test_both_neighbours_are_one_rank(comm):
    halo = ovs.Halo(layout := ovs.Layout(4, periodic=True))
    u = halo.allocate()
    u[halo.owned] = np.arange(4)[layout.slices]
    halo.exchange(u)
    expected = {1: [(3, 0)], 2: [(3, 2), (1, 0)], 3: [(3, 2), (1, 3), (2, 0)], 4: [(3, 1), (0, 2), (1, 3), (2, 0)]}
    assert (u[0], u[-1]) == expected[comm.size][comm.rank]


@numba.njit(nogil=True)
def add_neighbours(src, dst, lo, hi, weight):
    for j in range(lo[0], hi[0]):
        for i in range(lo[1], hi[1]):
            dst[j, i] += weight * (src[j - 2, i] + src[j + 1, i] + src[j, i - 1] + src[j, i + 2])
    return (hi[0] - lo[0]) * (hi[1] - lo[1])


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("overlap", MODELS)
def test_apply_visits_each_point_once(overlap, threads, always_threaded):
    rng = np.random.default_rng(threads)
    with ovs.Runtime(threads=threads, overlap=overlap) as runtime:
        for shape in [(3, 3), (1, 9), (40, 13)]:
            whole = rng.random(shape)
            layout = random_layout(rng, shape, runtime, True)
            halo = ovs.Halo(layout, 2)
            src, dst = halo.allocate(), halo.allocate()
            src[halo.owned] = whole[layout.slices]
            assert halo.apply(add_neighbours, src, dst, 0.5) == np.prod(layout.local_shape)
            expected = 0.5 * (
                np.roll(whole, 2, 0) + np.roll(whole, -1, 0) + np.roll(whole, 1, 1) + np.roll(whole, -2, 1)
            )
            assert np.array_equal(dst[halo.owned], expected[layout.slices])


def test_a_kernel_that_holds_the_gil_gets_a_warning():
    halo = ovs.Halo(ovs.Layout(8))
    with pytest.warns(RuntimeWarning, match="nogil=True"):
        assert halo.apply(lambda src, dst, lo, hi: None, halo.allocate(), halo.allocate()) is None


def test_only_the_first_use_pays_for_agreement(comm):
    with ovs.Runtime() as runtime:
        halo = ovs.Halo(ovs.Layout(8, periodic=True, runtime=runtime))
        u = halo.allocate()
        with pytest.raises(ValueError, match="rank 0: an array has shape"):
            halo.exchange(u[halo.owned] if comm.rank == 0 else u)
        with pytest.raises(ValueError, match="overlap"):
            halo.apply(add_neighbours, u, u)
        halo.exchange(u)
        before = runtime.totals["transfers"]
        halo.exchange(u)
        assert runtime.totals["transfers"] == before + 1


def test_an_unchecked_error_breaks_the_runtime_and_pairs_no_wrong_messages(comm):
    with ovs.Runtime() as runtime:
        halo = ovs.Halo(ovs.Layout(8, runtime=runtime))
        u = halo.allocate()
        with pytest.raises(ValueError, match="dst must be writable, and have ghosts"):
            halo.apply(add_neighbours, u, u[halo.owned].copy())
        with pytest.raises(TypeError, match="dtype"):
            ovs.Halo(halo.layout, dtype=object)
        halo.exchange(u)
        with pytest.raises(ValueError, match="an array has shape"):
            halo.exchange(u[1:])
        with pytest.raises(RuntimeError, match="broken") if comm.size > 1 else contextlib.nullcontext():
            halo.exchange(u)
