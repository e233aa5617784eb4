"""Write the files in ``0.1.0/``, on one rank, with that release (commit a0a2107) first on the path::

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/record.py FOLDER

They are never written again by later code: a later release gets a folder of its own.
"""

import json
import sys
import tempfile
from pathlib import Path

import flows
import numpy as np
import surface


def main(folder):
    folder.mkdir()
    mpiexec = [str(Path(sys.executable).with_name("mpiexec"))]
    keys = {}
    for job in surface.JOBS:
        with tempfile.TemporaryDirectory() as scratch:
            keys[job] = surface.json_keys(job, mpiexec, Path(scratch))
    flags = {driver: surface.flags(driver) for driver in surface.DRIVERS}
    for name, record in (("json_keys", keys), ("flags", flags), ("library", surface.library())):
        (folder / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n")

    for name, (cls, options) in flows.CASES.items():
        flow = cls(**options)
        flow.perturb(seed=1)
        flow.run(steps=4, output=folder / name, snapshot_every=4 if name == "channel" else None)
        (folder / name / ".lock").unlink()
        flow.run(steps=flows.NEXT_STEPS)
        np.savez_compressed(folder / f"{name}.npz", **flows.observed(flow))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
