import math

import pytest

from drivers.common import files
from drivers.common.figures import spread
from drivers.reproduce import claims, experiments, page, verdicts


def test_a_report(launch, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    done = launch("-m", "drivers.reproduce", "--quick", "--only", "variants")
    assert done.returncode == 0, done.stdout + done.stderr
    html = (tmp_path / "report-2.html").read_text()
    assert (tmp_path / "report.html").read_text() == "mine" and page.TITLE in html[:1024]
    assert html.count("<tr><td>") == 4 and 'src="data:image/png' in html and "http" not in html.split("base64")[0]


def test_a_failed_experiment_is_shown_as_text():
    run = experiments.Run("A title", "python -m a", "error: <script>", 1.0, None, None)
    html = page.document(claims.judge({}), {"fft": run}, False, 60)
    assert "It failed" in html and "&lt;script&gt;" in html and "<script" not in html


@pytest.mark.parametrize(
    ("samples", "verdict"),
    [([2, 3, 4], verdicts.REPRODUCED), ([1, 2, 3], verdicts.NOISE), ([1, 1, 1, 1, 9], verdicts.NOT_SEEN)],
)
def test_a_verdict_follows_from_the_samples(samples, verdict):
    claim = verdicts.claim("It is faster", "2", spread(samples), (1.5, math.inf), "Because.")
    assert claim.verdict == verdict and bool(claim.why) == (verdict == verdicts.NOT_SEEN)


def test_an_output_that_was_not_named_spares_the_users_file(tmp_path, monkeypatch):
    from matplotlib.figure import Figure

    monkeypatch.chdir(tmp_path)
    (tmp_path / "heat.png").write_text("mine")
    for _ in range(2):
        files.save_picture(Figure(), "heat.png")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["heat-2.png", "heat.png"]
    assert (tmp_path / "heat.png").read_text() == "mine"
