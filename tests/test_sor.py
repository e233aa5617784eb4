import contextlib
import math

import numpy as np
import pytest
from helpers.reference import (
    MODELS,
    as_users_hold,
    everywhere,
    local,
    matrix,
    product,
    random_layout,
    random_stencil,
    red_black,
)

import overlapsolvers as ovs

pytestmark = pytest.mark.mpi


@pytest.fixture(scope="module")
def alone():
    from mpi4py import MPI

    with ovs.Runtime(MPI.COMM_SELF, threads=1, overlap="original") as runtime:
        yield runtime


def solver_of(layout, coefficients, omega=None, dtype=None, **options):
    coefficients = [c if np.isscalar(c) else local(layout, c) for c in coefficients]
    return ovs.SOR(ovs.Stencil(layout, *coefficients, dtype=dtype), omega, **options)


def laplacian(shape, omega=None, dtype=None, **options):
    layout = ovs.Layout(shape, **options)
    return solver_of(layout, (2.0 * layout.ndim, -1.0, -1.0), omega, dtype), layout


@pytest.mark.parametrize("seed", range(60))
def test_iterates_are_bit_identical_and_equal_numpys(seed, alone, monkeypatch, always_threaded):
    rng = np.random.default_rng(seed)
    ndim, dtype = (1, 2, 3, 3)[seed % 4], rng.choice(["f8", "f4"])
    shape = [*rng.choice([1, 2, 3, 7, 12, 18, 40], ndim - 1), rng.integers(1, 45)]
    periodic = (rng.random(ndim) < 0.3).tolist()
    coefficients, (b, x0) = random_stencil(rng, shape), rng.normal(size=(2, *shape))
    whole = ovs.Layout(shape, periodic=periodic, runtime=alone)
    expected = solver_of(whole, coefficients, 1.3, dtype).solve(b, x0, rtol=0, maxiter=7)
    assert np.allclose(expected.x, red_black(*coefficients, b, periodic, 1.3, 7, x0), 0, 200 * np.finfo(dtype).eps)
    true = np.linalg.norm(b - product(*coefficients, expected.x, periodic)) / np.linalg.norm(b)
    assert expected.residual == pytest.approx(true, rel=1e-4, abs=1e-6)

    monkeypatch.setattr("overlapsolvers.stencil.passes._TILE_BYTES", 0)
    monkeypatch.setattr("overlapsolvers.stencil.sweeps._thickness", lambda board: 10 * (1 + seed // 4 % 4))
    with ovs.Runtime(threads=1 + seed % 3) as runtime:
        for one_pass_points in (1, 200, math.inf):
            monkeypatch.setattr("overlapsolvers.stencil.sweeps.ONE_PASS_POINTS", one_pass_points)
            layout = random_layout(rng, shape, runtime, periodic)
            solver = solver_of(layout, coefficients, 1.3, dtype)
            for runtime.overlap in MODELS:
                result = solver.solve(b[layout.slices], x0[layout.slices], rtol=0, maxiter=7)
                assert np.array_equal(result.x, expected.x[layout.slices])
                assert np.allclose(result.history, expected.history, 1e-10, 0)


def test_seams_that_cross_keep_the_plain_order(comm, monkeypatch):
    rng, shape, periodic = np.random.default_rng(0), (40 * comm.size, 40, 42), (True,) * 3
    coefficients, b = random_stencil(rng, shape), rng.normal(size=shape)
    monkeypatch.setattr("overlapsolvers.stencil.sweeps.ONE_PASS_POINTS", 1)
    with ovs.Runtime(threads=1) as runtime:
        layout = ovs.Layout(shape, procs=(comm.size, 1, 1), periodic=periodic, runtime=runtime)
        x = solver_of(layout, coefficients, 1.3, "f8").solve(b[layout.slices], rtol=0, maxiter=4).x
    assert np.allclose(x, red_black(*coefficients, b, periodic, 1.3, 4, 0 * b)[layout.slices], 0, 1e-13)


def test_threads_that_share_a_periodic_row_keep_the_plain_order(comm, monkeypatch, always_threaded):
    rng, shape, periodic = np.random.default_rng(0), (7 * comm.size, 60), (False, True)
    coefficients, b = random_stencil(rng, shape), rng.normal(size=shape)
    monkeypatch.setattr("overlapsolvers.stencil.sweeps.ONE_PASS_POINTS", 1)
    with ovs.Runtime(threads=2) as runtime:
        layout = ovs.Layout(shape, procs=(comm.size, 1), periodic=periodic, runtime=runtime)
        x = solver_of(layout, coefficients, 1.3, "f8").solve(b[layout.slices], rtol=0, maxiter=4).x
    assert np.allclose(x, red_black(*coefficients, b, periodic, 1.3, 4, 0 * b)[layout.slices], 0, 1e-13)


@pytest.mark.parametrize("width", [1, 2, 3, 12])
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.ranks(2, 3, 4)
def test_no_point_is_lost_between_interior_and_boundary(comm, alone, width, axis):
    shape, procs = np.roll([width * comm.size, 5, 6], axis), np.roll([comm.size, 1, 1], axis)
    b = np.random.default_rng(0).random(shape)
    solver, layout = laplacian(shape, 1.5, procs=procs)
    expected = laplacian(shape, 1.5, runtime=alone)[0].solve(b, rtol=0, maxiter=1).x
    assert np.array_equal(solver.solve(b[layout.slices], rtol=0, maxiter=1).x, expected[layout.slices])


@pytest.mark.parametrize("overlap", MODELS)
def test_tiny_blocks(comm, overlap, always_threaded):
    with ovs.Runtime(threads=2, overlap=overlap) as runtime:
        solver, layout = laplacian((3, 3), procs=(2, 2) if comm.size == 4 else None, runtime=runtime)
        x = solver.solve(np.ones(layout.local_shape), rtol=1e-13).x
    assert np.allclose(16 * x, np.array([[11, 14, 11], [14, 18, 14], [11, 14, 11]])[layout.slices], 1e-12)


def test_omega_is_applied_in_the_sweep():
    solver, layout = laplacian(3, 1.5)
    result = solver.solve(np.ones(layout.local_shape), rtol=0, maxiter=1)
    assert np.array_equal(result.x, np.array([0.75, 1.875, 0.75])[layout.slices])
    assert (result.iterations, result.reason) == (1, "maxiter")


@pytest.mark.parametrize("shape", [(7,), (5, 3), (3, 5, 7), (1, 4)])
def test_odd_periodic_lengths(shape):
    layout = ovs.Layout(shape, periodic=True)
    b, ones = np.random.default_rng(0).random(shape), [-1.0] * len(shape)
    center = 2 * len(shape) + 0.01
    result = solver_of(layout, (center, -1.0, -1.0), 1.95).solve(b[layout.slices], rtol=1e-11)
    expected = np.linalg.solve(matrix(center, ones, ones, shape, layout.periodic), b.ravel()).reshape(shape)
    assert np.allclose(result.x, expected[layout.slices], 1e-8)


@pytest.mark.parametrize(("dtype", "nudge"), [("f8", 0), ("f8", 1e-13), ("f4", 0)])
def test_singular_system(dtype, nudge):
    layout = ovs.Layout(4)
    coefficients = np.array([1.0, 2, 2, 1]), -1.0, -1.0
    solver, b = solver_of(layout, coefficients, dtype=dtype), np.array([1 + nudge, 0, 0, -1])[layout.slices]
    expected = np.array([1.5, 0.5, -0.5, -1.5])[layout.slices]
    with pytest.raises(ValueError, match="incompatible='project'"):
        solver.solve(np.ones(layout.local_shape))
    assert np.allclose(solver.solve(b, b + 9).x, expected, 0, 1e-3 if dtype == "f4" else 1e-7)
    projecting = solver_of(layout, coefficients, dtype=dtype, incompatible="project")
    assert np.allclose(projecting.solve(b + 3).x, expected, 0, 1e-3)
    assert not projecting.solve(np.ones(layout.local_shape)).x.any()


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_singular_system_that_is_not_symmetric(dtype):
    rng, shape = np.random.default_rng(1), (6, 5)
    layout = ovs.Layout(shape, periodic=(True, False))
    lower, upper = (list(-rng.uniform(0.5, 2, (2, *shape))) for _ in range(2))
    coefficients = -product(0, lower, upper, np.ones(shape), layout.periodic), lower, upper
    b, dense = rng.random(shape), matrix(*coefficients, shape, layout.periodic)
    expected = np.linalg.lstsq(dense, b.ravel(), rcond=1e-10)[0].reshape(shape)
    solver = solver_of(layout, coefficients, dtype=dtype)
    with pytest.raises(ValueError, match="outside its range"):
        solver.solve((b - b.mean())[layout.slices])
    x = solver.solve(product(*coefficients, b, layout.periodic)[layout.slices]).x
    assert np.allclose(x, (b - b.mean())[layout.slices], 0, 1e-3 if dtype == "f4" else 1e-7)
    x = solver_of(layout, coefficients, dtype=dtype, incompatible="project").solve(b[layout.slices]).x
    assert np.allclose(x, expected[layout.slices], 0, 1e-3 if dtype == "f4" else 1e-7)


def test_nothing_to_solve():
    solver, layout = laplacian(3)
    exact = np.array([1.5, 2, 1.5])[layout.slices]
    for b, x in ((0 * exact, 0 * exact), (np.ones_like(exact), exact)):
        result = solver.solve(b, exact)
        assert (result.converged, result.iterations, result.residual) == (True, 0, 0)
        assert np.array_equal(result.x, x)
    solver, layout = laplacian((0, 3))
    assert solver.solve(np.ones(layout.local_shape)).x.shape == (0, 3)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 1e-25), ("f4", 1e-36), ("f4", 1e36), ("f8", 1e-250), ("f8", 1e300)]
)
def test_very_small_and_large_data(dtype, scale):
    solver, layout = laplacian(3, dtype=dtype)
    b = np.full(layout.local_shape, scale)
    for result in (solver.solve(b), solver.solve(b, b, rtol=0, atol=1e-5 * scale, maxiter=99)):
        assert result.converged and np.allclose(result.x / scale, np.array([1.5, 2, 1.5])[layout.slices], 1e-3)


@pytest.mark.parametrize("omega", [None, 1.7])
def test_an_impossible_tolerance_stagnates(omega):
    solver, layout = laplacian((9, 10), omega)
    with pytest.raises(ovs.ConvergenceError, match="stagnated") as caught:
        solver.solve(np.random.default_rng(0).random(layout.shape)[layout.slices], rtol=1e-18)
    result = caught.value.result
    assert not result.converged
    assert 1e-18 < result.residual < 1e-13 and result.iterations < 1000


def test_an_indefinite_operator_diverges_and_the_solver_recovers():
    solver, layout = laplacian((8, 8))
    b = np.ones(layout.local_shape)
    first = solver.solve(b)
    solver.A.update(center=1.0)
    with pytest.raises(ovs.ConvergenceError, match="diverged") as caught:
        solver.solve(b)
    assert not caught.value.result.converged
    solver.A.update(center=4.0)
    assert np.array_equal(solver.solve(b).x, first.x)


def test_stopping_by_count_and_by_callback(comm):
    solver, layout = laplacian((12, 12))
    b, seen = np.ones(layout.local_shape), []
    plain, watched = solver.solve(b), solver.solve(b, callback=lambda *args: seen.append(args))
    assert np.array_equal(plain.x, watched.x) and np.allclose(seen, plain.history[1:], 1e-12, 0)
    assert plain.residual <= 1e-8 and plain.history[-1, 1] == pytest.approx(plain.residual, rel=1)
    with pytest.warns(ovs.ConvergenceWarning, match="callback"):
        stopped = solver.solve(b, callback=(lambda n, r: n == 4) if comm.rank == comm.size - 1 else None)
    with pytest.warns(ovs.ConvergenceWarning, match="maxiter"):
        counted = solver.solve(b, maxiter=4)
    assert stopped.iterations == counted.iterations == 4 and np.array_equal(stopped.x, counted.x)


def test_arrays_as_users_hold_them():
    solver, layout = laplacian((6, 5))
    b = np.arange(30.0).reshape(6, 5)[layout.slices]
    expected = solver.solve(b, b).x
    for held in [*as_users_hold(b), b.astype(int)]:
        assert np.array_equal(solver.solve(held, held).x, expected) and np.array_equal(held, b)
    for n in (0, 1, 2, 4):
        held = as_users_hold(b.copy())[n]
        assert solver.solve(held, held, out=held).x is held and np.array_equal(held, expected)


def test_bad_input_on_one_rank_raises_on_all(comm):
    solver, layout = laplacian((8, 3))
    good, last = np.ones(layout.local_shape), comm.size - 1
    for options, kind, message in [
        ({"b": good.T[:1]}, ValueError, "b has shape"),
        ({"b": good * np.nan}, ValueError, "b holds a NaN"),
        ({"x0": good * np.inf}, ValueError, "x0 holds a NaN"),
        ({"b": good * 1j}, TypeError, "b is complex"),
        ({"out": good.astype(int)}, TypeError, "out has dtype"),
        ({"out": np.broadcast_to(1.0, good.shape)}, ValueError, "out is read-only"),
        ({"rtol": -1}, ValueError, "rtol"),
        ({"rtol": 0}, ValueError, "with rtol and atol both zero"),
        ({"maxiter": 1.5}, TypeError, "maxiter"),
        ({"callback": 3}, TypeError, "callback"),
    ]:
        with pytest.raises(kind, match=f"rank {last}: {message}"):
            solver.solve(**{"b": good, "x0": good, **(options if comm.rank == last else {})})
    for omega in (2.5, 0, math.nan):
        with pytest.raises(ValueError, match="omega must lie"):
            ovs.SOR(solver.A, omega if comm.rank == last else 1)
    assert solver.solve(good).converged
    j, i = layout.indices()
    solver.A.update(center=4.0 * ((j != 6) | (i != 1)))
    with pytest.raises(ValueError, match=r"zero at point \(6, 1\)"):
        solver.solve(good)


@pytest.mark.parametrize("shape", [(50,), (20, 31), (9, 12, 30)])
def test_automatic_omega_is_youngs_for_the_laplacian(shape):
    mu = np.mean(np.cos(np.pi / (np.array(shape) + 1)))
    assert laplacian(shape)[0].omega == pytest.approx(2 / (1 + math.sqrt(1 - mu**2)), abs=1e-6)


def hard_problem(name, runtime):
    layout = ovs.Layout((40, 40), periodic=name == "periodic", runtime=runtime)
    j, i = layout.indices()
    stretched = np.tanh(2 * np.linspace(-1, 1, 41))
    if name in ("flow", "fast flow"):
        speed = 0.5 if name == "flow" else 3.0
        return ovs.Stencil(layout, 4.0, (-1, -1 - speed), (-1, -1 + speed))
    options = {
        "one wall": {"bc": {"x": ovs.Neumann(), "y-": ovs.Neumann()}},
        "closed": {"bc": ovs.Neumann()},
        "periodic": {},
        "stretched": {"faces": (stretched, stretched)},
        "jump": {"k": np.where((abs(j - 20) < 8) & (abs(i - 20) < 8), 100.0, 1.0)},
        "helmholtz": {"s": 300.0},
    }[name]
    return ovs.Diffusion(layout, **options).operator


@pytest.mark.filterwarnings("ignore::overlapsolvers.ConvergenceWarning")
@pytest.mark.parametrize(
    "name", ["one wall", "closed", "periodic", "stretched", "jump", "helmholtz", "flow", "fast flow"]
)
@pytest.mark.long
@pytest.mark.costly
def test_automatic_omega_is_near_the_best(comm, name, alone):
    A, b = hard_problem(name, alone), np.random.default_rng(0).random((40, 40))
    tried = (2 - np.geomspace(0.01, 1.5, 24))[comm.rank :: comm.size]
    runs = []
    for omega in tried:
        with contextlib.suppress(ovs.ConvergenceError):
            runs.append(ovs.SOR(A, omega, incompatible="project").solve(b, rtol=1e-8, maxiter=2500))
    best = min(comm.allgather(min((run.iterations for run in runs if run.converged), default=math.inf)))
    A = hard_problem(name, None)
    result = ovs.SOR(A, incompatible="project").solve(b[A.layout.slices])
    assert result.converged and result.iterations <= 1.5 * best


def test_a_large_block_converges_in_deep_passes(comm):
    solver, layout = laplacian((128 * comm.size, 48, 96))
    b = np.ones(layout.shape)
    result = solver.solve(b[layout.slices], rtol=1e-5)
    x = everywhere(layout, result.x)
    true = np.linalg.norm(b - product(6, [-1] * 3, [-1] * 3, x, [False] * 3)) / np.linalg.norm(b)
    assert solver._sor.sweeps.most_iterations > 1 and result.residual == pytest.approx(true) and 3e-6 < true <= 1e-5
    assert np.array_equal(
        ovs.SOR(solver.A, solver.omega).solve(b[layout.slices], rtol=0, maxiter=result.iterations).x, result.x
    )


def test_extreme_coefficients_and_a_solution_that_overflows():
    layout = ovs.Layout(3)
    x = solver_of(layout, (2e200, -1e200, -1e200)).solve(np.ones(layout.local_shape)).x
    assert np.allclose(1e200 * x, np.array([1.5, 2, 1.5])[layout.slices])
    with pytest.raises(ValueError, match="too large for float32"):
        solver_of(layout, (0.02, -0.01, -0.01), dtype="f4").solve(np.full(layout.local_shape, 1e38))
    with pytest.raises(ValueError, match="too large"):
        laplacian(3)[0].solve(x, rtol=10**400)
