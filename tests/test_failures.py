"""Converged means right, a failure names its cause, and no answer is worse than its start."""

import pickle
import warnings

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from helpers.matrices import centers, direct, every_solver, from_dense
from helpers.reference import everywhere, upwind

import overlapsolvers as ovs

pytestmark = pytest.mark.mpi


def failed(solver, b, x0=None, **options):
    """The result and the message: of a warning if the caller's own maxiter has stopped it, and else of an error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ovs.ConvergenceWarning)
        try:
            result = solver.solve(b, x0, **options)
        except ovs.ConvergenceError as error:
            assert not caught and not error.result.converged
            assert error.result.reason != "maxiter" or not options.get("maxiter")
            return error.result, str(error)
    assert len(caught) == 1 and result.reason == "maxiter" and result.iterations == options["maxiter"]
    return result, str(caught[0].message)


@pytest.mark.parametrize("kind", [ovs.SOR, ovs.Multigrid])
def test_a_failure_is_raised_and_breaks_nothing(kind):
    A = ovs.Stencil(ovs.Layout((24, 24)), 1.3, -1.0, -1.0)
    solver, b = kind(A), np.cos(sum(A.layout.indices()) ** 2)
    with pytest.raises(ovs.ConvergenceError, match="stopped") as caught:
        solver.solve(b)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert str(copy) == str(caught.value) and np.array_equal(copy.result.x, caught.value.result.x)
    A.update(center=4.0)
    np.testing.assert_allclose(solver.solve(b).x, direct(A, b), atol=1e-6)


@every_solver
@pytest.mark.parametrize(("penalty", "dtype"), [(1e10, "f8"), (1e15, "f8"), (1e30, "f8"), (1e12, "f4")])
def test_cells_that_a_penalty_holds(make, penalty, dtype):
    layout = ovs.Layout((32, 32))
    y, x = centers(layout)
    s = penalty * (np.hypot(y - 0.5, x - 0.5) < 0.1)
    problem, seen = ovs.Diffusion(layout, s=s, dtype=dtype), []
    b = problem.rhs(s)
    exact = direct(problem.operator, b)
    result = make(problem.operator).solve(b, out=b, callback=lambda n, _: seen.append(n))
    assert result.converged and result.x is b and seen == list(range(1, result.iterations + 1))
    np.testing.assert_allclose(result.x, exact, atol=1e-4 if dtype == "f8" else 1e-2)


@pytest.mark.parametrize("kind", [ovs.GMRES, ovs.BiCGStab, ovs.Multigrid, ovs.SOR])
def test_rows_that_are_scaled_far_apart(kind):
    layout = ovs.Layout((16, 16))
    j, i = layout.indices()
    scale = np.where(j < 4, 1e12, 1.0) + 0 * i
    A = ovs.Stencil(layout, 4 * scale, (-scale, -scale), (-scale, -scale))
    solver = kind(A, "multigrid") if kind is ovs.GMRES else kind(A)
    np.testing.assert_allclose(solver.solve(scale).x, direct(A, scale), atol=1e-3)


def test_a_penalty_and_too_few_iterations():
    layout = ovs.Layout(64)
    s = 1e15 * (layout.indices()[0] == 30)
    problem = ovs.Diffusion(layout, s=s)
    result, message = failed(ovs.CG(problem.operator), problem.rhs(s), rtol=1e-8, maxiter=5)
    assert result.iterations == 5 and "so much larger than the rest" in message and "raise maxiter" in message
    result, message = failed(ovs.CG(problem.operator), problem.rhs(s), maxiter=5)
    assert result.iterations == 5 and "x may be off" in message and "raise maxiter" in message


@every_solver
def test_round_off_is_blamed_when_it_is_the_cause(make):
    A = ovs.Diffusion(ovs.Layout((12, 12))).operator
    result, message = failed(make(A), np.sin(sum(A.layout.indices()) ** 2), rtol=1e-18)
    assert result.reason == "stagnated" and result.residual < 1e-13 and "round-off in float64" in message


@pytest.mark.parametrize("make", [ovs.Multigrid, lambda A: ovs.SOR(A, 1.5), lambda A: ovs.BiCGStab(A, "multigrid")])
@pytest.mark.parametrize("maxiter", [3, None])
@pytest.mark.ranks(1)  # it takes very many iterations
@pytest.mark.costly
def test_central_convection_is_not_blamed_on_round_off(make, maxiter):
    A = ovs.Stencil(ovs.Layout((32, 32)), 4.0, (-3.5, -6.0), (1.5, 4.0))
    b = np.ones(A.layout.local_shape)
    x0 = 0.9 * direct(A, b)
    result, message = failed(make(A), b, x0, maxiter=maxiter)
    true = np.linalg.norm(everywhere(A.layout, b - A @ result.x)) / 32
    assert true <= 0.1 + 1e-12 and result.residual == pytest.approx(true) and "round-off" not in message
    assert maxiter or "not diagonally dominant in 1024 of its 1024 rows" in message


def test_the_remedy_for_central_convection_works():
    layout = ovs.Layout((32, 32))
    A, close = ovs.Stencil(layout, 4.0, (-3.5, -6.0), (1.5, 4.0)), upwind(layout, 1.0, (5.0, 10.0), 1.0)
    b = np.ones(layout.local_shape)
    for preconditioner in (ovs.Multigrid(close), "ilu"):
        np.testing.assert_allclose(ovs.GMRES(A, preconditioner).solve(b).x, direct(A, b), atol=1e-5)


def test_zeros_on_the_diagonal_are_named():
    """A cyclic shift, on which GMRES gains nothing until its cycle is as long as the matrix."""
    layout = ovs.Layout(100)
    A, b = from_dense(layout, np.roll(np.eye(100), 1, axis=0)), np.eye(100)[0][layout.slices]
    assert ovs.GMRES(A, restart=100).solve(b).iterations == 100
    result, message = failed(ovs.GMRES(A), b)
    assert result.residual <= 1 and "zero on its diagonal in 100 of its 100 rows" in message


@pytest.mark.parametrize("kind", [ovs.GMRES, ovs.BiCGStab])
def test_a_singular_matrix_whose_rows_do_not_sum_to_zero(kind):
    layout, whole = ovs.Layout(4), [[1, 2, 0, 0], [2, 4, 0, 0], [0, 1, 3, 1], [0, 0, 1, 2]]
    result, message = failed(kind(from_dense(layout, whole)), np.ones(layout.local_shape))
    assert result.residual <= 1 and "singular" in message and "round-off" not in message


def test_a_diverging_solver_gives_back_its_start():
    A = ovs.Stencil(ovs.Layout((8, 8)), 1.0, -1.0, -1.0)
    b, x0 = np.ones(A.layout.local_shape), np.full(A.layout.local_shape, -0.25)
    for options in ({}, {"maxiter": 4}, {"rtol": 0, "maxiter": 2000}):
        result, message = failed(ovs.SOR(A, 1.2), b, x0, **options)
        assert np.array_equal(result.x, x0) and result.residual < 1 and "x is the start" in message


@pytest.mark.parametrize("kind", [ovs.CG, ovs.SOR])
def test_an_iterate_with_a_smaller_error_is_kept_though_its_residual_is_larger(kind):
    A = ovs.Diffusion(ovs.Layout((40, 40))).operator
    b, solver = np.ones(A.layout.local_shape), kind(A)
    result, message = failed(solver, b, maxiter=3)
    assert result.residual > 1 and "raise maxiter" in message and "nearer to the solution" in message
    assert np.array_equal(result.x, solver.solve(b, rtol=0, maxiter=3).x)


@pytest.mark.parametrize("peclet", [2, 100, 1e4])
def test_the_automatic_omega_converges_in_a_vortex(peclet):
    layout = ovs.Layout((32, 32))
    y, x = centers(layout)
    A, b = upwind(layout, 1.0, (peclet * (2 * x - 1), peclet * (1 - 2 * y)), 1.0), np.ones(layout.local_shape)
    assert ovs.SOR(A).solve(b).iterations < 1.2 * ovs.SOR(A, 1.0).solve(b).iterations


@pytest.mark.parametrize(("n", "guess"), [(100, None), (200, None), (200, 1.0)])
def test_pipelined_cg_on_a_beam_takes_at_most_twice_the_iterations(n, guess):
    layout = ovs.Layout(n)
    beam = scipy.sparse.diags_array([1.0, -4, 6, -4, 1], offsets=range(-2, 3), shape=(n, n)).tocsr()
    A, b = ovs.SparseMatrix(layout, beam[layout.slices[0]]), np.ones(layout.local_shape)
    classic, pipelined = (ovs.CG(A, pipelined=p).solve(b, guess and guess * b, rtol=1e-5) for p in (False, True))
    assert pipelined.iterations <= 2 * classic.iterations
    np.testing.assert_allclose(pipelined.x, direct(A, b), rtol=1e-5)


@pytest.mark.mpi(min_size=2)
def test_pipelined_cg_stays_pipelined_on_poissons_equation():
    """To its last iterations, it needs one reduction fewer in each than the classic form."""
    A = ovs.Diffusion(ovs.Layout((100, 100))).operator

    def transfers_at_the_end(pipelined):
        counts = []
        result = ovs.CG(A, pipelined=pipelined).solve(
            np.ones(A.layout.local_shape), callback=lambda *_: counts.append(A.layout.runtime.totals["transfers"])
        )
        assert result.converged
        return np.median(np.diff(counts)[-7:])

    assert transfers_at_the_end(True) == transfers_at_the_end(False) - 1


@pytest.mark.parametrize("preconditioner", ["multigrid", "jacobi"])
def test_bicgstab_keeps_its_best_when_the_tolerance_is_out_of_reach(preconditioner):
    layout = ovs.Layout((32, 32))
    problem = ovs.Diffusion(layout, solid=layout.indices()[1] == 9, bc=ovs.Neumann())
    b = problem.rhs(np.cos(sum(layout.indices()) / 5), balance=True)
    result, message = failed(ovs.BiCGStab(problem.operator, preconditioner), b, rtol=1e-17)
    assert result.residual < 1e-12 and result.iterations < 1000 and "round-off" in message


def test_an_overflow_inside_the_cycle_is_put_down_to_the_diagonal():
    A = ovs.Stencil(ovs.Layout((64, 64)), 4.0, -51.0, 49.0)
    assert "not diagonally dominant" in failed(ovs.Multigrid(A), np.ones(A.layout.local_shape))[1]


def test_corrections_that_rescue_a_solve_keep_the_rows_that_are_set_aside():
    """The first iterations end worse than they began, and those on the divided rows succeed."""
    layout, calls = ovs.Layout(12), []
    whole = (2 * np.eye(12) - np.eye(12, k=1) - np.eye(12, k=-1)) * np.geomspace(1, 1e4, 12)[:, None]
    whole[0] = np.eye(12)[0]

    def fails_at_first(r, out):
        calls.append(1)
        return r * (np.nan if len(calls) == 1 else 1)

    x = ovs.GMRES(from_dense(layout, whole), fails_at_first).solve(np.ones(layout.local_shape)).x
    np.testing.assert_allclose(x, np.linalg.solve(whole, np.ones(12))[layout.slices], atol=1e-4)
