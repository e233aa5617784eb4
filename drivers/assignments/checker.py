"""`check`: the jobs that judge a file, and the verdicts from their notes. This process never runs the file.

A task passes only if every rank of every job has noted that it came to its end with no fault. Neither the output nor
the exit status of a job counts.
"""

from __future__ import annotations

import ast
import contextlib
import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from ..common.launching import CROWDED, OVERSUBSCRIBE, Job, launcher
from . import hints
from .observer import Step
from .tasks import KINDS, Assignment, Fault, definition
from .trial import DRAWN_RANKS

RANKS = (2, 3, 4, 1)
"""The jobs, in turn. Only the lone rank compiles its kernels: as plain Python they start sooner, and check indexes."""
SECONDS = 4.0
"""For how long a task may compute, and the ranks may all wait for each other. The textbook's need a tenth of one."""
LAST_RESORT = 60.0


@dataclass
class Submission:
    """A student's file, and what is found of it. Tasks are counted from 0."""

    assignment: Assignment
    text: bytes
    tasks: Sequence[int]
    """Those to judge."""
    faults: dict[int, Fault] = field(default_factory=dict)
    steps: list[list[Step]] = field(default_factory=list)
    """Each rank's in the last task, for the picture."""

    def standing(self) -> list[int]:
        """The tasks that have not failed so far."""
        return [task for task in self.tasks if task not in self.faults]

    def fail(self, tasks: Sequence[int], fault: Fault) -> None:
        """A fault that has no line of its own gets that of its task's ``def``."""
        for task in tasks:
            line = fault.line
            with contextlib.suppress(SyntaxError, ValueError):
                node = definition(ast.parse(self.text), self.assignment.tasks[task].function)
                line = line or (node.lineno if node else None)
            self.faults.setdefault(task, fault._replace(line=line))


def check(submissions: Sequence[Submission], ranks: Sequence[int] = RANKS, seconds: float = SECONDS) -> None:
    """Fill in the submissions' faults. They share their jobs, so they must all be one person's."""
    mpiexec = launcher(os.environ.get("MPIEXEC"))
    with tempfile.TemporaryDirectory(prefix="assignment-") as name:
        files = {str(Path(name) / f"student_{n}.py"): each for n, each in enumerate(submissions)}
        for file, submission in files.items():
            Path(file).write_bytes(submission.text)
            if fault := _fault_in_text(submission.text):
                submission.fail(submission.tasks, fault)
        for size in ranks:
            left = [(file, task) for file, submission in files.items() for task in submission.standing()]
            while left := [(file, task) for file, task in left if task in files[file].standing()]:
                entries = [
                    {"file": file, "assignment": files[file].assignment.name, "task": task}
                    | {"trusted": files[file].standing()}
                    for file, task in left
                ]
                plan = {"entries": entries, "ranks": size, "compiled": size == 1, "seconds": seconds}
                folder = Path(tempfile.mkdtemp(dir=name))
                _run_job(mpiexec, folder, plan | {"last_resort": LAST_RESORT})
                for fault, whole_file in _verdicts(folder, size):
                    file, task = left.pop(0)
                    if fault:
                        files[file].fail(files[file].tasks if whole_file else [task], fault._replace(ranks=size))
        for file, submission in files.items():
            if not submission.faults:
                kept = sorted(Path(name).glob(f"{Path(file).name}.steps-{DRAWN_RANKS}-*"))
                submission.steps = [pickle.loads(path.read_bytes()) for path in kept]


def _fault_in_text(text: bytes) -> Fault | None:
    """What keeps a file from being run at all."""
    if b"\0" in text:
        return Fault("error", "The file is not text in UTF-8.", "Save it as plain text, in UTF-8.")
    try:
        compile(text, "file", "exec", dont_inherit=True)
    except SyntaxError as error:
        hint = "No task can be judged until Python can read the file. The cause may be on the line before."
        return Fault("error", f"{type(error).__name__}: {error.msg}", hint, error.lineno or None)
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module or ""] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
            if any(module.split(".")[0] in ("overlapsolvers", "drivers") for module in modules):
                hint = "Write the tasks yourself, on mpi4py, NumPy and numba."
                return Fault("method", "The file imports this package, which has the solutions.", hint, node.lineno)
    return None


def _run_job(mpiexec: list[str], folder: Path, plan: dict[str, Any]) -> None:
    """Run the ranks in a folder of their own, and then end whatever they have started."""
    (folder / "plan.json").write_text(json.dumps(plan))
    start = "from drivers.assignments.observer import main; main()"
    command = [*mpiexec, "-n", str(plan["ranks"]), sys.executable, "-P", "-c", start, str(folder)]
    paths = [str(Path(__file__).parents[2]), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    environment = os.environ | OVERSUBSCRIBE | CROWDED | {"MPLBACKEND": "agg"}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths))
    environment["NUMBA_DISABLE_JIT"] = str(int(not plan["compiled"]))
    seconds = LAST_RESORT * (len(plan["entries"]) + 1)
    with (
        open(folder / "errors", "wb") as errors,
        Job(command, seconds, output=subprocess.DEVNULL, errors=errors, environment=environment, folder=folder) as job,
    ):
        # After a rank's end, the launcher would go on waiting for any process that the student's code has started.
        while job.runs_on():
            if not all(_is_alive(int(path.name.partition("-")[2])) for path in folder.glob("process-*")):
                job.deadline = min(job.deadline, time.monotonic() + 2)


def _is_alive(process: int) -> bool:
    try:
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _verdicts(folder: Path, size: int) -> list[tuple[Fault | None, bool]]:
    """For each entry that a job began: its fault, if any, and whether that came as the file was loaded."""
    notes = [json.loads(line) for path in sorted(folder.glob("notes-*")) for line in path.read_text().splitlines()]
    if not notes:
        raise OSError(f"the job on {size} rank(s) did not start:\n{(folder / 'errors').read_text(errors='replace')}")
    verdicts: list[tuple[Fault | None, bool]] = []
    for entry in sorted({note[0] for note in notes}):
        own = [note[1:] for note in notes if note[0] == entry]
        faults = [(Fault(*fault), loading) for _, fault, loading in own if fault]
        if faults:
            verdicts.append(min(faults, key=lambda found: KINDS.index(found[0].kind)))
        elif sum(state == "ended" for state, _, _ in own) == size:
            verdicts.append((None, False))
        else:
            verdicts.append((_crash(folder), False))
    return verdicts


def _crash(folder: Path) -> Fault:
    """The fault of a job that has ended without a note. Python's ``faulthandler`` may have left the ranks' stacks."""
    stacks = "".join(path.read_text(errors="replace") for path in sorted(folder.glob("crash-*")))
    found = re.search(r'student_\d+\.py", line (\d+)', stacks)
    line = int(found[1]) if found else None
    if stacks.startswith("Timeout"):
        return Fault("endless", "It was still running at the limit, and was stopped here.", hints.ENDLESS, line)
    cause = re.search(r"Fatal Python error: (.*)", stacks)
    return Fault(
        "error", f"A rank's process ended inside the task{f': {cause[1]}' if cause else ''}.", hints.CRASH, line
    )
