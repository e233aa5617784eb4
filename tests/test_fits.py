"""Fitting, and that the constants, the kept predictions and the page of results are what the code gives.

If one of the latter fails after a change, run ``python -m drivers.reproduce.fit --write``, and then ``make results``.
"""

import json
from pathlib import Path

import pytest

from drivers.common import fitting


def line(published):
    """A time of latency + size / bandwidth, for cases that are named by their size."""

    def simulate(size, constants, _):
        return {"time": constants["latency"] + float(size) / constants["bandwidth"]}

    start = {"latency": 1.0, "bandwidth": 1.0}
    return fitting.Fit(start, start, {size: {"time": time} for size, time in published.items()}, simulate)


def test_a_case_that_is_left_out_has_no_say_in_its_prediction():
    exact = {size: 3 + int(size) / 2 for size in ("1", "4", "16", "64")}
    assert fitting.record_of(line(exact))["constants"] == {"latency": 3, "bandwidth": 2}
    record = fitting.record_of(line(exact | {"256": 2 * 131}))
    assert record["constants"] != record["left out"]["256"]["constants"] == {"latency": 3, "bandwidth": 2}
    assert fitting.predictions(record)[-1].error == -0.5


def test_the_summary_counts_errors_of_both_signs():
    found = [fitting.Prediction("", "", ours, 10) for ours in (11, 8, 3)]
    assert fitting.summary(found) == "off by 20% in the median, and by 70% at worst"


@pytest.mark.mpi
@pytest.mark.ranks(1)
@pytest.mark.parametrize("name", ["sx-ace", "tsubasa", "aoba-a", "sx-ace-channel", "k"])
@pytest.mark.costly
def test_the_constants_and_the_predictions_are_those_of_the_fit(name):
    from drivers.reproduce.fit import fits

    fit, record = fits()[name], fitting.records()[name]
    assert fit.in_use == record["constants"]
    assert fitting.search(fit, list(fit.published), fit.in_use, most_steps=2) == pytest.approx(fit.in_use, rel=0.02)
    assert list(record["left out"]) == (list(fit.published) if len(fit.published) > 1 else [])
    for case, kept in record["left out"].items():
        figures = {figure: pytest.approx(pair, rel=2e-3) for figure, pair in kept["figures"].items()}
        assert fitting.predicted(fit, case, kept["constants"]) == figures


@pytest.mark.mpi
@pytest.mark.ranks(1)
@pytest.mark.costly
def test_the_page_of_results():
    from drivers.channel.paper import STEPS
    from drivers.reproduce import results

    outcomes = results.outcomes()
    assert results.page(outcomes) == (Path(__file__).parent.parent / "docs/results.rst").read_text(encoding="utf-8")
    claims = [claim for outcome in outcomes.values() for claim in outcome.claims]
    assert json.loads(json.dumps(claims)) == [list(claim) for claim in claims]  # as the report gets them
    assert [claim for claim in claims if claim.verdict == "not reproduced" and not claim.note] == []
    steps = [claim for claim in claims if claim.statement.endswith("s a step") and claim.theirs]
    assert len(steps) == len(STEPS) + 1  # and one on flat MPI
    assert [claim.ours for claim in steps] == pytest.approx([claim.theirs for claim in steps], rel=0.25)
