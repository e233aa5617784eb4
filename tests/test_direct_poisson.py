"""`DirectPoisson`, against SciPy's solution of `Diffusion`'s matrix."""

import itertools

import numpy as np
import pytest
from helpers.reference import MODELS, as_users_hold, everywhere, local, random_layout, whole_matrix

import overlapsolvers as ovs

pytestmark = pytest.mark.mpi

WALLS = {
    "dirichlet": ovs.Dirichlet(lambda *at: np.cos(sum(at))),
    "neumann": ovs.Neumann(lambda *at: np.sin(sum(at))),
    "robin": ovs.Robin(2.0, 0.7, lambda *at: sum(at)),
}
PAIRS = [*itertools.product(WALLS, repeat=2), None]


def by_diffusion(layout, f, **arguments):
    problem = ovs.Diffusion(layout, **arguments)
    b = everywhere(layout, problem.rhs(f, balance=True))
    u = np.linalg.pinv(whole_matrix(problem.operator).toarray(), 1e-12, hermitian=True) @ b.ravel()
    return u.reshape(layout.shape)[layout.slices]


def conditions(pair):
    return pair and tuple(WALLS[name] for name in pair)


@pytest.mark.parametrize("pair", PAIRS, ids=str)
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("stretched", [False, True])
@pytest.mark.long
def test_every_pair_of_walls_on_a_transformed_axis(pair, axis, stretched):
    """s varies along another axis, which must then be the tridiagonal one."""
    rng, shape = np.random.default_rng([PAIRS.index(pair), axis, stretched]), (5, 6, 7)
    pairs = [pair if n == axis else PAIRS[rng.integers(len(PAIRS))] for n in range(3)]
    layout = random_layout(rng, shape, ovs.Layout(1).runtime, [each is None for each in pairs])
    faces = tuple(np.cumsum(0.2 + rng.random(n + 1)) if stretched else np.linspace(1, 3, n + 1) for n in shape)
    other = (axis + rng.integers(1, 3)) % 3
    s = local(layout, rng.random([n if each == other else 1 for each, n in enumerate(shape)]))
    arguments, f = {"faces": faces, "s": s, "bc": list(map(conditions, pairs))}, rng.random(shape)[layout.slices]
    u = ovs.DirectPoisson(layout, **arguments, effort="estimate").solve(f)
    np.testing.assert_allclose(u, by_diffusion(layout, f, **arguments), atol=1e-11)


@pytest.mark.parametrize("seed", range(45))
def test_random_problems(seed, always_threaded):
    rng = np.random.default_rng(seed)
    shape, dtype = rng.choice([1, 2, 3, 6, 9], 3 - seed % 5 // 2).tolist(), "f4" if seed % 4 == 3 else "f8"
    choices = [None, ("neumann", "neumann")] if seed % 3 == 0 else PAIRS  # the first are singular
    pairs = [choices[rng.integers(len(choices))] for _ in shape]
    faces = tuple(np.cumsum(0.2 + rng.random(n + 1)) if rng.random() < 0.4 else None for n in shape)
    arguments = {"faces": faces, "s": 3.0 * (seed % 3 == 1), "bc": list(map(conditions, pairs))}
    with ovs.Runtime(threads=1 + seed % 2, overlap=MODELS[seed % 5]) as runtime:
        periodic = [pair is None for pair in pairs]
        layout = random_layout(rng, shape, runtime, periodic)
        if seed % 2:
            layout = ovs.Layout(shape, procs=[0] * len(shape), periodic=periodic, runtime=runtime)
        poisson = ovs.DirectPoisson(layout, **arguments, dtype=dtype, incompatible="project", effort="estimate")
        f = rng.standard_normal(shape)[layout.slices]
        u, expected = poisson.solve(f), by_diffusion(layout, f, **arguments)
        size = runtime.comm.allreduce(abs(expected).max(initial=0)) + 1
        assert u.dtype == dtype
        np.testing.assert_allclose(u, expected, 0, 1000 * np.finfo(dtype).eps * size)


def test_a_singular_problem_must_balance():
    layout, faces = ovs.Layout((6, 5)), (np.linspace(0, 1, 7) ** 2, np.linspace(0, 1, 6) ** 1.5)
    poisson = ovs.DirectPoisson(layout, faces=faces, bc=ovs.Neumann(1.0), effort="estimate")
    with pytest.raises(ValueError, match=r"DirectPoisson.*outside its range"):
        poisson.solve(0.0)
    np.testing.assert_allclose(poisson.solve(-4.0), by_diffusion(layout, 0.0, faces=faces, bc=ovs.Neumann(1.0)), 1e-9)


def test_strong_stretching_costs_no_digits():
    """The cells differ by 1e4, and so the eigenvalues by 1e12."""
    layout, faces = ovs.Layout((64, 64)), (np.tanh(5.5 * np.linspace(-1, 1, 65)),) * 2
    problem = ovs.Diffusion(layout, faces=faces)
    y, x = problem.centers()
    exact = np.cos(y) * np.exp(x)
    volumes = problem.rhs(1.0)
    u = ovs.DirectPoisson(layout, faces=faces, effort="estimate").solve((problem.operator @ exact) / volumes)
    np.testing.assert_allclose(u, exact, atol=1e-8)


def test_the_tridiagonal_axis_is_never_transposed():
    layout = ovs.Layout((16, 32, 32))
    poisson, totals = ovs.DirectPoisson(layout, effort="estimate"), layout.runtime.totals
    before = totals["bytes"]
    poisson.solve(1.0)
    assert layout.runtime.totals["bytes"] - before <= 6 * 32 * 32 * 8


def test_updates():
    layout = ovs.Layout((6, 5, 4))
    f, arguments = np.cos(sum(layout.indices())), {"s": 0.0, "bc": None}
    poisson = ovs.DirectPoisson(layout, effort="estimate")
    for change in (
        {"s": 2.0},
        {"bc": ovs.Dirichlet(3.0)},
        {"bc": {"z+": WALLS["robin"]}},
        {"bc": {"x-": WALLS["neumann"], "y": WALLS["robin"]}},
        {"s": 1.0 + layout.indices()[2]},
    ):
        poisson.update(**change)
        arguments |= change
        np.testing.assert_allclose(poisson.solve(f), by_diffusion(layout, f, **arguments), atol=1e-12)


def test_a_failed_update_changes_nothing():
    layout = ovs.Layout((8, 6))
    poisson = ovs.DirectPoisson(layout, bc={"x": ovs.Neumann()}, effort="estimate")
    before = poisson.solve(1.0)
    for s, words in ((-128.0, "resonates"), (sum(layout.indices()), "only one axis")):
        with pytest.raises(ValueError, match=f"DirectPoisson.*{words}"):
            poisson.update(s=s, bc={"x": ovs.Neumann(5.0)})
        assert np.array_equal(poisson.solve(1.0), before)


def test_arrays_as_users_hold_them():
    layout = ovs.Layout((6, 5, 4), procs=(0, 0, 0))
    f = np.cos(sum(layout.indices()))
    for bc in (None, ovs.Dirichlet(1.0)):
        poisson = ovs.DirectPoisson(layout, bc=bc, effort="estimate")
        expected = poisson.solve(f)
        assert all(
            np.array_equal(poisson.solve(held), expected) and np.array_equal(held, f) for held in as_users_hold(f)
        )
        for held in (f.copy(), np.asfortranarray(f)):
            assert poisson.solve(held, out=held) is held and np.array_equal(held, expected)


def test_what_cannot_work_is_an_error_on_every_rank(comm):
    layout, last = ovs.Layout((8, 3, 2), periodic=(False, True, False)), comm.rank == comm.size - 1
    for options, kind, words in [
        ({"bc": {"x-": ovs.Robin(lambda z, y, x: 1 + z, 1.0)}}, ValueError, "must not vary along their wall"),
        ({"bc": {"y": ovs.Neumann()} if last else None}, ValueError, "that axis is periodic"),
        ({"bc": {"solid": ovs.Neumann()}}, ValueError, "no wall 'solid'"),
        ({"bc": ovs.Robin(0, 0)}, ValueError, "says nothing"),
        ({"s": 1j}, TypeError, "operators are real"),
        ({"faces": (None, None, [0, 2, 1]) if last else None}, ValueError, "increase"),
    ]:
        with pytest.raises(kind, match=words):
            ovs.DirectPoisson(layout, **options)
    with pytest.raises(ValueError, match="at most 4096 cells"):
        ovs.DirectPoisson(ovs.Layout((5000, 5000)), bc=ovs.Robin(1, 1))
    poisson = ovs.DirectPoisson(layout, effort="estimate")
    with pytest.raises(ValueError, match="f holds a NaN"):
        poisson.solve(np.nan if last else 1.0)
    assert (poisson.solve(1.0) > 0).all()
