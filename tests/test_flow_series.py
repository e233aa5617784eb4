"""A run's probes and planes, and its snapshots at intervals of time."""

import os
import shutil
import signal

import numpy as np
import pytest
from helpers.flows import channel, dye, scalar_of, stir, stir_scalar, whole

import overlapsolvers as ovs
from overlapsolvers.flows.io import series, xdmf

pytestmark = pytest.mark.mpi

load = ovs.ChannelFlow.load
POINT = [(1.0, 0.5, -0.3)]


def read(path):
    import xarray

    return xarray.load_dataset(path)


def steps_in(comm, path):
    comm.Barrier()
    steps = read(path).step.values.tolist()
    comm.Barrier()
    return steps


def on_root(comm, action):
    comm.Barrier()
    return comm.bcast(action() if comm.rank == 0 else None)


def small(**options):
    flow = channel(4, 4, 6, statistics_every=0, dt=1e-3, **options)
    flow.perturb()
    return flow


def stop_at(step):
    def callback(flow):
        if flow.steps == step:
            raise ZeroDivisionError

    return callback


def exact(z, y, x):
    """A velocity without divergence, and a scalar."""
    phase = x + 2 * y + 0.3
    slope = -4 * z * (1 - z * z)
    u, v = 1 - z * z + slope * np.cos(phase) / 2, slope * np.cos(phase) / 4
    return {"u": u, "v": v, "w": (1 - z * z) ** 2 * np.sin(phase), "c": np.exp(z) * np.cos(2 * x - 2 * y + 1)}


def test_probes_and_planes_are_at_their_coordinates_to_second_order(folder):
    points = np.random.default_rng(0).uniform([-1, -1, -1], [8, 4, 1], (100, 3))
    points[:2, 2] = -1, 1
    planes = {"z": [0.83, -1, -0.41, 0.2, 0.55, -0.7], "y": 0.37, "x": [0.1, 7.0]}
    errors = []
    for nz in (24, 96):
        flow = channel(6, 5, nz, stretch=0.8, scalars=[dye()], dt=1e-10)
        z, y, x = flow.centers()
        given, on_faces = exact(z, y, x), exact(flow.faces[0][flow.layout.slices[0], None, None], y, x)
        flow.set_velocity(given["u"], given["v"], on_faces["w"], staggered=True)
        flow.set_scalar("c", given["c"])
        flow.run(steps=1, output=folder / str(nz), probes=points, planes=planes)
        found = {path.name: read(path) for path in sorted((folder / str(nz)).glob("p*.nc"))}
        errors.append(
            [abs(data[f] - at).max() for data in found.values() for f, at in exact(data.z, data.y, data.x).items()]
        )
    assert (
        len(errors[1]) == 16
        and np.max(errors[1]) < 2e-3
        and np.all(np.array(errors[1]) <= np.array(errors[0]) / 7 + 1e-7)
    )
    np.testing.assert_array_equal([found["probes.nc"][axis] for axis in "xyz"], points.T)
    assert found["planes_z.nc"].u.dims == ("time", "z", "y", "x") and found["planes_y.nc"].u.shape == (1, 96, 1, 6)


@pytest.mark.parametrize(
    ("options", "error"), [({}, 1e-11), ({"viscous": "implicit"}, 1e-11), ({"dtype": np.float32}, 1e-5)]
)
@pytest.mark.costly
def test_at_the_flows_own_points_they_are_its_fields(folder, options, error):
    flow = channel(6, 4, 3, scalars=[dye()], **options)  # so that a fourth rank has no cells
    stir(flow)
    stir_scalar(flow)
    z, y, x = (faces[1:] / 2 + faces[:-1] / 2 for faces in flow.faces)
    flow.run(steps=2, output=folder, probes=(x[4], y[1], z[2]), planes={"z": z, "y": y, "x": x})
    fields = dict(zip("uvwp", whole(flow, [*flow.velocity(), flow.pressure()]), strict=True)) | {"c": scalar_of(flow)}
    for name, field in fields.items():
        assert read(folder / "probes.nc")[name][-1].item() == pytest.approx(field[2, 1, 4], abs=error)
        for axis in "zyx":
            np.testing.assert_allclose(read(folder / f"planes_{axis}.nc")[name][-1], field, atol=error)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_beside_a_wall_they_have_its_values_and_its_shear(folder, dtype):
    walls = lambda flow: (1, np.sin(flow.centers()[2] - 9 * flow.time), 0), "no-slip"
    heat = dye("c", 1, ovs.Dirichlet(300), ovs.Dirichlet(301), source=1)
    flow = channel(4, 4, 6, 10, walls=walls, wall_velocity=(0, 2), scalars=[heat], dtype=dtype, statistics_every=1)
    flow.perturb()
    flow.run(steps=1, output=folder, planes={"z": [-1, -1 + 1e-4, 1 - 1e-4, 1]})
    found = read(folder / "planes_z.nc").isel(time=0)
    lower, upper = found.sel(z=-1), found.sel(z=1)
    for error in (lower.u - 1, lower.v - np.sin(found.x - 9 * flow.time), lower.c - 300, upper.u - 2, upper.c - 301):
        assert abs(error).max() < 1e-6
    slopes = np.diff(found.u.mean(("y", "x")))[[0, 2]] / 1e-4
    np.testing.assert_allclose(slopes * [1, -1] / 10, flow.statistics()["wall_shear"], rtol=1e-5)


def test_a_thermal_flow_is_sampled_too(folder):
    flow = ovs.ThermalFlow(nx=8, ny=1, nz=6, viscosity=0.1, periodic="xy")
    z, _, x = flow.centers()
    flow.set_temperature(1 + z / 2 + 0.1 * np.cos(2 * np.pi * x))
    flow.run(steps=1, dt=1e-10, output=folder, probes=[(0.0, 0.3, 1.0), (3 / 16, 0, 0.4)], planes={"x": 1.0})
    at_zero = 1 + 0.1 * np.cos(np.pi / 8)  # between the last cell and the first
    expected = [at_zero + 0.5, 1.2 + 0.1 * np.cos(3 * np.pi / 8)]
    np.testing.assert_allclose(read(folder / "probes.nc").temperature[0], expected, rtol=1e-7)
    plane = read(folder / "planes_x.nc")
    np.testing.assert_allclose(plane.temperature.squeeze(), at_zero + plane.z / 2, rtol=1e-7)


def test_samples_at_intervals_fall_on_their_multiples_across_a_restart(comm, folder):
    asked = {"probes": POINT, "probe_interval": 0.003, "planes": {"z": 0}, "plane_interval": 0.01}
    asked |= {"snapshot_interval": 0.015, "output": folder}
    channel(4, 4, 6).run(until=0.009, **asked)
    flow = load(folder / "checkpoint")
    with pytest.raises(ZeroDivisionError):  # as a killed job does, it leaves a snapshot past its checkpoint
        flow.run(until=1, dt=5e-4, callback=stop_at(flow.steps + 13), **asked)
    assert len(on_root(comm, lambda: list(folder.glob("snapshots/*.xmf")))) == 1
    load(folder / "checkpoint").run(
        until=0.03, output=folder, snapshot_interval=0.015
    )  # the series go on by themselves
    np.testing.assert_allclose(read(folder / "probes.nc").time, 0.003 * np.arange(1, 11), rtol=1e-12)
    np.testing.assert_allclose(read(folder / "planes_z.nc").time, [0.01, 0.02, 0.03], rtol=1e-12)
    assert [xdmf.time_of(path) for path in sorted(folder.glob("snapshots/*.xmf"))] == pytest.approx([0.015, 0.03])
    assert len(list(folder.glob("snapshots/*.npy"))) == 8


@pytest.mark.parametrize("goes_on", ["from the checkpoint", "from memory", "before publishing"])
def test_a_run_that_was_cut_short_neither_repeats_nor_drops_a_sample(comm, folder, monkeypatch, goes_on):
    small().run(steps=7, output=folder / "straight", probes=POINT)
    flow, asked = small(), {"output": folder / "cut", "probes": POINT}
    with monkeypatch.context() as patch:
        if goes_on == "before publishing":
            patch.setattr(series, "publish_all", lambda folder: None)
        flow.run(steps=2, **asked)
    with pytest.raises(ZeroDivisionError):
        flow.run(steps=9, callback=stop_at(5), **asked)
    assert steps_in(comm, folder / "cut/probes.nc") == [1, 2]
    if comm.rank == 0:
        with open(folder / "cut/probes.nc", "ab") as file:
            file.write(b"half a record")
    flow = flow if goes_on == "from memory" else load(folder / "cut/checkpoint")
    flow.run(steps=7 - flow.steps, **asked)
    straight, cut = (read(folder / name / "probes.nc").reset_coords().to_dataarray() for name in ("straight", "cut"))
    np.testing.assert_allclose(cut, straight, atol=1e-11)
    assert not flow.kept_aside


@pytest.mark.ranks(1)
def test_ctrl_c_in_a_step_keeps_its_sample(comm, folder, monkeypatch):
    flow = small()
    if comm.size == 1:
        monkeypatch.setattr(flow, "_after_step", lambda: flow.steps == 3 and signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            flow.run(steps=9, output=folder, probes=POINT)
        assert steps_in(comm, folder / "probes.nc") == [1, 2, 3]


@pytest.mark.parametrize("change", ["places", "clock", "grid"])
def test_a_series_that_cannot_go_on_is_kept_aside(comm, folder, change):
    small().run(steps=2, output=folder, probes=POINT)
    flow = load(folder / "checkpoint", **({"nx": 6} if change == "grid" else {}))
    if change == "clock":
        flow.time = 0
    flow.run(steps=1, output=folder, probes=POINT * (2 if change == "places" else 1))
    assert [kept.name for kept in flow.kept_aside] == ["earlier-1"]
    assert steps_in(comm, folder / "earlier-1/probes.nc") == [1, 2] and steps_in(comm, folder / "probes.nc") == [3]


def test_other_runs_and_users_files_are_left_alone(comm, folder):
    run, path = folder / "run", folder / "run/probes.nc"
    with pytest.raises(ZeroDivisionError):  # before its first checkpoint, so the job can simply start again
        small().run(steps=9, output=run, probes=POINT, callback=stop_at(3))
    assert steps_in(comm, path) == []
    flow = small()
    flow.run(steps=2, output=run, probes=POINT)
    with pytest.raises(FileExistsError, match="in use"):
        small().run(steps=1, output=run, probes=POINT)

    on_root(comm, lambda: shutil.copytree(run, folder / "backup", copy_function=os.link))
    flow.run(steps=1, output=run, probes=POINT)
    assert steps_in(comm, folder / "backup/probes.nc") == [1, 2] and steps_in(comm, path) == [1, 2, 3]

    on_root(comm, lambda: read(path)[["u"]].to_netcdf(path, engine="scipy"))  # which keeps our attributes
    with pytest.raises(FileExistsError, match=r"probes\.nc is in the way"):
        flow.run(steps=1, output=run, probes=POINT)
    small().run(steps=1, output=run, overwrite=True, planes={"z": 0})
    assert list(read(path)) == ["u"] and flow.steps == 3

    # A run that was to overwrite this one dies early. Its samples must not pass for those of the checkpoint there.
    with pytest.raises(ZeroDivisionError):
        small().run(steps=9, output=run, overwrite=True, planes={"z": 0}, callback=stop_at(1))
    load(run / "checkpoint").run(steps=1, output=run, planes={"z": 0})
    assert steps_in(comm, run / "planes_z.nc") == [2]


def test_bad_requests_are_refused_before_any_step(comm, folder):
    flow = small(scalars=[dye("x")])
    for asked, words in [
        ({"probes": POINT, "output": None}, "probes needs an output folder"),
        ({"probes": [(1, 2)]}, "list of points"),
        ({"probes": [(1, 2, 0), (1, 2)]}, "list of points"),
        ({"probes": [(0, 0, 1.5)]}, "z = 1.5, but the flow reaches from -1 to 1"),
        ({"probes": [(np.nan, 0, 0)]}, "not finite"),
        ({"planes": [0.5]}, "planes must give positions"),
        ({"planes": {"z": []}}, "a number or a list"),
        ({"planes": {"z": "wall"}}, "must hold numbers"),
        ({"plane_interval": 1}, "needs planes"),
        ({"snapshot_interval": 0}, "above zero"),
        ({"probes": POINT, "probe_interval": 1e-30}, "too short"),
        ({"probes": POINT}, "a scalar cannot have that name"),
        *([({"probes": [(comm.rank, 0, 0)]}, "rank")] if comm.size > 1 else []),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            flow.run(**{"steps": 1, "output": folder / "run"} | asked)
    assert not flow.steps and not (folder / "run").exists()
