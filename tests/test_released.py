"""What users stored with an earlier release opens whole. ``released/record.py`` wrote the runs."""

import json
import shutil
from pathlib import Path

import h5netcdf
import numpy as np
import pytest
from released import flows

import overlapsolvers as ovs
from overlapsolvers.flows.channel.options import ChannelOptions
from overlapsolvers.flows.channel.state import ChannelState
from overlapsolvers.flows.thermal.options import ThermalOptions
from overlapsolvers.flows.thermal.state import ThermalState

pytestmark = pytest.mark.mpi

RELEASED = Path(__file__).parent / "released"
CHANNELS = [case for case, (cls, _) in flows.CASES.items() if cls is ovs.ChannelFlow]

CORRECTED = {"0.2.0/channel-force": {"u_tau", "residual"}}
"""The statistics that a release got wrong: its wall units and its budget left the force out."""


def manifest(run):
    return json.loads((run / "checkpoint/manifest.json").read_text())


def load(case, run=None):
    cls, options = flows.CASES[case]
    functions = {name: value for name, value in options.items() if callable(value)}
    return cls.load((run or RELEASED / case) / "checkpoint", **functions)


def is_single(case):
    return flows.CASES[case][1].get("dtype") is np.float32


def columns(path):
    """A text file of statistics: its columns by name."""
    *_, titles = (line for line in path.read_text().splitlines() if line.startswith("#"))
    return dict(zip(titles[1:].split(), np.loadtxt(path).T, strict=True))


def variables(path):
    """The numbers in a NetCDF file, by name."""
    with h5netcdf.File(path) as file:
        return {name: variable[...] for name, variable in file.variables.items() if name != "component"}


@pytest.fixture
def copy_of(comm, folder):
    """A stored run, in a folder where it may be changed."""

    def copy(case):
        if comm.rank == 0:
            shutil.copytree(RELEASED / case, folder / case)
        comm.Barrier()
        return folder / case

    return copy


@pytest.mark.parametrize("case", flows.CASES)
def test_a_checkpoint_takes_the_releases_next_steps(case):
    release, name = case.split("/")
    flow = load(case)
    for dt in json.loads((RELEASED / release / "next_steps.json").read_text())[name]:
        flow.step(dt)
    found = flows.observed(flow)
    corrected = {f"statistics {key}" for key in CORRECTED.get(case, ())}
    if "statistics u_tau" in corrected:
        corrected.add("wall_shear")  # of the diagnostics, which is its square
    with np.load(RELEASED / f"{case}.npz") as expected:
        for key in sorted(expected.keys() - {"stable_dt"} - corrected):
            # The thermal pressure is solved to 1e-11 of its right-hand side, in steps that depend on the ranks.
            # Single precision rounds to 1e-7 of the largest value, and differently on each processor.
            atol = 1e-4 * np.abs(np.nan_to_num(expected[key])).max(initial=1) if is_single(case) else 1e-9
            np.testing.assert_allclose(found[key], expected[key], rtol=1e-9, atol=atol, err_msg=key)


@pytest.mark.parametrize("case", flows.CASES)
def test_a_checkpoint_that_is_saved_again_keeps_all_that_it_held(case, copy_of):
    run = copy_of(case)
    path = run / "checkpoint"
    load(case, run).save(path)
    old, new = manifest(RELEASED / case), manifest(run)
    assert all(new[key] == old[key] for key in ("format", "version", "flow"))
    assert all(old[key].items() <= new[key].items() for key in ("options", "state"))
    for key, entry in old["arrays"].items():
        stored = np.load(RELEASED / case / "checkpoint" / entry["file"])
        np.testing.assert_allclose(np.load(path / new["arrays"][key]["file"]), stored, rtol=1e-15, strict=True)
    assert {file.name for file in path.glob("*.npy")} == {entry["file"] for entry in new["arrays"].values()}


@pytest.mark.parametrize(
    ("case", "options", "state"),
    [("0.1.0/channel", ChannelOptions, ChannelState), ("0.1.0/duct", ThermalOptions, ThermalState)],
)
def test_all_that_the_first_release_wrote_is_required(case, options, state):
    old = manifest(RELEASED / case)
    for stored, restore in ((old["options"], options.restored), (old["state"], state().restore)):
        restore(stored)
        for missing in stored:
            with pytest.raises(ValueError, match=f'it has no .* "{missing}"'):
                restore({key: value for key, value in stored.items() if key != missing})


@pytest.mark.parametrize("case", CHANNELS)
def test_a_checkpoint_gives_the_statistics_that_were_written_beside_it(case, folder):
    old = RELEASED / case
    load(case).save_statistics(folder)
    corrected = CORRECTED.get(case, set())
    readers = {"*.nc": variables} if "u_tau" in corrected else {"*.nc": variables, "*.txt": columns}  # in wall units
    files = [(file, read) for pattern, read in readers.items() for file in old.glob(pattern)]
    files = [(file, read) for file, read in files if not file.name.startswith(("probes", "planes"))]
    assert files
    for file, read in files:
        found = read(folder / file.name)
        for name, values in read(file).items():
            if name not in corrected:
                np.testing.assert_allclose(found[name], values, rtol=1e-6, atol=1e-10, err_msg=f"{file.name}: {name}")


@pytest.mark.parametrize("case", flows.WITH_SNAPSHOT)
def test_a_snapshot_keeps_its_form(case, folder):
    old, flow = RELEASED / case / "snapshots", load(case)
    flow.snapshot(folder / "step-000000004.xmf")
    assert (folder / "step-000000004.xmf").read_text() == (old / "step-000000004.xmf").read_text()
    for field in sorted(old.glob("*.npy")):
        expected = np.load(folder / field.name)[flow.layout.slices]
        np.testing.assert_allclose(flow.layout.load(field), expected, atol=1e-11)


@pytest.mark.parametrize("case", flows.WITH_SNAPSHOT)
def test_a_stored_runs_files_are_known_for_ours(case, copy_of):
    run = copy_of(case)
    ovs.ChannelFlow(nx=4, ny=4, nz=4, re_tau=10, effort="estimate").run(steps=1, output=run, overwrite=True)
    assert not [*run.glob("snapshots/*"), *run.glob("*.txt"), *run.glob("*.nc")]


@pytest.mark.parametrize("case", flows.WITH_SERIES)
def test_a_stored_runs_probes_and_planes_go_on(case, copy_of, comm):
    import xarray

    run = copy_of(case)
    load(case, run).run(steps=2, output=run)
    comm.Barrier()
    for name in ("probes.nc", "planes_z.nc"):
        old, new = (xarray.load_dataset(each / name) for each in (RELEASED / case, run))
        assert new["step"][-1] == 6 > old["step"][-1]
        for key in ("time", "u", "v", "w", "p", "T"):
            np.testing.assert_array_equal(new[key][: len(old["step"])], old[key])


def test_a_case_file_gives_the_flow_that_it_gave(drive, folder):
    job = drive("channel", "--input", RELEASED / "0.2.0/case.toml", "--threads", 1)
    assert job.returncode == 0, job.stderr
    found = manifest(folder / "stored-case")
    assert json.loads((RELEASED / "0.2.0/case_options.json").read_text()).items() <= found["options"].items()
    assert (found["state"]["steps"], found["state"]["time"]) == (4, pytest.approx(0.004))


def test_a_machine_file_gives_the_machine_that_it_gave():
    machine = ovs.Machine.load(RELEASED / "0.2.0/machine.toml")
    node = {"cores": 8, "core_flops": 20e9, "core_bandwidth": 10e9, "memory_bandwidth": 40e9}
    link = {"latency": 2e-6, "link_bandwidth": 5e9, "progress": "offloaded", "copy_bandwidth": 3e9}
    network = {"nodes_per_host": 2, "switch_bandwidth": 30e9, "host_bandwidth": 8e9, "torus": (4, 2, 2)}
    assert machine == ovs.Machine(name="cluster", fitted=("latency",), **node, **link, **network)
    assert machine.sources == {"cores": "the data sheet"}
