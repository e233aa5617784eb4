"""Algebraic multigrid, against SciPy's direct solver and against dense algebra."""

import functools
import tracemalloc

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import scipy.sparse.linalg
from helpers.data import DATA, needs_data
from helpers.matrices import direct, own_rows
from helpers.reference import MODELS, everywhere, random_layout

import overlapsolvers as ovs
from benchmarks.contenders import meshes
from overlapsolvers.amg.matrix import BlockMatrix, Nodes, joined, starts_of
from overlapsolvers.amg.matrix_kernels import Pattern
from overlapsolvers.runtime.runtime import context_of

pytestmark = pytest.mark.mpi


def line(n):
    return scipy.sparse.diags_array((-1.0, 2.0, -1.0), offsets=(-1, 0, 1), shape=(n, n), format="csr")


def flat_elements(side):
    """Bilinear elements that are 100 times as long as they are wide. Their diagonal links must count as weak."""
    mass = scipy.sparse.diags_array((1.0, 4.0, 1.0), offsets=(-1, 0, 1), shape=(side, side))
    A = scipy.sparse.kron(line(side), mass) + 1e-4 * scipy.sparse.kron(mass, line(side))
    return meshes.System(A.tocsr(), np.ones(side**2))


def shuffled(side):
    """Nearly all of a node's neighbours lie on other ranks."""
    A, b, *_ = meshes.poisson(side)
    order = np.random.default_rng(0).permutation(len(b))
    return meshes.System(A[order][:, order], b)


def rollers(side):
    """A penalty holds one displacement in half of the nodes, which must still be free in the other two."""
    A, b, modes, size = meshes.beam(side)
    penalty = 1e20 * (np.arange(len(b)) % (6 * side) == 1)
    return meshes.System((A + scipy.sparse.diags_array(penalty)).tocsr(), b, modes, size)


def far_away(side):
    """The rotations are about a distant origin, and one vector is given twice."""
    A, b, modes, size = meshes.beam(side)
    return meshes.System(
        A, b, np.vstack([1e-200 * modes[:3], modes[3:] + 1e6 * modes[[1, 2, 0]], 1e200 * modes[:1]]), size
    )


def in_other_units(side):
    A, b, *_ = meshes.poisson(side)
    units = 10 ** np.random.default_rng(0).uniform(-1, 1, len(b))
    return meshes.System((units[:, None] * A * units).tocsr(), b * units, 1 / units[None])


def held_by_rows(side):
    """A large negative multiple of the Laplacian, with rows of the identity whose columns are still there."""
    A, b, *_ = meshes.poisson(side)
    held = np.arange(len(b)) % side == 0
    return meshes.System((scipy.sparse.diags_array(held * 1.0) - 1e9 * ~held[:, None] * A).tocsr(), b * ~held)


def graded(count):
    """Chains whose links grow fourfold, so that only the last is strong for both its ends."""
    difference = scipy.sparse.diags_array((-1.0, 1.0), offsets=(-1, 0), shape=(10, 10))
    chain = difference.T @ scipy.sparse.diags_array(4.0 ** np.arange(10)) @ difference
    return meshes.System(scipy.sparse.block_diag([chain] * count, "csr"), np.ones(10 * count))


def with_a_hub(side):
    """One more unknown, which is tied to all the others."""
    A, b, *_ = meshes.poisson(side)
    ties = scipy.sparse.csr_array(0.1 * A.diagonal()[None])
    rows = [[A + scipy.sparse.diags_array(ties.data), -ties.T], [-ties, ties.sum(axis=1)[None]]]
    return meshes.System(scipy.sparse.block_array(rows, format="csr"), np.append(b, 0))


PROBLEMS = {
    "poisson": (meshes.poisson, 14, ovs.CG, 18),
    "inclusions": (meshes.inclusions, 14, ovs.CG, 22),
    "beam": (meshes.beam, 6, ovs.CG, 30),
    "anisotropy": (meshes.anisotropy, 50, ovs.CG, 32),
    "bubbles": (meshes.bubbles, 14, ovs.CG, 16),
    "wind": (meshes.wind, 50, ovs.GMRES, 24),
    "flat elements": (flat_elements, 50, ovs.CG, 22),
    "shuffled": (shuffled, 14, ovs.CG, 20),
    "rollers": (rollers, 6, ovs.CG, 30),
    "far away": (far_away, 6, ovs.CG, 30),
    "in other units": (in_other_units, 14, ovs.CG, 20),
    "held by rows": (held_by_rows, 14, ovs.GMRES, 20),
    "graded": (graded, 250, ovs.CG, 18),
    "with a hub": (with_a_hub, 14, ovs.CG, 18),
}


@functools.cache
def system(make, side):
    return make(side)


def distributed(given, runtime=None, **options):
    layout = ovs.Layout(len(given.b), runtime=runtime)
    (own,) = layout.slices
    A = ovs.SparseMatrix(layout, given.A[own], **options)
    modes = None if given.near_null is None else given.near_null[:, own]
    return A, ovs.AMG(A, near_null=modes, block_size=given.block_size), given.b[own]


def exact(given, *, singular=False):
    if not singular:
        return scipy.sparse.linalg.spsolve(given.A.tocsc(), given.b)
    x = np.append(0, scipy.sparse.linalg.spsolve(given.A[1:, 1:].tocsc(), given.b[1:]))
    return x - x.mean()


ON_MANY_RANKS = ["beam", "inclusions", "shuffled", "wind"]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * (name not in ON_MANY_RANKS)) for name in PROBLEMS]
)
@pytest.mark.costly
def test_hard_problems_take_few_iterations_and_little_memory(name):
    make, side, method, most = PROBLEMS[name]
    given = system(make, side)
    A, amg, b = distributed(given)
    solver, x = method(A, amg), exact(given, singular=A.singular)
    assert solver.solve(b, rtol=1e-8).iterations <= most and amg.complexity < 1.6
    np.testing.assert_allclose(solver.solve(b).x, x[A.layout.slices], rtol=0, atol=1e-4 * abs(x).max())


@pytest.mark.parametrize("model", MODELS)
def test_the_cycle_is_symmetric_and_definite_and_the_same_on_threads(model, always_threaded, monkeypatch):
    monkeypatch.setattr("overlapsolvers.amg.coarsening.LEAST_SHARE", 40)
    monkeypatch.setattr("overlapsolvers.amg.hierarchy.COARSEST", 30)
    given, cycles = system(meshes.beam, 5), []
    vectors = np.random.default_rng(0).normal(size=(4, len(given.b)))
    for options in {"threads": 1}, {"threads": 3, "overlap": model}:
        with ovs.Runtime(**options) as runtime:
            A, amg, _ = distributed(given, runtime)
            cycles.append([everywhere(A.layout, amg.cycle(vector[A.layout.slices])) for vector in vectors])
    np.testing.assert_array_equal(*cycles)
    gram = vectors @ np.transpose(cycles[0])
    np.testing.assert_allclose(gram, gram.T, atol=1e-8 * gram.max())
    assert len(amg.shapes) > 2 and np.linalg.eigvalsh(gram).min() > 0


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 3, 6), (2, 9, 11)])
def test_products_and_transposes_equal_numpys(comm, shape):
    rng, engine = np.random.default_rng(shape), context_of(ovs.Layout(1).runtime).engine

    def random_edges(count):
        return np.array([0, *sorted(rng.integers(0, count + 1, comm.size - 1)), count])

    def random_matrix(row_edges, edges, height, width):
        present = rng.random((row_edges[-1], edges[-1])) < 0.2
        blocks = rng.normal(size=(*present.shape, height, width)) * present[:, :, None, None]
        own = slice(*row_edges[comm.rank : comm.rank + 2])
        nodes = Nodes(engine, edges, columns := present[own].nonzero()[1])
        pattern = Pattern(starts_of(present[own].sum(axis=1)), joined(nodes.to_local(columns)))
        return BlockMatrix(row_edges, nodes, pattern, joined(blocks[own][present[own]])), blocks

    def assert_equal(matrix, blocks):
        found = np.zeros((matrix.rows, *blocks.shape[1:]))
        rows = np.repeat(np.arange(matrix.rows), np.diff(matrix.pattern.starts))
        np.add.at(found, (rows, matrix.nodes.to_global(matrix.pattern.columns)), matrix.values)
        np.testing.assert_allclose(found, blocks[slice(*matrix.row_edges[comm.rank : comm.rank + 2])], atol=1e-13)

    edges = [random_edges(count) for count in (13, 17, 11)]
    (A, a), (B, b), (C, c) = (random_matrix(*edges[n : n + 2], *shape[n : n + 2]) for n in (0, 1, 1))
    assert_equal(A.times(B), np.einsum("ijpq,jkqr->ikpr", a, b))
    assert_equal(A.transposed(), a.transpose(1, 0, 3, 2))
    assert_equal(B.plus(C), b + c)


@pytest.mark.parametrize("seed", range(3))
def test_any_operator_on_any_layout(seed):
    rng = np.random.default_rng(seed)
    layout = random_layout(rng, (11, 9, 13), ovs.Layout(1).runtime, True)
    A = stencil = ovs.Stencil(layout, 6.01, -1.0, -1.0, dtype=[float, np.float32, float][seed])
    if seed == 2:
        A = ovs.SparseMatrix(layout, stencil.tocsr(), variant="reordered", ordering="cuthill-mckee")
    b = rng.normal(size=layout.shape)[layout.slices]
    result, x = ovs.CG(A, "amg").solve(b, rtol=1e-5), direct(stencil, b)
    np.testing.assert_allclose(result.x, x, atol=2e-3)
    assert result.iterations < 12


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_tiny_and_diagonal_matrices(rows):
    layout = ovs.Layout(rows)
    for whole in line(rows), scipy.sparse.diags_array(np.arange(1.0, rows + 1)):
        x = ovs.AMG(ovs.SparseMatrix(layout, own_rows(layout, whole))).solve(np.ones(layout.local_shape)).x
        np.testing.assert_allclose(x, np.linalg.solve(whole.toarray(), np.ones(rows))[layout.slices])


def test_an_update_keeps_the_aggregates_until_they_no_longer_suit(monkeypatch):
    from overlapsolvers.amg import hierarchy

    smooth, jumps = system(meshes.poisson, 14), system(meshes.inclusions, 14)
    A, amg, b = distributed(smooth)
    solver, calls, coarsen = ovs.CG(A, amg), [], hierarchy.coarsen
    monkeypatch.setattr(hierarchy, "coarsen", lambda *args: calls.append(1) or coarsen(*args))
    amg.cycle(b)
    far = scipy.sparse.csr_array(([1.0, -1.0], ([0, 0], [0, len(smooth.b) - 1])))
    changes = [
        1e9 * smooth.A,
        1e-20 * smooth.A,
        smooth.A + 1e-3 * line(len(smooth.b)),
        smooth.A + 1e-3 * far.T @ far,
        jumps.A,
    ]
    for whole in changes:
        A.update(own_rows(A.layout, whole))
        result, x = solver.solve(b, rtol=1e-8), exact(meshes.System(whole, smooth.b))
        np.testing.assert_allclose(result.x, x[A.layout.slices], atol=1e-6 * abs(x).max())
        assert result.iterations <= 22 and bool(calls) == (whole is jumps.A)
        assert np.isfinite(amg.cycle(b)).all()


def test_minres_takes_a_negative_operator():
    given = system(meshes.poisson, 14)
    A, _, b = distributed(given._replace(A=-given.A))
    result = ovs.MINRES(A, "amg").solve(b, rtol=1e-8)
    np.testing.assert_allclose(result.x, -exact(given)[A.layout.slices], atol=1e-7)
    assert result.iterations < 20


def test_small_levels_gather_onto_fewer_ranks(comm):
    amg = distributed(system(meshes.anisotropy, 50))[1]
    levels = [[int(word.replace(",", "")) for word in text.split()] for text in str(amg).splitlines()[1:-1]]
    assert levels[0] == [0, 2500, 148**2, comm.size] and all(ranks == 1 for *_, ranks in levels[1:])


@pytest.mark.mpi(min_size=2)
def test_a_rank_with_few_rows_holds_little(comm):
    rows = 100_000
    layout = ovs.Layout(rows, blocks=[rows - 20 * (comm.size - 1)] + [20] * (comm.size - 1))
    A = ovs.SparseMatrix(layout, line(rows)[layout.slices[0]])
    ovs.AMG(A)  # which loads the kernels
    tracemalloc.start()
    ovs.AMG(A)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak < 8 * rows) == (comm.rank > 0)


@needs_data
@pytest.mark.parametrize("name", ["1138_bus", "gr_30_30", "nos4", "orsirr_1"])
def test_public_matrices(name):
    whole = scipy.sparse.csr_array(scipy.io.mmread(DATA / f"matrices/{name}.mtx"), dtype=float)
    given = meshes.System(whole, np.ones(whole.shape[0]))
    A, amg, b = distributed(given)
    np.testing.assert_allclose(amg.solve(b).x, exact(given)[A.layout.slices], atol=1e-4 * abs(exact(given)).max())
    assert amg.solve(b, rtol=1e-6).iterations < 40


def test_bad_input_raises_on_every_rank(comm):
    layout = ovs.Layout(24)
    A, count = ovs.SparseMatrix(layout, own_rows(layout, line(24))), layout.local_shape[0]
    last = comm.rank == comm.size - 1
    for options, message in [
        ({"block_size": 5}, "divide A's 24 rows"),
        ({"block_size": 0}, "block_size must be"),
        ({"near_null": np.ones((count, 2))}, "pass its transpose"),
        ({"near_null": np.ones((1, count + last))}, "near_null has shape"),
        ({"near_null": np.full((1, count), np.nan if last else 1)}, "NaN"),
        ({"near_null": np.zeros(count)}, "near_null holds only zeros"),
        *[({"near_null": np.ones((1 + last, count))}, "near_null")] * (comm.size > 1),
    ]:
        with pytest.raises(ValueError, match=message):
            ovs.AMG(A, **options)
    with pytest.raises(TypeError, match="not a function"):
        ovs.CG(lambda x, out: x, "amg", layout=layout)
    saddle = line(24).tolil()
    saddle[23, 23] = 0
    with pytest.raises(ValueError, match=r"zero on its diagonal at index 23.*saddle point"):
        ovs.GMRES(ovs.SparseMatrix(layout, own_rows(layout, saddle)), "amg")
