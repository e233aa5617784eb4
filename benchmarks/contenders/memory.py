"""How much memory a job has used."""

import resource
import sys

from mpi4py import MPI


def peak_bytes() -> int:
    """The sum over the ranks of their largest resident sizes so far."""
    unit = 1 if sys.platform == "darwin" else 1024
    return MPI.COMM_WORLD.allreduce(unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
