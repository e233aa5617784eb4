import itertools

import numpy as np
import pytest
from helpers.flows import whole

import overlapsolvers as ovs
from drivers.thermal import nozzle
from overlapsolvers.flows.thermal import adams

pytestmark = pytest.mark.mpi


def fields(flow):
    return whole(flow, [*flow.velocity(), flow.temperature(), flow.pressure()])


def order(errors):
    return np.log2(errors[0] / errors[1])


def test_the_kk_derivative_is_of_third_order():
    errors = []
    for n in (16, 32):
        flow = ovs.ThermalFlow(nx=n, ny=1, nz=1, viscosity=1e-30, periodic="xz", lx=2 * np.pi)
        f, h = np.sin(x := flow.centers()[2]), 2 * np.pi / n
        flow.set_velocity(-2.0, w=f, staggered=True)
        dt = flow.step(1e-8)
        rate = whole(flow, [(flow.velocity()[2] - f) / dt])[0, 0, 0]
        x = h * (np.arange(n) + 0.5)
        a, b, c, d, e = (np.sin(x + h * m) for m in range(-2, 3))
        np.testing.assert_allclose(
            -rate, -2 * (-e + 8 * (d - b) + a) / (12 * h) + 2 * (e - 4 * d + 6 * c - 4 * b + a) / (4 * h), atol=1e-7
        )
        errors.append(np.abs(rate - 2 * np.cos(x)).max())
    assert order(errors) == pytest.approx(3, abs=0.1)


@pytest.mark.long
def test_the_integrator_is_of_third_order():
    assert adams.weights(12, 12) == ((0, 18, -6), (5, 8, -1))
    ends = []
    for steps in (16, 32, 64):
        flow = ovs.ThermalFlow(nx=6, ny=1, nz=6, viscosity=0.01, periodic="xz", tolerance=1e-12)
        flow.set_velocity(0.5, w=0.4)  # so that no velocity changes its sign, where |u| has a kink
        flow.perturb(rms=0.1)
        for n in range(steps):
            flow.step(0.1 / steps * (1.2 if n % 2 else 0.8))
        ends.append(whole(flow))
    assert order([np.abs(ends[n] - ends[n + 1]).max() for n in (0, 1)]) == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize(
    ("model", "solver", "shape"), [("manual", "sor", (7, 6, 12)), ("dynamic", "multigrid", (9, 1, 21))]
)
@pytest.mark.ranks(2, 3, 4)
@pytest.mark.costly
def test_the_jet_balances_and_does_not_depend_on_the_ranks(model, solver, shape, always_threaded):
    from mpi4py import MPI

    with ovs.Runtime(threads=2, overlap=model) as runtime, ovs.Runtime(MPI.COMM_SELF, threads=1) as alone:
        flow, single = (nozzle.started(shape, where, solver=solver, tolerance=1e-10) for where in (runtime, alone))
        before = flow.diagnostics()["mass"]
        for one in (flow, single):
            one.run(steps=3)
        np.testing.assert_allclose(fields(flow), fields(single), atol=1e-7)
        single.run(steps=40)
        now = single.diagnostics()
        assert (
            abs(now["mass"] - before) > 0.1
            and abs(now["mass_imbalance"]) < 1e-12
            and abs(now["energy_imbalance"]) < 1e-8
        )
        assert 1 - 1e-6 < now["min_temperature"] < now["max_temperature"] <= 10 and flow.divergence() < 1e-8


def test_momentum_is_computed_while_the_velocity_is_exchanged(always_threaded, comm):
    """The box is periodic, so even a lone rank exchanges halos. On 1 to 4 ranks every block has an interior."""

    def recorded_step(model):
        with ovs.Runtime(threads=1, overlap=model) as runtime:
            flow = ovs.ThermalFlow(nx=4, ny=6 * comm.size, nz=12, viscosity=0.01, periodic="xyz", runtime=runtime)
            flow.set_velocity(np.sin(2 * np.pi * flow.centers()[0]), 0.5)
            runtime.link = ovs.Link(1e-3, 1e9)  # which is polled, so no exchange ends before it is waited for
            with runtime.record() as timeline:
                flow.step()
            mine = sorted((event for event in timeline.events if event.rank == comm.rank), key=lambda e: e.start)
            names = [event.name for event in mine if event.name in ("exchange", "momentum")]
            return fields(flow), [name for name, _ in itertools.groupby(names)]

    (hidden, stretches), (blocking, blocking_stretches) = map(recorded_step, ("nonblocking", "original"))
    np.testing.assert_array_equal(hidden, blocking)
    # In the predictor and in the corrector, the end of the exchange parts the interior from the edges.
    assert (stretches.count("momentum"), blocking_stretches.count("momentum")) == (4, 2)


@pytest.mark.long
def test_a_sharp_front_stays_within_its_bounds():
    flow = ovs.ThermalFlow(nx=24, ny=1, nz=2, viscosity=1e-9, periodic="xz")
    flow.set_temperature(1 + 9.0 * (abs(flow.centers()[2] - 0.3) < 0.2))
    flow.set_velocity(1.0)
    flow.run(until=0.4)
    temperature = fields(flow)[3, 0, 0]
    assert (
        temperature.min() > 1 - 1e-6 and temperature.max() < 10 + 1e-6 and temperature[16] > 8 > 1.01 > temperature[3]
    )


@pytest.mark.parametrize("axis", "xyz")
@pytest.mark.long
@pytest.mark.costly
def test_flow_and_heat_between_walls_on_each_axis(axis):
    """Couette flow, and conduction with Sutherland's law, against their exact solutions."""
    from scipy.integrate import quad

    n, along = "xyz".index(axis), ("xyz".index(axis) + 1) % 3
    sizes, faces = {f"n{a}": 6 if a == axis else 2 for a in "xyz"}, [None] * 3
    faces[2 - n] = np.linspace(0, 1, 7) ** 1.2
    bc = {f"{axis}-": ovs.Wall(temperature=0.7), f"{axis}+": ovs.Wall(temperature=1.3, velocity=np.eye(3)[along])}
    long = {f"l{a}": 9 for a in "xyz" if a != axis}
    flow = ovs.ThermalFlow(
        **sizes, **long, faces=faces, bc=bc, viscosity=1, periodic="xyz".replace(axis, ""), sutherland=0.4
    )
    flow.run(until=0.55)
    heat, found = quad(lambda t: 1.4 * t**1.5 / (t + 0.4) / 0.71, 0.7, 1.3)[0] * 81, fields(flow)
    assert flow.diagnostics()["heat_flow"][f"{axis}+"] == pytest.approx(heat, rel=0.01)
    np.testing.assert_allclose(found[along], (found[3] - 0.7) / 0.6, atol=5e-3)  # by Reynolds' analogy
    assert flow.diagnostics()["pressure_ratio"] == pytest.approx(
        1 / (1 / found[3].mean(tuple({0, 1, 2} - {2 - n})) @ np.diff(faces[2 - n]))
    )


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.long
def test_a_duct_develops_poiseuilles_flow(way):
    bc = dict(zip(("x-", "x+")[::way], (ovs.Inflow(velocity=(way, 0, 0)), ovs.Outflow()), strict=True))
    flow = ovs.ThermalFlow(nx=8, ny=1, nz=8, lx=4, viscosity=0.2, bc=bc, tolerance=1e-6)
    flow.run(until=0.8)
    u, *_, p = fields(flow)[..., 0, ::way]
    z = (np.arange(8) + 0.5) / 8
    np.testing.assert_allclose(way * u[:, -1], 6 * z * (1 - z), atol=0.03)
    np.testing.assert_allclose(p[:, -1], 12 * 0.2 * 0.25, rtol=0.05)


def test_a_restart_on_other_ranks_changes_nothing(comm, folder):
    bc = {
        "x-": ovs.Wall(temperature=lambda z, y, x: 1.5 + z * y),
        "z-": ovs.Inflow(velocity=(0, 0, 0.1)),
        "y": ovs.Wall(slip=True),
    }
    straight, first = (
        ovs.ThermalFlow(nx=5, ny=4, nz=3, viscosity=0.02, gravity=2, bc=bc, tolerance=1e-11) for _ in "ab"
    )
    straight.run(steps=6)
    first.run(steps=3, output=folder, snapshot_every=3)
    part = comm.Split(int(comm.rank == 0))
    with ovs.Runtime(part, threads=1) as runtime:
        second = ovs.ThermalFlow.load(folder / "checkpoint", runtime)
        second.run(steps=3)
        np.testing.assert_allclose(fields(second), fields(straight), atol=1e-9)
        now = second.diagnostics()
        assert now["pressure_ratio"] > 1.03 and abs(now["mass_imbalance"]) + abs(now["energy_imbalance"]) < 1e-13
    part.Free()
    with pytest.raises(ValueError, match="holds a ThermalFlow"):
        ovs.ChannelFlow.load(folder / "checkpoint")


def test_a_blow_up():
    flow = ovs.ThermalFlow(nx=8, ny=1, nz=8, viscosity=0.1, bc={"z+": ovs.Wall(velocity=(1, 0, 0))})
    with pytest.raises(ovs.BlowUpError, match="smaller dt"):
        flow.run(steps=100, dt=0.2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bc": {"y-": ovs.Wall()}, "periodic": "y"}, "no side"),
        ({"bc": {"x": ovs.Dirichlet()}}, "must be a Wall"),
        ({"bc": {"z+": ovs.Wall(velocity=(0, 0, 1))}}, "through it"),
        ({"bc": {"z+": ovs.Wall(temperature=lambda z, y, x: -x)}}, "above zero"),
        ({"bc": {"x-": ovs.Inflow(velocity=1)}}, r"\(u, v, w\)"),
        ({"faces": ([0, 1], None, None)}, "faces"),
        ({"gravity": (0, 1)}, "gravity"),
        ({"ny": 1, "bc": {"z+": ovs.Wall(velocity=(0, 1, 0))}}, "must be zero"),
        ({"omega": 2.5, "solver": "sor"}, "omega"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        ovs.ThermalFlow(**{"nx": 4, "ny": 4, "nz": 4, "viscosity": 1} | options)


@pytest.mark.parametrize("change", [{"gamma": 1.67}, {"viscosity": 0.05}, {"prandtl": 2.0}])
def test_other_physics_at_load_starts_the_balances_again(folder, change):
    bc = {"x-": ovs.Inflow(velocity=(1, 0, 0), temperature=2.0), "x+": ovs.Outflow()}
    flow = ovs.ThermalFlow(nx=12, ny=1, nz=8, viscosity=0.01, bc=bc)
    flow.run(steps=3)
    flow.save(folder)
    again = ovs.ThermalFlow.load(folder, **change)
    again.run(steps=2)
    assert abs(again.diagnostics()["energy_imbalance"]) < 1e-8
    with pytest.raises(TypeError, match="re_tau is not an argument of ThermalFlow"):
        ovs.ThermalFlow.load(folder, re_tau=3)


@pytest.mark.parametrize(("side", "velocity"), [("x+", (1, 0, 0)), ("x-", (-1, 0, 0)), ("z+", (0, 0, 1))])
def test_gas_that_is_sucked_out_is_all_accounted_for(side, velocity):
    opposite, across = side.translate(str.maketrans("+-", "-+")), "z" if side[0] == "x" else "x"
    sides = {side: ovs.Inflow(velocity=velocity), opposite: ovs.Outflow(), across: ovs.Wall(temperature=2.0)}
    flow = ovs.ThermalFlow(nx=8, ny=1, nz=6, viscosity=0.01, bc=sides)
    flow.run(steps=25)
    found = flow.diagnostics()
    assert found["mass"] < 0.95 and abs(found["mass_imbalance"]) < 1e-14


@pytest.mark.parametrize("ny", [11, 12])
def test_the_drivers_middle_plane_when_y_is_split(ny):
    from drivers.thermal.plots import middle_plane

    flow = ovs.ThermalFlow(nx=4, ny=ny, nz=3, viscosity=0.1)
    flow.set_temperature(1.0 + flow.layout.indices()[1] ** 2)
    whole, plane = flow.layout.gather(flow.temperature()), middle_plane(flow)
    assert plane is None or np.allclose(plane["temperature"], (whole[:, 5] + whole[:, ny // 2]) / 2)


def heated_cavity(**options):
    bc = {"x-": ovs.Wall(temperature=1.5), "x+": ovs.Wall(temperature=0.5)}
    return ovs.ThermalFlow(**{"nx": 6, "ny": 1, "nz": 5, "viscosity": 0.02, "gravity": 1.0, "bc": bc} | options)


def test_a_new_temperature_leaves_none_of_the_old_ones_expansion():
    """Heat is conducted steadily along a straight profile, so the gas stays at rest."""
    flow = heated_cavity(gravity=0.0)
    z, _, x = flow.centers()
    flow.set_temperature(1 + z * x)
    speed = flow.diagnostics()["max_speed"]
    flow.set_temperature(1.5 - x)
    assert flow.diagnostics()["max_speed"] < 1e-7 * speed


@pytest.mark.parametrize("change", [{}, {"gravity": -3.0}, {"sutherland": 0.4, "prandtl": 2.0}])
def test_after_new_fields_or_physics_a_flow_goes_on_as_a_new_one(folder, change):
    """The box lets no heat through, so the thermodynamic pressure stays 1."""
    used, new = heated_cavity(bc=None), heated_cavity(bc=None, **change)
    used.set_temperature(1 + used.centers()[2])
    used.run(steps=12)
    if change:
        used.save(folder)
        used = ovs.ThermalFlow.load(folder, **change)
    else:
        used.set_velocity(*used.velocity())
    new.set_temperature(used.temperature())
    new.set_velocity(*used.velocity(staggered=True), staggered=True)
    for _ in range(3):
        np.testing.assert_allclose(fields(used), fields(new), atol=1e-7)
        assert used.step() == pytest.approx(new.step(), rel=1e-6)


def test_a_very_short_step_does_not_spoil_the_next():
    sides = {"x-": ovs.Wall(temperature=1.5), "x+": ovs.Wall(temperature=0.5)}
    plain, interrupted = (ovs.ThermalFlow(nx=8, ny=1, nz=8, viscosity=0.01, gravity=1.0, bc=sides) for _ in range(2))
    for flow, steps in ((plain, [0.05]), (interrupted, [1e-15, 0.05])):
        flow.run(until=1.0)
        for dt in steps:
            flow.step(dt)
    np.testing.assert_allclose(fields(interrupted), fields(plain), atol=2e-4)  # the error of one step of Heun's


def test_very_short_first_steps_give_the_pressure_or_are_refused():
    sides = {"x-": ovs.Wall(temperature=1.5), "x+": ovs.Wall(temperature=0.7)}
    plain, brief = (ovs.ThermalFlow(nx=8, ny=1, nz=8, viscosity=0.01, gravity=1.0, bc=sides) for _ in range(2))
    plain.step(1e-4)
    with pytest.raises(ValueError, match="too short to give the pressure"):
        brief.step(1e-13)
    for dt in (1e-9, 1e-9, 1e-13, 1e-7):
        brief.step(dt)
        np.testing.assert_allclose(fields(brief)[-1], fields(plain)[-1], atol=1e-3 * np.ptp(fields(plain)[-1]))
