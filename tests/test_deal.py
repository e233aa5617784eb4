"""How ``make test`` deals the cases over 1 to 4 ranks."""

import re
import shutil
from pathlib import Path

import pytest
from helpers.deal import deal

ROOT = Path(__file__).parent.parent

TESTS = """
import pytest
pytestmark = pytest.mark.mpi

@pytest.mark.parametrize("seed", range(9))
def test_any(seed): pass

@pytest.mark.costly
@pytest.mark.parametrize("n", range(4))
def test_costly(n): pass

@pytest.mark.long
def test_long(): pass

@pytest.mark.mpi(min_size=4)
def test_many(): pass

@pytest.mark.ranks(1)
def test_alone(): pass
"""


@pytest.mark.parametrize("allowed", [{1, 2, 3, 4}, {1, 2}, {2, 3, 4}, {1, 3}, {1}])
@pytest.mark.parametrize("cases", [1, 2, 3, 4, 25])
def test_a_test_sees_as_many_counts_as_it_can_and_each_case_sees_all_in_time(cases, allowed):
    deals = [deal(f"commit {n}", cases, allowed) for n in range(100)]
    usable = allowed if cases >= len(allowed) else allowed - {1}
    assert all(len(hand) == cases and len(set(hand)) == min(cases, len(usable)) for hand in deals)
    assert all(set(of_a_case) == usable for of_a_case in zip(*deals, strict=True))


def test_the_shares_hold_each_case_once(launch, tmp_path):
    for name in ("conftest.py", "setup.cfg"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "tests/helpers", tmp_path / "tests/helpers")
    (tmp_path / "tests/test_it.py").write_text(TESTS)
    ranks_of = {}
    for ranks in (1, 2, 3, 4):
        listed = launch("-m", "pytest", "-q", "--collect-only", "--deal=abc", f"--share={ranks}").stdout
        assert f"make share-{ranks} DEAL=abc" in listed
        for case in re.findall(r"::test_(\S+)", listed):
            assert ranks_of.setdefault(case, ranks) == ranks
    assert [ranks_of.pop(case) for case in ("long", "many", "alone")] == [2, 4, 1]
    assert len([ranks_of.pop(case) for case in list(ranks_of) if case.startswith("costly")]) == 2
    assert len(ranks_of) == 9 and set(ranks_of.values()) == {1, 2, 3, 4}
