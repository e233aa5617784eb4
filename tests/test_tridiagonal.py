import tracemalloc
import weakref

import numpy as np
import pytest
import scipy.linalg
from helpers.reference import MODELS, as_users_hold, local
from helpers.tridiagonal import dense, methods, some_layout

import overlapsolvers as ovs

pytestmark = pytest.mark.mpi


def by_scipy(coefficients, rhs, axis, cyclic):
    """SciPy's banded solver; for cyclic and singular systems, least squares with the mean taken out."""
    lower, diag, upper, b = (np.moveaxis(np.broadcast_to(a, rhs.shape), axis, -1) for a in (*coefficients, rhs))
    x = np.empty(b.shape, np.result_type(b, diag))
    for at in np.ndindex(b.shape[:-1]):
        matrix = dense(lower[at], diag[at], upper[at], cyclic)
        if cyclic or np.allclose(matrix.sum(axis=1), 0, 0, 1e-12):
            x[at] = scipy.linalg.pinv(matrix, atol=1e-12) @ b[at]
        else:
            x[at] = scipy.linalg.solve_banded(
                (1, 1), [np.roll(upper[at], 1), diag[at], np.roll(lower[at], -1)], b[at].astype(x.dtype)
            )
    return np.moveaxis(x, -1, axis)


def draw(rng, shape, dtype):
    return (rng.uniform(0.5, 1, shape) * (np.exp(1j * rng.random(shape)) if dtype[0] == "c" else 1)).astype(
        dtype[0] + {"f": "8", "c": "16"}[dtype[0]]
    )


def random_system(rng, shape, axis, dtype):
    kinds = [
        [1] * len(shape),
        [n if a == axis else 1 for a, n in enumerate(shape)],
        shape,
        [rng.choice([1, n]) for n in shape],
    ]
    off, on = (kinds[n] for n in rng.integers(4, size=2))
    return [
        -draw(rng, off, dtype),
        2 + draw(rng, on, dtype),
        -draw(rng, kinds[rng.integers(4)] if rng.random() < 0.2 else off, dtype),
    ]


@methods
@pytest.mark.parametrize("seed", range(60))
def test_every_method_agrees_with_scipy(seed, method, always_threaded):
    rng = np.random.default_rng(seed)
    ndim, cyclic = (1, 2, 2, 3, 3)[seed % 5], seed % 3 == 0
    dtype = {7: "f4", 8: "c16"}.get(seed % 11, "f8") if seed != 13 else "c8"
    shape, axis = tuple(rng.choice([1, 2, 3, 5, 11, 19], ndim).tolist()), int(rng.integers(ndim))
    link = ovs.Link(1e-5, 1e9) if seed % 13 == 0 else None
    with ovs.Runtime(threads=1 + seed % 2, overlap=MODELS[seed // 5 % 5], link=link) as runtime:
        layout = some_layout(rng, shape, runtime, cyclic)
        system = random_system(rng, shape, axis, dtype)
        options = {"axis": axis - ndim, "method": method, "dtype": dtype, "tuning": {"batch": int(rng.integers(1, 30))}}
        solver = ovs.Tridiagonal(layout, *local(layout, system), **options)
        for kind in ("f", "c") if dtype[0] == "f" else ("c",):
            rhs = draw(rng, shape, kind)
            expected, mine = by_scipy(system, rhs, axis, cyclic)[layout.slices], rhs[layout.slices].copy()
            x = solver.solve(mine)
            assert np.finfo(x.dtype).eps == np.finfo(dtype).eps and np.array_equal(mine, rhs[layout.slices])
            assert np.allclose(x, expected, 0, 100 * np.finfo(dtype).eps)
            assert np.array_equal(solver.solve(mine, out=mine), x)
            n = int(rng.integers(3))
            system[n] = random_system(rng, shape, axis, dtype)[n]
            solver.update(**{("lower", "diag", "upper")[n]: local(layout, system[n])})


@methods
@pytest.mark.parametrize("seed", range(16))
def test_singular_systems_among_regular_ones(seed, method):
    rng = np.random.default_rng(seed)
    shape, axis, cyclic = tuple(rng.choice([2, 3, 7], 3).tolist()), seed % 3, seed % 4 == 0
    lower, upper = -rng.uniform(0.5, 2, (2, *shape))
    k = np.indices(shape)[axis]
    shift = rng.random([1 if a == axis else n for a, n in enumerate(shape)]) < 0.6
    system = [lower, shift - lower * (cyclic | (k > 0)) - upper * (cyclic | (k < shape[axis] - 1)), upper]
    rhs = draw(rng, shape, "c")
    with ovs.Runtime() as runtime:
        layout = some_layout(rng, shape, runtime, cyclic)
        solver = ovs.Tridiagonal(layout, *local(layout, system), axis=axis, method=method, incompatible="project")
        assert np.allclose(
            solver.solve(rhs[layout.slices]), by_scipy(system, rhs, axis, cyclic)[layout.slices], 0, 1e-11
        )


@methods
@pytest.mark.parametrize(("dtype", "nudge"), [("f8", 0), ("f8", 1e-13), ("f4", 0)])
def test_the_neumann_system(method, dtype, nudge):
    layout = ovs.Layout(4)
    solver = ovs.Tridiagonal(layout, -1, np.array([1, 2, 2, 1], dtype)[layout.slices], -1, method=method, dtype=dtype)
    ones = np.ones(layout.local_shape, dtype)
    with pytest.raises(ValueError, match=r"system \[:\] is singular"):
        solver.solve(ones, out=ones)
    x = solver.solve(np.array([1 + nudge, 0, 0, -1])[layout.slices])
    assert (ones == 1).all() and x.dtype == dtype and np.allclose(x, np.array([1.5, 0.5, -0.5, -1.5])[layout.slices])


@methods
def test_very_short_systems(method):
    for n, periodic, diag, rhs in [
        (2, False, 2, 3),
        (3, True, 4, 6),
        (2, True, 4, 6),
        (1, True, 4, 6),
        (1, False, 3, 3),
    ]:
        layout = ovs.Layout(n, periodic=periodic)
        assert np.allclose(
            ovs.Tridiagonal(layout, 1, diag, 1, method=method).solve(np.full(layout.local_shape, rhs)), 1
        )
    for shape in [(0, 3), (3, 0)]:
        layout = ovs.Layout(shape)
        assert ovs.Tridiagonal(layout, 1, 3, 1, method=method).solve(np.ones(layout.local_shape)).size == 0


@methods
def test_barely_dominant_systems_are_exact(method):
    layout, rng = ovs.Layout((400, 1500)), np.random.default_rng(0)
    system, rhs = (
        [np.full((1, 1), -1.0), 2 + np.geomspace(1e-9, 1e4, 1500)[None], np.full((1, 1), -1.0)],
        rng.random((400, 1500)),
    )
    x = ovs.Tridiagonal(layout, *system, method=method).solve(rhs[layout.slices])
    some = slice(None, None, 107)
    assert np.allclose(
        x[:, some],
        by_scipy([system[0], system[1][:, some], system[2]], rhs[:, some], 0, False)[layout.slices[0]],
        1e-10,
        0,
    )


@methods
@pytest.mark.parametrize("row", range(8))
def test_a_zero_pivot_or_a_nan_is_named(method, row):
    layout = ovs.Layout((8, 2, 9))
    k, j, i = layout.indices()
    here, ones = (k == row) & (j == 1) & (i == 2), np.ones(layout.local_shape)
    solver = ovs.Tridiagonal(layout, 0, 1, 0, method=method)
    with pytest.raises(ValueError, match=rf"zero pivot in system \[:, 1, 2\], row {row}"):
        solver.update(0 * ones, 1.0 - here, 0 * ones)
    with pytest.raises(ValueError, match="last update failed"):
        solver.solve(ones)
    for name in ("lower", "diag", "upper"):
        with pytest.raises(ValueError, match=rf"{name} is not finite in system \[:, 1, 2\], row {row}"):
            solver.update(
                **{
                    "lower": ones,
                    "diag": 3 * ones,
                    "upper": ones,
                    name: np.where(here, np.inf if row % 2 else np.nan, 3 if name == "diag" else 1),
                }
            )
    solver.update(0, 2, 0)
    with pytest.raises(ValueError, match=r"system \[:, 1, 2\] is not finite"):
        solver.solve(np.where(here, np.nan, 1))
    assert (solver.solve(ones) == 0.5).all()


@methods
def test_a_singular_system_with_no_zero_row_sums(method):
    layout = ovs.Layout(6, periodic=True)
    with pytest.raises(ValueError, match=r"zero pivot in system \[:\], row 5"):
        ovs.Tridiagonal(layout, 1, 2, 1, method=method)


def test_arrays_as_users_hold_them():
    layout = ovs.Layout((6, 5))
    rhs = np.arange(30.0).reshape(6, 5)[layout.slices]
    solver = ovs.Tridiagonal(layout, -1, diag := 3 + rhs, -1)
    expected = solver.solve(rhs)
    diag[...] = 0
    for held in [*as_users_hold(rhs), rhs.astype(int)]:
        assert np.array_equal(solver.solve(held), expected) and np.array_equal(held, rhs)
    for held in (as_users_hold(rhs.copy())[n] for n in (0, 1, 2, 4)):
        assert solver.solve(held, out=held) is held and np.array_equal(held, expected)


@pytest.mark.parametrize("method", ["shift", "reduced"])
def test_in_place_needs_no_second_copy(comm, method):
    layout = ovs.Layout((200 * comm.size, 2000))
    solver, rhs = ovs.Tridiagonal(layout, -1, 3, -1, method=method), np.ones(layout.local_shape, complex)
    solver.solve(rhs)
    tracemalloc.start()
    ovs.Tridiagonal(layout, -1, 3, -1, method=method).solve(rhs, out=rhs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.2 * rhs.nbytes


def test_auto_and_bad_input(comm):
    few, many = (ovs.Tridiagonal(ovs.Layout((8, n)), -1, 3, -1).method for n in (10, 5000))
    assert (few, many) == ("reduced" if comm.size > 1 else "shift", "reduced" if comm.size == 2 else "shift")
    assert ovs.Tridiagonal(ovs.Layout((16, 16, 16)), -1, 3, -1, method="reduced").batch == 16 * 16
    layout, last = ovs.Layout((3 * comm.size, 3, 3)), comm.rank == comm.size - 1
    for name, value in {"diag": np.ones(3), "axis": 3, "method": "lu", "dtype": int, "tuning": {"batch": 0}}.items():
        with pytest.raises((ValueError, TypeError), match=f"rank {comm.size - 1}: {name}"):
            ovs.Tridiagonal(layout, **{"lower": 1, "diag": 3, "upper": 1, **({name: value} if last else {})})
    solver = ovs.Tridiagonal(layout, 1, 3, 1)
    with pytest.raises(TypeError, match="diag is complex"):
        solver.update(diag=3j)
    with pytest.raises(ValueError, match="rhs has shape"):
        solver.solve(np.ones((3, 3, 3 + last)))
    assert np.isfinite(solver.solve(np.ones((3, 3, 3)))).all()


def test_unchecked_a_nan_is_passed_on(comm):
    with ovs.Runtime(check=False) as runtime:
        solver = ovs.Tridiagonal(layout := ovs.Layout((7, 3), runtime=runtime), -1, 3, -1)
        assert np.isnan(solver.solve(np.full(layout.local_shape, 1 if comm.rank else np.nan))).all()
        assert np.isfinite(solver.solve(np.ones(layout.local_shape))).all()


@pytest.mark.parametrize("cyclic", [False, True])
def test_shifts_plan_follows_updates_and_keeps_no_array(comm, cyclic):
    rng, shape = np.random.default_rng(0), (12, 40)
    layout = ovs.Layout(shape, periodic=(cyclic, False))
    solver = ovs.Tridiagonal(layout, -1, 3, -1, method="shift", tuning={"batch": 8})
    for diag in (np.full((12, 1), 4.0), 3 + rng.random(shape), 3 + rng.random(shape), np.full((12, 1), 5.0)):
        x = rng.normal(size=shape)
        padded = np.pad(x, ((1, 1), (0, 0)), "wrap" if cyclic else "constant")
        rhs = (diag * x - padded[:-2] - padded[2:])[layout.slices].copy()
        solver.update(diag=diag[layout.slices[0]])
        assert np.allclose(solver.solve(rhs, out=rhs), x[layout.slices], 0, 1e-13)
        alive = weakref.ref(rhs)
        del rhs
        assert alive() is None
