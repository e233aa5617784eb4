"""Tools for a lesson's cells: running a program on ranks, quoting a file, and sliders over a picture.

``%load_ext drivers.lessons.notebook`` adds ``%%mpiexec`` to a notebook, and puts a time limit on each of its cells.
"""

from __future__ import annotations

import ast
import base64
import importlib.util
import io
import math
import os
import re
import shlex
import signal
import sys
import tempfile
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError
from IPython.display import Image, Markdown, display

from ..common.launching import CROWDED, OVERSUBSCRIBE, launcher
from . import jobs

if TYPE_CHECKING:
    import ipywidgets
    from matplotlib.figure import Figure

CELL_SECONDS = 120.0
"""The time limit of a cell's own Python, and of a command in `run`. ``%time_limit SECONDS`` changes it."""
MPIEXEC_SECONDS = 30.0
"""That of a ``%%mpiexec`` cell, whose programs are tiny."""
STUCK_SECONDS = 1
MOST_RANKS = 16

# This stands in for a cell's first line, so that the others keep their numbers. Ranks then print each line at once,
# and can import the modules beside the notebook.
_FIRST_LINE = "import sys; sys.stdout.reconfigure(line_buffering=True); sys.path[0] = ''; del sys"


def source_of(module: str, name: str) -> str:
    """The lines of a function, or of a ``Class.method``, as they stand in a module's file."""
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        raise ValueError(f"there is no module {module}")
    text = Path(spec.origin).read_text(encoding="utf-8")
    node: Any = ast.parse(text)
    for part in name.split("."):
        node = next((child for child in node.body if getattr(child, "name", None) == part), None)
        if node is None:
            raise ValueError(f"{module} does not define {name}")
    first = min(line.lineno for line in [node, *node.decorator_list])
    return textwrap.dedent("\n".join(text.splitlines()[first - 1 : node.end_lineno]))


def show_source(module: str, *names: str) -> None:
    """Quote some functions of a module."""
    code = "\n\n\n".join(source_of(module, name) for name in names)
    display(Markdown(f"From `{module.replace('.', '/')}.py`:\n\n```python\n{code}\n```"))


def _execute(words: list[str], variables: dict[str, str], seconds: float) -> jobs.Ending:
    words = [sys.executable if word == "python" else word for word in words]
    if words[0] == "mpiexec":
        words = launcher(os.environ.get("MPIEXEC")) + words[1:]
    # os.environ lacks what MPI adds to the environment, if a cell has started it.
    environment = OVERSUBSCRIBE | dict(os.environ) | variables
    left, _ = signal.setitimer(signal.ITIMER_REAL, 0)  # the cell's own clock stands still meanwhile
    try:
        return jobs.execute(words, environment, seconds)
    finally:
        signal.setitimer(signal.ITIMER_REAL, left)


def _explain(ending: jobs.Ending, if_too_long: str) -> None:
    """Say how a command ended. As in a terminal, its failure does not stop the cells that follow."""
    if ending.too_much:
        last = f"Stopped, as it printed over {jobs.MOST_BYTES // 1000} kB. Is there a loop that never ends?"
    elif ending.status is None:
        last = if_too_long
    else:
        last = f"It ended with status {ending.status}." if ending.status else ""
    if text := "\n".join(filter(None, [ending.errors.strip("\n"), last])):
        print(text, file=sys.stdout if ending.status == 0 else sys.stderr, flush=True)


def run(command: str) -> None:
    """Run a command in the notebook's folder. Show what it prints, and the pictures that it writes there."""

    def pictures() -> set[tuple[Path, int]]:
        return {(path, path.stat().st_mtime_ns) for path in Path().glob("*.png") if path.is_file()}

    if not (words := shlex.split(command)):
        raise UsageError("run needs a command, such as: mpiexec -n 2 python mine.py")
    before = pictures()
    _explain(
        _execute(words, {}, CELL_SECONDS),
        f"Stopped after {CELL_SECONDS:g} s. If ranks may be waiting for each other, put -m drivers.trace after "
        "python, and it will say where. If it only needs longer, first run: %time_limit 600",
    )
    for path, _ in sorted(pictures() - before):
        display(Image(path.read_bytes()))


def mpiexec(line: str, cell: str) -> None:
    """``%%mpiexec -n P``: run the rest of the cell as a program on P ranks, under a tracer that ends a deadlock."""
    found = re.fullmatch(r"-n\s*([0-9]+)", line.strip())
    if not found or not 1 <= int(found[1]) <= MOST_RANKS:
        raise UsageError(f"the cell must begin with %%mpiexec -n P, where P is from 1 to {MOST_RANKS}")
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "cell.py")
        script.write_text(f"{_FIRST_LINE}\n{cell}", encoding="utf-8")
        tracer = ["python", "-m", "drivers.trace", "--stuck", str(STUCK_SECONDS)]
        variables = CROWDED | {"PYTHONUNBUFFERED": ""}  # which would mix the ranks' output within a line
        ending = _execute(["mpiexec", "-n", found[1], *tracer, str(script)], variables, MPIEXEC_SECONDS)
    _explain(
        ending._replace(errors=_shortened(ending.errors.replace(f"{folder}{os.sep}", ""))),
        f"Stopped after {MPIEXEC_SECONDS:g} s. Is there a loop that never ends? If it only needs longer, first run: "
        "%time_limit 600",
    )


def _shortened(errors: str) -> str:
    """What a beginner needs of a traced job's standard error: the tracer's faults, and each traceback once."""
    errors, _, report = errors.partition("Trace of cell.py")
    # mpi4py's own frames, and MPICH's line about the abort, add nothing to the cause.
    lines = [line for line in errors.splitlines() if not line.startswith(('  File "src/mpi4py/', "Abort("))]
    if '  File "cell.py"' in errors and "The job is stuck" not in errors:
        lines = list(dict.fromkeys(lines))  # ranks that fail alike print the same lines, all mixed up
    return "\n".join(lines + re.findall(r"^Fault: .*", report, re.MULTILINE))


def time_limit(line: str) -> None:
    """``%time_limit SECONDS``: how long each later cell and command may take. ``inf`` is for ever."""
    global CELL_SECONDS, MPIEXEC_SECONDS
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?|inf", line.strip()) or float(line) == 0:
        raise UsageError("give a number of seconds above 0, or inf: for example, %time_limit 600")
    CELL_SECONDS = MPIEXEC_SECONDS = float(line)


def load_ipython_extension(shell: Any) -> None:
    """Add the two magics, and set an alarm for as long as each cell runs."""

    def ring(*_: object) -> None:
        raise TimeoutError(f"this cell has run for {CELL_SECONDS:g} s. If it needs longer, first run: %time_limit 600")

    def set_alarm(seconds: float) -> None:
        signal.setitimer(signal.ITIMER_REAL, seconds if seconds < math.inf else 0)

    shell.register_magic_function(mpiexec, "cell")
    shell.register_magic_function(time_limit, "line")
    signal.signal(signal.SIGALRM, ring)
    shell.events.register("pre_run_cell", lambda info: set_alarm(CELL_SECONDS))
    shell.events.register("post_run_cell", lambda result: set_alarm(0))


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100)
    return file.getvalue()


def show(figure: Figure) -> None:
    """Show a picture."""
    display(Image(_png(figure)))


def slider(label: str, values: Any, start: float) -> ipywidgets.SelectionSlider:
    """A slider that stops at each of the values."""
    import ipywidgets

    return ipywidgets.SelectionSlider(
        description=label,
        options=[(f"{value:g}", value) for value in values],
        value=start,
        continuous_update=False,
        style={"description_width": "20em"},
        layout={"width": "45em", "max_width": "95%"},
    )


def explore(draw: Callable[..., Figure], **sliders: ipywidgets.SelectionSlider) -> None:
    """Show ``draw(name=value, ...)`` under its sliders, and draw it again whenever one of them moves.

    The output also holds the first picture by itself, for readers such as the manual, which cannot run Python.
    """
    import ipywidgets

    picture = ipywidgets.Image(format="png")

    def redraw(change: object = None) -> None:
        picture.value = _png(draw(**{name: slider.value for name, slider in sliders.items()}))

    redraw()
    for slider in sliders.values():
        slider.observe(redraw, "value")
    box = ipywidgets.VBox([*sliders.values(), picture])
    view = {"model_id": box.model_id, "version_major": 2, "version_minor": 0}
    still = base64.b64encode(picture.value).decode()
    display({"application/vnd.jupyter.widget-view+json": view, "image/png": still}, raw=True)
