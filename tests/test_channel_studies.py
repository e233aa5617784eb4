"""The channel's energy budget, its scalars' statistics and files, and loading onto another grid."""

import json
import tracemalloc

import numpy as np
import pytest
from helpers.flows import channel, dye, scalar_of, stir, stir_scalar, whole, without_netcdf

import overlapsolvers as ovs
from overlapsolvers import Dirichlet
from overlapsolvers.flows.channel import netcdf

pytestmark = pytest.mark.mpi


def heated(**options):
    scalars = [dye("T", 0.7, Dirichlet(1), Dirichlet(-1), buoyancy=20), dye()]
    flow = channel(**{"scalars": scalars, "statistics_every": 1, "budget": True, "re_tau": 40} | options)
    flow.perturb()
    return flow


def energy(flow):
    u, v, w = whole(flow)
    ww = np.pad(w.var(axis=(1, 2)), (0, 1))
    return (u.var(axis=(1, 2)) + v.var(axis=(1, 2)) + (ww[1:] + ww[:-1]) / 2) / 2


def stirring(flow):
    z, y, x = flow.centers()
    return 30 * np.cos(2 * y + z), 20 * flow.velocity()[1], 30 * (1 - z**2) * np.sin(x)


def imbalance(nz, viscous):
    """By how much the budget's sum misses the change of k in a step, as a share of the smallest term."""
    early = heated(nx=12, ny=12, nz=nz, stretch=0.8, viscous="implicit", wall_velocity=(1, -2), statistics_every=0)
    early.run(steps=20, dt=1e-3)
    flow = ovs.ChannelFlow(**early.options | {"statistics_every": 1, "viscous": viscous, "force": stirring})
    flow.set_velocity(*early.velocity(staggered=True), staggered=True)
    flow.set_scalar("T", early.scalar("T"))
    before = energy(flow)
    flow.step(1e-6)
    found, change = flow.statistics(), (energy(flow) - before) / 1e-6
    terms = [name for name in found if name.endswith(("production", "transport"))] + ["dissipation"]
    assert len(terms) == 7
    return np.abs(found["residual"] - change).max() / min(np.abs(found[name]).max() for name in terms)


@pytest.mark.parametrize("viscous", ["explicit", "implicit"])
@pytest.mark.long
@pytest.mark.costly
def test_the_budget_adds_up_to_the_change_of_energy_at_second_order(viscous):
    coarse, fine = imbalance(64, viscous), imbalance(128, viscous)
    assert fine < 0.1 and coarse > 3.5 * fine


def test_the_statistics_of_pressure_and_scalars_are_those_of_their_fields():
    flow = heated(nx=24, ny=24, nz=10)  # fine enough that the pressure has no aliases on it
    stir_scalar(flow)
    flow.step(1e-7)
    found, (u, v, w), c = flow.statistics(), whole(flow), scalar_of(flow)
    p = whole(flow, [flow.pressure()])[0]

    def covariance(a, b):
        return (a * b).mean(axis=(1, 2)) - a.mean(axis=(1, 2)) * b.mean(axis=(1, 2))

    on_faces = np.pad(covariance(w[1:], (c[1:] + c[:-1]) / 2), 1)
    expected = {"P": p.mean(axis=(1, 2)), "pp": covariance(p, p), "c_mean": c.mean(axis=(1, 2))}
    expected |= {"c_variance": covariance(c, c), "c_flux_x": covariance(u, c), "c_flux_y": covariance(v, c)}
    for name, profile in (expected | {"c_flux_z": (on_faces[1:] + on_faces[:-1]) / 2}).items():
        np.testing.assert_allclose(found[name], profile, atol=1e-9 * np.abs(profile).max(), err_msg=name)


def test_a_run_writes_its_scalars_and_budget_and_xarray_opens_them(folder, comm):
    import h5py
    import xarray

    flow = heated()
    flow.run(steps=2, output=folder, snapshot_every=2)
    found = flow.statistics()
    np.testing.assert_array_equal(flow.layout.load(folder / "snapshots/step-000000002-T.npy"), flow.scalar("T"))
    np.testing.assert_allclose(np.loadtxt(folder / "scalars.txt")[:, 2], found["T_mean"], rtol=1e-6)
    in_wall_units = found["production"] / (40 * found["u_tau"] ** 4)
    np.testing.assert_allclose(np.loadtxt(folder / "budget.txt")[:, 4], in_wall_units, rtol=1e-6)
    with xarray.open_dataset(folder / "statistics.nc") as data:
        assert set(data.coords) == {"z", "kx", "ky", "wall", "component"}
        for name, value in found.items():
            np.testing.assert_array_equal(data[name], value)
            assert data[name].units == "1" and data[name].scaled_by and data[name].long_name
        np.testing.assert_allclose(data.spectra_y.sel(component="w").sum("ky"), data.ww)
    with h5py.File(folder / "statistics.nc") as file:  # C's nc_get_att_text reads characters, and no strings
        attributes = [each.attrs for each in (file, *file.values())]
        assert not [name for each in attributes for name, value in each.items() if isinstance(value, str)]
    comm.Barrier()

    channel(statistics_every=1).run(steps=1, output=folder, overwrite=True)  # which leaves nothing stale
    assert not (folder / "scalars.txt").exists() and not (folder / "budget.txt").exists()


def test_a_strangers_netcdf_file_stays_and_a_stale_one_of_ours_goes(folder, comm, monkeypatch):
    flow, path = heated(), folder / "statistics.nc"
    flow.step()
    flow.save_statistics(folder)
    with monkeypatch.context() as patch:
        patch.setattr(netcdf, "is_available", lambda: False)
        flow.save_statistics(folder)
    assert not path.exists()
    comm.Barrier()
    if comm.rank == 0:
        path.write_text("mine")
    with pytest.raises(FileExistsError, match=r"statistics\.nc is in the way"):
        flow.save_statistics(folder)
    assert path.read_text() == "mine"


@pytest.mark.parametrize("undriven", [{"pressure_gradient": 0}, {"bulk_velocity": 0}])
def test_a_flow_with_no_shear_writes_its_statistics_in_its_own_units(folder, undriven):
    flow = heated(start="rest", **undriven)
    flow.run(steps=1, output=folder)
    np.testing.assert_allclose(np.loadtxt(folder / "profiles.txt")[:, 4], flow.statistics()["uu"], rtol=1e-6)
    channel(pressure_gradient=0, start="rest", statistics_every=1).run(steps=1, output=folder / "still")
    assert not np.loadtxt(folder / "still/profiles.txt")[:, 2:].any()
    inviscid = channel(re_tau=np.inf, statistics_every=1)
    inviscid.run(steps=1, output=folder / "inviscid")
    u = np.loadtxt(folder / "inviscid/profiles.txt")[:, 2]
    np.testing.assert_allclose(u, inviscid.statistics()["U"], rtol=1e-6)
    assert (folder / "inviscid/statistics.nc").exists()


@pytest.mark.parametrize("direction", [(1, 0), (0, 1), (-0.6, 0.8)])
@pytest.mark.ranks(1)
def test_a_forced_flows_wall_units_come_from_its_shear(folder, direction, monkeypatch):
    """In a steady flow the shear on each wall balances the force on half the channel, so u_tau is its root."""
    without_netcdf(monkeypatch)
    force = (*(9 * np.array(direction)), 0)
    flow = channel(1, 1, 8, 2, stretch=0, pressure_gradient=0, start="rest", force=lambda _: force, statistics_from=8)
    flow.run(until=9, output=folder)
    _, z_plus, u_plus, v_plus = np.loadtxt(folder / "profiles.txt")[0, :4]
    assert flow.statistics()["u_tau"] == pytest.approx(3, rel=1e-4)
    assert z_plus == pytest.approx(2 * 3 / 8, rel=1e-4) and np.hypot(u_plus, v_plus) == pytest.approx(z_plus, rel=1e-6)


def test_small_variances_keep_their_digits_beside_large_means(folder):
    flow = channel(6, 1, 4, np.inf, pressure_gradient=0, scalars=[dye()], statistics_every=1, dt=1e-9)
    wave = 1e-6 * np.sin(flow.centers()[2])
    flow.set_velocity(0.0, 1000 + wave)
    flow.set_scalar("c", 300 + wave)
    flow.run(steps=20)
    flow.save(folder)
    flow = ovs.ChannelFlow.load(folder)
    flow.run(steps=20)
    found = flow.statistics()
    np.testing.assert_allclose([found["vv"], found["c_variance"], found["c_flux_y"]], 0.5e-12, rtol=1e-6)
    np.testing.assert_allclose([found["V"], found["c_mean"] + 700], 1000, rtol=1e-14)
    assert flow.diagnostics()["turbulent_energy"] == pytest.approx(0.25e-12, rel=1e-6)


@pytest.mark.parametrize(
    "force",
    [
        lambda flow, a: (a, 0, 0),
        lambda flow, a: (100, 1e-3 * a * np.cos(2 * flow.centers()[1]), 0),
        lambda flow, a: (0, 0, -a * flow.velocity()[2]),
        lambda flow, a: (0, a * (flow.time < 1e-3), 0),
        lambda flow, a: (1 + a * np.sin(2000 * np.pi * flow.time), 0, 0),
    ],
    ids=["steady", "weak wave", "feedback", "switched off", "whole periods"],
)
@pytest.mark.long
@pytest.mark.costly
def test_the_statistics_go_on_only_under_the_same_force(folder, force, monkeypatch):
    without_netcdf(monkeypatch)
    flow = heated(force=lambda flow: force(flow, 1))
    flow.run(steps=2, dt=1e-3, output=folder)
    same, other = (ovs.ChannelFlow.load(folder / "checkpoint", force=lambda f, a=a: force(f, a)) for a in (1, 2))
    assert (same.samples, other.samples) == (2, 0)
    other.run(steps=1, output=folder)
    assert ovs.ChannelFlow.load(other.kept_aside[0] / "checkpoint", force=lambda flow: force(flow, 1)).samples == 2


def test_load_changes_the_integrator_and_keeps_the_statistics(folder):
    flow = heated(integrator="adams-bashforth", cfl=0.4)
    flow.run(steps=2, dt=1e-4)
    flow.save(folder)
    assert ovs.ChannelFlow.load(folder).options["integrator"] == "adams-bashforth"
    changed = ovs.ChannelFlow.load(folder, integrator="rk3")
    assert changed.samples == 2 and changed.options["cfl"] == pytest.approx(1.2)
    changed.run(steps=2, dt=1e-4)
    changed.save(folder)
    back = ovs.ChannelFlow.load(folder, integrator="adams-bashforth")
    back.step(1e-4)
    flow.run(steps=3, dt=1e-4)
    np.testing.assert_allclose(whole(back), whole(flow), atol=1e-3)  # a step moves it by 0.05


@pytest.mark.parametrize("viscous", ["explicit", "implicit"])
def test_a_restart_takes_the_same_steps(folder, viscous):
    def force(flow):
        return np.sin(flow.time), 0, flow.scalar("T") ** 2

    flow = heated(viscous=viscous, force=force, wall_velocity=(0, 1), nz=5, z_faces=[-1, -0.8, -0.1, 0.5, 0.9, 1])
    flow.run(steps=3)
    flow.save(folder)
    with pytest.raises(ValueError, match="pass force= again"):
        ovs.ChannelFlow.load(folder)
    assert ovs.ChannelFlow.load(folder, force=None).samples == 0
    loaded = ovs.ChannelFlow.load(folder, force=force)
    for each in (flow, loaded):
        each.run(steps=3)
    np.testing.assert_array_equal(whole(loaded), whole(flow))
    for name, value in flow.statistics().items():
        np.testing.assert_array_equal(loaded.statistics()[name], value)


def test_load_adds_drops_and_reorders_scalars_and_changes_the_scheme(folder):
    flow = heated(budget=False)
    stir_scalar(flow)
    flow.run(steps=2)
    flow.save(folder)
    loaded = ovs.ChannelFlow.load(folder, scalars=[dye("new", 1, Dirichlet(2)), dye()], viscous="implicit")
    np.testing.assert_allclose(whole(loaded), whole(flow), atol=1e-13)
    np.testing.assert_allclose(loaded.scalar("c"), flow.scalar("c"), atol=1e-13)
    np.testing.assert_allclose(loaded.scalar("new"), 2)
    assert (loaded.time, loaded.samples) == (flow.time, 0)
    assert ovs.ChannelFlow.load(folder, budget=True).samples == 0
    assert ovs.ChannelFlow.load(folder, cfl=0.4).samples == 2


def smooth(flow):
    """A velocity without divergence, with w on the lower faces, and a scalar."""
    z, y, x = flow.centers()
    lower = flow.faces[0][:-1][flow.layout.slices[0], None, None]
    u = -4 * z * (1 - z**2) * np.cos(x) + 1 - z**2 + 0 * y
    return np.broadcast_arrays(u, (1 - z**2) * np.sin(x), (1 - lower**2) ** 2 * np.sin(x), np.cos(2 * y + z))


@pytest.mark.parametrize(
    "changes",
    [{"nx": 9, "ny": 8, "nz": 61}, {"nx": 3, "ny": 3, "nz": 24}, {"stretch": 0.2}, {"z_faces": np.linspace(-1, 1, 41)}],
)
def test_load_moves_to_a_new_grid(folder, changes):
    flow = channel(6, 5, 40, stretch=0.8, scalars=[dye()])
    *velocity, c = smooth(flow)
    flow.set_velocity(*velocity, staggered=True)
    flow.set_scalar("c", c)
    flow.save(folder)
    moved = ovs.ChannelFlow.load(folder, **changes)
    np.testing.assert_allclose([*moved.velocity(staggered=True), moved.scalar("c")], smooth(moved), atol=0.015)
    assert moved.divergence() < 1e-12
    assert moved.diagnostics()["bulk_velocity"] == pytest.approx(flow.diagnostics()["bulk_velocity"], rel=1e-13)
    moved.run(steps=2)


def test_finer_modes_and_back_lose_nothing_and_own_faces_are_divided(folder):
    flow = channel(7, 4, 2, z_faces=[-1, 0.5, 1])
    stir(flow)
    flow.save(folder)
    finer = ovs.ChannelFlow.load(folder, nx=12, ny=9, nz=4)
    np.testing.assert_array_equal(finer.faces[0], [-1, -0.25, 0.5, 0.75, 1])
    finer.save(folder)
    np.testing.assert_allclose(whole(ovs.ChannelFlow.load(folder, nx=7, ny=4, nz=2)), whole(flow), atol=1e-13)


def test_moving_needs_only_a_ranks_share_of_a_field(folder, comm):
    channel(48, 48, 48).save(folder)
    ovs.ChannelFlow.load(folder, nz=60)  # compiles
    tracemalloc.start()
    moved = ovs.ChannelFlow.load(folder, nz=60)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak - kept < 6 * 8 * np.prod(moved.layout.shape) / comm.size


def test_a_manifest_with_a_damaged_scalar_says_so(folder, comm):
    heated().save(folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    comm.Barrier()
    arrays = {key: entry for key, entry in manifest["arrays"].items() if key != "scalar_statistics"}
    for key, entry in (("arrays", arrays), ("options", manifest["options"] | {"scalars": [{}]})):
        if comm.rank == 0:
            (folder / "manifest.json").write_text(json.dumps(manifest | {key: entry}))
        with pytest.raises(ValueError, match="is damaged"):
            ovs.ChannelFlow.load(folder)
