"""Many tridiagonal systems whose rows are split over the ranks: with an all-to-all, and without.

After Yamamoto, Takizawa, Kato and Isobe's report on a channel-flow DNS for SX-Aurora TSUBASA (Tohoku University).
Run it with: mpiexec -n 2 python tdma.py

We have many independent systems to solve, each for a column of unknowns p. Row k of a system is

    A[k] p[k] = B[k] p[k+1] + C[k] p[k-1] + D[k],    where A[k] = B[k] + C[k] + lam

This is the equation for the pressure in a flow between two walls, after a Fourier transform in x and y. Row k is the
k-th cell up from the bottom wall. Each system is one pair of wavenumbers, and has its own lam = kx^2 + ky^2 and its own
D, which we take to be real. All share B and C. Nothing crosses a wall, so the first C and the last B are zero.

The Thomas algorithm, or TDMA, is Gaussian elimination for such a system. Suppose that the rows before k have been
brought to the form p[k-1] = P[k-1] p[k] + Q[k-1]. Putting that into row k brings it to the same form:

    forward,  from the first row up:     P[k] = B[k] / (A[k] - C[k] P[k-1])
                                         Q[k] = (D[k] + C[k] Q[k-1]) / (A[k] - C[k] P[k-1])
    backward, from the last row down:    p[k] = P[k] p[k+1] + Q[k]

Each row needs the one before it, but each rank has only a slab of rows. There are two ways out:

a2a     Move the data, with an all-to-all, so that each rank has all the rows of some systems. Solve, and move it back.
shift   Leave the data, and hand only each slab's last P and Q up, and its first p down. A rank would then wait for all
        those below it, so cut the systems into batches, and let the ranks work on different ones at once.
        Time runs to the right; f is forward and b backward, on batches 1 to 4:

            rank 2          f1 f2 f3 f4 b1 b2 b3 b4
            rank 1       f1 f2 f3 f4       b1 b2 b3 b4
            rank 0    f1 f2 f3 f4             b1 b2 b3 b4

For each system, a rank sends at most three numbers by shift, and up to two for each of its rows by a2a.
"""

import numba
import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD


@numba.njit
def forward(
    B: np.ndarray, C: np.ndarray, lam: np.ndarray, D: np.ndarray, P_below: np.ndarray, Q_below: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """P and Q on some rows, given those of the row below them. D, P and Q are indexed [row, system]."""
    rows, systems = D.shape
    P = np.empty((rows, systems))
    Q = np.empty((rows, systems))
    for k in range(rows):
        for s in range(systems):  # the systems are independent, so this loop can use vector instructions
            A = B[k] + C[k] + lam[s]
            pivot = A - C[k] * P_below[s]
            P[k, s] = B[k] / pivot
            Q[k, s] = (D[k, s] + C[k] * Q_below[s]) / pivot
        P_below = P[k]
        Q_below = Q[k]
    return P, Q


@numba.njit
def backward(P: np.ndarray, Q: np.ndarray, p_above: np.ndarray) -> np.ndarray:
    """p on some rows, given that of the row above them."""
    rows, systems = P.shape
    p = np.empty((rows, systems))
    for k in range(rows - 1, -1, -1):
        for s in range(systems):
            p[k, s] = P[k, s] * p_above[s] + Q[k, s]
        p_above = p[k]
    return p


def my_share(count: int) -> slice:
    """This rank's part of so many rows or systems, which must divide evenly among the ranks."""
    each = count // comm.size
    return slice(comm.rank * each, (comm.rank + 1) * each)


def a2a(B: np.ndarray, C: np.ndarray, lam: np.ndarray, D: np.ndarray) -> np.ndarray:
    """Solve on whole systems. Every rank has all of B, C and lam, and its own rows of D. Return its rows of p."""
    # 1. Cut the slab by systems, and send piece r to rank r. The pieces that arrive stack up to whole systems.
    pieces = np.array(np.hsplit(D, comm.size), order="C")
    arrived = np.empty(pieces.shape)
    comm.Alltoall(pieces, arrived)
    whole_D = arrived.reshape(len(B), -1)

    # 2. The Thomas algorithm, from wall to wall. No rank needs another.
    zeros = np.zeros(whole_D.shape[1])
    P, Q = forward(B, C, lam[my_share(len(lam))], whole_D, zeros, zeros)
    whole_p = backward(P, Q, zeros)

    # 3. Send each rank its rows, and put the pieces that arrive side by side.
    comm.Alltoall(whole_p, arrived)
    return np.hstack(list(arrived))


def shift(B: np.ndarray, C: np.ndarray, lam: np.ndarray, D: np.ndarray, batch_size: int) -> np.ndarray:
    """Solve on the slabs, in a pipeline. The arguments and the result are those of a2a."""
    # At a wall there is no neighbour. A message from PROC_NULL does nothing, so its buffer stays zero.
    below = comm.rank - 1 if comm.rank > 0 else MPI.PROC_NULL
    above = comm.rank + 1 if comm.rank < comm.size - 1 else MPI.PROC_NULL
    rows = my_share(len(B))
    batches = [slice(start, start + batch_size) for start in range(0, len(lam), batch_size)]

    # 1. Forward: wait for the rank below, eliminate, and let the rank above begin.
    eliminated = []
    for batch in batches:
        received = np.zeros((2, len(lam[batch])))
        comm.Recv(received, source=below)
        P, Q = forward(B[rows], C[rows], lam[batch], D[:, batch], received[0], received[1])
        comm.Send(np.array([P[-1], Q[-1]]), dest=above)
        eliminated.append((batch, P, Q))

    # 2. Backward: the same, from the top rank down.
    p = np.empty(D.shape)
    for batch, P, Q in eliminated:
        p_above = np.zeros(len(lam[batch]))
        comm.Recv(p_above, source=above)
        p[:, batch] = backward(P, Q, p_above)
        comm.Send(p[0, batch], dest=below)
    return p


def main() -> None:
    """Choose p, work out the D that belongs to it, and see whether each method finds p again."""
    rows, systems = 120, 600
    if rows % comm.size or systems % comm.size:
        raise SystemExit(f"the number of ranks must divide {rows} and {systems}")
    random = np.random.default_rng(0)  # the same on every rank
    B, C = random.uniform(100, 200, (2, rows))
    B[-1] = C[0] = 0
    lam = np.linspace(1, 400, systems)  # not 0: that system fixes p only up to a constant, and its last pivot is zero

    exact = random.standard_normal((rows, systems))
    A = (B + C)[:, None] + lam
    # np.roll wraps round at the walls, but there B or C is zero.
    D = A * exact - B[:, None] * np.roll(exact, -1, axis=0) - C[:, None] * np.roll(exact, 1, axis=0)

    mine = my_share(rows)
    solutions = {"a2a": a2a(B, C, lam, D[mine]), "shift": shift(B, C, lam, D[mine], batch_size=50)}
    if comm.rank == 0:
        print(f"{systems} tridiagonal systems of {rows} rows, on {comm.size} rank(s):")
    for method, p in solutions.items():
        error = np.sqrt(comm.allreduce(np.sum((p - exact[mine]) ** 2)) / exact.size)
        if comm.rank == 0:
            print(f"  {method:5}  rms error {error:.1e} from the exact solution")
        assert error < 1e-10, "the answer is wrong"


if __name__ == "__main__":
    main()
