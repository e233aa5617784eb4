"""The assignments' skeletons and their checker. A job takes a while to start, so most files share one."""

import json
import re
from pathlib import Path

import psutil
import pytest
from helpers.solutions import ENDS_THE_JOB, RIGHT, WRONG, whole

from drivers.assignments import __main__ as command
from drivers.assignments.checker import check
from drivers.assignments.course import ASSIGNMENTS
from drivers.assignments.tasks import with_body

RING = ASSIGNMENTS["ring"]


def misjudged(solutions, submissions):
    return [found for each, its in zip(solutions, submissions, strict=True) if (found := each.misjudged(its))]


@pytest.mark.costly
def test_textbooks_and_other_styles_pass_and_each_mistake_gets_its_hint(mpiexec):
    solutions = [solution for solution in WRONG + RIGHT if solution.quick]
    submissions = [solution.submission() for solution in solutions]
    textbooks = [whole(each, each.textbook()) for each in ASSIGNMENTS.values()]
    skeletons = [whole(each, each.skeleton()) for each in ASSIGNMENTS.values()]
    check(submissions + textbooks + skeletons, ranks=(3,))
    assert misjudged(solutions, submissions) == []
    assert [each.faults for each in textbooks] == [{}] * 5
    for skeleton in skeletons:
        lines = skeleton.text.decode().splitlines()
        blamed = [(fault.kind, lines[fault.line - 1].strip()) for fault in skeleton.faults.values()]
        assert blamed == [("unwritten", f'raise NotImplementedError("task {n + 1}")') for n in skeleton.tasks]

    from drivers.assignments.picture import draw

    axes = draw(textbooks[1].steps, "$ is no formula").axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()[:3]] == [f"rank 0 thread {n}" for n in range(3)]
    assert {"boundary", "compute", "moving data"} <= {text.get_text() for text in axes.get_legend().get_texts()}


def test_what_ends_a_job_gets_its_line_and_leaves_no_process(mpiexec, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    solutions = [solution for solution in ENDS_THE_JOB if solution.quick]
    submissions = [solution.submission() for solution in solutions]
    check(submissions, ranks=(2,), seconds=1)
    assert misjudged(solutions, submissions) == []
    assert [each for each in psutil.process_iter(["cmdline"]) if str(tmp_path) in str(each.info["cmdline"])] == []
    assert list(tmp_path.iterdir()) == []


def test_partial_work_gets_partial_credit(launch, tmp_path):
    """Task 4 needs task 1, which is wrong on four ranks alone. The file is from Windows, and has lost its guard."""
    text = with_body(RING.textbook(), "ring_sum", "print('4 of 4 tasks passed.')\nraise NotImplementedError")
    text = with_body(text, "neighbours", "return (comm.rank - 1) % comm.size, (comm.rank + 1) % min(comm.size, 3)")
    text = text.replace('if __name__ == "__main__":\n    main()', "main()\nMPI.Finalize()")
    (tmp_path / "my ring.py").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    done = launch("-m", "drivers.assignments", "check", "ring", "my ring.py", "--json", "marks.json")
    assert done.returncode == 1, done.stderr
    line = text.splitlines().index("def neighbours() -> tuple[int, int]:") + 1
    assert f"my ring.py:{line}:  def neighbours()" in done.stdout and done.stdout.endswith("\n2 of 4 tasks passed.\n")
    marks = json.loads((tmp_path / "marks.json").read_text())
    assert (marks["passed"], marks["score"], marks["out_of"]) == (False, 2, 4)
    verdicts = [(task["passed"], task["kind"], task["ranks"]) for task in marks["tasks"]]
    assert verdicts == [(False, "answer", 4), (True, None, None), (False, "unwritten", 2), (True, None, None)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["marks.json", "my ring.py"]


def test_a_pass_has_status_0_and_a_picture(mpiexec, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "check", lambda submissions: check(submissions, ranks=(3,)))
    Path("ring.py").write_text(RING.textbook())
    Path("ring-timeline.png").write_text("mine")
    assert command.judge(RING, Path("ring.py"), None) == 0
    assert Path("ring-timeline.png").read_text() == "mine"
    assert Path("ring-timeline-2.png").read_bytes().startswith(b"\x89PNG")


def test_no_file_is_written_over(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    command.start(RING)
    assert Path("ring.py").read_text() == RING.skeleton()
    Path("ring.py").write_text("my work")
    with pytest.raises(OSError, match="is here already"):
        command.start(RING)
    with pytest.raises(ValueError, match="would write over"):
        command.judge(RING, Path("ring.py"), tmp_path / "ring.py")
    assert Path("ring.py").read_text() == "my work"


def test_a_job_that_cannot_start_gives_no_verdict(monkeypatch):
    monkeypatch.setenv("MPIEXEC", "false")
    with pytest.raises(OSError, match="did not start"):
        check([whole(RING, RING.textbook())])


def test_the_manual_has_each_task_and_time():
    page = (Path(__file__).parents[1] / "docs" / "lessons" / "assignments.rst").read_text()
    for each in ASSIGNMENTS.values():
        section = page.partition(f"\n{each.name}: about {each.minutes} minutes\n")[2].partition(" minutes\n")[0]
        assert re.findall(r"^\d\. ``([\w.]+)``", section, re.MULTILINE) == [task.function for task in each.tasks]
