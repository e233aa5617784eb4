import numpy as np
import pytest
from helpers.reference import as_users_hold, local, product, random_layout, random_stencil

import overlapsolvers as ovs
from overlapsolvers.stencil import checkerboard_kernels

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("seed", range(45))
def test_product_and_update_equal_numpys(seed, always_threaded):
    rng = np.random.default_rng(seed)
    ndim, dtype = 1 + seed % 3, ("f8", "f4")[seed % 2]
    shape, periodic = [*rng.integers(1, 8, ndim - 1), rng.integers(1, 40)], (rng.random(ndim) < 0.4).tolist()
    x = rng.random(shape)
    with ovs.Runtime(threads=2) as runtime:
        layout = random_layout(rng, shape, runtime, periodic)
        coefficients = list(random_stencil(rng, shape))
        A = ovs.Stencil(layout, *local(layout, coefficients), dtype=dtype)
        for n, name in enumerate(["center", "lower", "upper", None]):
            y = A @ x[layout.slices]
            assert y.dtype == dtype
            assert np.allclose(y, product(*coefficients, x, periodic)[layout.slices], 0, 50 * np.finfo(dtype).eps)
            if name:
                coefficients[n] = random_stencil(rng, shape)[n]
                A.update(**{name: local(layout, coefficients[n])})


def test_storage_is_compact_and_reused():
    layout = ovs.Layout((64, 32, 32))
    points = np.prod(layout.local_shape)
    assert ovs.Stencil(layout, 6, -1, -1)._operator.coefficients.pool.size < 100
    assert ovs.Diffusion(layout).operator._operator.coefficients.pool.size < 16 * 32  # nine kinds of row, and padding
    k = np.random.default_rng(0).uniform(1, 2, layout.local_shape)
    problem = ovs.Diffusion(layout, k=k)
    pool = problem.operator._operator.coefficients.pool
    assert pool.size < 4.7 * points
    problem.update(k=k[::-1])
    assert problem.operator._operator.coefficients.pool is pool


def test_inputs_are_copied_and_results_are_new():
    layout = ovs.Layout((8, 3))
    x = np.arange(24.0).reshape(8, 3)[layout.slices]
    center = 5 + x
    A = ovs.Stencil(layout, center, -1, (-1, -2))
    first = A @ x
    expected = first.copy()
    center[...] = 0
    A @ (2 * x)
    assert np.array_equal(first, expected)
    assert all(np.array_equal(A @ held, expected) for held in [*as_users_hold(x), x.astype(int)])


def test_single_precision_must_be_asked_for():
    layout = ovs.Layout(4)
    single = np.ones(layout.local_shape, "f4")
    assert ovs.Stencil(layout, single, single, single).dtype == "f8"
    assert ovs.Diffusion(layout, k=single, s=single).rhs(single).dtype == "f8"
    assert ovs.Stencil(layout, 2, -1, -1, dtype=np.float32).dtype == "f4"


def test_bad_coefficients_leave_the_operator_as_it_was(comm):
    layout = ovs.Layout((3 * comm.size, 3, 3))
    A, x = ovs.Stencil(layout, 6, -1, -1), np.ones(layout.local_shape)
    before = A @ x
    for options, kind, message in [
        ({"center": np.ones(3)}, ValueError, "center has shape"),
        ({"lower": (1, 1)}, ValueError, "each of the 3 axes"),
        ({"lower": np.ones((3, 3, 3))}, ValueError, "not one array"),
        ({"upper": (1, np.nan, 1)}, ValueError, r"upper\[1\] holds a NaN"),
        ({"center": 1j}, TypeError, "complex"),
        ({"center": "6"}, TypeError, "numbers"),
    ]:
        with pytest.raises(kind, match=f"rank {comm.size - 1}: .*{message}"):
            A.update(**(options if comm.rank == comm.size - 1 else {"center": 1}))
    with pytest.raises(TypeError, match="dtype"):
        ovs.Stencil(layout, 6, -1, -1, dtype=int)
    assert np.array_equal(A @ x, before)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_of_any_length_go_into_a_checkerboard_and_back(dtype):
    rng = np.random.default_rng(0)
    for nx in range(1, 36):
        block = rng.random((1, 2, nx)).astype(dtype)
        field, back = np.zeros((1, 2, 4, 32), dtype), np.zeros(2 * nx + 16, dtype)
        expected = field.copy()
        for j, i in np.ndindex(2, nx):
            expected[0, (j + i) % 2, j + 1, i // 2 + 1] = block[0, j, i]
        boxes = np.array([[0, 1, 0, 2, 0, nx // 3], [0, 1, 0, 2, nx // 3, nx]])
        squares = checkerboard_kernels.copy_in(block, field, 0, boxes)
        checkerboard_kernels.copy_out(back[: 2 * nx].reshape(block.shape), field, 0, boxes)
        assert squares == pytest.approx(np.sum(block.astype(float) ** 2), rel=1e-14)
        assert np.array_equal(field, expected) and np.array_equal(back, np.r_[block.ravel(), np.zeros(16)])
