"""With default settings an iterative solver's answer is accurate, or the call raises."""

import functools

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from helpers.hard_systems import KINDS, attempt
from helpers.matrices import centers, direct, every_solver, from_dense, own_rows
from helpers.reference import everywhere

import overlapsolvers as ovs
from overlapsolvers.linalg.matrix import operator_of

pytestmark = pytest.mark.mpi


def line(n):
    return 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)


def as_function(layout, whole):
    return lambda x, out: (whole @ everywhere(layout, x))[layout.slices]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.long
@pytest.mark.costly
def test_a_sample_of_the_sweep(kind):
    for seed in range(110, 114):
        outcome = attempt(seed, kind)
        assert outcome.error <= 1 and not (outcome.refusal and outcome.is_well_conditioned), outcome


@pytest.mark.parametrize(
    ("kind", "seed"), [("contrast", 1045), ("contrast", 1063), ("singular units", 1085), ("singular units", 1099)]
)
@pytest.mark.long
@pytest.mark.costly
def test_uneven_rows_are_no_reason_to_refuse(kind, seed):
    outcome = attempt(seed, kind)
    assert outcome.error <= 1 and not outcome.refusal


@pytest.mark.parametrize("kind", [ovs.GMRES, ovs.BiCGStab])
def test_a_penalty_ties_two_rows_that_the_probe_loads_alike(kind):
    """It asks for x[i] + x[j] = 1, and leaves their difference soft."""
    layout, tie = ovs.Layout(300, blocks=[300] + [0] * (ovs.Layout(1).runtime.size - 1)), np.zeros(300)
    tie[[3, 113]] = 1
    whole, b = line(300) + np.eye(300) + 1e8 * np.outer(tie, tie), np.linspace(0, 1, 300) + 1e8 * tie
    x = kind(from_dense(layout, whole)).solve(b[layout.slices]).x
    np.testing.assert_allclose(x, np.linalg.solve(whole, b)[layout.slices], atol=1e-4)


def shell(k, dtype=None):
    layout = ovs.Layout((20, 20))
    y, x = centers(layout)
    k = np.where(abs(np.hypot(y - 0.5, x - 0.5) - 0.25) < 0.08, k, 1.0)
    return ovs.Diffusion(layout, k=k, bc=ovs.Dirichlet(1.0), dtype=dtype)


@pytest.mark.parametrize(
    "make", [ovs.CG, ovs.Multigrid, ovs.BiCGStab, ovs.MINRES, lambda A: ovs.CG(A, "multigrid", pipelined=True)]
)
@pytest.mark.costly
def test_a_core_behind_an_insulator_takes_the_walls_value(make):
    problem = shell(1e-9)
    solver, b = make(problem.operator), problem.rhs(0.0)
    np.testing.assert_allclose(solver.solve(b).x, 1, atol=1e-4)
    np.testing.assert_allclose(solver.solve(1e-250 * b).x, 1e-250, rtol=1e-4)
    on_residual = solver.solve(b, rtol=1e-6)  # the caller's tolerance keeps its meaning
    assert on_residual.residual <= 1e-6 and abs(everywhere(problem.layout, on_residual.x) - 1).max() > 1e-4


@pytest.mark.parametrize(("k", "dtype"), [(1e-13, "f8"), (1e-6, "f4")])
def test_what_rounding_could_spoil_is_refused_and_b_is_kept(k, dtype):
    problem = shell(k, dtype)
    b = problem.rhs(0.0)
    with pytest.raises(ovs.ConvergenceError, match="singular or nearly so"):
        ovs.CG(problem.operator, "multigrid").solve(b, out=b)
    assert np.array_equal(b, problem.rhs(0.0))


def test_a_solver_follows_an_update_to_a_harder_problem():
    problem = shell(1e-6)
    solver = ovs.CG(problem.operator)
    solver.solve(problem.rhs(0.0))
    y, x = problem.centers()
    problem.update(k=np.where(abs(np.hypot(y - 0.5, x - 0.5) - 0.25) < 0.08, 1e-10, 1.0))
    np.testing.assert_allclose(solver.solve(problem.rhs(0.0)).x, 1, atol=1e-4)


@every_solver
def test_single_precision_converges_though_its_residual_stalls(make):
    problem = ovs.Diffusion(ovs.Layout(120), dtype="f4")
    (x,) = problem.centers()
    np.testing.assert_allclose(make(problem.operator).solve(problem.rhs(8.0)).x, 4 * x * (1 - x), atol=1e-2)


@pytest.mark.parametrize("bc", [ovs.Dirichlet(), ovs.Neumann()])
def test_an_ordinary_problem_is_not_probed(bc):
    layout = ovs.Layout((12, 10, 14))
    problem = ovs.Diffusion(layout, k=1 + 99 * (layout.indices()[1] < 4), bc=bc)
    b, cycle, calls = problem.rhs(np.cos(sum(problem.centers())), balance=True), ovs.Multigrid(problem.operator), []
    solver = ovs.CG(problem.operator, lambda r, out: calls.append(1) or cycle.cycle(r))
    result = solver.solve(b)
    assert len(calls) == result.iterations and np.array_equal(result.x, solver.solve(b, rtol=1e-8).x)


def test_an_even_source_needs_no_probe():
    layout, calls = ovs.Layout(12), []
    solver = ovs.CG(from_dense(layout, line(12)), lambda r, out: calls.append(1) or r)
    assert solver.solve(np.ones(layout.local_shape)).iterations == len(calls) == 6


@pytest.mark.parametrize("shape", [(30,), (9, 14), (5, 4, 6)])
@pytest.mark.parametrize("s", [0.0, 1e-3, 1e4])
def test_a_stencils_own_bound_is_above_its_condition(shape, s):
    layout = ovs.Layout(shape)
    k = np.random.default_rng(0).uniform(1, 3, shape)[layout.slices]
    walls = dict.fromkeys("xyz"[: len(shape)], ovs.Neumann()) | ({} if s else {"x": ovs.Dirichlet()})
    A = ovs.Diffusion(layout, k=k, s=s, bc=walls).operator
    condition = everywhere(layout, direct(A, A.diagonal())).max()
    assert condition <= operator_of(A).error_bound().condition < 200 * condition


@pytest.mark.parametrize("kind", [ovs.CG, ovs.GMRES, ovs.BiCGStab])
@pytest.mark.parametrize("rtol", [None, 1e-8])
def test_a_function_with_a_penalty(kind, rtol):
    layout, whole, b = ovs.Layout(24), line(24), np.zeros(24)
    whole[7, 7], b[7] = 1e13, 2e13
    x = kind(as_function(layout, whole), layout=layout).solve(b[layout.slices], rtol=rtol).x
    np.testing.assert_allclose(x, np.interp(np.arange(24), [-1, 7, 24], [0, 2, 0])[layout.slices], atol=1e-4)


def test_a_function_that_has_changed_is_examined_again():
    layout, whole, b = ovs.Layout(24), line(24), np.eye(24)[0]
    solver = ovs.CG(as_function(layout, whole), layout=layout)
    solver.solve(b[layout.slices])
    whole[11:13, 11:13] -= (1 - 1e-9) * np.array([[1, -1], [-1, 1]])  # the upper half now hangs by a thread
    whole[-1, -1] = 1
    np.testing.assert_allclose(solver.solve(b[layout.slices]).x, 1, atol=1e-4)


@pytest.mark.parametrize("kind", [ovs.GMRES, ovs.BiCGStab])
@pytest.mark.long
@pytest.mark.costly
def test_a_singular_function_that_is_not_symmetric(kind):
    layout, whole = ovs.Layout(12), line(12)
    whole[0, 0] = whole[-1, -1] = 1
    whole[5:7, 5:7] -= (1 - 1e-9) * np.array([[1, -1], [-1, 1]])  # two halves, which hang together by a thread
    whole *= np.linspace(1, 3, 12)[:, None]
    exact = np.cos(np.arange(12.0) ** 2) + 5.0 * (np.arange(12) > 5)
    solver = kind(as_function(layout, whole), layout=layout)
    x = solver.solve((whole @ exact)[layout.slices]).x
    np.testing.assert_allclose(x, (exact - exact.mean())[layout.slices], atol=3e-4)
    with pytest.raises(ovs.ConvergenceError):
        solver.solve((whole @ exact + 1)[layout.slices])


@pytest.mark.parametrize("function", [lambda x, out: 1j * x + x, lambda x, out: out.__setitem__(..., 1j * x + x)])
@pytest.mark.filterwarnings("ignore")
def test_a_complex_function_is_refused(function):
    with pytest.raises(TypeError, match="complex"):
        ovs.GMRES(function, layout=ovs.Layout(6))


def test_a_noisy_function_is_solved_as_far_as_it_allows():
    layout, whole = ovs.Layout(20), line(20)

    def by_differences(x, out):
        step = 1e-8 / (np.linalg.norm(everywhere(layout, x)) or 1)
        return (as_function(layout, whole)(1 + step * x, out) - as_function(layout, whole)(1 + 0 * x, out)) / step

    solver, b = ovs.GMRES(by_differences, layout=layout), np.ones(layout.local_shape)
    i = layout.indices()[0] + 1
    np.testing.assert_allclose(solver.solve(b).x, i * (21 - i) / 2, atol=55e-4)
    with pytest.raises(ovs.ConvergenceError, match="products have a noise"):
        solver.solve(b, rtol=1e-12)
    with pytest.raises(ovs.ConvergenceError, match="not linear"):
        ovs.GMRES(lambda x, out: as_function(layout, whole)(x, out) + 3, layout=layout).solve(b)


@pytest.mark.ranks(1)
def test_the_remedy_is_one_that_the_caller_can_use_and_has_not():
    layout, shift = ovs.Layout(40), np.roll(np.eye(40), 1, axis=0)
    b = np.eye(40)[0][layout.slices]
    for A, options in (from_dense(layout, shift), {}), (as_function(layout, shift), {"layout": layout}):
        with pytest.raises(ovs.ConvergenceError) as caught:
            ovs.GMRES(A, **options).solve(b)
        assert ("'ilu'" in str(caught.value)) != bool(options) and "multigrid" not in str(caught.value)
        assert "'amg'" not in str(caught.value)  # which refuses the zeros on this diagonal
    with pytest.raises(ovs.ConvergenceError, match="'amg' or 'ilu'"):
        ovs.GMRES(from_dense(layout, shift + 1e-3 * np.eye(40)), restart=3).solve(b)


@pytest.mark.parametrize("form", ["diffusion", "in double", "stencil", "sparse"])
def test_a_sink_that_rounding_has_lost_is_refused(form):
    layout = ovs.Layout(16, periodic=True)
    ring = (2 + 1e-9) * np.eye(16) - np.roll(np.eye(16), 1, 0) - np.roll(np.eye(16), -1, 0)
    A = {
        "diffusion": lambda: ovs.Diffusion(layout, s=1e-6, dtype="f4").operator,
        "in double": lambda: ovs.Diffusion(layout, s=1e-15).operator,
        "stencil": lambda: ovs.Stencil(layout, 2 + 1e-9, -1, -1, dtype="f4"),
        "sparse": lambda: from_dense(layout, ring, dtype="f4"),
    }[form]()
    with pytest.raises(ovs.SingularError, match="small s"):
        ovs.CG(A).solve((-1.0) ** layout.indices()[0])


def test_two_values_of_k_for_one_face(comm):
    layout = ovs.Layout((8, 6), periodic=(True, False))
    own = slice(layout.slices[0].start, layout.slices[0].stop + 1)
    k = 2 + np.sin(2 * np.pi * np.arange(9) / 8 + 1)[own, None]  # whose ends differ by round-off
    problem = ovs.Diffusion(layout, k=(k, 1.0), s=1.0, bc={"x": ovs.Neumann()})
    sums = problem.operator.tocsr().sum(axis=0)
    np.testing.assert_allclose(comm.allreduce(sums), 1 / 48, rtol=1e-12)
    k[-1] += comm.rank == 0
    with pytest.raises(ValueError, match="two values for face"):
        problem.update(k=(k, 1.0))


@pytest.mark.ranks(1)
def test_scipys_lobpcg_takes_an_operator():
    A = ovs.Stencil(ovs.Layout((6, 7)), 4.0, -1.0, -1.0)
    start = np.random.default_rng(0).random((42, 2))
    lowest = scipy.sparse.linalg.lobpcg(A, start, largest=False, tol=1e-6, maxiter=200)[0].min()
    assert lowest == pytest.approx(4 - 2 * np.cos(np.pi / 7) - 2 * np.cos(np.pi / 8))


def free_truss(rng, joints=40):
    """The stiffness of random joints in a plane, each tied to the next three. Its null vectors are rigid motions."""
    points, stretching = rng.random((joints, 2)), []
    for i in range(joints):
        for j in range(i + 1, min(i + 4, joints)):
            bar = np.zeros((joints, 2))
            bar[i], bar[j] = points[i] - points[j], points[j] - points[i]
            stretching.append(bar.ravel())
    turning = (points - points.mean(axis=0))[:, ::-1] * [1, -1]
    return np.transpose(stretching) @ stretching, turning.ravel()


@pytest.mark.parametrize("method", [ovs.CG, functools.partial(ovs.CG, pipelined=True), ovs.MINRES])
def test_a_free_body_is_soon_called_singular_and_is_solved_when_given_rtol(method):
    rng, layout = np.random.default_rng(0), ovs.Layout(80)
    whole, torque = free_truss(rng)
    solver, balanced, steps = method(from_dense(layout, whole)), whole @ rng.normal(size=80), []
    for b in balanced, torque:
        with pytest.raises((ovs.NotPositiveDefiniteError, ovs.ConvergenceError), match="A is singular"):
            solver.solve(b[layout.slices], callback=lambda n, _: steps.append(n))
    assert max(steps) < 5000
    x = everywhere(layout, solver.solve(balanced[layout.slices], rtol=1e-10).x)
    np.testing.assert_allclose(whole @ x, balanced, atol=1e-8)


def test_a_solver_outlives_an_update_that_its_preconditioner_refuses():
    layout, whole = ovs.Layout(12, runtime=ovs.Runtime(threads=1)), line(12)
    close = from_dense(layout, whole)
    solver = ovs.GMRES(from_dense(layout, whole), ovs.AMG(close))
    close.update(own_rows(layout, whole - 2 * np.eye(12)))
    with pytest.raises(ValueError, match="zero on its diagonal"):
        solver.solve(np.ones(layout.local_shape))
    close.update(own_rows(layout, whole))
    x = everywhere(layout, solver.solve(np.ones(layout.local_shape)).x)
    np.testing.assert_allclose(x, np.linalg.solve(whole, np.ones(12)), rtol=1e-6)
