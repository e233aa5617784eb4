"""What the lessons are built from. ``make docs`` runs their cells, checks their solutions and moves their sliders."""

import ast
import inspect
import json
import os
import re
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parent.parent
LESSONS = sorted((ROOT / "docs/lessons").glob("*.md"))


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """A lesson's tools, in an empty folder."""
    from drivers.lessons import notebook

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(notebook, "CELL_SECONDS", 200)  # the computer may be busy
    monkeypatch.setattr(notebook, "MPIEXEC_SECONDS", 200)
    return notebook


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_each_exercise_has_a_solution(lesson):
    exercises, solutions = lesson.read_text().split("## Exercises")[1].split("## Solutions")
    number = re.compile(r"^\*\*(\d\.\d)\*\*", re.MULTILINE)
    assert number.findall(exercises) == number.findall(solutions) != []


def test_a_quotation_is_the_files_own_text():
    from drivers.lessons import drawings
    from drivers.lessons.notebook import source_of

    assert source_of("drivers.lessons.drawings", "red_black") + "\n" == inspect.getsource(drawings.red_black)
    assert source_of("overlapsolvers.textbook.sor", "relax").startswith("@numba.njit(nogil=True)  # without")
    assert source_of("overlapsolvers.textbook.sor", "Slab.iterate").startswith("def iterate(self")
    with pytest.raises(ValueError, match=r"does not define Slab\.sweep"):
        source_of("overlapsolvers.textbook.sor", "Slab.sweep")


def test_moving_a_slider_draws_again(monkeypatch):
    from matplotlib.figure import Figure

    from drivers.lessons import notebook

    drawn, shown = [], []
    monkeypatch.setattr(notebook, "display", lambda output, raw: shown.append(output))
    cores = notebook.slider("cores", [2, 4, 8], 4)
    notebook.explore(lambda cores: drawn.append(cores) or Figure(figsize=(1, 1)), cores=cores)
    cores.value = 8
    assert drawn == [4, 8] and len(shown) == 1 and "image/png" in shown[0]


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_the_students_edition_has_the_exercises_and_no_solution(lesson):
    import nbformat
    from IPython.core.inputtransformer2 import TransformerManager

    from drivers.lessons.editions import for_jupyter

    text = lesson.read_text()
    before, solutions = text.split("## Solutions")
    edition = for_jupyter(text)
    nbformat.validate(edition)
    lines = [line for cell in edition.cells for line in cell.source.splitlines() if line.strip()]

    def is_content(line):
        return line.strip() and not line.startswith("```")

    assert list(filter(is_content, lines)) == list(filter(is_content, before.splitlines()))
    assert set(edition.metadata) == {"kernelspec"}
    for cell in edition.cells:
        assert cell.metadata in ({}, {"jupyter": {"source_hidden": True}}) and not cell.get("outputs")
        if cell.cell_type == "code":  # the manual does not run the cells that a student is to complete
            ast.parse(TransformerManager().transform_cell(re.sub(r"^%%.*", "", cell.source)))
    assert for_jupyter(text, solutions=True).cells[-1].source in solutions


def test_the_manual_folds_each_solution_and_checks_each_command():
    from drivers.lessons.editions import for_manual

    text = """# Title

```python role="starter"
run("mine")
```

## Solutions

**7.1** One.

```python fails=true prints=["stuck"]
run("theirs")
```

**7.2** Two.
"""
    cells = [(cell.source.strip(), *cell.metadata.get("tags", ())) for cell in for_manual(text, "checks").cells]
    assert cells == [
        ("# Title",),
        ("checks", "remove-cell"),
        ('run("mine")', "skip-execution"),
        ("## Solutions",),
        ('<details class="solution"><summary>Solution 7.1</summary>',),
        ("One.",),
        ('run("theirs")',),
        ("check_commands(prints=['stuck'], fails=True)", "remove-cell"),
        ("</details>",),
        ('<details class="solution"><summary>Solution 7.2</summary>',),
        ("Two.",),
        ("</details>",),
    ]


def test_a_notebook_is_written_once(tmp_path):
    from drivers.lessons.__main__ import write_notebooks

    mine, link = tmp_path / "1-progress.ipynb", tmp_path / "2-sor.ipynb"
    mine.write_text("my answers")
    os.utime(mine, (0, 0))  # older than its lesson
    link.symlink_to("on-a-stick-that-is-not-plugged-in")
    write_notebooks(tmp_path, solutions=False)
    assert mine.read_text() == "my answers" and not link.exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"{lesson.stem}.ipynb" for lesson in LESSONS]
    assert "## Solutions" not in (tmp_path / "0-mpi.ipynb").read_text()


def test_every_way_in_runs_the_same_two_commands():
    commands = (ROOT / ".binder/postBuild").read_text().splitlines()[-2:]
    makefile, manual = (ROOT / "Makefile").read_text(), (ROOT / "docs/install.rst").read_text()
    assert all(f"$(BIN)/{command}\n" in makefile and command.replace(" -q", "") in manual for command in commands)
    assert json.loads((ROOT / ".devcontainer/devcontainer.json").read_text())["postCreateCommand"] == "make notebooks"


def test_run_finds_a_students_file_and_shows_only_its_new_pictures(notebook, monkeypatch, capsys):
    shown = []
    monkeypatch.setattr(notebook, "display", lambda picture: shown.append(picture.data))
    Path("old.png").write_bytes(b"old")
    Path("my file.py").write_text("open('new.png', 'w').write('new'); print('so far'); 1 / 0")
    notebook.run("python 'my file.py'")
    printed, errors = capsys.readouterr()
    assert printed == "so far\n" and "ZeroDivisionError" in errors and "status 1" in errors and shown == [b"new"]


def test_a_cell_can_import_a_students_file_and_is_told_of_a_fault(notebook, capsys):
    Path("mine.py").write_text("ANSWER = 42")
    cell = """from mpi4py import MPI
import mine
comm = MPI.COMM_WORLD
request = comm.isend(mine.ANSWER, 0)
print(comm.recv(source=0))"""
    notebook.mpiexec("-n 1", cell)
    printed, fault = capsys.readouterr().out.splitlines()
    assert printed == "42" and "isend at cell.py:5" in fault and "never waited for" in fault


def test_an_error_on_all_ranks_is_shown_once_at_its_line_of_the_cell(notebook, capsys):
    notebook.mpiexec("-n 2", "from mpi4py import MPI\nMPI.COMM_WORLD.Send(None, dest='nobody')")
    errors = capsys.readouterr().err
    assert errors.count("TypeError") == 1 and re.findall(r"File (.*), in", errors) == ['"cell.py", line 3']


ENDLESS = """
import os, psutil, re, signal, time
from mpi4py import MPI
signal.signal(signal.SIGTERM, signal.SIG_IGN)
shared = re.findall(r"/dev/shm/mpich_shm_\\w+", open("/proc/self/maps").read())
shared += [file.path for file in psutil.Process().parent().open_files() if "hydra" in file.path]
ranks = MPI.COMM_WORLD.gather(os.getpid())
if ranks:
    print(*ranks, *shared, flush=True)
time.sleep(1000)
"""


def test_an_interrupt_leaves_no_rank_and_no_file(notebook, monkeypatch):
    printed = []

    def interrupt_once_it_has_printed(text, **options):
        printed.extend(text.split())
        if printed:
            raise KeyboardInterrupt

    monkeypatch.setattr(notebook.jobs, "print", interrupt_once_it_has_printed, raising=False)
    monkeypatch.setattr("drivers.common.launching.GRACE", 0.1)
    Path("endless.py").write_text(ENDLESS)
    with pytest.raises(KeyboardInterrupt):
        notebook.run("mpiexec -n 2 python endless.py")

    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert not any(Path(file).exists() for file in printed[2:])
    deadline = time.monotonic() + 60  # a killed process takes a moment to go
    while any(is_alive(int(pid)) for pid in printed[:2]):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_an_endless_command_is_stopped(notebook, capsys):
    notebook.run("python -c 'while True: print(1000 * chr(233))'")
    printed, errors = capsys.readouterr()
    assert 0 < len(printed.encode()) <= notebook.jobs.MOST_BYTES and "printed over 200 kB" in errors
    notebook.time_limit("0.2")
    notebook.run("python -c 'import time; time.sleep(1000)'")
    assert "Stopped after 0.2 s" in capsys.readouterr().err


def test_an_endless_cell_is_stopped_but_not_for_the_time_of_its_commands(launch):
    script = """
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}), ipython_dir=".", xmode="Minimal")
shell.run_cell("%load_ext drivers.lessons.notebook\\nfrom drivers.lessons.notebook import run\\n%time_limit 0.5")
assert shell.run_cell("run('sleep 100')").success
assert isinstance(shell.run_cell("while True: pass").error_in_exec, TimeoutError)
"""
    done = launch("-c", script)
    assert done.returncode == 0 and "Stopped after 0.5 s" in done.stderr, done.stdout + done.stderr


def test_bad_input_to_a_magic_says_what_is_wanted(notebook):
    from IPython.core.error import UsageError

    for line in ("", "2", "-n 0", "-n 1000", "-n two", "-n 2 mine.py"):
        with pytest.raises(UsageError, match="P is from 1 to 16"):
            notebook.mpiexec(line, "pass")
    for line in ("", "0", "-1", "nan", "1e99"):
        with pytest.raises(UsageError, match="seconds above 0"):
            notebook.time_limit(line)
