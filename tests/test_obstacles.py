"""Solid cells, uncoupled rows and sealed regions."""

import itertools

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse
from helpers.matrices import VARIANTS, centers, every_solver, from_dense
from helpers.reference import everywhere, local, random_layout, whole_matrix

import overlapsolvers as ovs

pytestmark = pytest.mark.mpi


def by_loops(faces, k, solid, periodic, a, b, g):
    """The matrix, and b for f = 0, cell by cell, between insulated walls. ``g`` is a function of a face's centre."""
    number = np.arange(solid.size).reshape(solid.shape)
    A, rhs = np.diag(solid.ravel() * 1.0), np.zeros(solid.size)
    for cell, axis, step in itertools.product(zip(*np.nonzero(~solid), strict=True), range(solid.ndim), (-1, 1)):
        length = solid.shape[axis]
        if not (periodic[axis] or 0 <= cell[axis] + step < length):
            continue
        other = (*cell[:axis], (cell[axis] + step) % length, *cell[axis + 1 :])
        widths = [np.diff(f)[i] for f, i in zip(faces, cell, strict=True)]
        half, area = widths[axis] / 2, np.prod(widths) / widths[axis]
        if solid[other]:
            point = [f[i] + w / 2 for f, i, w in zip(faces, cell, widths, strict=True)]
            point[axis] += step * half
            A[number[cell], number[cell]] += k[cell] * area * a / (a * half + b)
            rhs[number[cell]] += k[cell] * area * g(*point) / (a * half + b)
        else:
            conductance = area / (half / k[cell] + np.diff(faces[axis])[other[axis]] / 2 / k[other])
            A[number[cell], number[cell]] += conductance
            A[number[cell], number[other]] -= conductance
    return A, rhs.reshape(solid.shape)


@pytest.mark.parametrize("seed", range(9))
def test_the_operator_equals_a_loop_over_the_faces(seed):
    rng, (a, b) = np.random.default_rng(seed), [(0, 1), (1, 0), (2, 0.3)][seed // 3]
    shape = tuple(rng.integers(2, 7, 1 + seed % 3).tolist())
    faces, periodic = [np.cumsum(0.5 + rng.random(n + 1)) for n in shape], (rng.random(len(shape)) < 0.4).tolist()
    k, solid = 1 + rng.random(shape), rng.random(shape) < 0.35
    layout = random_layout(rng, shape, ovs.Layout(1).runtime, periodic)

    def g(*point):
        return np.cos(sum(point))

    bc = {name: ovs.Neumann() for name, wraps in zip("zyx"[-len(shape) :], periodic, strict=True) if not wraps}
    mine = (k * ~solid)[layout.slices]
    problem = ovs.Diffusion(layout, faces=tuple(faces), solid=solid[layout.slices], bc=bc)
    problem.update(k=mine, bc=bc | {"Solid": ovs.Robin(a, b, g)})
    A, rhs = by_loops(faces, k, solid, periodic, a, b, g)
    np.testing.assert_allclose(whole_matrix(problem.operator).toarray(), A, atol=1e-13)
    in_solid = 0 if b else g(*problem.centers())
    expected = np.where(solid[layout.slices], in_solid, rhs[layout.slices])
    np.testing.assert_allclose(problem.rhs(7.0 * solid[layout.slices]), expected, atol=1e-13)


@every_solver
def test_a_solid_slab_is_a_wall(make):
    """u = 300 + 4 (x - 1/4) solves it, and the scheme is exact for a straight line."""
    layout = ovs.Layout((5, 16))
    _, x = centers(layout)
    for condition, inside in ((ovs.Dirichlet(np.where(x < 0.25, 300.0, np.nan)), 300), (ovs.Robin(1, 2, 292), 0)):
        bc = {"y": ovs.Neumann(), "x+": ovs.Dirichlet(303.0), "solid": condition}
        problem = ovs.Diffusion(layout, solid=x < 0.25, bc=bc)
        u = make(problem.operator).solve(problem.rhs(0.0), rtol=1e-12).x
        np.testing.assert_allclose(u, np.where(x < 0.25, inside, 299 + 4 * x) + 0 * u, rtol=1e-9)
        assert (u[np.broadcast_to(x < 0.25, u.shape)] == inside).all()


@pytest.mark.parametrize("top", [ovs.Neumann(), ovs.Dirichlet()], ids=["sealed", "open"])
@pytest.mark.parametrize("name", ["annulus", "cylinder", "hill"])
def test_multigrid_takes_few_iterations_round_obstacles(comm, name, top):
    layout = ovs.Layout((32, 32, 32))
    z, y, x = centers(layout)
    r = np.hypot(y - 0.5, x - 0.5)
    solid = {"annulus": abs(r - 0.43) > 0.05, "cylinder": r < 0.2, "hill": z < 0.5 * np.exp(-(x * x + y * y) / 0.08)}
    problem = ovs.Diffusion(layout, solid=solid[name], bc=dict.fromkeys("xyz", ovs.Neumann()) | {"z+": top})
    b = problem.rhs(np.cos(np.pi * z) + x, balance=True)
    result = ovs.CG(problem.operator, "multigrid").solve(b)
    r = b - problem.operator @ result.x
    assert result.iterations <= 12 and comm.allreduce((r**2).sum()) <= 1.01e-16 * comm.allreduce((b**2).sum())


@every_solver
def test_the_diagonal_of_uncoupled_rows_changes_nothing(make):
    layout = ovs.Layout((24, 24))
    y, x = centers(layout)
    fluid, results = abs(np.hypot(y - 0.5, x - 0.5) - 0.4) < 0.15, []
    for s in (1.0, 24.0**2, 1e20, 0.0):
        problem = ovs.Diffusion(layout, k=1.0 * fluid, s=s * ~fluid)
        results.append(make(problem.operator).solve(problem.rhs(np.where(fluid, 1 + x, 5 * s))))
        np.testing.assert_allclose(results[-1].x, np.where(fluid, results[0].x, 5.0 if s else 0.0), rtol=1e-6)
    assert np.ptp([result.iterations for result in results]) <= 1


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("kind", [ovs.Multigrid, ovs.SOR, ovs.GMRES, ovs.BiCGStab])
def test_identity_rows_that_their_neighbours_read(kind, sign):
    """Finite differences, with the boundary's values as rows of the identity."""
    layout = ovs.Layout((21, 21))
    j, i = layout.indices()
    free = (abs(j - 10) < 10) & (abs(i - 10) < 10) & (np.hypot(j - 7, i - 9) > 3)
    A, exact = ovs.Stencil(layout, np.where(free, 1600.0 * sign, 1), *[(-400.0 * sign * free,) * 2] * 2), j * j - i * i
    result = kind(A).solve(np.where(free, 0, exact), rtol=1e-11)
    assert not A.singular and (kind is not ovs.Multigrid or result.iterations < 12)
    np.testing.assert_allclose(result.x, exact, atol=1e-5)


@every_solver
@pytest.mark.parametrize("seed", range(3))
def test_each_sealed_region_has_its_own_constant(make, seed):
    rng, shape = np.random.default_rng(seed), [(40,), (14, 13), (5, 6, 7)][seed]
    solid, f = rng.random(shape) < (0.2, 0.45, 0.65)[seed], rng.standard_normal(shape)
    layout = random_layout(rng, shape, ovs.Layout(1).runtime)
    bc = dict.fromkeys("xyz"[: len(shape)], ovs.Neumann()) | {"x+": ovs.Dirichlet()}
    problem = ovs.Diffusion(layout, solid=solid[layout.slices], bc=bc)
    A, b = problem.operator, problem.rhs(f[layout.slices])
    labels, count = scipy.ndimage.label(~solid)
    assert A.singular and len({*range(1, count + 1)} - {*labels[..., -1].ravel()}) > 2
    exact = np.linalg.pinv(whole_matrix(A).toarray(), 1e-11) @ everywhere(layout, b).ravel()
    exact, solver = exact.reshape(shape)[layout.slices], make(A)
    with pytest.raises(ValueError, match="A is singular"):
        solver.solve(b)
    np.testing.assert_allclose(make(A, incompatible="project").solve(b, rtol=1e-11).x, exact, atol=1e-9)
    balanced = problem.rhs(f[layout.slices], balance=True)
    np.testing.assert_allclose(solver.solve(balanced, b + 1, rtol=1e-11).x, exact, atol=1e-9)


@pytest.mark.parametrize("kind", [ovs.Multigrid, ovs.SOR, ovs.GMRES])
def test_sealed_regions_of_an_operator_that_is_not_symmetric(kind):
    rng, shape = np.random.default_rng(2), (12, 11)
    layout = random_layout(rng, shape, ovs.Layout(1).runtime, periodic=True)
    lower, upper = (list(-rng.uniform(0.5, 2, (2, *shape))) for _ in range(2))
    for cut in (2, 5, 9):  # three bands, of which one wraps round
        lower[0][cut] = upper[0][cut - 1] = 0
    center = -sum(lower) - sum(upper)
    center[6, 3] += 1  # which makes one of them regular
    A, b = ovs.Stencil(layout, *local(layout, [center, lower, upper])), rng.random(shape)
    exact = (np.linalg.pinv(whole_matrix(A).toarray(), 1e-11) @ b.ravel()).reshape(shape)
    result = kind(A, incompatible="project").solve(b[layout.slices], rtol=1e-11)
    np.testing.assert_allclose(result.x, exact[layout.slices], atol=1e-7)


def test_a_surplus_in_one_region_does_not_make_up_for_another():
    layout = ovs.Layout(9)
    (i,) = layout.indices()
    problem = ovs.Diffusion(layout, solid=i == 4, bc=ovs.Neumann())
    with pytest.raises(ValueError, match="sealed region round index 0"):
        ovs.CG(problem.operator).solve(problem.rhs(np.sign(i - 4)))
    with pytest.raises(ValueError, match=r"sealed region round index [5-8]"):  # though it is small beside the other
        ovs.CG(problem.operator).solve(problem.rhs(np.where(i < 4, i - 1.5, 1e-10)))


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_graph_with_several_parts_and_an_isolated_node(variant):
    rng = np.random.default_rng(0)
    edges = np.triu(rng.random((30, 30)) < 0.05, 1) * 1.0
    laplacian = scipy.sparse.csgraph.laplacian(edges + edges.T)
    layout, x = ovs.Layout(30), np.linalg.pinv(laplacian) @ rng.random(30)
    A = from_dense(layout, laplacian, variant=variant, ordering="cuthill-mckee")
    assert not laplacian.diagonal().all()
    for preconditioner in (None, "jacobi", "ilu"):
        result = ovs.CG(A, preconditioner).solve((laplacian @ x)[layout.slices], rtol=1e-12)
        np.testing.assert_allclose(result.x, x[layout.slices], atol=1e-9)
    with pytest.raises(ValueError, match="diagonal is 0 at index"):
        ovs.CG(A).solve((laplacian.diagonal() == 0)[layout.slices])


def test_a_closed_box_with_a_hill_made_by_hand():
    layout = ovs.Layout((16, 16, 16))
    z, y, x = (np.indices(layout.shape) + 0.5) / 16
    fluid, f = z > 0.5 * np.exp(-(x * x + y * y) / 0.08), np.cos(np.pi * z) + x
    problem = ovs.Diffusion(layout, k=1.0 * fluid[layout.slices], s=1.0 * ~fluid[layout.slices], bc=ovs.Neumann())
    b = problem.rhs(((f - f[fluid].mean() + 1e-3) * fluid)[layout.slices])
    u = everywhere(layout, ovs.Multigrid(problem.operator, incompatible="project").solve(b).x)
    assert abs(u).max() == pytest.approx(0.147, abs=5e-4)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_balancing_weighs_by_volume_and_counts_the_walls(dtype):
    layout, faces = ovs.Layout(24), np.tanh(2 * np.linspace(-1, 1, 25))
    problem = ovs.Diffusion(layout, faces=faces, bc=ovs.Neumann(), dtype=dtype)
    assert not problem.rhs(0.7, balance=True).any()
    b, whole = np.diff(faces), whole_matrix(problem.operator).toarray().astype(float)
    projected = ovs.CG(problem.operator, incompatible="project").solve(problem.rhs(1.0)).x
    np.testing.assert_allclose(projected, (np.linalg.pinv(whole, 1e-6) @ b)[layout.slices], atol=1e-4)
    problem.update(bc=ovs.Neumann(1.0))
    np.testing.assert_allclose(problem.rhs(5.0, balance=True), problem.rhs(-2 / b.sum()), atol=1e-6)
    problem.update(bc=ovs.Dirichlet(1.0))
    np.testing.assert_array_equal(problem.rhs(5.0, balance=True), problem.rhs(5.0))


def test_bad_solids(comm):
    layout, last = ovs.Layout((8, 4)), comm.rank == comm.size - 1
    solid = layout.indices()[1] == 1
    for options, kind, words in [
        ({"solid": 0.5 if last else 1}, ValueError, "partly solid"),
        ({"solid": np.ones(4, bool) if last else solid}, ValueError, "solid has shape"),
        ({"bc": {"solid": ovs.Dirichlet()}}, ValueError, "pass solid="),
        ({"solid": solid, "bc": {"solid": 1.0}}, TypeError, "must be a Dirichlet"),
        ({"solid": solid, "bc": {"solid": ovs.Robin(0, 0)}}, ValueError, "says nothing"),
        ({"solid": solid, "bc": {"solid": ovs.Neumann(np.nan if last else 0)}}, ValueError, "g of bc at the solid"),
        ({"k": 1j}, TypeError, "operators are real"),
    ]:
        with pytest.raises(kind, match=words):
            ovs.Diffusion(layout, **options)


@every_solver
def test_a_first_guess_leaves_nothing_in_the_solid(make):
    layout = ovs.Layout((12, 12))
    solid = np.hypot(*(i - 5 for i in layout.indices())) < 3
    problem = ovs.Diffusion(layout, k=1e9, solid=solid)
    solver, b = make(problem.operator), problem.rhs(1e9)
    result = solver.solve(b, solver.solve(b, rtol=1e-10).x + solid)
    assert result.iterations == 0 and not result.x[solid].any()


@every_solver
def test_a_large_constant_in_the_first_guess_does_no_harm(make):
    layout = ovs.Layout((24, 24))
    problem = ovs.Diffusion(layout, bc=ovs.Neumann())
    b = problem.rhs(np.cos(sum(layout.indices()) / 5), balance=True)
    assert make(problem.operator).solve(b, np.full(layout.local_shape, 1e9)).converged
