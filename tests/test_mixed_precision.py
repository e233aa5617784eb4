"""GMRES's cycles in single precision, against SciPy's GMRES in double."""

import numpy as np
import pytest
import scipy.sparse.linalg
from helpers.reference import everywhere, recirculating_wind, whole_matrix

import overlapsolvers as ovs
from overlapsolvers.krylov import mixed

pytestmark = pytest.mark.mpi


@pytest.fixture
def rounded_cycles(monkeypatch):
    """A list that grows with each cycle in single precision."""
    cycles, columns = [], mixed._RoundedArnoldi.columns
    monkeypatch.setattr(mixed._RoundedArnoldi, "columns", lambda *args: cycles.append(1) or columns(*args))
    return cycles


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(mixed, "LEAST_UNKNOWNS", 0)


def assert_as_scipy(solver, whole, b, rtol=1e-8):
    """SciPy preconditions on the left, so it is given Jacobi's A M."""
    theirs, layout = [], solver.layout
    options = {"rtol": rtol, "restart": solver.restart, "callback": theirs.append, "callback_type": "pr_norm"}
    scipy.sparse.linalg.gmres(whole.multiply(1 / whole.diagonal()).tocsr(), b.ravel(), **options)
    result = solver.solve(b[layout.slices], rtol=rtol)
    assert result.iterations == len(theirs)
    assert np.linalg.norm(b.ravel() - whole @ everywhere(layout, result.x).ravel()) <= rtol * np.linalg.norm(b)
    return result


@pytest.mark.parametrize("form", ["stencil", "auto", "reordered"])
def test_rounded_cycles_take_scipys_iterations(form, rounded_cycles, at_any_size):
    layout, b = ovs.Layout((13, 14)), np.random.default_rng(0).random((13, 14))
    A = stencil = recirculating_wind(layout, 0.1)
    if form != "stencil":
        A = ovs.SparseMatrix(layout, stencil.tocsr(), variant=form)
    solver = ovs.GMRES(A, restart=12)
    first = assert_as_scipy(solver, whole_matrix(stencil), b)
    assert rounded_cycles
    np.testing.assert_array_equal(solver.solve(b[layout.slices], rtol=1e-8).x, first.x)

    other = ovs.Stencil(layout, 4.0, -1.2, -0.8)
    A.update(*((4.0, -1.2, -0.8) if form == "stencil" else [other.tocsr()]))
    rounded_cycles.clear()
    assert_as_scipy(solver, whole_matrix(other), b)
    assert rounded_cycles


@pytest.mark.long
def test_only_a_large_system_with_a_tolerance_is_rounded(rounded_cycles):
    for side, options, is_rounded in (40, {}, False), (320, {"rtol": 0, "maxiter": 40}, False), (320, {}, True):
        A = ovs.Stencil(ovs.Layout((side, side)), 4.1, -1.1, -0.9)
        x = np.cos(sum(A.layout.indices()) / 7)
        result = ovs.GMRES(A).solve(A @ x, **options)
        assert result.iterations > 30 and bool(rounded_cycles) == is_rounded
    np.testing.assert_allclose(result.x, x, atol=1e-6)


@pytest.mark.parametrize(("size_of_A", "size_of_b"), [(1e60, 1.0), (1e-60, 1.0), (1e-38, 1.0), (1.0, 1e-60)])
def test_numbers_beyond_the_range_of_single_precision(size_of_A, size_of_b, at_any_size):
    A = ovs.Stencil(ovs.Layout((13, 14)), 4 * size_of_A, -1.2 * size_of_A, -0.8 * size_of_A)
    assert_as_scipy(ovs.GMRES(A, restart=12), whole_matrix(A), size_of_b * np.random.default_rng(0).random((13, 14)))


def test_rounding_wakes_no_slow_mode_that_b_lacks(rounded_cycles, at_any_size):
    """b is made of the Laplacian's eigenvectors, without the smoothest."""
    A = ovs.Stencil(ovs.Layout((30, 30)), 4.0, -1.0, -1.0)
    waves = np.sin(np.outer(np.arange(4, 31), np.arange(1, 31)) * np.pi / 31)
    b = waves.T @ np.random.default_rng(0).normal(size=(27, 27)) @ waves
    assert_as_scipy(ovs.GMRES(A, restart=8), whole_matrix(A), b, rtol=1e-12)
    assert rounded_cycles
