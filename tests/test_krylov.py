"""GMRES and BiCGStab."""

import math
import tracemalloc

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import scipy.sparse.linalg
from helpers.data import DATA, needs_data
from helpers.matrices import VARIANTS, from_dense
from helpers.reference import (
    MODELS,
    everywhere,
    local,
    matrix,
    random_layout,
    random_stencil,
    recirculating_wind,
    whole_matrix,
)

import overlapsolvers as ovs
from overlapsolvers.runtime.runtime import context_of

pytestmark = pytest.mark.mpi

both = pytest.mark.parametrize("kind", [ovs.GMRES, ovs.BiCGStab])


@both
@pytest.mark.parametrize("model", MODELS)
def test_random_systems_equal_numpys(kind, model, always_threaded):
    rng = np.random.default_rng([MODELS.index(model), kind is ovs.GMRES])
    with ovs.Runtime(threads=2, overlap=model) as runtime:
        shape = tuple(rng.integers(1, 8, rng.integers(1, 4)).tolist())
        periodic, n = (rng.random(len(shape)) < 0.4).tolist(), math.prod(shape)
        layout, coefficients = random_layout(rng, shape, runtime, periodic), random_stencil(rng, shape)
        entries = rng.standard_normal((n, n)) * (rng.random((n, n)) < 4 / n)
        entries += np.diag((np.abs(entries).sum(axis=1) + 1) * rng.choice([-1, 1], n))
        sparse = from_dense(layout, entries, variant=rng.choice(VARIANTS), ordering="cuthill-mckee")
        stencil = ovs.Stencil(layout, *local(layout, list(coefficients)))
        b, x0 = rng.standard_normal((2, *shape))
        for A, whole, preconditioners in (
            (sparse, entries, ["jacobi", "ilu"]),
            (stencil, matrix(*coefficients, shape, periodic), ["jacobi", None, "ilu", "multigrid"]),
        ):
            exact = np.linalg.solve(whole, b.ravel()).reshape(shape)[layout.slices]
            for preconditioner in preconditioners:
                result = kind(A, preconditioner).solve(b[layout.slices], x0[layout.slices], rtol=1e-12)
                np.testing.assert_allclose(result.x, exact, atol=1e-10)


@pytest.mark.parametrize(("viscosity", "restart"), [(0.1, 30), (0.01, 30), (1e-3, 30), (0.01, 7), (1e-4, 200)])
@pytest.mark.costly
def test_gmres_takes_scipys_iterations(viscosity, restart):
    """b is random. Ones share the wind's symmetry, and then round-off alone moves SciPy's own count by 10%."""
    A, b, theirs = recirculating_wind(ovs.Layout((20, 20)), viscosity), np.random.default_rng(0).random((20, 20)), []
    options = {"rtol": 1e-8, "restart": restart, "callback": theirs.append, "callback_type": "pr_norm"}
    x, _ = scipy.sparse.linalg.gmres(whole_matrix(A), b.ravel(), **options)
    result = ovs.GMRES(A, None, restart=restart).solve(b[A.layout.slices])
    assert result.iterations == len(theirs)
    np.testing.assert_allclose(result.history[1:, 1], theirs, rtol=1e-3)
    np.testing.assert_allclose(result.x, x.reshape(20, 20)[A.layout.slices], rtol=1e-6)


@pytest.mark.parametrize("preconditioner", ["jacobi", None, "function"])
def test_bicgstab_has_scipys_iterates(preconditioner):
    A = recirculating_wind(ovs.Layout((12, 12)), 0.05)
    whole, diagonal = whole_matrix(A), A.diagonal()
    M = scipy.sparse.diags_array(1 / whole.diagonal()) if preconditioner else None
    x, _ = scipy.sparse.linalg.bicgstab(whole, np.ones(144), rtol=0, maxiter=8, M=M)
    ours = (lambda r, out: r / diagonal) if preconditioner == "function" else preconditioner
    result = ovs.BiCGStab(A, ours).solve(np.ones(A.layout.local_shape), rtol=0, maxiter=8)
    np.testing.assert_allclose(result.x, x.reshape(12, 12)[A.layout.slices], rtol=1e-8)
    assert result.history[-1, 1] == pytest.approx(result.residual, rel=1e-6)


@pytest.mark.parametrize("viscosity", [1e-2, 1e-3, 1e-4, 1e-5])
@pytest.mark.costly
def test_multigrid_on_the_recirculating_wind(viscosity):
    A = recirculating_wind(ovs.Layout((256, 256)), viscosity)
    b = np.ones(A.layout.local_shape)
    for solver in (ovs.Multigrid(A), ovs.GMRES(A, "multigrid"), ovs.BiCGStab(A, "multigrid")):
        result = solver.solve(b)
        x = everywhere(A.layout, result.x).ravel()
        assert result.iterations <= 30 and np.linalg.norm(1 - whole_matrix(A) @ x) <= 1.01e-8 * 256


def test_multigrid_on_a_wind_in_three_dimensions():
    rng = np.random.default_rng(0)
    A = recirculating_wind(random_layout(rng, (9, 33, 33), ovs.Layout(1).runtime, (True, False, False)), 1e-4)
    x = np.cos(sum(A.layout.indices()) / 7)
    result = ovs.Multigrid(A).solve(A @ x, rtol=1e-11)
    assert result.iterations <= 30
    np.testing.assert_allclose(result.x, x, atol=1e-7)


@needs_data
@pytest.mark.parametrize(
    ("name", "preconditioner"), [("orsirr_1", "jacobi"), ("hor_131", "jacobi"), ("hor_131", "ilu")]
)
@both
def test_public_matrices(kind, name, preconditioner):
    whole = scipy.sparse.csr_array(scipy.io.mmread(DATA / f"matrices/{name}.mtx", spmatrix=False))
    layout, b = ovs.Layout(whole.shape[0]), whole @ np.linspace(1, 2, whole.shape[0])
    result = kind(ovs.SparseMatrix(layout, whole[layout.slices[0]]), preconditioner).solve(b[layout.slices])
    assert np.linalg.norm(b - whole @ everywhere(layout, result.x)) <= 1.01e-8 * np.linalg.norm(b)


def test_the_preconditioner_of_gmres_may_change():
    A = recirculating_wind(ovs.Layout((16, 16)), 0.01)
    inner, rng = ovs.BiCGStab(A), np.random.default_rng(0)
    solver = ovs.GMRES(A, lambda r, out: inner.solve(r, rtol=0, maxiter=int(rng.integers(8, 16))).x)
    result = solver.solve(np.ones(A.layout.local_shape))
    assert result.iterations < 30 and result.history[-1, 1] == pytest.approx(result.residual, rel=1e-3)


@both
def test_a_function_for_the_operator(comm, kind):
    A = ovs.Stencil(ovs.Layout(20), 3.0, -2.0, -0.5)
    result = kind(lambda x, out: A @ x + comm.allreduce(x.sum()), layout=A.layout).solve(A.layout.indices()[0])
    exact = np.linalg.solve(whole_matrix(A).toarray() + 1, np.arange(20.0))
    np.testing.assert_allclose(result.x, exact[A.layout.slices], atol=1e-6)


@both
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("size", [1e-15, 1.0, 1e15])
def test_tiny_systems_and_fixed_counts_past_the_solution(kind, dtype, size):
    for n in (1, 2, 3, 5):
        A = ovs.Stencil(ovs.Layout(n), 3 * size, -2 * size, -size, dtype=dtype)
        x = 1.0 + A.layout.indices()[0]
        for preconditioner in ("jacobi", None):
            solver = kind(A, preconditioner)
            assert solver.solve(A @ x).iterations <= n + 1
            result = solver.solve(A @ x, rtol=0, maxiter=70)
            assert result.iterations == 70
            np.testing.assert_allclose(result.x, x, rtol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "whole",
    [
        [[0, 1, 0], [0, 0, 1], [1, 0, 0]],  # f . v is zero in the first step
        [[1, 0, 0], [1, 2, 0], [0, 1, 3]],  # and here rho is, in the second
    ],
)
def test_bicgstab_goes_on_after_a_breakdown(whole):
    layout = ovs.Layout(3)
    A, b = from_dense(layout, whole), np.array([1.0, 0, 0])
    solver = ovs.BiCGStab(lambda x, out: A @ x, layout=layout)
    np.testing.assert_allclose(solver.solve(b[layout.slices]).x, np.linalg.solve(whole, b)[layout.slices], atol=1e-7)


def test_a_long_cycle_stays_orthogonal():
    """Plain classical Gram-Schmidt stalls far above this on a matrix of condition 1e10."""
    n = 60
    layout, whole = ovs.Layout(n), np.diag(np.geomspace(1, 1e10, n)) + np.eye(n, k=1) + np.eye(n, k=-2)
    A = from_dense(layout, whole)
    result = ovs.GMRES(lambda x, out: A @ x, layout=layout, restart=10**6).solve(np.ones(layout.local_shape), rtol=1e-5)
    assert result.iterations <= n


def test_round_off_does_not_build_up_from_group_to_group():
    """A badly scaled matrix, on which groups of three that are never broken up would stagnate."""
    rng, layout = np.random.default_rng(0), ovs.Layout(300)
    k = 10 ** rng.uniform(0, 4, 301)
    whole, b = np.diag(k[1:] + k[:-1]) - np.diag(k[1:-1], 1) - np.diag(k[1:-1], -1), rng.random(300)
    assert ovs.GMRES(from_dense(layout, whole), None, restart=300).solve(b[layout.slices], rtol=1e-4).iterations <= 300


@both
@pytest.mark.parametrize("form", ["stencil", "sparse", "function"])
@pytest.mark.parametrize("preconditioner", ["jacobi", "ilu", "multigrid"])
@pytest.mark.costly
def test_the_axisymmetric_laplacian_between_insulated_walls(kind, form, preconditioner):
    n, layout = 20, ovs.Layout((20, 20))
    r, ones = np.arange(n) + 0.5, np.ones((n, n))
    lower, upper = [-ones, -(r - 0.5) / r * ones], [-ones, -(r + 0.5) / r * ones]
    lower[0][0] = upper[0][-1] = upper[1][:, -1] = 0
    S = ovs.Stencil(layout, *local(layout, [-sum(lower) - sum(upper), lower, upper]))
    A = {"stencil": S, "sparse": ovs.SparseMatrix(layout, S.tocsr()), "function": lambda x, out: S @ x}[form]
    if preconditioner == "multigrid" and form != "stencil":
        preconditioner = ovs.Multigrid(S)
    elif form == "function":
        preconditioner = None
    x = np.cos(np.indices((n, n)).sum(axis=0) / 5)
    x = (x - x.mean())[layout.slices]
    solver = kind(A, preconditioner, layout=layout)
    np.testing.assert_allclose(solver.solve(S @ x).x, x, atol=1e-5)
    if form != "function":
        with pytest.raises(ValueError, match="outside its range"):
            solver.solve(S @ x + 1e-3)
        projecting = kind(A, preconditioner, incompatible="project")
        left_null_vector = (r * ones)[layout.slices]
        np.testing.assert_allclose(projecting.solve(S @ x + left_null_vector).x, x, atol=1e-5)


@both
def test_a_solver_follows_updates_and_outlives_a_failure(kind):
    layout = ovs.Layout(40)
    A, ones, broken = from_dense(layout, 2 * np.eye(40) - np.eye(40, k=1)), np.ones(layout.local_shape), [True]
    solver = kind(A, lambda r, out: r * (np.nan if broken[0] else 1.0))
    with pytest.raises(ovs.ConvergenceError, match=r"diverged.*NaN") as caught:
        solver.solve(ones)
    assert not caught.value.result.x.any()
    broken[0] = False
    np.testing.assert_allclose(solver.solve(A @ ones).x, 1, rtol=1e-6)
    A.update(scipy.sparse.csr_array(4 * np.eye(40) + np.eye(40, k=-39))[layout.slices[0]])
    np.testing.assert_allclose(solver.solve(A @ ones).x, 1, rtol=1e-6)


@pytest.mark.parametrize("preconditioner", ["jacobi", "ilu"])
def test_gmres_has_two_reductions_an_iteration(preconditioner, monkeypatch):
    from overlapsolvers.runtime.transfers import Reduction

    with ovs.Runtime(threads=1, link=ovs.Link(0, 1e12)) as runtime:  # so that one rank reduces too
        A, engine, seen = (
            recirculating_wind(ovs.Layout((60, 60), runtime=runtime), 0.01),
            context_of(runtime).engine,
            [],
        )
        solver, b, begin = ovs.GMRES(A, preconditioner), np.ones(A.layout.local_shape), engine.network.begin
        monkeypatch.setattr(engine.network, "begin", lambda transfer: (seen.append(transfer), begin(transfer)))
        counts = []
        for maxiter in (1, 4):
            seen.clear()
            solver.solve(b, rtol=0, maxiter=maxiter)
            counts.append(sum(isinstance(transfer, Reduction) for transfer in seen))
    assert 0 < counts[1] - counts[0] <= 2 * 3


def test_gmres_holds_few_vectors_beyond_its_basis():
    layout = ovs.Layout(100_000 * ovs.Layout(1).runtime.size)
    A, b = ovs.Stencil(layout, 2.0, -1.5, -0.5), np.ones(layout.local_shape)
    ovs.GMRES(A, restart=10).solve(b, rtol=0, maxiter=25)
    tracemalloc.start()
    ovs.GMRES(A, restart=10).solve(b, rtol=0, maxiter=25)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 11 < peak / b.nbytes <= 10 + 8


def test_bad_options(comm):
    A = ovs.Stencil(ovs.Layout(5000), 2.0, -1.0, -1.0)
    for restart, kind, words in ((0, ValueError, "at least 1"), (2.5, TypeError, "whole"), (4000, ValueError, "2000")):
        with pytest.raises(kind, match=f"restart must be.*{words}"):
            ovs.GMRES(A, restart=restart if comm.rank == 0 else 30)
    with pytest.raises(TypeError, match="needs the entries"):
        ovs.BiCGStab(lambda x, out: x, "ilu", layout=A.layout)
    with pytest.raises(ValueError, match="same layout"):
        ovs.GMRES(A, ovs.Multigrid(ovs.Stencil(ovs.Layout(7), 2.0, -1.0, -1.0)))
