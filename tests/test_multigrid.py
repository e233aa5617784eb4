import gc
import weakref

import numpy as np
import pytest
from helpers.reference import MODELS, local, matrix, random_layout, random_stencil

import overlapsolvers as ovs
from drivers.cg.assembly import operator
from drivers.cg.problem import Problem

pytestmark = pytest.mark.mpi

STRETCHED = np.tanh(2.5 * np.linspace(-1, 1, 25))
EVEN = np.linspace(0, 1, 25)
HARD = {
    "prime": {"shape": (23, 19, 29)},
    "periodic": {"shape": (23, 18, 29), "periodic": True},
    "singular": {"bc": ovs.Neumann()},
    "stretched": {"faces": (STRETCHED,) * 3},
    "flat": {"faces": (EVEN / 100, EVEN, EVEN), "bc": ovs.Neumann()},
    "long": {"faces": (EVEN * 100, EVEN, EVEN / 3)},
    "ball": {"k": lambda z, y, x: 1 + 1e4 * ((z - 0.45) ** 2 + (y - 0.5) ** 2 + (x - 0.52) ** 2 < 0.08)},
    "chequered": {"k": lambda z, y, x: 1 + 1e4 * ((5 * z // 1 + 5 * y // 1 + 5 * x // 1) % 2)},
    "insulated layer": {"k": lambda z, y, x: 1 + 1e4 * (abs(z - 0.5) > 0.04) + 0 * x},
    "plane": {"shape": (131, 150)},
    "line": {"shape": (3001,)},
}


def norm(comm, block):
    return np.sqrt(comm.allreduce((block.astype(float) ** 2).sum()))


@pytest.mark.parametrize("name", HARD)
def test_hard_cases_take_few_iterations(comm, name, monkeypatch):
    monkeypatch.setattr("overlapsolvers.multigrid.plan.POINTS_PER_RANK", 300)
    monkeypatch.setattr("overlapsolvers.multigrid.hierarchy.SINGLE_POINTS", 0)
    options, rng = dict(HARD[name]), np.random.default_rng(list(HARD).index(name))
    shape = options.pop("shape", (24, 24, 24))
    with ovs.Runtime(threads=1) as runtime:
        layout = random_layout(rng, shape, runtime, options.pop("periodic", False))
        if "k" in options:
            options["k"] = options["k"](*((i + 0.5) / 24 for i in layout.indices()))
        A = ovs.Diffusion(layout, **options).operator
        b = (source := rng.random(shape))[layout.slices] - A.singular * source.mean()
        for solver in (ovs.CG(A, "multigrid"), ovs.Multigrid(A)):
            result = solver.solve(b)
            assert result.iterations < 25 and norm(comm, b - A @ result.x) <= 1.01e-8 * norm(comm, b)


@pytest.mark.parametrize("model", MODELS)
def test_any_stencil_equals_numpys(model, always_threaded):
    rng = np.random.default_rng(MODELS.index(model))
    with ovs.Runtime(threads=2, overlap=model) as runtime:
        for ndim, most in ((1, 200), (2, 20), (3, 9)):
            shape, periodic = tuple(rng.integers(1, most, ndim).tolist()), (rng.random(ndim) < 0.4).tolist()
            layout, (center, lower, upper) = random_layout(rng, shape, runtime, periodic), random_stencil(rng, shape)
            A = ovs.Stencil(layout, *local(layout, [center, lower, upper]))
            b = rng.standard_normal(shape)
            exact = np.linalg.solve(matrix(center, lower, upper, shape, periodic), b.ravel()).reshape(shape)
            result = ovs.Multigrid(A).solve(b[layout.slices], rtol=1e-12)
            np.testing.assert_allclose(result.x, exact[layout.slices], atol=1e-10)


@pytest.mark.parametrize(("periodic", "fused"), [(False, False), (True, False), (False, True)])
def test_the_cycle_is_symmetric(comm, periodic, fused, monkeypatch):
    monkeypatch.setattr("overlapsolvers.stencil.sweeps.ONE_PASS_POINTS", 1 if fused else 10**9)
    monkeypatch.setattr("overlapsolvers.stencil.sweeps.PLANES_PER_ITERATION", 2)
    rng, layout = np.random.default_rng(0), ovs.Layout((21, 7, 9), periodic=periodic)
    solver = ovs.Multigrid(ovs.Diffusion(layout, k=np.exp(rng.random(layout.shape))[layout.slices], s=1.0).operator)
    u, v = rng.standard_normal((2, *layout.shape))[:, *layout.slices]
    products = [comm.allreduce((other * solver.cycle(one)).sum()) for one, other in ((u, v), (v, u))]
    assert products[0] == pytest.approx(products[1], rel=1e-10)


@pytest.mark.parametrize("shape", [(1, 200), (12, 1, 10)])
def test_a_periodic_axis_of_one_point(shape):
    """Each point is then its own neighbour."""
    layout, x = ovs.Layout(shape, periodic=True), np.random.default_rng(0).normal(size=shape)
    center, couplings = 2 * len(shape) + 0.01, [-1.0] * len(shape)
    b = matrix(center, couplings, couplings, shape, layout.periodic) @ x.ravel()
    solver = ovs.CG(ovs.Stencil(layout, center, -1.0, -1.0), "multigrid")
    result = solver.solve(b.reshape(shape)[layout.slices], maxiter=20)
    np.testing.assert_allclose(result.x, x[layout.slices], rtol=0, atol=1e-5)


@pytest.mark.parametrize("walls", [ovs.Dirichlet(), ovs.Neumann()])
def test_cg_rounds_the_cycle_only_where_that_costs_nothing(comm, walls, monkeypatch):
    monkeypatch.setattr("overlapsolvers.multigrid.hierarchy.SINGLE_POINTS", 0)
    layout = ovs.Layout((24, 26), periodic=(False, True))
    j, i = layout.indices()
    problem = ovs.Diffusion(layout, solid=np.hypot(j - 17, i - 9) < 3, bc=walls)
    A, stripe = problem.operator, (abs(j - 7.5) < 4) + 0 * i
    solver = ovs.CG(A, "multigrid")
    cases = [(1.0, 1.0, True), (1e10, 1e-60, True), (1e-10, 1e60, True), (1e40, 1.0, False), (1e-40, 1.0, False)]
    for k, size_of_b, rounded in [*cases, (1e7**stripe, 1.0, False), (10.0**stripe, 1.0, True)]:
        problem.update(k=k)
        b = problem.rhs(size_of_b * np.cos(j / 5 + i), balance=True)
        result, exact = solver.solve(b), ovs.CG(A, ovs.Multigrid(A)).solve(b)
        assert bool(solver._M.rounded) == rounded and result.iterations <= exact.iterations
        np.testing.assert_allclose(result.x, exact.x, atol=1e-6 * comm.allreduce(abs(exact.x).mean()))
    gc.disable()
    cycle = weakref.ref(solver._M)
    del solver
    is_freed = cycle() is None  # at once, as its fields are large
    gc.enable()
    assert is_freed


def test_a_large_block_is_rounded_by_default_and_keeps_its_digits(comm):
    layout = ovs.Layout((128 * comm.size, 512), procs=(comm.size, 1), periodic=(False, True))
    j, i = layout.indices()
    down, along = 3 * np.pi / (layout.shape[0] + 1), 2 * np.pi / 512
    mode, eigenvalue = np.sin(down * (j + 1)) * np.cos(along * i), 4 * (np.sin(down / 2) ** 2 + np.sin(along / 2) ** 2)
    solver = ovs.CG(ovs.Stencil(layout, 4.0, -1.0, -1.0), "multigrid")
    result = solver.solve(eigenvalue * mode, rtol=1e-11)
    assert solver._M.rounded and result.iterations < 12
    np.testing.assert_allclose(result.x, mode, rtol=0, atol=1e-10)


@pytest.mark.parametrize("pipelined", [False, True])
def test_the_courses_problem(comm, pipelined, monkeypatch):
    monkeypatch.setattr("overlapsolvers.multigrid.hierarchy.SINGLE_POINTS", 0)
    problem, layout = Problem((32, 32, 32)), ovs.Layout((32, 32, 32))
    result = ovs.CG(operator(problem, layout, "stencil"), "multigrid", pipelined=pipelined).solve(
        problem.rhs(layout.indices())
    )
    assert result.iterations <= 9 and comm.bcast(result.x.flat[-1], comm.size - 1) == pytest.approx(929.7409, abs=5e-5)


@pytest.mark.parametrize(("center", "lower", "upper"), [(-4.0, 1.0, 1.0), (9.0, (-1.0, -6.0), -1.0)])
def test_negative_and_convective_operators(center, lower, upper):
    A = ovs.Stencil(ovs.Layout((40, 50)), center, lower, upper)
    x = np.cos(sum(A.layout.indices()) / 9)
    result = ovs.Multigrid(A).solve(A @ x, rtol=1e-10)
    assert result.iterations < 25
    np.testing.assert_allclose(result.x, x, atol=1e-7)


def test_single_precision_and_small_singular_systems():
    layout = ovs.Layout(4)
    for dtype in (np.float64, np.float32):
        solver = ovs.Multigrid(ovs.Stencil(layout, np.array([1, 2, 2, 1], dtype)[layout.slices], -1, -1))
        result = solver.solve(np.array([1, 0, 0, -1])[layout.slices])
        np.testing.assert_allclose(result.x, (1.5 - np.arange(4))[layout.slices], rtol=1e-4)
        with pytest.raises(ValueError, match="singular"):
            solver.solve(np.ones(layout.local_shape))


def test_new_coefficients_reuse_the_storage():
    layout = ovs.Layout((20, 20, 20))
    k = 2 + np.sin(sum(layout.indices()) / 5)
    problem = ovs.Diffusion(layout, k=k)
    solver, b = ovs.Multigrid(problem.operator), problem.rhs(1.0)
    pools = [level.coefficients.pool for level in solver._M._levels]
    problem.update(k=10 / k)
    result = solver.solve(b)
    assert all(level.coefficients.pool is pool for level, pool in zip(solver._M._levels, pools, strict=True))
    np.testing.assert_allclose(result.x, ovs.CG(problem.operator).solve(b).x, rtol=1e-6)
    assert solver.solve(b, rtol=0, maxiter=30).iterations == 30
    with pytest.raises(ovs.ConvergenceError, match="stagnated") as caught:
        solver.solve(b, rtol=1e-18)
    assert caught.value.result.residual < 1e-13


def test_an_indefinite_matrix_is_named_when_it_spoils_the_cycle():
    layout = ovs.Layout((16, 16, 16))
    with pytest.raises(ovs.NotPositiveDefiniteError, match=r"CG\.solve: A\b"):
        ovs.CG(ovs.Stencil(layout, 5.8, -1.0, -1.0), "multigrid").solve(np.ones(layout.local_shape))
