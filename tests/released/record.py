"""Store the runs of a release, on one rank, with that release first on the path::

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/record.py VERSION

For each of its cases in ``flows.py``, the release's folder gets the run's output, and what the flow showed a few steps
later. ``next_steps.json`` has the sizes of those steps. Later code never writes these files again.
"""

import json
import sys
from pathlib import Path

import flows
import numpy as np


def main(version):
    folder = Path(__file__).parent / version
    folder.mkdir()
    next_steps = {}
    for case, (cls, options) in flows.CASES.items():
        release, name = case.split("/")
        if release != version:
            continue
        flow = cls(**options)
        flow.perturb(seed=1)
        snapshot_every = 4 if case in flows.WITH_SNAPSHOT else None
        flow.run(steps=4, output=folder / name, snapshot_every=snapshot_every, **flows.WITH_SERIES.get(case, {}))
        (folder / name / ".lock").unlink(missing_ok=True)
        next_steps[name] = [flow.step() for _ in range(flows.NEXT_STEPS)]
        np.savez_compressed(folder / f"{name}.npz", **flows.observed(flow))
    (folder / "next_steps.json").write_text(json.dumps(next_steps, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
