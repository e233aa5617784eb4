import functools
import json
import re

import pytest
from helpers.data import DATA, needs_data

import overlapsolvers as ovs
from drivers.fft import hpccinf

QUICK = ["--repeat", "2", "--effort", "estimate"]
ALL = [*QUICK, "--link", "infiniband", "--json", "a.json", "--plot", "a.svg", "--trace", "t.json"]

SAMPLE = """A title
Another title
out.txt  where output goes
6        device
2        how many sizes
100 300  sizes
1        how many block sizes
32       block sizes
0        mapping
2        how many grids
2 1      P
2 2      Q
8.0      threshold
1        and so on
"""


@pytest.mark.mpi
@pytest.mark.ranks(1, 2, 3)
@pytest.mark.parametrize(("written", "size"), [("2^5x3^2x5", 1440), ("4096", 4096), ("1009", 1009)])
@pytest.mark.costly
def test_all_experiments(drive, comm, folder, written, size):
    done = drive("fft", *ALL, "--size", written)
    assert done.returncode == 0, done.stderr
    printed = dict(re.findall(r"^MPIFFT_(\w+)=(\S+)$", done.stdout, re.M))
    results = json.loads((folder / "a.json").read_text())
    assert (int(printed["N"]), int(printed["Procs"])) == (size, comm.size)
    assert float(printed["Gflops"]) > 0 and float(printed["maxErr"]) < 1e-14
    assert results["hpcc"]["known_values_error"] < 1e-14 and "emulated" in done.stdout
    assert (results["global_view"] is None) == (results["method"] == "bluestein") == (size == 1009)
    assert "<svg" in (folder / "a.svg").read_text() and json.loads((folder / "t.json").read_text())["traceEvents"]


@pytest.mark.mpi(min_size=2)
@pytest.mark.ranks(2)
def test_a_wrong_order_is_caught_though_the_round_trip_passes(drive, monkeypatch):
    monkeypatch.setattr(ovs, "FFT", functools.partial(ovs.FFT, order="transposed"))
    done = drive("fft", *QUICK, "--size", "4096")
    assert done.returncode and done.stderr.count("from its known values") == 1


@pytest.mark.mpi(min_size=2)
def test_an_input_file(drive, write, comm):
    done = drive("fft", *QUICK, "--input", write("in.txt", SAMPLE), "--experiment", "hpcc")
    assert f"MPIFFT_N={8192 if comm.size < 4 else 16384}\n" in done.stdout


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("argument", "message"),
    [("--input=absent", "does not exist"), ("--size=0", "a length"), ("--size=2^45", "GB free")],
)
def test_bad_input_gives_one_message(drive, argument, message):
    done = drive("fft", *QUICK, argument)
    assert done.returncode and done.stderr.count(message) == 1 and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.encode(),
        SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        ("\n" + SAMPLE.replace("\n", "\n\n")).upper().encode(),
        SAMPLE.replace("100 300", "100,300,")
        .replace("8.0", "8.D0")
        .replace("A title", "Universit\xe9")
        .encode("cp1252"),
        SAMPLE.replace("A title", "2026 run").replace("out.txt", "1.out").replace("  ", "\t").encode(),
    ],
)
def test_hpccinf_as_people_save_it(tmp_path, saved):
    (tmp_path / "in").write_bytes(saved)
    # 8 * 300^2 / 2 bytes: on 2 ranks, 4 * 2048; on 4, 16 * 1024
    assert [hpccinf.read(tmp_path / "in", ranks) for ranks in (2, 5)] == [(8192, 8.0), (16384, 8.0)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("100 300", "100", "line 6: expected 2"),
        ("100 300", "100 1e99", "line 6"),
        ("100 300", "1 2", "too small"),
        ("2        how many sizes\n100 300", "1\n1,000", "thousands separator"),
        ("100 300", "1,100 1,300", "thousands separator"),
        ("8.0", "abc", "line 13"),
        ("8.0", "8,5", "decimal point"),
        ("8.0      threshold\n1        and so on\n", "", "ends before"),
        ("32       block sizes\n", "", "line 8"),
    ],
)
def test_bad_hpccinf(tmp_path, old, new, message):
    (tmp_path / "in").write_text(SAMPLE.replace(old, new))
    with pytest.raises(ValueError, match=message):
        hpccinf.read(tmp_path / "in", 2)


@needs_data
def test_hpc_challenges_own_input():
    assert hpccinf.read(DATA / "hpcc/hpccinf.txt", 4) == (65536, 16.0)
