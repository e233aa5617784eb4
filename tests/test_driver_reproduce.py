import pytest

from drivers.common import files
from drivers.common.claims import judge, own, stated
from drivers.reproduce import experiments, page


@pytest.mark.costly
def test_a_report(launch, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    done = launch("-m", "drivers.reproduce", "--quick", "--only", "variants", "k")
    assert done.returncode == 0, done.stdout + done.stderr
    html = (tmp_path / "report-2.html").read_text()
    assert (tmp_path / "report.html").read_text() == "mine" and page.TITLE in html[:1024]
    opening, detail = html.split("<h1>The detail")
    assert (
        "Tflop/s" in opening and opening.count("<figure>") == detail.count("<figure>") == 1 and "<table" not in opening
    )
    assert "stated: section 4.6" in detail and "blocks that a copy moves" in detail
    assert html.count('src="data:image/png') == 2 and "http" not in html.split("base64")[0]


def test_what_was_printed_is_shown_as_text():
    html = page.document({"fft": experiments.Run("python -m a", "error: <script>", 1.0, {}, None)}, False, 60)
    assert "It failed" in html and "&lt;script&gt;" in html and "<script" not in html


def test_the_tally_keeps_kinds_and_fitted_cases_apart():
    claims = [
        judge("", "", "simulated", 1, 1, source=stated("Table 1"), fitted=fitted) for fitted in (True, False, False)
    ]
    claims += [judge("", "", "measured", ours, 1, source=stated("Table 1")) for ours in (None, 2)]
    claims += [judge("", "", "measured", ours, 1, source=own("theory")) for ours in (None, 1, 2)]
    run = experiments.Run("--machine k", "", 1.0, {"claims": [claim._asdict() for claim in claims]}, None)
    assert page.tally({"k": run}) == "simulated: 2 reproduced, 1 fitted; measured: 1 not reproduced, 1 not measured"


def test_an_output_that_was_not_named_spares_the_users_file(tmp_path, monkeypatch):
    from matplotlib.figure import Figure

    monkeypatch.chdir(tmp_path)
    (tmp_path / "heat.png").write_text("mine")
    for _ in range(2):
        files.save_picture(Figure(), "heat.png")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["heat-2.png", "heat.png"]
    assert (tmp_path / "heat.png").read_text() == "mine"
