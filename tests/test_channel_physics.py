"""Forces, sliding walls, scalars and implicit viscosity, against exact solutions."""

import numpy as np
import pytest
from helpers.flows import channel, dye, scalar_of, stir, stir_scalar, whole

import overlapsolvers as ovs
from overlapsolvers import Dirichlet, Neumann

pytestmark = pytest.mark.mpi
BOTH = pytest.mark.parametrize("viscous", ["explicit", "implicit"])


def orders(errors):
    return np.log2(np.array(errors[:-1]) / errors[1:])


@BOTH
@pytest.mark.parametrize("integrator", ["rk3", "adams-bashforth"])
@pytest.mark.ranks(1)
def test_the_order_of_an_oscillating_force(viscous, integrator):
    """On even cells, cos(pi z / 2) is an eigenvector of the second difference, so only the time step has an error."""
    order = 3 if (integrator, viscous) == ("rk3", "explicit") else 2
    nz, nu, omega = 8, 0.05, 5.0
    decay = nu * (nz * np.sin(np.pi / (2 * nz))) ** 2 + nu * 4  # with ky = 2

    def shape(flow):
        z, y, _ = flow.centers()
        return np.cos(np.pi * z / 2) * np.cos(2 * y)

    def force(flow):
        return shape(flow) * np.cos(omega * flow.time), 0, 0

    amplitude = ((np.exp(1j * omega) - np.exp(-decay)) / (decay + 1j * omega)).real
    errors = []
    for steps in (20, 40, 80):
        options = {"stretch": 0, "pressure_gradient": 0, "start": "rest", "viscous": viscous, "integrator": integrator}
        flow = channel(1, 4, nz, 1 / nu, force=force, **options)
        flow.run(steps=steps, dt=1 / steps)
        errors.append(np.abs(whole(flow, [flow.velocity()[0] - amplitude * shape(flow)])).max())
    assert errors[-1] < 1e-3 and (orders(errors) > order - 0.15).all()


@pytest.mark.parametrize(
    ("scheme", "order"),
    [({}, 3), ({"viscous": "implicit"}, 2), ({"viscous": "implicit", "integrator": "adams-bashforth"}, 2)],
)
@pytest.mark.ranks(1)
def test_the_order_with_pressure_convection_and_buoyancy(scheme, order):
    """The reference is the explicit scheme with tiny steps, which has the same equations in space."""

    def after(steps, scheme):
        heat = dye(prandtl=0.5, lower=Dirichlet(1), upper=Neumann(0.3), source=0.2, buoyancy=3)
        flow = channel(6, 4, 10, 10, stretch=0.8, start="rest", bulk_velocity=0.5, scalars=[heat])
        flow.perturb(rms=0.5)
        flow.run(steps=25, dt=0.004)  # so that the start is smooth
        start = flow.velocity(staggered=True), flow.scalar("c")
        flow = ovs.ChannelFlow(**flow.options | scheme)
        flow.set_velocity(*start[0], staggered=True)
        flow.set_scalar("c", start[1])
        flow.run(steps=steps, dt=0.2 / steps)
        assert flow.divergence() < 1e-12 and flow.diagnostics()["bulk_velocity"] == pytest.approx(0.5, rel=1e-12)
        return whole(flow, [*flow.velocity(), flow.scalar("c")]), whole(flow, [flow.pressure()])

    exact, pressure = after(120, {})
    runs = [after(steps, scheme) for steps in (8, 16, 32)]
    errors = [np.abs(fields - exact).max(axis=(1, 2, 3)) for fields, _ in runs]
    assert (orders(errors) > order - 0.2).all() and errors[-1].max() < 1e-3
    assert np.abs(runs[-1][1] - pressure).max() < 0.02 * np.abs(pressure).max()  # it is half a stage old


@pytest.mark.ranks(1)
def test_implicit_steps_of_the_flows_own_choice_follow_a_sudden_start():
    def after(viscous):
        options = {"start": "rest", "pressure_gradient": 0, "force": lambda flow: (np.sin(flow.time), 0, 0)}
        flow = channel(8, 1, 16, 100, scalars=[dye(lower=Dirichlet(1), upper=Dirichlet(0))], viscous=viscous, **options)
        flow.set_scalar("c", 0)
        flow.run(until=6)
        return flow.diagnostics()

    explicit, implicit = after("explicit"), after("implicit")
    assert implicit["c_wall_flux"] == pytest.approx(explicit["c_wall_flux"], rel=0.01)
    assert implicit["bulk_velocity"] == pytest.approx(explicit["bulk_velocity"], abs=0.1)  # of a swing of 2


@pytest.mark.ranks(1)
def test_thin_cells_do_not_limit_an_implicit_step():
    explicit, implicit = (channel(8, 6, 96, 500, stretch=0.999, viscous=v) for v in ("explicit", "implicit"))
    assert implicit.stable_dt() > 100 * explicit.stable_dt()
    implicit.perturb(rms=1)
    implicit.run(steps=50)
    assert implicit.last_dt > 50 * explicit.stable_dt() and implicit.diagnostics()["turbulent_energy"] < 10


@BOTH
@pytest.mark.ranks(1)
def test_a_wall_that_starts_to_slide_gives_the_series_solution(viscous):
    flow = channel(1, 1, 48, 4, stretch=0.5, pressure_gradient=0, start="rest", wall_velocity=(2, 0), viscous=viscous)
    flow.run(until=0.5, dt=0.002 if viscous == "implicit" else None)
    s, n = (1 + flow.centers()[0]) / 2, np.arange(1, 40)[:, None, None, None]
    exact = 2 * (1 - s) - (4 / (n * np.pi) * np.sin(n * np.pi * s) * np.exp(-((n * np.pi) ** 2) * 0.5 / 16)).sum(axis=0)
    np.testing.assert_allclose(flow.velocity()[0], exact, atol=2e-3)


@BOTH
def test_couette_flow_is_steady_on_any_faces(viscous):
    faces = [-1, -0.9, -0.5, 0.4, 0.5, 1]
    options = {"z_faces": faces, "wall_velocity": (-1, 3), "pressure_gradient": 0, "statistics_every": 1}
    flow = channel(2, 2, 5, 8, viscous=viscous, **options)
    flow.run(steps=5, dt=0.01)
    found = flow.statistics()
    np.testing.assert_array_equal(flow.faces[0], faces)
    np.testing.assert_allclose(found["U"], 1 + 2 * found["z"], atol=1e-13)
    np.testing.assert_allclose(found["wall_shear"], [0.25, -0.25])
    assert found["u_tau"] == pytest.approx(0.5) and flow.diagnostics()["wall_shear"] == pytest.approx(0.25)


@pytest.mark.parametrize("viscous", ["explicit", "implicit"])
def test_scalars_start_steady_between_any_walls(viscous):
    """With kappa = 1/4 and a source of 1/2, the curvature is -2."""
    walls = {
        "dd": (Dirichlet(1), Dirichlet(3), lambda z: 3 + z - z**2),
        "dn": (Dirichlet(1), Neumann(-1), lambda z: 3 + z - z**2),
        "nd": (Neumann(-3), Dirichlet(3), lambda z: 3 + z - z**2),
        "nn": (Neumann(-3), Neumann(-1), lambda z: 1 / 3 + z - z**2),
    }
    scalars = [dye(name, 0.5, lower, upper, source=0.5) for name, (lower, upper, _) in walls.items()]
    flow = channel(2, 2, 32, 8, stretch=0.7, scalars=[*scalars, dye(source=0.5)], viscous=viscous, statistics_every=1)
    before = {name: scalar_of(flow, name) for name in walls}
    flow.run(steps=5, dt=1e-3)
    found = flow.statistics()
    for name, (*_, exact) in walls.items():
        np.testing.assert_allclose(scalar_of(flow, name), before[name], atol=1e-13)
        np.testing.assert_allclose(found[f"{name}_mean"], exact(found["z"]), atol=3e-3)
        np.testing.assert_allclose(found[f"{name}_wall_flux"], [-0.75, 0.25])
        np.testing.assert_allclose(found[f"{name}_diffusive_flux"], -0.25 * (1 - 2 * found["z"]), atol=1e-12)
    np.testing.assert_allclose(scalar_of(flow), 0.5 * flow.time)  # it has no steady state, and starts as zero


@pytest.mark.parametrize(("shape", "threads"), [((8, 6, 9), 1), ((44, 42, 7), 2), ((5, 1, 3), 3)])
def test_convection_conserves_a_scalars_mean_and_variance(shape, threads, always_threaded):
    with ovs.Runtime(threads=threads) as runtime:
        options = {"pressure_gradient": 0, "integrator": "adams-bashforth", "runtime": runtime}
        flow = channel(*shape, np.inf, scalars=[dye("a"), dye()], **options)
        stir(flow)
        stir_scalar(flow)
        weights = np.diff(flow.faces[0])[:, None, None]
        before = scalar_of(flow)
        flow.step(1e-4)  # Euler's, so the change is dt times the rate
        rate = (scalar_of(flow) - before) / 1e-4
        size = (weights * np.abs(before * rate)).sum()
        assert size > 1 and abs((weights * rate).sum()) < 1e-10 * size
        assert abs((weights * before * rate).sum()) < 1e-10 * size
        assert not scalar_of(flow, "a").any()


@BOTH
def test_a_scalar_is_carried_as_a_velocity_across_the_flow_is(viscous):
    """With nothing varying along y, v obeys a scalar's equation. And a passive scalar leaves the flow alone."""
    flow = channel(10, 1, 9, 30, scalars=[dye(lower=Dirichlet(), upper=Dirichlet())], viscous=viscous)
    plain = channel(10, 1, 9, 30, viscous=viscous)
    stir(flow)
    stir(plain)
    flow.set_scalar("c", flow.velocity()[1])
    for each in (flow, plain):
        each.run(steps=4, dt=5e-3)
    np.testing.assert_allclose(flow.scalar("c"), flow.velocity()[1], atol=1e-13)
    np.testing.assert_allclose(whole(flow), whole(plain), atol=1e-13)


@pytest.mark.ranks(1)
def test_convection_sets_in_at_the_critical_rayleigh_number():
    """Ra = 1707.76 at a wavenumber of 3.117 over the depth (Chandrasekhar 1961). The depth is 2."""

    def growth(rayleigh):
        heat = dye(lower=Dirichlet(0.5), upper=Dirichlet(-0.5), buoyancy=rayleigh / 8)
        options = {"lx": 4 * np.pi / 3.117, "stretch": 0.5, "pressure_gradient": 0, "start": "rest", "dt": 0.01}
        flow = channel(4, 1, 48, 1, scalars=[heat], viscous="implicit", statistics_every=0, **options)
        z, _, x = flow.centers()
        flow.set_scalar("c", -z / 2 + 1e-6 * np.cos(np.pi * z / 2) * np.cos(3.117 / 2 * x))
        energies = []
        for until in (0.8, 1.0):
            flow.run(until=until)
            energies.append(flow.diagnostics()["turbulent_energy"])
        return np.log(energies[1] / energies[0])

    below, above = growth(1690), growth(1725)
    assert below < 0 < above
    assert 1690 + 35 * below / (below - above) == pytest.approx(1707.76, rel=0.003)


def test_buoyancy_limits_the_step():
    stable = dye(lower=Dirichlet(-1), upper=Dirichlet(1), buoyancy=400)  # it oscillates at a rate of 20
    flow = channel(4, 4, 16, 1e4, pressure_gradient=0, start="rest", scalars=[stable])
    assert flow.stable_dt() == pytest.approx(0.15 / 20)


def test_a_force_may_be_numbers_profiles_or_blocks_that_differ_between_ranks(comm):
    def as_blocks(flow):
        return [np.broadcast_to(f, flow.layout.local_shape) for f in (2.0, flow.centers()[0], 1.0)]

    def mixed(flow):
        return (2, flow.centers()[0].ravel(), 1) if comm.rank else as_blocks(flow)

    flows = [
        channel(pressure_gradient=0, start="rest", force=as_blocks),
        channel(pressure_gradient=0, start="rest", force=mixed),
        channel(pressure_gradient=2, start="rest", force=lambda flow: (0, flow.centers()[0], 0)),
    ]
    for flow in flows:
        stir(flow)
        flow.run(steps=3, dt=1e-3)
        np.testing.assert_allclose(whole(flow), whole(flows[0]), atol=1e-13)


def test_a_force_may_read_the_flow_and_act_along_z():
    """Buoyancy by hand. On even cells it is brought to the faces in the same way."""
    by_hand = channel(stretch=0, scalars=[dye()], force=lambda flow: (0, 0, 30 * flow.scalar("c")))
    built_in = channel(stretch=0, scalars=[dye(buoyancy=30)])
    for flow in (by_hand, built_in):
        stir_scalar(flow)
        flow.run(steps=3, dt=1e-3)
    assert np.abs(whole(built_in)[2]).max() > 0.01
    np.testing.assert_allclose(whole(by_hand), whole(built_in), atol=1e-13)


def test_a_bad_force_on_one_rank_is_an_error_on_all_and_loses_nothing(comm):
    returned = [None]
    flow = channel(force=lambda _: returned[0] if comm.rank == 0 else (0, 0, 0))
    before = whole(flow)
    for returned[0], message in [
        (1.0, "three components"),
        ((0, np.ones((50, 2, 2)), 0), "fy has shape"),
        ((0, 0, np.nan), "fz holds a NaN"),
        ((1j, 0, 0), "fx"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            flow.step()
    np.testing.assert_array_equal(whole(flow), before)
    returned[0] = (0, 0, 0)
    assert flow.step() > 0


def test_a_scalar_that_blows_up_is_named():
    flow = channel(re_tau=50, scalars=[dye(prandtl=0.01)])
    stir_scalar(flow)
    with pytest.raises(ovs.BlowUpError, match=r"a scalar has reached.*viscous limit"):
        flow.run(steps=100, dt=10 * flow.stable_dt())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: channel(force=(1, 0, 0)), "force must be a function"),
        (lambda: channel(viscous="semi"), "viscous must be"),
        (lambda: channel(wall_velocity=1), "two speeds"),
        (lambda: channel(wall_velocity=(0, np.inf)), "wall_velocity"),
        (lambda: channel(z_faces=[-1, 0, 1]), "all nz \\+ 1 = 13"),
        (lambda: channel(nz=2, z_faces=[0, 1, 2]), "from the wall at -1"),
        (lambda: channel(nz=3, z_faces=[-1, 0.5, 0, 1]), "increase"),
        (lambda: channel(scalars=dye()), "a list of Scalar"),
        (lambda: channel(scalars=["T"]), "Scalar objects"),
        (lambda: channel(scalars=[dye("t"), dye("T")]), "two scalars"),
        (lambda: channel(budget="yes"), "True or False"),
        (lambda: dye("<T>"), "name must be"),
        (lambda: dye("P"), "cannot be called"),
        (lambda: dye(prandtl=0), "c's prandtl"),
        (lambda: dye(lower=ovs.Robin(1, 1)), "c's lower must be Dirichlet"),
        (lambda: dye(upper=Dirichlet(np.sin)), "c's upper wall"),
        (lambda: channel(scalars=[dye()]).scalar("T"), "no scalar 'T': this flow has c"),
        (lambda: channel(scalars=[dye()]).set_scalar("c", np.ones(3)), "c has shape"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
