import math

import pytest

from drivers.common.figures import spread
from drivers.reproduce import claims, experiments, page, verdicts


def test_a_report(launch, tmp_path):
    done = launch("-m", "drivers.reproduce", "--quick", "--only", "variants", "--output", "a.html")
    assert done.returncode == 0, done.stdout + done.stderr
    html = (tmp_path / "a.html").read_text()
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
