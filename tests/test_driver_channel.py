import json
import re
from pathlib import Path

import numpy as np
import pytest
from helpers.data import DATA, needs_data
from scipy.io import netcdf_file

import overlapsolvers as ovs
from drivers.channel import case_file, reference

CASES = Path(case_file.__file__).with_name("cases")
BUDGET = "# y y+ dissip produc p-strain p-diff t-diff v-diff bal\n0 1 -0.2 {} {} 5 6 7 8\n"
PROFILE = "# Their header\n#  y  y+  Umean  dUmean/dy\n0 0 0 180\n1.0e-01 1.8e+01 1.2e+01 40\n"


@pytest.mark.costly
def test_the_benchmark(launch, tmp_path):
    done = launch(
        "-m", "drivers.channel", "--size", "8x6x9", "--steps", "10", "--repeat", "1", "--json", "a.json", ranks=2
    )
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "a.json").read_text())
    assert {row["method"] for row in results["runs"]} == set(results["peak_bytes"]) == {"a2a", "shift", "reduced"}
    assert "flat MPI" in done.stdout and results["wave_error"] < 0.01


@pytest.mark.mpi
@pytest.mark.ranks(1)
def test_the_waves_growth_rate_is_of_second_order(drive, folder):
    errors = []
    for nz in (48, 96):
        done = drive("channel", "--case", "orr-sommerfeld", "--size", f"4x1x{nz}", "--json", "a.json")
        assert done.returncode == 0, done.stderr
        found = json.loads((folder / "a.json").read_text())
        errors.append(complex(found["phase_speed"], found["growth_rate"]) - (0.24989154 + 0.00223498j))
    assert (found["exact_phase_speed"], found["exact_growth_rate"]) == pytest.approx((0.24989154, 0.00223498), abs=1e-8)
    assert errors[0].imag / errors[1].imag == pytest.approx(4, rel=0.1) and abs(errors[1]) < 1e-3


@pytest.mark.mpi
@pytest.mark.long
def test_a_production_run_and_its_restart(drive, folder):
    run = ["channel", "--case", "re180", "--size", "8x8x12", "--steps", "20", "--json", "a.json"]
    assert drive(*run, "--statistics-from", "0").returncode == 0
    refused = drive(*run)
    assert refused.returncode and "--overwrite" in refused.stderr
    refused = drive(*run, "--restart", "--trace", "channel-re180/checkpoint/manifest.json")
    assert refused.returncode and "a part of a run's checkpoint" in refused.stderr
    done = drive(*run, "--restart", "--reference", "channel-re180/profiles.txt", "--plot", "a.png")
    assert done.returncode == 0, done.stderr
    results = json.loads((folder / "a.json").read_text())
    assert (results["steps"], results["samples"]) == (40, 4) and (folder / "a.png").exists()


@pytest.mark.mpi
@pytest.mark.long
@pytest.mark.costly
def test_re550_resumes_on_the_grid_that_is_due_and_compares_by_its_errors(drive, write, folder, monkeypatch):
    from drivers.channel import turbulence

    brief = turbulence.RE550._replace(size=(12, 9, 9), coarse=((1 / 2, 0.01), (2 / 3, 0.02)), until=0.2)
    monkeypatch.setitem(turbulence.CASES, "re550", brief)
    write("theirs.txt", "# y y+ Umean\n0 0 0\n1 550 1100\n")
    run = ["channel", "--case", "re550", "--statistics-from", "0", "--dt", "1e-3", "--json", "a.json"]
    run += ["--probes", "1,1,-0.9", "2,1,0", "--planes", "z=-0.9", "Y=0", "--plane-interval", "0.05"]
    for more, size, steps in (
        (["--steps", "10"], "4x4x6", 10),
        (["--restart", "--steps", "4"], "6x6x8", 14),
        (["--restart", "--steps", "8"], "9x9x12", 22),
        (["--restart", "--reference", "theirs.txt", "--against", "channel-re550/earlier-1"], "9x9x12", 200),
    ):
        done = drive(*run, *more)
        assert done.returncode == 0, done.stderr
        results = json.loads((folder / "a.json").read_text(), parse_constant=pytest.fail)  # NaN is no JSON
        assert (results["size"], results["steps"]) == (size, steps)
    assert ovs.ChannelFlow.load(folder / "channel-re550/checkpoint").options["dtype"] == "float32"
    assert results["standard_errors"].keys() >= results["errors_apart"].keys() > {"U", "peak_u_rms"}
    z_plus, mean = (np.array(results["profiles"][name]) for name in ("z+", "U"))
    assert f"{(mean / (2 * z_plus) - 1)[z_plus < 150].min():+.1%} +- " in done.stdout
    with netcdf_file(folder / "channel-re550/planes_y.nc", mmap=False) as file:
        np.testing.assert_allclose(file.variables["time"][:], [0.05, 0.1, 0.15, 0.2])


@pytest.mark.mpi
def test_a_difference_is_weighed_by_its_standard_error():
    from drivers.channel import comparison

    for share, error, verdict, is_far_off in (
        (-0.03, 0.005, "within", False),
        (0.045, 0.005, "within, but not by two errors", False),
        (0.11, 0.04, "beyond, but not by two errors", False),
        (-0.11, 0.001, "beyond", True),
        (0.11, np.nan, "beyond, perhaps by chance", True),
    ):
        difference = comparison.Difference("", share, error, 0.05)
        assert (difference.verdict(), difference.is_far_off()) == (verdict, is_far_off)

    def run(value, error):
        profiles = ("U", "uu", "vv", "ww", "uw")
        values = {"re_tau": value, "z+": value * np.array([0.1, 0.5])} | dict.fromkeys(profiles, np.array([value, 1]))
        return comparison.Measured(values, {"re_tau": error} | dict.fromkeys(profiles, np.array([error, np.nan])))

    apart = comparison.with_other_run(run(190.0, 3.0), run(180.0, 4.0), "another")
    assert apart["re_tau"] == pytest.approx(2) and apart["uw"][0] == pytest.approx(2) and np.isnan(apart["uw"][1])


@pytest.mark.mpi
@pytest.mark.long
def test_a_case_file_runs_and_restarts_on_the_grid_that_it_then_has(drive, write, folder):
    case = (CASES / "heated.toml").read_text().replace("= 32", "= 6").replace("= 10.0", "= 0\nforce = [0, 2, 0]")
    case += "probes = [[0, 1, -0.5], [2, 1, 0]]\nplanes = { z = [-0.9, 0], x = 1 }\n"
    run = ["channel", "--input", "a.toml", "--steps", "10", "--json", "a.json"]
    for nz, more in (("8", ["--budget"]), ("12", ["--restart", "--plot", "a.png"])):
        write("a.toml", case.replace("= 48", f"= {nz}").replace("budget = true", ""))
        done = drive(*run, *more)
        assert done.returncode == 0, done.stderr
    results = json.loads((folder / "a.json").read_text())
    assert (results["steps"], results["size"]) == (20, "6x6x12") and "flux of T" in done.stdout
    kept = folder.resolve() / "channel-a/earlier-1"
    assert done.stdout.count(f"kept in {kept}") == 1 and (kept / "budget.txt").exists()
    assert json.loads((kept / "checkpoint/manifest.json").read_text())["options"]["nz"] == 8
    with netcdf_file(folder / "channel-a/planes_z.nc", mmap=False) as file:
        assert file.variables["T"].shape == (10, 2, 6, 6) and (kept / "probes.nc").exists()
    assert "production" in results["statistics"]  # the first run's flag still holds
    mean_v = np.trapezoid(results["statistics"]["V"], results["statistics"]["z"]) / 2
    assert mean_v == pytest.approx(2 * results["time"], rel=0.2)  # the force, less what the walls take
    assert (folder / "channel-a/statistics.nc").exists() and (folder / "a.png").exists()


@pytest.mark.mpi
@pytest.mark.parametrize("name", ["heated", "couette", "rayleigh-benard"])
def test_the_shipped_cases_make_flows_however_they_are_saved(own_folder, name):
    text = (CASES / f"{name}.toml").read_text().replace("nx", "NX").replace('"implicit"', '"Implicit"')
    (own_folder / "a.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    flows = [ovs.ChannelFlow(**case_file.read(path).flow) for path in (CASES / f"{name}.toml", own_folder / "a.toml")]
    assert flows[0].options == flows[1].options and flows[0].options["statistics_from"] > 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("re_tau =", "retau =", "no key 'retau' at the top: did you mean re_tau?"),
        ("re_tau = 180", "", "re_tau must be given"),
        ("budget = true", 'viscous = "implict"', "did you mean implicit?"),
        ("budget = true", "force = 1", "three numbers"),
        ("budget = true", "NX = 4", "nx is given twice"),
        ("budget = true", "dt = true", "dt cannot be true or false"),
        ("prandtl", "prantl", "did you mean prandtl?"),
        ("0.71", "-1", "T's prandtl"),
        ("0.71", "7.1d-1", "no Fortran exponent"),
        ("dirichlet = 1.0", "dirichlett = 1.0", "did you mean dirichlet?"),
        ("{ dirichlet = 1.0 }", "1.0", "lower must be {"),
        ("[[scalars]]", "[scalars]", "double brackets"),
        ("until = 20.0", "until = -1", "until, under [run]"),
        ("until = 20.0", "cfl = 0.3", "it belongs at the top"),
    ],
)
def test_a_mistake_in_a_case_file_is_named(tmp_path, old, new, message):
    (tmp_path / "a.toml").write_text((CASES / "heated.toml").read_text().replace(old, new))
    with pytest.raises(ValueError, match=f"a.toml.*{re.escape(message)}"):
        case_file.read(tmp_path / "a.toml")


def test_a_published_budget_is_read_by_its_columns_names(tmp_path):
    (tmp_path / "a").write_text(BUDGET.format(0.22, 1e-6))
    columns = {name: values[0] for name, values in reference.read(tmp_path / "a").columns.items()}
    transports = {"pressure_transport": 5, "turbulent_transport": 6, "viscous_transport": 7}
    assert columns == {"z+": 1, "dissipation": -0.2, "production": 0.22} | transports


@pytest.mark.parametrize(("production", "strain"), [(0.44, 0), (0, 0.03)], ids=["uu", "vv"])
def test_the_budget_of_one_stress_is_not_taken_for_that_of_k(tmp_path, production, strain):
    (tmp_path / "a").write_text(BUDGET.format(production, strain))
    with pytest.raises(ValueError, match="not the budget of the kinetic energy"):
        reference.read(tmp_path / "a")


@needs_data
def test_the_published_profiles():
    names = "chan180.means", "chan180.reystress", "LM_Channel_0550_mean_prof.dat", "LM_Channel_0550_vel_fluc_prof.dat"
    means, stresses, higher, more = (reference.read(DATA / "channel" / name).columns for name in names)
    assert means["U"][-1] == pytest.approx(18.30, abs=0.005) and len(higher["U"]) == len(more["uw"]) == 192
    assert [np.sqrt(stresses[c].max()) for c in ("uu", "vv", "ww")] == pytest.approx([2.66, 1.09, 0.84], abs=0.005)
    assert reference.read(DATA / "channel/chan180.kbal").columns["production"].max() == pytest.approx(0.218, abs=0.001)

    # Two more simulations of that flow, whose files hold root mean squares.
    for name, stresses in (("Re180.prof", ("uu", "vv", "ww")), ("Chan180_FD2_basic_u.txt", ("uu",))):
        columns = reference.read(DATA / "channel" / name).columns
        assert columns["U"][-1] == pytest.approx(18.30, abs=0.03)
        assert [np.sqrt(columns[c].max()) for c in stresses] == pytest.approx([2.66, 1.09, 0.84][: len(stresses)], 0.02)


@pytest.mark.parametrize(
    "header",
    [
        "% y+ U+ u'+ v'+\n",
        "y^+ <u> u_rms vrms\n",
        "% Column 1: y+ (a note)\n%Column 2: <u>\n% column 3: rms(u)\n% Column 4: rms(v)\n",
    ],
)
def test_root_mean_squares_are_squared(tmp_path, header):
    (path := tmp_path / "a").write_text(header + "18 11 3 0.5\n")
    found = {name: column.tolist() for name, column in reference.read(path).columns.items()}
    assert found == {"z+": [18], "U": [11], "uu": [9], "ww": [0.25]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\ufeff" + PROFILE.upper().replace("\n", "\r\n\r\n").replace("E+0", "D+0"), None),
        (PROFILE.replace("#  ", "").replace("  ", " ").replace(" ", ","), None),
        (PROFILE.replace(".", ","), "decimal commas"),
        (PROFILE.replace("0 0 0", "#DIV/0! 0 0"), "line 3"),
        (PROFILE.replace("0 0 0", "n/a 0 0"), "line 3"),
        (PROFILE[:-4], "cut short"),
        (PROFILE.replace("y+", "h"), "names the columns"),
        ("", "no rows"),
        (PROFILE.replace("Umean", "T"), "its columns are y y. t dt/dy"),
        (PROFILE.replace("dUmean/dy", "dUmean / dy"), "4 numbers for 6 named columns: each column needs a name"),
        (PROFILE.replace(" 40", " nan"), "line 4: a number is not finite"),
    ],
)
def test_profiles_as_people_save_them(tmp_path, text, words):
    (path := tmp_path / "a").write_text(text, encoding="utf-8")
    if words:
        with pytest.raises(ValueError, match=words):
            reference.read(path)
    else:
        assert {name: list(c) for name, c in reference.read(path).columns.items()} == {"z+": [0, 18], "U": [0, 12]}


@pytest.mark.parametrize(("names", "column"), [("Umean u+", "U"), ("uu urms", "uu"), ("uv uv+", "uw")])
def test_of_two_columns_for_one_quantity_the_plain_name_is_read(tmp_path, names, column):
    for header, row in ((names, "2 3"), (" ".join(names.split()[::-1]), "3 2")):
        (tmp_path / "a").write_text(f"# y y+ {header}\n0.1 18 {row}\n")
        assert reference.read(tmp_path / "a").columns[column].tolist() == [2]
