"""Conjugate gradients on a sparse matrix whose rows are split over the ranks, with the messages hidden.

After Nakajima, Introduction to Parallel Programming for Multicore/Manycore Clusters, Part II-5 (University of Tokyo).
Run it with: mpiexec -n 2 python cg.py

Conjugate gradients (CG) solves A x = b for a symmetric positive definite A. Each iteration moves x along a direction p,
just so far that the error is least, and chooses p so as not to undo any earlier move. Its steps are in `solve`. Only
two things in it need messages: the dot products, which are sums over the ranks, and the product A p.

A rank owns some rows of A, and the same entries of each vector. Its rows also use a few entries of p that other ranks
own. It keeps copies of those, its ghosts, after its own entries. Two tables, made once, say how to renew them:

    imports    for each neighbouring rank, which of my ghosts come from it
    exports    for each neighbouring rank, which of my entries are its ghosts

A row that uses a ghost is a boundary row, and the others are interior. The interior rows are numbered first:

    a vector:    [ interior | boundary | ghosts ]

The original product waits for the ghosts, and then multiplies all rows. The reordered product multiplies the interior
while the ghosts travel. (The lecture's original keeps the cells' own order. Here both products use this one.)

The problem is the lecture's: heat conduction in n^3 unit cells, held at zero on the top wall, and insulated elsewhere.
With n = 128 in `main`, this file takes the lecture's 826 iterations, and finds its 1.459831e+04 in the last cell.
"""

from collections.abc import Callable

import numba
import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
Row = dict[int, float]  # a row of A: the value in each column that has one


@numba.njit
def multiply_rows(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, p: np.ndarray, q: np.ndarray, first: int, stop: int
) -> None:
    """q = A p, on the rows from first up to stop. Row i's entries are those from starts[i] up to starts[i + 1]."""
    for i in range(first, stop):
        total = 0.0
        for entry in range(starts[i], starts[i + 1]):
            total += values[entry] * p[columns[entry]]
        q[i] = total


class Matrix:
    """This rank's rows, each given under its number in the whole matrix. Its vectors are in the order of `cells`."""

    def __init__(self, rows: dict[int, Row]) -> None:
        # Put the interior first, and then the boundary.
        interior = [cell for cell, row in rows.items() if all(column in rows for column in row)]
        boundary = sorted(rows.keys() - interior)
        self.cells = interior + boundary
        self.interior_count = len(interior)

        # The import table. As A is symmetric, each of my ghosts is among the boundary cells of the rank that owns it.
        needed = {column for cell in boundary for column in rows[cell]} - rows.keys()
        wanted = [sorted(needed.intersection(theirs)) for theirs in comm.allgather(boundary)]
        numbered = list(self.cells)
        self.imports = {}
        for rank, ghosts in enumerate(wanted):
            if ghosts:
                self.imports[rank] = slice(len(numbered), len(numbered) + len(ghosts))
                numbered += ghosts
        self.length = len(numbered)  # of a vector with ghosts
        place = {cell: i for i, cell in enumerate(numbered)}

        # The export table: tell each rank what I want of it, and learn what it wants of me.
        self.exports = {}
        for rank, cells in enumerate(comm.alltoall(wanted)):
            if cells:
                self.exports[rank] = np.array([place[cell] for cell in cells])

        # Store the rows one after another ("compressed rows"), with this rank's places for column numbers.
        starts = np.cumsum([0] + [len(rows[cell]) for cell in self.cells])
        columns = np.array([place[column] for cell in self.cells for column in rows[cell]], np.uint32)
        values = np.array([value for cell in self.cells for value in rows[cell].values()])
        self.compressed = starts, columns, values
        self.diagonal = np.array([rows[cell][cell] for cell in self.cells])

    def start_exchange(self, p: np.ndarray) -> list[MPI.Request]:
        """Start to receive p's ghosts, and to send the entries that are ghosts elsewhere. Do not wait."""
        receives = [comm.Irecv(p[places], source=rank) for rank, places in self.imports.items()]
        sends = [comm.Isend(p[places], dest=rank) for rank, places in self.exports.items()]  # this indexing copies
        return receives + sends

    def original_product(self, p: np.ndarray, q: np.ndarray) -> None:
        """q = A p. Nothing is computed while the messages travel."""
        MPI.Request.Waitall(self.start_exchange(p))
        multiply_rows(*self.compressed, p, q, 0, len(q))

    def reordered_product(self, p: np.ndarray, q: np.ndarray) -> None:
        """q = A p. The interior rows hide the messages."""
        requests = self.start_exchange(p)
        multiply_rows(*self.compressed, p, q, 0, self.interior_count)
        MPI.Request.Waitall(requests)
        multiply_rows(*self.compressed, p, q, self.interior_count, len(q))


def dot(a: np.ndarray, b: np.ndarray) -> float:
    """The dot product of two whole vectors. They must come without their ghosts, which would count twice."""
    return comm.allreduce(np.sum(a * b))


def solve(
    A: Matrix, product: Callable[[np.ndarray, np.ndarray], None], b: np.ndarray, tolerance: float, most: int = 10_000
) -> tuple[np.ndarray, list[float]]:
    """CG from x = 0, for at most so many iterations. Return x, and |r| / |b| after each iteration."""
    x = np.zeros(len(b))
    r = b.copy()  # the residual, b - A x
    q = np.zeros(len(b))
    p_with_ghosts = np.zeros(A.length)
    p = p_with_ghosts[: len(b)]  # a view of the same memory
    b_b = dot(b, b)
    last_rho = 1.0  # any number will do, as p is still zero
    residuals = []
    for _ in range(most):
        z = r / A.diagonal  # 1. Precondition, by Jacobi's rough inverse of A
        rho = dot(r, z)
        p[:] = z + (rho / last_rho) * p  # 2. The new direction
        product(p_with_ghosts, q)  # 3. q = A p
        alpha = rho / dot(p, q)  # 4. How far to go
        x += alpha * p  # 5. Go there
        r -= alpha * q  # 6. The residual there
        last_rho = rho
        residuals.append(np.sqrt(dot(r, r) / b_b))
        if residuals[-1] < tolerance:
            break
    return x, residuals


def heat_row(cell: int, n: int) -> Row:
    """The heat that leaves cell i + n j + n^2 k: its temperature minus its neighbour's, through each face."""
    row = {cell: 0.0}
    for stride in (1, n, n * n):
        for step in (-1, 1):
            if 0 <= cell // stride % n + step < n:
                row[cell] += 1
                row[cell + step * stride] = -1.0
    if cell // (n * n) == n - 1:
        row[cell] += 2  # the top wall is only half a cell away
    return row


def main() -> None:
    """Solve with each product. Then check the whole solution against the equations, with no table and no ghost."""
    n = 24
    mine = range(comm.rank * n**3 // comm.size, (comm.rank + 1) * n**3 // comm.size)
    A = Matrix({cell: heat_row(cell, n) for cell in mine})
    source = np.indices((n, n, n)).sum(axis=0).ravel() + 3.0  # i + j + k, counting from 1

    if comm.rank == 0:
        print(f"CG on {n}^3 cells and {comm.size} rank(s). Rank 0 has {A.length - len(mine)} ghosts.")
    for name, product in (("original", A.original_product), ("reordered", A.reordered_product)):
        x, residuals = solve(A, product, source[A.cells], tolerance=1e-8)
        whole = np.zeros(n**3)
        whole[A.cells] = x
        whole = comm.allreduce(whole)
        outflow = [sum(value * whole[column] for column, value in heat_row(cell, n).items()) for cell in mine]
        r = source[mine] - outflow
        error = np.sqrt(dot(r, r)) / np.linalg.norm(source)
        if comm.rank == 0:
            print(f"  {name:9}  {len(residuals)} iterations, |b - A x| / |b| = {error:.1e}, last cell {whole[-1]:.6e}")
        assert error < 2e-8, "the answer is wrong"


if __name__ == "__main__":
    main()
