"""Free slip, and walls that move, blow and suck, against exact solutions."""

import numpy as np
import pytest
from helpers.flows import channel, dye, scalar_of, stir, whole

import overlapsolvers as ovs
from overlapsolvers import Dirichlet, Neumann

pytestmark = pytest.mark.mpi
BOTH = pytest.mark.parametrize("viscous", ["explicit", "implicit"])
SCHEMES = [
    {},
    {"viscous": "implicit"},
    {"integrator": "adams-bashforth"},
    {"integrator": "adams-bashforth", "viscous": "implicit"},
]
STILL = {"pressure_gradient": 0, "start": "rest"}


def orders(errors):
    return np.log2(np.array(errors[:-1]) / errors[1:])


def heights(flow):
    return (flow.faces[0][1:] + flow.faces[0][:-1]) / 2


def profile(flow, component=0):
    return whole(flow)[component].mean(axis=(1, 2))


# Flows that vary along z alone.


@pytest.mark.parametrize(
    "options",
    [
        {"walls": ("no-slip", "free-slip")},
        {"walls": ("free-slip", "no-slip"), "bulk_velocity": 4 / 3, "dtype": np.float32},
    ],
)
@pytest.mark.ranks(1, 2)
@pytest.mark.costly
def test_laminar_flow_under_a_free_surface(options):
    errors = []
    for nz in (8, 16):
        flow = channel(1, 1, nz, 1, stretch=0.7, start="rest", viscous="implicit", **options)
        flow.run(until=20)
        depth = 1 + heights(flow) * (1 if options["walls"][0] == "no-slip" else -1)
        errors.append(np.abs(profile(flow) - depth * (2 - depth / 2)).max())
    assert errors[-1] < 0.01 and orders(errors) > 1.85


@pytest.mark.parametrize(("w", "dtype"), [(2.0, np.float64), (-2.0, np.float32)])
@pytest.mark.ranks(1, 2)
@pytest.mark.costly
def test_laminar_flow_and_heat_between_porous_walls(w, dtype):
    """``w u' = u'' + 1``, and ``w c' = c'' / 2``, from rest."""
    errors = []
    for nz in (16, 32):
        heat = dye("c", 2, Dirichlet(300), Dirichlet(301))
        walls = {"walls": ((0, 0, w), (0, 0, w)), "viscous": "implicit", "dtype": dtype, "statistics_every": 0}
        flow = channel(1, 1, nz, 1, stretch=0.7, start="rest", scalars=[heat], **walls)
        flow.set_scalar("c", 300)
        flow.run(until=4)
        s = 1 + heights(flow)
        u, c = (s - 2 * np.expm1(w * s) / np.expm1(2 * w)) / w, np.expm1(2 * w * s) / np.expm1(4 * w)
        errors.append([np.abs(profile(flow) - u).max(), np.abs(scalar_of(flow).ravel() - 300 - c).max()])
        np.testing.assert_allclose(profile(flow, 2), w, rtol=1e-12)
    assert max(errors[-1]) < 0.005 and (orders(errors) > 1.8).all()


@pytest.mark.parametrize(
    "options",
    [
        {"walls": ("no-slip", "free-slip"), "wall_velocity": (2, 0)},
        {"walls": ("free-slip", (1, 2, 0)), "bulk_velocity": 3, "viscous": "implicit"},
        {"walls": ("free-slip", "free-slip"), "bulk_velocity": 3},
        {"walls": ((1, 0, 0.5), lambda _: (0, 2, 0.5)), "dtype": np.float32},
        {"walls": ((1, 3, -9), (0, 2, -9)), "bulk_velocity": 3, "viscous": "implicit", "dtype": np.float32},
    ],
)
def test_a_laminar_start_is_steady_between_any_walls(options):
    """The last case leaves through a layer that is far thinner than its cell."""
    heat = dye("c", 0.7, Neumann(0.2), Dirichlet(300), source=0.1)
    if options["walls"][0][2] == 0.5:
        heat = dye("c", 0.7, Dirichlet(300), Neumann(0.2), source=0.1)
    flow = channel(2, 2, 7, 4, stretch=0.6, start="laminar", scalars=[heat], **options)
    before = whole(flow), scalar_of(flow)
    flow.run(steps=4, dt=0.01)
    for now, then in zip((whole(flow), scalar_of(flow)), before, strict=True):
        np.testing.assert_allclose(now, then, rtol=0, atol=1e-6 if "dtype" in options else 1e-12)
    if "bulk_velocity" in options:
        assert np.diff(flow.faces[0]) @ before[0][0, :, 0, 0] / 2 == pytest.approx(3)


@pytest.mark.parametrize("scheme", [*SCHEMES[:3], SCHEMES[3] | {"dtype": np.float32}])
@pytest.mark.ranks(1)
@pytest.mark.costly
def test_stokes_layer_over_an_oscillating_wall(scheme):
    """Under a free surface. The steps are the flow's own, and the implicit ones are halved with the cells."""
    omega, nu = 20.0, 2.0
    k = np.sqrt(1j * omega / nu)

    def exact(z, time):
        return (np.cosh(k * (1 - z)) / np.cosh(2 * k) * np.exp(1j * omega * time)).real

    errors = []
    for nz, cfl in ((10, None), (20, 0.25 if "integrator" in scheme else 0.75)):
        walls = lambda flow: (0, np.cos(omega * flow.time), 0), "free-slip"
        flow = channel(1, 1, nz, 1 / nu, stretch=0, walls=walls, cfl=cfl, statistics_every=0, **STILL, **scheme)
        flow.set_velocity(0, exact(flow.centers()[0], 0))
        flow.run(until=0.15)
        errors.append(np.abs(profile(flow, 1) - exact(heights(flow), 0.15)).max())
    assert errors[-1] < 0.012 and orders(errors) > 1.8


def test_fluid_that_leaves_without_viscosity_takes_its_dye_along():
    walls = (0, 0, 1), (0, 0, 1)
    flow = channel(1, 1, 16, np.inf, stretch=0, walls=walls, scalars=[dye("c", 1, Dirichlet(1), Dirichlet(0))], **STILL)
    flow.set_scalar("c", 0)
    flow.run(until=0.5)
    assert flow.diagnostics()["c_mean"] == pytest.approx(0.25, abs=1e-4)  # all that has entered is still inside
    flow.run(until=20)
    np.testing.assert_allclose(flow.scalar("c"), 1, atol=0.02)


# An exact flow in three dimensions.

NU, DRIFT = 0.2, (0.5, -0.3, 0.4)


def beltrami(z, y, x, time):
    """The flow of Arnold, Beltrami and Childress, a solution of the Navier-Stokes equations, moving at `DRIFT`."""
    x, y, z = (position - speed * time for position, speed in zip((x, y, z), DRIFT, strict=True))
    eddies = np.sin(z) + 0.8 * np.cos(y), 0.6 * np.sin(x) + np.cos(z), 0.8 * np.sin(y) + 0.6 * np.cos(x)
    return [speed + np.exp(-NU * time) * eddy for speed, eddy in zip(DRIFT, eddies, strict=True)]


def beltrami_flow(nz, **options):
    walls = [lambda flow, z=z: beltrami(z, *flow.centers()[1:], flow.time) for z in (-1, 1)]
    flow = channel(6, 6, nz, 1 / NU, ly=2 * np.pi, stretch=0.6, walls=walls, **STILL, **options)
    flow.set_velocity(*exact_blocks(flow), staggered=True)
    return flow


def exact_blocks(flow):
    z, y, x = flow.centers()
    faces = flow.faces[0][flow.layout.slices[0], None, None]
    blocks = *beltrami(z, y, x, flow.time)[:2], beltrami(faces, y, x, flow.time)[2]
    return [np.broadcast_to(block, flow.layout.local_shape) for block in blocks]


@pytest.mark.parametrize("scheme", [SCHEMES[0] | {"dtype": np.float32}, *SCHEMES[1::2]])
def test_a_beltrami_flow_that_passes_through_both_walls(scheme):
    errors = []
    for nz in (8, 16):
        scalars = [dye("c", 1, Dirichlet(300), Dirichlet(300)), dye("d", 1, Neumann(0), Neumann(0))]
        flow = beltrami_flow(nz, scalars=scalars, **scheme)
        flow.set_scalar("d", 7)
        flow.run(until=0.2, dt=0.16 / nz)
        error = whole(flow) - whole(flow, exact_blocks(flow))
        pressure = -sum((u - drift) ** 2 for u, drift in zip(beltrami(*flow.centers(), 0.2), DRIFT, strict=True)) / 2
        errors.append([np.abs(error).max(), np.ptp(whole(flow, [flow.pressure() - pressure]))])
        assert flow.divergence() < (1e-5 if "dtype" in scheme else 1e-12)
        np.testing.assert_allclose(whole(flow, [flow.scalar("c") - 300, flow.scalar("d") - 7]), 0, atol=1e-10)
    assert errors[-1][0] < 3e-3 and errors[-1][1] < 0.02 and orders(errors)[0, 0] > 1.8


@pytest.mark.parametrize(("scheme", "order"), list(zip(SCHEMES, (3, 2, 2, 2), strict=True)))
@pytest.mark.ranks(1)
def test_moving_walls_keep_the_order_in_time(scheme, order):
    def after(steps, scheme):
        flow = beltrami_flow(5, **scheme)
        flow.run(steps=steps, dt=0.2 / steps)
        return whole(flow)

    right = after(48, {})
    errors = [np.abs(after(steps, scheme) - right).max() for steps in (6, 12)]
    assert orders(errors) > order - 0.2


def test_the_budget_closes_between_moving_walls(folder):
    """The eddies' energy, 0.5 exp(-2 nu t) at every z, changes only by its decay."""
    residuals = []
    for nz in (8, 16):
        flow = beltrami_flow(nz, budget=True, statistics_every=5)
        flow.run(steps=5, dt=1e-3)
        found = flow.statistics()
        energy = np.exp(-2 * NU * flow.time) / 2
        np.testing.assert_allclose((found["uu"] + found["vv"] + found["ww"]) / 2, energy, rtol=0.01)
        np.testing.assert_allclose(found["W"], DRIFT[2])
        np.testing.assert_allclose(found["uw"], 0, atol=0.01)
        residuals.append(np.diff(flow.faces[0]) @ np.abs(found["residual"] + 2 * NU * energy) / 2)
    assert residuals[-1] < 0.01 and residuals[-1] < 0.6 * residuals[0]
    slopes = np.cos(np.array([-1, 1]) - DRIFT[2] * flow.time) * np.exp(-NU * flow.time)
    np.testing.assert_allclose(found["wall_shear"], NU * slopes * [1, -1], rtol=0.05)
    flow.save_statistics(folder)
    assert "W+" in (folder / "profiles.txt").read_text() and "mean_transport+" in (folder / "budget.txt").read_text()


@pytest.mark.parametrize("walls", [("free-slip", "no-slip"), ((0, 0, 0.5), (0, 0, 0.5))])
def test_the_budget_adds_up_to_the_change_of_energy(walls):
    flow = channel(8, 8, 48, 20, stretch=0.8, walls=walls, budget=True, statistics_every=1, viscous="implicit")
    flow.perturb(rms=1)
    flow.run(steps=8, dt=2e-3)
    energies = []
    for _ in range(2):
        flow.reset_statistics()
        flow.step(1e-5)
        found = flow.statistics()
        energies.append((found["uu"] + found["vv"] + found["ww"]) / 2)
    rate = (energies[1] - energies[0]) / 1e-5
    np.testing.assert_allclose(found["residual"], rate, atol=0.03 * np.abs(rate).max())


def test_a_free_surface_is_a_plane_of_symmetry():
    """The lower half of a symmetric channel, stretched to twice its size, at half the Reynolds number."""
    closed = channel(8, 6, 12, 100, stretch=0, start="rest")
    stir(closed)
    u, v, w = whole(closed)
    mirrored = np.array([u + u[::-1], v + v[::-1], w - np.roll(w[::-1], 1, axis=0)])
    closed.set_velocity(*mirrored[:, *closed.layout.slices], staggered=True)
    scaled = {"lx": 4 * np.pi, "ly": 2 * np.pi, "pressure_gradient": 0.5, "walls": ("no-slip", "free-slip")}
    half = channel(8, 6, 6, 50, stretch=0, **scaled)
    half.set_velocity(*mirrored[:, :6][:, *half.layout.slices], staggered=True)
    closed.run(steps=5, dt=0.01)
    half.run(steps=5, dt=0.02)
    np.testing.assert_allclose(whole(half), whole(closed)[:, :6], atol=1e-12)


@pytest.mark.parametrize("side", [0, 1])
def test_an_open_channel_has_one_wall_in_its_wall_units(side, folder):
    walls = ("no-slip", "free-slip")[:: 1 - 2 * side]
    flow = channel(2, 2, 12, 10, walls=walls, start="laminar", statistics_every=1)
    flow.step()
    found = flow.statistics()
    assert found["u_tau"] == pytest.approx(np.sqrt(2)) and flow.diagnostics()["wall_shear"] == pytest.approx(2)
    assert found["wall_shear"][1 - side] == 0
    flow.save_statistics(folder)
    z, z_plus, u_plus = np.loadtxt(folder / "profiles.txt")[:: 1 - 2 * side, :3].T
    np.testing.assert_allclose(z_plus, np.sqrt(2) * 10 * (1 + z * (1 - 2 * side)), rtol=1e-5)
    assert u_plus[0] == pytest.approx(z_plus[0], rel=1e-6)
    for gradient in (1, 0.5):
        turbulent = channel(1, 1, 64, 100, walls=walls, pressure_gradient=gradient)
        assert turbulent.diagnostics()["wall_shear"] == pytest.approx(2 * gradient, rel=0.03)


def test_the_turbulent_start_does_not_move_with_walls_that_swing():
    walls = [lambda flow: (0, 12 * np.cos(10 * flow.time), 0)] * 2
    np.testing.assert_allclose(whole(channel(walls=walls)), whole(channel()), atol=1e-12)


def test_the_kinetic_energy_has_the_flow_through_the_walls():
    assert channel(1, 1, 4, walls=[(0, 0, 3)] * 2, **STILL).diagnostics()["kinetic_energy"] == pytest.approx(4.5)


# Walls that read the flow, and the flow's own steps.


@pytest.mark.parametrize(("gain", "options"), [(1, {}), (3, {"viscous": "implicit", "dtype": np.float32})])
def test_a_wall_that_opposes_the_flow_agrees_with_it(gain, options):
    """With a gain over one, a wall that lagged by a stage would blow up."""
    flow = channel(walls=(lambda flow: (0, 0, -gain * whole(flow)[2, 3]), "no-slip"), **options)
    flow.perturb()
    flow.run(steps=3)
    w = whole(flow)[2]
    assert np.abs(w[0]).max() > 0.1
    np.testing.assert_allclose(w[0], -gain * w[3], atol=1e-3 * np.abs(w[0]).max())


def test_a_wall_that_reads_the_pressure_gets_the_present_one():
    """A porous wall, ``w = a t sin(x) - p``, beside a fluid at rest. There ``p = coth(2) dw/dt``."""

    def porous(flow):
        p = whole(flow, [flow.pressure()])[0, 0]
        return 0, 0, 1e-4 * np.sin(flow.centers()[2][0]) * flow.time - (p - p.mean())

    flow = channel(4, 1, 12, 1e9, walls=(porous, "no-slip"), statistics_every=0, **STILL)
    flow.run(steps=12, dt=0.01)
    rate = np.tanh(2)
    right = 1e-4 * (flow.time + np.expm1(-rate * flow.time) / rate)
    assert whole(flow)[2, 0, 0, 1] == pytest.approx(right, rel=0.06)


@pytest.mark.parametrize(("beta", "viscous"), [(0.1, "implicit"), (10, "explicit")])
@pytest.mark.ranks(1, 2)
def test_a_porous_wall_under_eddies_agrees_with_the_pressure_in_either_precision(beta, viscous):
    def porous(flow):
        p = whole(flow, [flow.pressure()])[0, 0]
        return 0, 0, -beta * (p - p.mean())

    found = []
    for dtype in (np.float32, np.float64):
        flow = channel(6, 4, 8, walls=(porous, "no-slip"), viscous=viscous, dtype=dtype)
        flow.perturb()
        flow.run(steps=2)
        found.append(w := whole(flow)[2, 0])
        modes, wanted = (np.fft.rfft2(plane)[[0, 1, -1], :3] for plane in (w, porous(flow)[2]))  # but for Nyquist's
        np.testing.assert_allclose(modes, wanted, atol=3e-3 * np.abs(modes).max())
    np.testing.assert_allclose(*found, atol=1e-4 * np.abs(w).max())


def test_the_pressure_feels_a_wall_that_the_callback_accelerates():
    """The potential flow under a wall with ``w = a t sin(x)``."""
    time = [0.0]
    walls = lambda flow: (0, 0, 1e-4 * time[0] * np.sin(flow.centers()[2])), "no-slip"
    flow = channel(4, 1, 16, 1e9, stretch=0, walls=walls, **STILL)
    flow.run(steps=3, dt=0.01, callback=lambda flow: time.__setitem__(0, flow.time))
    z, _, x = flow.centers()
    np.testing.assert_allclose(flow.pressure(), 1e-4 * np.cosh(1 - z) / np.sinh(2) * np.sin(x), atol=1e-6)


@BOTH
@pytest.mark.ranks(1)
def test_the_step_follows_a_wall_that_answers_strongly(viscous):
    """A wall at -9 times its cell's speed drags as one at rest does that is ten times nearer."""
    flow = channel(1, 1, 6, 1, stretch=0, start="rest", viscous=viscous, walls=(_resisting, "free-slip"))
    flow.run(until=1)
    second_difference = 9 * (np.eye(6, k=1) + np.eye(6, k=-1) - np.diag([21, 2, 2, 2, 2, 1]))
    rates, shapes = np.linalg.eigh(second_difference)
    np.testing.assert_allclose(profile(flow), shapes @ (np.expm1(rates) / rates * shapes.sum(axis=0)), rtol=5e-3)


def _resisting(flow):
    return -9 * flow.velocity()[0][0], 0, 0


BLOWING = {
    "switch": (lambda t: 5.0 * (t > 0.7), 0.75, 0.25),
    "ramp": (lambda t: 400 * t, 0.04, 0.32),
    "fast": (lambda t: 100 * np.sin(1000 * t), 0.01, 0.1 * (1 - np.cos(10))),
    "pulse": (lambda t: 40.0 * (0.3 < t < 0.305), 0.5, 0.2),
}
"""Each w, a time, and the height to which the fluid has risen by then."""


@pytest.mark.parametrize("name", BLOWING)
@pytest.mark.ranks(1)
def test_the_step_follows_a_wall_that_starts_to_blow(name):
    w, until, height = BLOWING[name]
    walls = [lambda flow: (0, 0, w(flow.time))] * 2
    flow = channel(1, 1, 32, 1e9, stretch=0, walls=walls, scalars=[dye()], statistics_every=0, **STILL)
    flow.set_scalar("c", flow.centers()[0])
    flow.run(until=until, steps=1000)
    assert flow.time == pytest.approx(until)
    middle = slice(16, 24)
    np.testing.assert_allclose((heights(flow) - scalar_of(flow).ravel())[middle], height, rtol=3e-3)


def test_a_wall_that_the_callback_changes_acts_from_the_next_step_on():
    speed = [0.0]
    walls = [lambda _: (0, 0, speed[0])] * 2
    flow = channel(1, 1, 16, 1e9, stretch=0, walls=walls, scalars=[dye()], **STILL)
    flow.set_scalar("c", flow.centers()[0])
    flow.run(until=0.1)
    speed[0] = 50.0
    assert flow.step() * 50 <= 1.5 / 8 * (1 + 1e-9)
    assert heights(flow)[12] - scalar_of(flow).ravel()[12] == pytest.approx(50 * flow.last_dt, rel=1e-6)


# Errors and files.


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"walls": "free-slip"}, r"walls must be \(lower, upper\)"),
        ({"walls": ("no-slip", "slip")}, "the upper wall must be 'no-slip', 'free-slip'"),
        ({"walls": ((0, 0, np.nan), "no-slip")}, "lower wall's velocity must be finite"),
        ({"walls": ((0, 0, 1), "free-slip")}, "what enters.*is 1 on the lower wall and 0 on the upper"),
        ({"walls": ((0, 0, 1), lambda _: (0, 0, -1))}, "at t = 0: what enters.*is 1 on the lower wall and -1"),
        ({"walls": ("no-slip", lambda _: (0, np.ones((8, 6)), 0))}, "the upper wall's v has shape"),
        ({"walls": (lambda _: 1.0, "no-slip")}, r"three components \(u, v, w\)"),
        ({"walls": ("free-slip", "no-slip"), "wall_velocity": (1, 0)}, "slides only a 'no-slip' wall"),
    ],
)
def test_bad_walls(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        channel(**options)


def _wave(flow):
    assert flow.time > 0 or not _wave.is_loading  # as if it read a table that begins later
    return 1, np.cos(30 * flow.time), 0.1 + 0.5 * np.sin(flow.centers()[2] - 10 * flow.time)


_wave.is_loading = False


def _opposing(flow):
    w = whole(flow)[2, -2]
    return 0, 0, 0.1 - (w - w.mean())


@pytest.mark.parametrize("options", [{}, {"integrator": "adams-bashforth", "viscous": "implicit", "dtype": np.float32}])
def test_a_step_in_which_the_fluxes_fail_to_balance_loses_nothing(options):
    leak = [0.0]
    walls = (0, 0, 0.1), lambda flow: (0, np.sin(flow.time), 0.1 + leak[0] * (flow.time > 2.9e-3))
    flow, twin = (channel(walls=walls, **options) for _ in range(2))
    for each in (flow, twin):
        each.perturb()
        each.run(steps=2, dt=1e-3)
    leak[0] = 1e-3
    with pytest.raises(ValueError, match=r"t = 0.003: what enters.*0.1 on the lower wall and 0.101 on the upper"):
        flow.step(1e-3)
    leak[0] = 0.0
    assert flow.step() == twin.step()
    np.testing.assert_array_equal(whole(flow), whole(twin))


def test_a_wall_that_cannot_agree_with_its_flow_is_refused():
    def relay(flow):
        return 0, 0, -50 * np.sign(whole(flow)[2, 1, 0, 0] - 1e-3) * np.cos(flow.centers()[2])

    with pytest.raises(ValueError, match=r"no velocity of the walls was found.*callback"):
        channel(4, 1, 8, walls=(relay, "no-slip"))


@pytest.mark.parametrize("options", [{}, {"integrator": "adams-bashforth", "viscous": "implicit", "dtype": np.float32}])
def test_a_checkpoint_goes_on_only_with_its_walls(options, folder, monkeypatch):
    walls = _wave, _opposing
    flow = channel(walls=walls, statistics_every=1, budget=True, **options)
    flow.perturb()
    flow.time = 100.0
    flow.run(steps=2)
    flow.save(folder)
    monkeypatch.setattr(_wave, "is_loading", True)
    with pytest.raises(ValueError, match="pass walls= again"):
        ovs.ChannelFlow.load(folder)
    loaded = ovs.ChannelFlow.load(folder, walls=walls)
    assert loaded.step() == flow.step() and loaded.samples == 3
    np.testing.assert_array_equal(whole(loaded), whole(flow))
    np.testing.assert_array_equal(loaded.statistics()["residual"], flow.statistics()["residual"])

    for others, w in (((lambda _: (0, 0, 0.1), _opposing), 0.1), (("no-slip", "free-slip"), 0)):
        changed = ovs.ChannelFlow.load(folder, walls=others)
        assert changed.samples == 0 and changed.divergence() < (1e-4 if options else 1e-12)
        np.testing.assert_allclose(whole(changed)[2, 0], w, atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_regridding_keeps_the_flow_through_the_walls(dtype, folder):
    flow = beltrami_flow(16)
    flow.save(folder)
    walls = [lambda flow, z=z: beltrami(z, *flow.centers()[1:], flow.time) for z in (-1, 1)]
    finer = ovs.ChannelFlow.load(folder, walls=walls, nx=8, nz=23, dtype=dtype)
    np.testing.assert_allclose(whole(finer), whole(finer, exact_blocks(finer)), atol=5e-3)


def test_constant_walls_are_in_the_checkpoint_and_in_a_case_file(drive, folder, comm):
    if comm.rank == 0:
        walls = 'walls = ["Free-Slip", [1, 2, 0]]\ndtype = "float32"\neffort = "estimate"'
        run = "until = 0.1\nplanes = { Z = 1 }"
        (folder / "a.toml").write_text(f"nx = 4\nny = 4\nnz = 8\nre_tau = 10\n{walls}\n[perturb]\n[run]\n{run}")
    comm.Barrier()
    job = drive("channel", "--input", folder / "a.toml", "--output", folder / "run", "--threads", 1)
    assert job.returncode == 0, job.stderr
    assert (folder / "run/planes_z.nc").exists() and "on the depth" in job.stdout
    flow = ovs.ChannelFlow.load(folder / "run/checkpoint")
    assert (flow.options["walls"], flow.options["dtype"]) == (["free-slip", [1, 2, 0]], "float32")
    flow.step()
    assert profile(flow, 1)[-1] == pytest.approx(2, abs=0.1)
    job = drive("channel", "--case", "re180", "--restart", "--output", folder / "run", "--threads", 1)
    assert job.returncode and "--case has no-slip ones" in job.stderr  # as it would fold the two halves together
