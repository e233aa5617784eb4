"""The tuned solvers give the textbook's answers, and each textbook file runs alone, from anywhere."""

import importlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import overlapsolvers as ovs

FOLDER = Path(ovs.__file__).parent / "textbook"
NAMES = ["ring", "sor", "tdma", "six_step", "cg"]


def textbook(name):
    """Importing one starts MPI, which the tests that launch jobs must not do."""
    return importlib.import_module(f"overlapsolvers.textbook.{name}")


@pytest.fixture
def plain(monkeypatch):
    """A textbook module whose kernels run as plain Python, which checks every index, and spares each rank compiling."""

    def load(name):
        module = textbook(name)
        for key, value in vars(module).items():
            if hasattr(value, "py_func"):
                monkeypatch.setattr(module, key, value.py_func)
        return module

    return load


@pytest.mark.mpi
@pytest.mark.parametrize("model", ["original", "schedule", "manual"])
@pytest.mark.parametrize("shape", [(13, 6, 9), (4, 5, 8)])
def test_sor(plain, model, shape):
    layout = ovs.Layout(shape)
    b = np.random.default_rng(0).standard_normal(shape)[layout.slices]
    slab = plain("sor").Slab(b, layout.slices[0].start, 1.7, threads=3)
    for _ in range(5):
        slab.iterate(model)
    tuned = ovs.SOR(ovs.Stencil(layout, 6.0, -1.0, -1.0), 1.7).solve(b, rtol=0, maxiter=5).x
    np.testing.assert_allclose(tuned, slab.u[1:-1, 1:-1, 1:-1], atol=1e-14)


@pytest.mark.mpi
@pytest.mark.parametrize("method", ["a2a", "shift", "reduced"])
def test_tdma(plain, method):
    tdma, rng, layout = plain("tdma"), np.random.default_rng(0), ovs.Layout((24, 36))
    B, C = rng.uniform(1, 2, (2, 24))
    B[-1] = C[0] = 0
    k2, D, mine = rng.uniform(0.1, 1, 36), rng.standard_normal((24, 36))[layout.slices], layout.slices[0]
    tuned = ovs.Tridiagonal(layout, -C[mine, None], (B + C)[mine, None] + k2, -B[mine, None], method=method).solve(D)
    np.testing.assert_allclose(tuned, tdma.a2a(B, C, k2, D), atol=1e-13)
    np.testing.assert_allclose(tuned, tdma.shift(B, C, k2, D, batch_size=5), atol=1e-13)


@pytest.mark.mpi
@pytest.mark.parametrize(("n1", "n2"), [(12, 60), (84, 36)])
def test_six_step(plain, n1, n2):
    layout = ovs.Layout(n1 * n2)
    x = np.random.default_rng(0).standard_normal(2 * n1 * n2).view(complex)[layout.slices]
    tuned = ovs.FFT(layout, effort="estimate").forward(x)
    np.testing.assert_allclose(tuned, plain("six_step").SixStep(n1, n2).forward(x), atol=1e-12)


@pytest.mark.mpi
@pytest.mark.parametrize("product", ["original_product", "reordered_product"])
def test_cg(plain, product):
    cg, n = plain("cg"), 7
    layout = ovs.Layout(n**3)
    (cells,) = layout.indices()
    rows = {cell: cg.heat_row(cell, n) for cell in cells.tolist()}
    b = np.random.default_rng(0).standard_normal(n**3)
    A = cg.Matrix(rows)
    x, residuals = cg.solve(A, getattr(A, product), b[A.cells], tolerance=0, max_iterations=15)

    dense = np.zeros((len(rows), n**3))
    for line, row in zip(dense, rows.values(), strict=True):
        line[list(row)] = list(row.values())
    tuned = ovs.CG(ovs.SparseMatrix(layout, scipy.sparse.csr_array(dense))).solve(b[cells], rtol=0, maxiter=15)
    np.testing.assert_allclose(tuned.x, x[np.argsort(A.cells)], atol=1e-11)
    np.testing.assert_allclose(tuned.history[1:, 1], residuals, rtol=1e-9)


@pytest.mark.mpi
@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.costly
def test_each_checks_its_own_answer(name, comm, capsys):
    textbook(name).main()
    printed = capsys.readouterr().out
    assert f"{comm.size} rank(s)" in printed and 2 <= printed.count("\n") <= 5 if comm.rank == 0 else not printed
    assert (FOLDER / f"{name}.py").read_text().endswith('if __name__ == "__main__":\n    main()\n')


def test_a_copy_runs_without_the_package(launch, tmp_path):
    """test_architecture.py checks what each file imports, and the lessons run others as jobs."""
    shutil.copy(FOLDER / "ring.py", tmp_path)
    (tmp_path / "overlapsolvers.py").write_text("raise ImportError")
    done = launch("ring.py", ranks=2)
    assert done.returncode == 0 and "2 rank(s)" in done.stdout, done.stderr
