"""``python -m benchmarks.once MODULE FUNCTION ARGUMENTS``: call a function on every rank, and print its answer."""

import importlib
import json
import sys

from mpi4py import MPI

if __name__ == "__main__":
    module, function, arguments = sys.argv[1:]
    answer = getattr(importlib.import_module(module), function)(*json.loads(arguments))
    if MPI.COMM_WORLD.rank == 0:
        print("=" + json.dumps(answer))
