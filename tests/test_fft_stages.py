"""Transforms of arrays with several axes, against SciPy's."""

import tracemalloc

import numpy as np
import pytest
import scipy.fft
from helpers.reference import MODELS, as_users_hold, random_layout

import overlapsolvers as ovs
from overlapsolvers.fft.kinds import KINDS, Harmonic
from overlapsolvers.fft.route import route
from overlapsolvers.layout.partition import Partition, even_grid

pytestmark = pytest.mark.mpi


def kept(kind, halves, total, count):
    """The indexes of the modes of lowest frequency."""
    if kind != "fft" or halves:
        return np.arange(count)
    return np.fft.fftfreq(count, 1 / count).round().astype(int) % total


def by_scipy(x, axes, kinds, norm):
    """Of a batch, whose axes are counted from the end."""
    for axis, kind in zip(axes, kinds, strict=True):
        if kind != "fft":
            x = getattr(scipy.fft, kind[:3])(x, int(kind[3]), axis=axis, norm=norm)
    fourier = [axis for axis, kind in zip(axes, kinds, strict=True) if kind == "fft"]
    if not fourier:
        return x
    return (scipy.fft.fftn if np.iscomplexobj(x) else scipy.fft.rfftn)(x, axes=fourier, norm=norm)


def back_by_scipy(y, like, axes, kinds, norm):
    if fourier := [axis for axis, kind in zip(axes, kinds, strict=True) if kind == "fft"]:
        lengths = [like.shape[axis] for axis in fourier]
        y = (scipy.fft.ifftn if np.iscomplexobj(like) else scipy.fft.irfftn)(y, lengths, fourier, norm)
    for axis, kind in zip(axes, kinds, strict=True):
        if kind != "fft":
            y = getattr(scipy.fft, "i" + kind[:3])(y, int(kind[3]), axis=axis, norm=norm)
    return y


def noise(rng, shape, dtype):
    real, imaginary = rng.standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


@pytest.mark.parametrize("seed", range(120))
def test_any_transform_equals_scipys(seed, always_threaded):
    rng = np.random.default_rng(seed)
    ndim, dtype = (3, 3, 2, 3, 2, 3, 1)[seed % 7], np.dtype(rng.choice(["f8", "f8", "c16", "f4", "c8"]))
    shape, norm = (
        rng.choice([1, 2, 3, 5, 8, 12, 21, 18, 20, 32], ndim).tolist(),
        rng.choice(["backward", "ortho", "forward"]),
    )
    axes = (rng.permutation(ndim)[: rng.integers(1, ndim + 3)] - ndim).tolist()
    kinds = [rng.choice(["fft"] * 8 + [k for k in KINDS if k != "dct1" or shape[axis] > 1]) for axis in axes]
    batch = [(), (), (1,), (3,)][rng.integers(4)]
    x = noise(rng, (*batch, *shape), dtype)
    whole = by_scipy(x, axes, kinds, norm)
    halved = [axis for axis, kind in zip(axes, kinds, strict=True) if kind == "fft" and dtype.kind == "f"][-1:]
    modes = [int(rng.integers(1, whole.shape[axis] + 1)) if rng.random() < 0.3 else None for axis in axes]
    chosen = [np.arange(n) for n in whole.shape]
    for axis, kind, count in zip(axes, kinds, modes, strict=True):
        chosen[axis] = kept(kind, axis in halved, whole.shape[axis], count or whole.shape[axis])
    y = noise(rng, tuple(map(len, chosen)), whole.dtype)
    padded = np.zeros_like(whole)
    padded[np.ix_(*chosen)] = y
    expected = whole[np.ix_(*chosen)], back_by_scipy(padded, x, axes, kinds, norm)

    with ovs.Runtime(threads=1 + seed % 2, overlap=MODELS[seed % 5]) as runtime:
        layout = ovs.Layout(shape, runtime=runtime) if seed % 3 == 0 else random_layout(rng, shape, runtime)
        tuning = {"chunk": int(rng.choice([1, 700, 10**6])), "tile": int(rng.choice([1, 3, 50]))}
        order = rng.choice(["natural", "transposed"]) if ndim > 1 else "natural"
        options = {"dtype": dtype, "norm": norm, "order": order, "tuning": tuning, "effort": "estimate"}
        fft = ovs.FFT(layout, axes=axes, kinds=kinds, modes=modes, **options)
        assert fft.target.shape == y.shape[-ndim:]
        ways = (fft.forward, x, layout, fft.target), (fft.inverse, y, fft.target, layout)
        for (transform, data, source, target), exact in zip(ways, expected, strict=True):
            block = data[..., *source.slices].copy()
            for overwrite in (False, False, True):
                assert np.array_equal(block, data[..., *source.slices])
                result, atol = transform(block, overwrite=overwrite), 30 * np.finfo(dtype).eps * abs(exact).max()
                assert result.dtype == exact.dtype
                np.testing.assert_allclose(result, exact[..., *target.slices], 0, atol)


@pytest.mark.parametrize("dtype", ["f8", "c16", "f4", "c8"])
@pytest.mark.long
@pytest.mark.costly
def test_every_length_that_our_own_butterflies_take(dtype):
    smooth = [n for n in range(9, 1100) if 30**10 % n == 0]
    for n in [*smooth[:30], *smooth[30::5], 4096]:
        for shape, axis in (((n % 7 + 4, n), 1), ((n, n % 7 + 4), 0)):
            layout, x = ovs.Layout(shape), noise(np.random.default_rng(n), shape, dtype)
            fft, exact = ovs.FFT(layout, axes=axis, dtype=dtype, effort="estimate"), by_scipy(x, [axis], ["fft"], None)
            spectrum, eps = fft.forward(x[layout.slices]), np.finfo(dtype).eps
            np.testing.assert_allclose(spectrum, exact[fft.target.slices], 0, 10 * eps * abs(exact).max())
            np.testing.assert_allclose(fft.inverse(spectrum), x[layout.slices], 0, 40 * eps)


@pytest.mark.parametrize("procs", [None, (0, 0, 1), (0, 0, 0), (1, 1, 0)])
@pytest.mark.parametrize(("order", "rows", "tuning"), [("natural", 66, {"chunk": 200_000}), ("transposed", 60, None)])
def test_measured_plans_on_slabs_and_pencils(procs, order, rows, tuning):
    """In chunks, with FFTW along y; or in one chunk of several slices, whose butterflies work in the messages."""
    layout, x = ovs.Layout((50, rows, 50), procs=procs), np.random.default_rng(0).random((50, rows, 50))
    fft = ovs.FFT(layout, dtype=float, order=order, wisdom=False, tuning=tuning)
    spectrum = fft.forward(x[layout.slices])
    np.testing.assert_allclose(spectrum, scipy.fft.rfftn(x)[fft.target.slices], atol=1e-9)
    np.testing.assert_allclose(fft.inverse(spectrum), x[layout.slices], atol=1e-13)


@pytest.mark.parametrize("kind", KINDS)
def test_the_frequencies_are_those_of_the_modes(kind):
    """A wave of frequency f has the second difference ``-(2 sin(pi f d))^2`` times itself."""
    layout = ovs.Layout((5, 12, 3))
    fft = ovs.FFT(layout, axes=(2, 1), kinds=("dct2", kind), modes=(2, 7), order="transposed", effort="estimate")
    _, f = fft.frequencies((1.0, 0.5))
    y = noise(np.random.default_rng(0), fft.target.shape, complex)[fft.target.slices]
    u, expected = (layout.gather(fft.inverse(each)) for each in (y, -((2 * np.sin(np.pi * f * 0.5)) ** 2) * y))
    assert f.shape == (1, fft.target.local_shape[1], 1) and (abs(f) <= 0.6).all()
    if u is not None:
        np.testing.assert_allclose(np.diff(u, 2, axis=1), expected[:, 1:-1], atol=1e-13)


def test_the_three_halves_rule_leaves_no_alias():
    layout = ovs.Layout((12, 12))
    fft = ovs.FFT(layout, dtype=float, modes=(8, 4), norm="forward", order="transposed", effort="estimate")
    ky, kx = fft.frequencies(1 / 12)
    j, i = layout.indices()
    assert set(ky.ravel().round()) <= set(range(-4, 4)) and set(kx.ravel().round()) <= set(range(4))
    u = fft.inverse(fft.forward(np.cos(np.pi * i / 2) + np.cos(np.pi * j / 2) + np.cos(5 * np.pi * j / 6)))
    exact = (kx == 0) * (ky == 0) + 0.5 * np.isclose(kx, 3) * np.isclose(abs(ky), 3)
    np.testing.assert_allclose(fft.forward(u * u), exact, atol=1e-14)


def test_a_batch_travels_in_the_same_messages(comm):
    layout, sent = ovs.Layout((8, 8, 8)), []
    fft, runtime = ovs.FFT(layout, effort="estimate"), layout.runtime
    for fields in (1, 5):
        before = runtime.totals["transfers"]
        fft.forward(np.ones((fields, *layout.local_shape)))
        sent.append(runtime.totals["transfers"] - before)
    assert sent[0] == sent[1] and fft.forward(np.ones((0, *layout.local_shape))).shape == (0, *layout.local_shape)


def test_a_small_spectrum_is_read_from_its_messages():
    layout = ovs.Layout((12, 12, 20))
    fft = ovs.FFT(layout, order="transposed", effort="estimate")
    with layout.runtime.record() as timeline:
        fft.inverse(fft.forward(np.ones(layout.local_shape)))
    assert not {"pack", "transpose"} & {event.name for event in timeline.events}


def test_arrays_as_users_hold_them():
    layout = ovs.Layout((6, 5, 4))
    fft = ovs.FFT(layout, effort="estimate")
    x = noise(np.random.default_rng(0), layout.shape, complex)[layout.slices]
    expected = fft.forward(x)
    assert fft.target is layout and all(np.array_equal(fft.forward(held), expected) for held in as_users_hold(x))
    for held in (x.copy(), np.asfortranarray(x)):
        assert fft.forward(held, out=held, overwrite=True) is held and np.array_equal(held, expected)


def test_slabs_need_no_third_array(comm):
    layout = ovs.Layout((64 * comm.size, 128, 128))
    fft = ovs.FFT(layout, dtype=float, order="transposed", effort="estimate", tuning={"chunk": 2**18})
    x, y = np.ones(layout.local_shape), np.empty(fft.target.local_shape, complex)
    fft.inverse(fft.forward(x[None]), overwrite=True)  # which compiles
    fft = ovs.FFT(layout, dtype=float, order="transposed", effort="estimate", tuning={"chunk": 2**18})
    tracemalloc.start()
    fft.inverse(fft.forward(x, out=y), out=x, overwrite=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.35 * (x.nbytes + y.nbytes) and np.allclose(x, 1)  # a third array would be one half


@pytest.mark.parametrize(
    ("shape", "procs", "expected"),
    [
        ((64, 64, 64), (8, 1, 1), [(8, 1, 1), (1, 8, 1)]),
        ((256, 256, 256), (2, 2, 1), [(2, 2, 1), (1, 1, 4)]),
        ((64, 64, 64), (16, 8, 1), [(16, 8, 1), (16, 1, 8), (1, 16, 8)]),
        ((4, 4, 256), (16, 1, 1), [(4, 1, 1), (1, 1, 16)]),  # the idle ranks join in
    ],
)
def test_routes_on_many_ranks(shape, procs, expected):
    partition = Partition(shape, even_grid(shape, procs), (False,) * 3, 0)
    legs = route(partition, [Harmonic(axis, n, "fft") for axis, n in enumerate(shape)])
    assert [tuple(np.floor_divide(shape, leg.before.local_shape)) for leg in legs] == expected


def test_bad_input_on_one_rank_raises_on_all(comm):
    layout, last = ovs.Layout((8, 1, 6)), comm.rank == comm.size - 1
    for options, words in [
        ({"axes": (0, -3)}, "each named once"),
        ({"axes": 3}, "axes must be"),
        ({"axes": ()}, "one or more"),
        ({"kinds": "dct5"}, "must be one of 'fft', 'dct1'"),
        ({"kinds": ("fft", "dct2")}, "an entry for each of the 3"),
        ({"kinds": "dct1"}, "axis 1, which needs at least 2 points"),
        ({"modes": (9, 1, 6)}, "9 along axis 0"),
        ({"modes": (8, 1, 5), "dtype": float}, "have only 4, as a real transform"),
        ({"modes": 0}, "at least 1"),
    ]:
        with pytest.raises(ValueError, match=f"rank {comm.size - 1}: .*{words}"):
            ovs.FFT(layout, **(options if last else {}))
    with pytest.raises(ValueError, match=r"may have 2\*\*30"):
        ovs.FFT(ovs.Layout((2**31, 2)))
    fft = ovs.FFT(layout, effort="estimate")
    if comm.size > 1:
        with pytest.raises(ValueError, match="disagree on kinds"):
            ovs.FFT(layout, kinds="dst2" if last else None)
        with pytest.raises(ValueError, match="disagree on the fields in a batch"):
            fft.forward(np.ones((2 + last, *layout.local_shape)))
    with pytest.raises(ValueError, match="x has shape"):
        fft.forward(np.ones((2, 2, *layout.local_shape)))
