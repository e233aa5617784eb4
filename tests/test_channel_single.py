"""The channel in single precision: against double precision, and where seven digits would not do."""

import json

import numpy as np
import pytest
from helpers.flows import channel, dye, scalar_of, stir, whole

import overlapsolvers as ovs
from overlapsolvers import Dirichlet, Neumann

pytestmark = pytest.mark.mpi


def both(*shape, **options):
    return [channel(*shape, dtype=dtype, **options) for dtype in (np.float32, np.float64)]


def disturbances(field):
    return field - field.mean(axis=(-2, -1), keepdims=True)


def assert_close(found, right, share, name=""):
    np.testing.assert_allclose(found, right, rtol=0, atol=share * np.abs(right).max(), err_msg=name)


def warm_layer():
    """Ten millikelvin on 300 K, where a single's last digit is 0.03 mK."""
    return dye("c", 0.7, Dirichlet(300), Dirichlet(300.01), buoyancy=30)


def drag(flow):
    return -flow.velocity()[0], 0, 0


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((22, 12, 16), {"method": "a2a"}),
        ((6, 5, 12), {"viscous": "implicit", "bulk_velocity": 15, "method": "reduced"}),
        ((34, 30, 3), {"integrator": "adams-bashforth", "force": drag, "method": "shift"}),
        ((8, 1, 9), {"integrator": "adams-bashforth", "viscous": "implicit", "wall_velocity": (-3, 2)}),
    ],
)
def test_the_flows_own_steps_and_its_statistics_are_those_of_double_precision(shape, options):
    flows = both(*shape, scalars=[warm_layer()], statistics_every=2, budget=True, **options)
    for flow in flows:
        flow.perturb()
        flow.run(steps=6)
    single, double = flows
    assert single.time == pytest.approx(double.time, rel=1e-6)
    assert_close(whole(single), whole(double), 1e-6)
    assert_close(scalar_of(single) - 300, scalar_of(double) - 300, 1e-6)
    pressures = [whole(flow, [flow.pressure()]) for flow in flows]
    assert_close(*pressures, 1e-4)
    assert_close(*map(disturbances, pressures), 1e-4)
    found, right = single.statistics(), double.statistics()
    for key in ("U", "uu", "uw", "wall_shear", "c_variance", "c_wall_flux", "c_flux_z", "production", "dissipation"):
        assert_close(found[key], right[key], 1e-5, key)


@pytest.mark.parametrize("nx", [1, 4, 12, 14, 20, 64, 96])
def test_the_butterflies_along_x_take_any_padded_length(nx):
    """These pad to 1, 4, 16, 20, 32, 96 and 144 points, and the 20 along y to 32. Double precision goes by FFTW."""
    walls = [lambda flow: (1, np.sin(2 * flow.centers()[1]), -0.5)] * 2
    flows = both(nx, 20, 3, 10, scalars=[warm_layer()], walls=walls)
    for flow in flows:
        stir(flow)
        flow.step(0.01)
    assert_close(*map(whole, flows), 1e-6)
    assert_close(*(scalar_of(flow) - 300 for flow in flows), 1e-6)


def test_a_disturbance_far_below_the_mean_flows_last_digit_is_followed():
    flows = both(12, 6, 12, 1000, start="laminar", pressure_gradient=2e-3)
    for flow in flows:
        flow.perturb(rms=1e-8)
        flow.run(steps=20, dt=0.05)
    assert_close(*(disturbances(whole(flow)) for flow in flows), 1e-5)


@pytest.mark.parametrize("viscous", ["explicit", "implicit"])
@pytest.mark.long
def test_small_changes_to_a_large_mean_add_up(viscous):
    """Each step adds a twentieth of a single's last digit to u and to c, and a 4000th of it to the time."""
    flow = channel(2, 1, 4, np.inf, start="rest", scalars=[dye(source=30)], viscous=viscous, dtype=np.float32)
    flow.set_velocity(20.0)
    flow.set_scalar("c", 300.001)
    flow.time = 4096.0
    flow.run(steps=50, dt=1e-7)
    assert flow.time - 4096 == pytest.approx(5e-6, rel=1e-4)
    np.testing.assert_allclose(whole(flow)[0] - 20, 5e-6, rtol=1e-6)
    np.testing.assert_allclose(scalar_of(flow) - 300.001, 15e-5, rtol=1e-6)


def _waving(flow):
    return 0, np.sin(30 * flow.time), np.sin(flow.centers()[2] - 20 * flow.time)


@pytest.mark.parametrize(
    "options",
    [{"integrator": "adams-bashforth"}, {"viscous": "implicit", "re_tau": 20, "walls": (_waving, _waving)}, {}],
)
def test_the_pressure_keeps_its_digits_in_very_short_steps(options):
    """Such as a run's last one, and those that close in on a switch of the force."""
    flows = both(**options)
    for flow in flows:
        flow.perturb()
        flow.run(steps=2, dt=1e-3)
    for dt in (1e-8, 1e-10, 1e-8, 1e-6):
        assert [flow.step(dt) for flow in flows] == [dt, dt]
        assert_close(*(whole(flow, [flow.pressure()]) for flow in flows), 2e-4)
    before = whole(flows[1], [flows[1].pressure()])
    for flow in flows:  # too short for double precision too; the pressure moves only as much as in the step before
        if "walls" in options:
            with pytest.raises(ValueError, match="too short to give the walls' acceleration"):
                flow.step(1e-15)
        else:
            flow.step(1e-15)
        assert_close(whole(flow, [flow.pressure()]), before, 2e-3)
        flow.step(1e-6)  # Adams-Bashforth must not extrapolate from the round-off of that step
        assert_close(whole(flow, [flow.pressure()]), before, 2e-3)


def _opposing(flow):
    w = whole(flow, flow.velocity())[2, 2]
    return 0, 0, w.mean() - w


def _rounded(flow):
    return 0, 0, np.float32(_waving(flow)[2])


@pytest.mark.parametrize(("wall", "dtype"), [(_opposing, np.float32), (_rounded, np.float64)])
def test_a_wall_of_seven_digits_gives_the_pressure_of_a_very_short_step(wall, dtype):
    flow = ovs.ChannelFlow(nx=8, ny=8, nz=16, re_tau=180, dtype=dtype, walls=(wall, "no-slip"))
    flow.perturb()
    with pytest.raises(ValueError, match="too short to give the walls' acceleration"):
        flow.run(until=1e-9)
    flow.run(steps=2, dt=1e-4)
    before = whole(flow, [flow.pressure()])
    for dt in (1e-8, 1e-11, 1e-8):
        flow.step(dt)
        assert_close(whole(flow, [flow.pressure()]), before, 2e-3)  # as much as it moves in half a step


def test_a_run_takes_no_step_for_the_round_off_of_a_late_time():
    for flow in both(walls=(_waving, _waving)):
        flow.time = 1e5
        flow.run(steps=1, dt=1e-4)
        assert flow.run(until=np.nextafter(flow.time, np.inf), dt=1e-4) == "until"
        assert flow.steps == 1


@pytest.mark.parametrize("viscous", ["explicit", "implicit"])
def test_the_weight_of_a_large_mean_takes_no_digits_from_the_pressure(viscous):
    """The hydrostatic pressure is 3e6, and the eddies' about 30."""
    flows = both(scalars=[dye("c", 0.7, Dirichlet(300), Dirichlet(300.01), buoyancy=1e4)], viscous=viscous)
    for flow in flows:
        flow.perturb()
        flow.run(steps=2, dt=1e-3)
    np.testing.assert_allclose(*(whole(flow, [flow.pressure()]) for flow in flows), rtol=0, atol=5e-3)


def test_the_flow_rate_and_a_scalars_mean_do_not_drift():
    flow = channel(bulk_velocity=15.1, scalars=[dye()], dtype=np.float32)
    flow.perturb()
    flow.set_scalar("c", 300 + flow.centers()[0])
    flow.run(steps=60)
    now = flow.diagnostics()
    assert now["bulk_velocity"] == pytest.approx(15.1, abs=1e-9) and now["c_mean"] == pytest.approx(300, abs=1e-7)


@pytest.mark.parametrize("stretch", [0.9, 0.99999])
def test_thin_cells_keep_no_divergence(stretch):
    flow = channel(8, 8, 32, stretch=stretch, viscous="implicit", dtype=np.float32)
    z, y, x = flow.centers()
    flow.set_velocity(np.sin(x) * (1 - z**2), np.cos(2 * y + x) * (1 - z**2))
    assert flow.divergence() < 1e-5
    flow.run(steps=3, dt=0.02)
    assert flow.divergence() < 1e-5


@pytest.mark.parametrize("options", [{}, {"integrator": "adams-bashforth", "viscous": "implicit", "force": drag}])
def test_a_checkpoint_is_half_the_size_and_goes_on_with_the_same_bits(options, folder):
    single, double = both(16, 16, 12, scalars=[warm_layer()], statistics_every=1, **options)
    sizes = []
    for flow, name in ((single, "single"), (double, "double")):
        flow.perturb()
        flow.run(steps=2)
        flow.save(folder / name)
        sizes.append(sum(file.stat().st_size for file in (folder / name).iterdir() if "statistics" not in file.name))
    assert sizes[0] < 0.6 * sizes[1]
    assert json.loads((folder / "single/manifest.json").read_text())["options"]["dtype"] == "float32"
    loaded = ovs.ChannelFlow.load(folder / "single", force=options.get("force"))
    assert loaded.step() == single.step()
    np.testing.assert_array_equal(whole(loaded), whole(single))
    np.testing.assert_array_equal(scalar_of(loaded), scalar_of(single))


@pytest.mark.parametrize(("old", "new"), [(np.float32, np.float64), (np.float64, np.float32), ("float32", "float32")])
def test_load_converts_and_regrids(old, new, folder):
    flow, twin = (
        channel(scalars=[warm_layer()], statistics_every=1, force=drag, dtype=dtype) for dtype in (old, float)
    )
    for each, name in ((flow, "flow"), (twin, "twin")):
        each.perturb()
        each.run(steps=2, dt=1e-3)
        each.save(folder / name)
    loaded = ovs.ChannelFlow.load(folder / "flow", dtype=new, force=drag)
    assert loaded.options["dtype"] == np.dtype(new).name and loaded.samples == 2
    np.testing.assert_array_equal(loaded.statistics()["c_mean"], flow.statistics()["c_mean"])
    assert loaded.divergence() < (1e-12 if new is np.float64 else 1e-4)

    finer = {"nx": 12, "nz": 17, "force": drag}
    regridded = (
        ovs.ChannelFlow.load(folder / "flow", dtype=new, **finer),
        ovs.ChannelFlow.load(folder / "twin", **finer),
    )
    for found, right in ((loaded, twin), regridded):
        assert found.step(1e-3) == right.step(1e-3)
        assert_close(whole(found), whole(right), 1e-6)
        assert_close(scalar_of(found) - 300, scalar_of(right) - 300, 1e-6)


@pytest.mark.parametrize(
    ("old", "new", "viscous"), [("f4", "f8", "explicit"), ("f8", "f4", "explicit"), ("f8", "f4", "implicit")]
)
def test_a_converted_flow_keeps_its_history_and_its_pressure(old, new, viscous, folder):
    """A step of Euler's would be off by 1e-3."""
    heat = dye("c", 0.7, Dirichlet(300), Dirichlet(301), buoyancy=3, source=5)
    flow = channel(scalars=[heat], wall_velocity=(0, 3), integrator="adams-bashforth", viscous=viscous, dtype=old)
    flow.perturb()
    flow.run(steps=2, dt=2e-3)
    flow.save(folder)
    flows = ovs.ChannelFlow.load(folder, dtype=new), flow
    for _ in range(2):
        np.testing.assert_allclose(*(whole(each, [each.pressure()]) for each in flows), rtol=0, atol=5e-3)
        assert flows[0].step() == pytest.approx(flow.step())
        assert_close(*map(whole, flows), 1e-6)
        assert_close(*(scalar_of(each) - 300 for each in flows), 1e-6)


def test_a_run_in_double_precision_is_kept_when_single_goes_on_in_its_folder(folder):
    channel().run(steps=1, output=folder)
    flow = ovs.ChannelFlow.load(folder / "checkpoint", dtype=np.float32)
    flow.run(steps=1, output=folder)
    [earlier] = flow.kept_aside
    assert ovs.ChannelFlow.load(earlier / "checkpoint").options["dtype"] == "float64"


def test_what_single_precision_cannot_hold_is_refused(comm, folder):
    flow, last = channel(scalars=[dye()], dtype=np.float32), comm.rank == comm.size - 1
    rare = channel(scalars=[dye()])
    rare.set_scalar("c", 1e-40)
    rare.save(folder)
    for call in (
        lambda: flow.set_scalar("c", 1e30 if last else 0.0),
        lambda: flow.set_scalar("c", 1e-35),
        lambda: flow.set_velocity(1e25),
        lambda: flow.perturb(rms=1e-40),
        lambda: channel(scalars=[dye(lower=Neumann(1e-36))], dtype=np.float32),
        lambda: ovs.ChannelFlow.load(folder, dtype=np.float32),
    ):
        with pytest.raises(ValueError, match="single precision takes 1e-20 to 1e15"):
            call()
    with pytest.raises(TypeError, match="float64 or float32"):
        channel(dtype=np.float16)
    assert flow.step() > 0


@pytest.mark.ranks(1)
def test_steps_too_short_to_change_a_single_are_refused(folder, monkeypatch):
    monkeypatch.setattr("overlapsolvers.flows.channel.step_size._MOST_LOST", 1e-6)  # which saves 10,000 steps
    flow = channel(1, 4, 4, 1, start="rest", pressure_gradient=0, dtype=np.float32)
    flow.set_velocity(np.sin(2 * flow.centers()[1]))
    flow.run(steps=100, dt=1e-5)
    with pytest.raises(ValueError, match=r"less than single precision can add.*dtype=np\.float64"):
        flow.run(steps=100, dt=4e-9)
    flow.save(folder)
    ovs.ChannelFlow.load(folder, dtype=np.float64).run(steps=2, dt=4e-9)


def test_a_blow_up_is_caught_and_the_threads_keep_their_subnormal_numbers():
    flow = channel(dtype=np.float32)
    flow.perturb()
    with pytest.raises(ovs.BlowUpError, match="above the"):
        flow.run(steps=100, dt=0.5)
    assert np.float32(1e-38) / np.float32(100) > 0
