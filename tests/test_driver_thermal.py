import json

import pytest
from helpers.data import DATA

from drivers.thermal import ghia

TABLE = DATA / "cavity/ghia_et_al_1982_lid_driven_cavity.dat"


@pytest.fixture
def thermal(drive, folder):
    def run(*arguments):
        done = drive("thermal", "--threads", "1", "--json", "a.json", *arguments)
        assert done.returncode == 0, done.stderr
        return json.loads((folder / "a.json").read_text())

    return run


def test_the_jet(launch, tmp_path):
    quick = "--size", "12x6x6", "--steps", "2", "--repeat", "1", "--link", "native", "--threads", "1"
    done = launch("-m", "drivers.thermal", *quick, "--json", "a.json", "--plot", "a.png", ranks=2)
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "a.json").read_text())
    assert list(results["links"][0]["seconds"]) == ["original", "schedule", "manual"] and results["iterations"] > 0


@pytest.mark.mpi
@pytest.mark.ranks(1)
def test_a_coarse_lid_driven_cavity(thermal):
    results = thermal("--case", "lid", "--size", "20", "--plot", "a.png", *["--reference", TABLE] * TABLE.exists())
    assert results["steady"] and results["least_u"] == pytest.approx(-0.2109, abs=0.015)
    assert results.get("largest_difference", 0) < 0.02


@pytest.mark.mpi
@pytest.mark.long
@pytest.mark.costly
def test_a_coarse_heated_cube_with_a_restart(thermal):
    case = ["--case", "heated", "--size", "10x10x10", "--output", "run"]
    assert not thermal(*case, "--steps", "60")["steady"]
    assert thermal(*case, "--restart", "--plot", "a.png")["nusselt"] == pytest.approx(2.0542, rel=0.03)


@pytest.mark.mpi
@pytest.mark.ranks(1)
@pytest.mark.costly
def test_a_coarse_cavity_with_a_large_contrast(thermal):
    results = thermal("--case", "heated", "--ra", "1e6", "--epsilon", "0.6", "--size", "20", "--until", "70")
    assert (results["nusselt"], results["pressure_ratio"]) == pytest.approx((8.8598, 0.85634), rel=0.04)


@pytest.mark.mpi
@pytest.mark.parametrize("case", ["jet", "lid", "heated"])
def test_a_huge_size_is_refused_before_its_faces_are_made(drive, case):
    """No computer could hold even the faces along one axis, and NumPy's error would not name the option."""
    done = drive("thermal", "--case", case, "--size", 2**40)
    assert done.returncode and "choose a smaller --size" in done.stderr


def test_the_table_as_people_save_it(tmp_path):
    (path := tmp_path / "a").write_bytes(b"\xef\xbb\xbfy,Re100,Re1000\r\n\r\n0.5,1,2.D-1,3,4,5,0.25,6,7,8,9,10\r\n")
    assert ghia.read(path, 1000) == {"z": [0.5], "u": [0.2], "x": [0.25], "w": [7]}
    path.write_text("0,5 1 2 3 4 5 0,25 6 7 8 9 10")
    with pytest.raises(ValueError, match="decimal points"):
        ghia.read(path, 100)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("y 100 400 1000 3200 5000 x 100 400 1000 3200 5000\n" + 12 * "0.5 ", "must be those of Re 100, 1000"),
        ("\n".join(12 * f"{value} " for value in (0.0, 0.4, 0.3)), "must be positions"),
    ],
)
def test_a_table_with_other_columns_is_refused(tmp_path, table, cause):
    (tmp_path / "a").write_text(table)
    with pytest.raises(ValueError, match=cause):
        ghia.read(tmp_path / "a", 1000)
