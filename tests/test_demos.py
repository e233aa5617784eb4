import json
import re
from pathlib import Path

import pytest

DEMOS = Path(__file__).parent.parent / "drivers/demos"
SHOWS = {
    "progress": r"while a thread waits +\d",
    "heat": r"(?s)(sum of squares [\d.]+)(.*\1){4}",
    "shallow_water": r"(?s)crest is at r = 0\.3[0-6].*changed by (0e\+00|\de-1[4-9])",
    "red_black": r"omega = 1\.8\d+ takes 1[23]\d\.",
    "pipeline": r"16 batch.*error \de-1\d",
    "six_steps": r"differs from numpy.fft.fft by \de-1\d",
    "convolution": r"(?s)natural +123456 +0.05.*transposed +123456 +0.05",
    "cache_conflicts": r"1024 +\d",
    "drop_in": r"2 +50 to 199 +\d +7.0e-05",
}


@pytest.mark.parametrize("name", sorted(path.stem for path in DEMOS.glob("[a-z]*.py")))
def test_a_demo_runs_as_it_says(launch, tmp_path, name):
    opening = (DEMOS / f"{name}.py").read_text().split('"""')[1]
    ranks, arguments = re.search(r"(?:mpiexec -n (\d) )?python (-m .*?)  ", opening).groups()
    done = launch(*arguments.split(), ranks=ranks)
    assert done.returncode == 0 and re.search(SHOWS[name], done.stdout), done.stdout + done.stderr
    assert all((tmp_path / picture).exists() for picture in re.findall(r"writes (\w+\.png)", opening))


def test_the_notebook(launch):
    cells = json.loads((DEMOS / "overlap.ipynb").read_text())["cells"]
    done = launch(
        "-c", "\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "code"), env={"MPLBACKEND": "agg"}
    )
    assert done.returncode == 0, done.stderr
    sor, multigrid = map(int, re.search(r"takes (\d+) .* multigrid (\d+)", done.stdout).groups())
    assert multigrid < 15 < 300 < sor
