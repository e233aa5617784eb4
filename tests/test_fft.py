import tracemalloc
import warnings
import weakref

import numpy as np
import pytest
from helpers.reference import MODELS, as_users_hold, random_layout

import overlapsolvers as ovs
from overlapsolvers.fft.six_step import unit_roots

pytestmark = pytest.mark.mpi


@pytest.fixture(autouse=True)
def overwrite_small_blocks_too(monkeypatch):
    monkeypatch.setattr("overlapsolvers.fft.methods.SMALL_BLOCK_BYTES", 0)


def signal(rng, n, dtype):
    x = rng.normal(size=n) + 1j * rng.normal(size=n)
    return (x if np.dtype(dtype).kind == "c" else x.real).astype(dtype)


def check(fft, x, tolerance, norm=None, overwrite=False):
    """Both directions against NumPy, in extended precision where there is one."""
    layout, (n,), comm = fft.layout, x.shape, fft.layout.runtime.comm
    spectrum = np.fft.fft(x.astype(np.clongdouble), norm=norm)
    expected = spectrum[np.rint(n * fft.frequencies()).astype(int)]
    for transform, given, wanted in (
        (fft.forward, x[layout.slices], expected),
        (fft.inverse, expected, x[layout.slices]),
    ):
        given = given.astype(np.result_type(x, np.complex64) if given is expected else x.dtype)
        kept = given.copy()
        got = transform(given, overwrite=overwrite)
        assert overwrite or np.array_equal(given, kept)
        error, size = (comm.allreduce(float((np.abs(a) ** 2).sum())) for a in (got - wanted, wanted))
        assert error <= tolerance**2 * size
    assert got.dtype == x.dtype


@pytest.mark.parametrize("short", [256, 0])
@pytest.mark.parametrize("dtype", ["c16", "f8"])
@pytest.mark.costly
def test_every_short_length(dtype, short, monkeypatch):
    monkeypatch.setattr("overlapsolvers.fft.methods.SHORT", short)
    rng = np.random.default_rng(0)
    for n in [*range(1, 65), 97]:
        fft = ovs.FFT(layout := ovs.Layout(n), dtype=dtype, effort="estimate")
        check(fft, signal(rng, n, dtype), 2e-15)
        frequencies = (np.fft.fftfreq if dtype == "c16" else np.fft.rfftfreq)(n, 0.3)
        assert np.array_equal(fft.frequencies(0.3), frequencies[fft.target.slices])
        assert (fft.target is layout) == (dtype == "c16")


@pytest.mark.parametrize("seed", range(60))
def test_any_blocks_and_options(seed, always_threaded, monkeypatch):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([4096, 3600, 2025, 1890, 37 * 41, 2 * 1009, 1009]))
    dtype, norm = ["c16", "f8", "c8", "f4"][seed % 4], [None, "ortho", "forward"][seed % 3]
    options = {
        "order": str(rng.choice(["natural", "transposed"])),
        "tuning": {"chunk": 2000, "tile": int(rng.integers(1, 10))},
    }
    if seed % 7 == 0:
        monkeypatch.setattr("overlapsolvers.runtime.transfers.MESSAGE_LIMIT", 200)
    link = ovs.Link(1e-5, 1e9) if seed % 11 == 0 else None
    with ovs.Runtime(threads=int(rng.integers(1, 4)), overlap=MODELS[seed % 5], link=link) as runtime:
        fft = ovs.FFT(random_layout(rng, (n,), runtime), dtype=dtype, norm=norm, effort="estimate", **options)
        assert (fft.method == "bluestein") == (n % 1009 == 0)
        for overwrite in (False, True):
            check(fft, signal(rng, n, dtype), 9 * np.finfo(dtype).eps, norm, overwrite)


def test_ranks_whose_caches_differ_cut_the_same_panels(comm, monkeypatch):
    monkeypatch.setattr("overlapsolvers.fft.six_step.own_cache_bytes", lambda: 2**21 if comm.rank else 2**20)
    with ovs.Runtime(threads=1) as runtime:
        fft = ovs.FFT(ovs.Layout(2**18, runtime=runtime), effort="estimate")
        assert len(set(comm.allgather(fft._method._steps._columns.per_panel))) == 1
        check(fft, signal(np.random.default_rng(0), 2**18, "c16"), 2e-15)


@pytest.mark.parametrize("dtype", ["c16", "f8"])
@pytest.mark.parametrize(("n", "tolerance"), [(2**18, 2e-15), (2**4 * 3**4 * 5**3, 2e-15), (100_003, 1e-14)])
def test_long_vectors(n, tolerance, dtype):
    check(ovs.FFT(ovs.Layout(n), dtype=dtype, effort="estimate"), signal(np.random.default_rng(0), n, dtype), tolerance)


@pytest.mark.parametrize("n", [12, 15, 18, 1009, 2018])
def test_irfft_ignores_what_numpy_ignores(n):
    fft = ovs.FFT(layout := ovs.Layout(n), dtype=float, effort="estimate")
    spectrum = signal(np.random.default_rng(0), n // 2 + 1, complex)
    assert np.allclose(fft.inverse(spectrum[fft.target.slices]), np.fft.irfft(spectrum, n)[layout.slices], 0, 1e-14)


@pytest.mark.parametrize("dtype", [float, complex])
def test_transposed_order_convolves_with_less_traffic(comm, dtype):
    a, b = np.random.default_rng(0).random((2, 3600))
    layout, sent = ovs.Layout(3600), []
    for order in ("natural", "transposed"):
        fft = ovs.FFT(layout, dtype=dtype, order=order, effort="estimate")
        before = layout.runtime.totals["bytes"]
        c = fft.inverse(fft.forward(a[layout.slices]) * fft.forward(b[layout.slices]))
        sent.append(comm.allreduce(layout.runtime.totals["bytes"] - before))
        assert np.allclose(c, np.convolve(a, np.tile(b, 2))[3600:7200][layout.slices], 1e-13)
    assert sent[1] <= 0.7 * sent[0]


@pytest.mark.parametrize("n", [24, 1009])
def test_arrays_as_users_hold_them(n):
    fft = ovs.FFT(layout := ovs.Layout(n), effort="estimate")
    x = np.arange(n, dtype=complex)[layout.slices]
    first = fft.forward(x)
    expected = first.copy()
    for held in [*as_users_hold(x), x.real.astype(int)]:
        assert np.array_equal(fft.forward(held), expected) and np.array_equal(held, x)
    assert np.array_equal(fft.forward(as_users_hold(x)[3], overwrite=True), expected)
    for held in [x.copy(), *(as_users_hold(x.copy())[n] for n in (1, 2, 4))]:
        assert fft.forward(held, out=held, overwrite=True) is held and np.array_equal(held, expected)
    shared = np.append(x, 0)
    assert np.array_equal(fft.forward(shared[:-1], out=shared[1:]), expected)
    assert np.isnan(fft.forward(x + np.inf)).any() and np.array_equal(first, expected)


def test_a_call_creates_no_plan_or_communicator(comm, monkeypatch):
    from mpi4py import MPI

    class Ours(MPI.Intracomm):
        """Its duplicates are of this class too."""

    with ovs.Runtime(Ours(comm)) as runtime:
        fft = ovs.FFT(layout := ovs.Layout(1024, runtime=runtime), effort="estimate")
        assert isinstance(runtime.comm, Ours)
        monkeypatch.setattr("pyfftw.FFTW", None)
        for name in ("Dup", "Idup", "Clone", "Split", "Split_type", "Create", "Create_group", "Create_cart"):
            setattr(Ours, name, None)
        x = np.ones(layout.local_shape, complex)
        assert np.allclose(fft.inverse(fft.forward(x), overwrite=True), x)


def test_overwrite_needs_no_third_vector(comm, monkeypatch):
    monkeypatch.setattr("overlapsolvers.fft.panels._HUGE_PAGE", 4096)  # tracemalloc would count the untouched ones
    layout, peaks = ovs.Layout(2**20), {}
    x, out = np.ones((2, *layout.local_shape), complex)
    for overwrite in (True, True, False):  # the first run loads the kernels
        tracemalloc.start()
        ovs.FFT(layout, effort="estimate", tuning={"chunk": 2**16}).forward(x, out=out, overwrite=overwrite)
        peaks[overwrite] = comm.allreduce(tracemalloc.get_traced_memory()[1]) / (16 * 2**20)
        tracemalloc.stop()
    assert peaks[True] < 1 < peaks[False]
    assert peaks[False] - peaks[True] > 0.9


@pytest.mark.parametrize(("dtype", "borrows"), [("c16", False), ("f8", False), ("c16", True), ("f8", True)])
def test_a_plan_serves_new_arrays_and_keeps_none_alive(dtype, borrows, monkeypatch):
    if not borrows:
        monkeypatch.undo()  # so that small blocks take the plan's own buffer, whatever `overwrite` says
    fft = ovs.FFT(layout := ovs.Layout(3600), dtype=dtype, effort="estimate")
    for seed, overwrite in enumerate((False, True, False, True)):
        check(fft, signal(np.random.default_rng(seed), 3600, dtype), 2e-15, overwrite=overwrite)
    x = np.ones(layout.local_shape, dtype)
    alive = weakref.ref(x), weakref.ref(fft.forward(x, overwrite=borrows))
    del x
    assert [array() for array in alive] == [None, None]


def test_twiddle_factors_past_32_bits():
    n = 2**33
    assert np.allclose(
        unit_roots(np.array([n // 8, n // 2, n - 1]), n), [(1 - 1j) / 2**0.5, -1, 1 + 2j * np.pi / n], 0, 2e-16
    )


def test_estimated_plans_do_not_depend_on_measured_ones():
    layout = ovs.Layout(64 * 96)
    x = signal(np.random.default_rng(0), 64 * 96, complex)[layout.slices]
    before = ovs.FFT(layout, effort="estimate").forward(x)
    assert np.allclose(ovs.FFT(layout, wisdom=False).forward(x), before)
    assert np.array_equal(ovs.FFT(layout, effort="estimate").forward(x), before)


def test_estimated_plans_leave_the_wisdom_as_it_was():
    import pyfftw

    ovs.FFT(ovs.Layout(60), wisdom=False)
    before = [set(section.splitlines()) for section in pyfftw.export_wisdom()]
    ovs.FFT(ovs.Layout(91), dtype=np.complex64, effort="estimate")
    assert [set(section.splitlines()) for section in pyfftw.export_wisdom()] == before


def test_wisdom_is_kept_and_damage_is_survived(comm, folder):
    import pyfftw

    def plan(content=None):
        comm.Barrier()
        if content is not None and comm.rank == 0:
            path.write_bytes(content)
        pyfftw.forget_wisdom()
        check(ovs.FFT(ovs.Layout(60), wisdom=path), np.arange(60, dtype=complex), 2e-15)
        return path.read_bytes()

    path = folder / "plans.wisdom"
    stored = plan()
    assert b"fftw_codelet" in stored
    from_windows = b"\xef\xbb\xbf\r\n" + stored.replace(b"\n", b"\r\n")
    assert plan(from_windows) == from_windows  # it was understood, and nothing new was planned
    with pytest.warns(RuntimeWarning, match="damaged"):
        assert len(plan(stored[:200])) > 200
    with pytest.warns(RuntimeWarning, match="does not hold FFTW wisdom"):
        assert plan(b"my thesis") == b"my thesis"
    with pytest.warns(RuntimeWarning, match="left as it is"):
        assert plan(b"\x89PNG") == b"\x89PNG"
    with pytest.warns(RuntimeWarning, match="another version of FFTW"):
        assert plan(theirs := stored.replace(b"(fftw-3.", b"(fftw-4.")) == theirs
    with pytest.warns(RuntimeWarning, match="not saved"):
        ovs.FFT(ovs.Layout(60), wisdom=folder / "absent" / "plans")
    with pytest.warns(RuntimeWarning, match="not a file"):
        ovs.FFT(ovs.Layout(60), wisdom=folder)
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="left as it is"):
        plan(b"my thesis")
    assert plan(stored).split() == stored.split()  # the runtime is not broken


def test_bad_input_on_one_rank_raises_on_all(comm):
    layout, last = ovs.Layout(16), comm.rank == comm.size - 1
    for name, value in {
        "dtype": int,
        "order": "reversed",
        "norm": "unit",
        "effort": 3,
        "wisdom": 3,
        "tuning": 3,
    }.items():
        with pytest.raises((ValueError, TypeError), match=f"rank {comm.size - 1}: {name}"):
            ovs.FFT(layout, **({name: value} if last else {}))
    for shape in (0, (4, 0), 2**50):
        with pytest.raises(ValueError, match="one axis"):
            ovs.FFT(ovs.Layout(shape))
    fft, x = ovs.FFT(layout, dtype=float, effort="estimate"), np.ones(layout.local_shape)
    with pytest.raises(ValueError, match="x has shape"):
        fft.forward(x[last:])
    with pytest.raises(TypeError, match="x is complex"):
        fft.forward(x * 1j if last else x)
    with pytest.raises(TypeError, match="cannot hold complex128"):
        fft.forward(x, out=np.empty(fft.target.local_shape))
    assert np.allclose(fft.inverse(fft.forward(x)), x)
