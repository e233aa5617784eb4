"""The flow's own steps, at the default settings: against shorter steps, and against exact solutions.

The tests of many tiny steps run on one rank. That several ranks take the same steps is a test of its own.
"""

import numpy as np
import pytest
from helpers.flows import channel, dye, scalar_of, whole

import overlapsolvers as ovs
from overlapsolvers import Dirichlet, Neumann

pytestmark = pytest.mark.mpi
INTEGRATORS = pytest.mark.parametrize("integrator", ["rk3", "adams-bashforth"])
BOTH = pytest.mark.parametrize("viscous", ["explicit", "implicit"])


def random_case(seed):
    """The options of a disturbed flow whose speed is about one, its disturbance's size, and a time to follow it for."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    re = 10 ** random.uniform(0.5, 4)
    nx, ny = pick((4, 1), (8, 1), (16, 1), (32, 1), (1, 8), (6, 4), (8, 8))
    options = {"nx": nx, "ny": ny, "nz": pick(8, 12, 16, 24), "re_tau": re, "stretch": pick(0, 0.7, 0.961)}
    options |= {"lx": pick(2.0, 2 * np.pi, 12.0), "viscous": pick("explicit", "implicit"), "statistics_every": 0}
    options |= pick(
        {"start": "laminar", "pressure_gradient": 2 / re},
        {"start": "laminar", "bulk_velocity": 2 / 3},
        {"start": "laminar", "pressure_gradient": 0, "wall_velocity": (-1, 1)},
        {"start": "rest", "pressure_gradient": 0, "wall_velocity": (0, 1)},
        {"start": "rest", "bulk_velocity": 1.0},
        {"start": "rest", "pressure_gradient": 0.2},
        {"start": "rest", "pressure_gradient": 0},
    )
    walls = pick((Dirichlet(-1), Dirichlet(1)), (Neumann(-1), Neumann(1)), (Dirichlet(299), Neumann(1)))
    scalar = dye("c", pick(0.1, 1, 7), *walls, buoyancy=pick(0, 0.1, 1, 10, -0.1))
    options["scalars"] = pick([], [scalar], [scalar])
    amplitude = pick(1e-6, 1e-6, 1e-3, 0.1)
    return options, amplitude, min(12 if amplitude < 0.1 else 4, re / 4)


def random_walls(seed, options):
    """More options for a `random_case`: walls of every kind, with speeds of up to one, and either precision."""
    random = np.random.default_rng([seed, 1])
    omega, size = 10 ** random.uniform(-0.5, 2), 10 ** random.uniform(-2, 0)
    w = min(size, 10 / options["re_tau"])  # so that the cells resolve the layer where it leaves

    def wave(flow):
        _, y, x = flow.centers()
        return np.sin(2 * np.pi * x / options["lx"] + 2 * y - omega * flow.time)

    def opposing(flow):
        return 0, 0, -0.5 * whole(flow)[2, len(flow.faces[0]) // 4]

    def pulsing(flow):
        return 0, 0, w * np.sin(omega * flow.time)

    def starting(flow):
        return 0, 0, w * (flow.time > 0.02)

    choices = [
        ("no-slip", "free-slip"),
        ("free-slip", "free-slip"),
        ((0, 0, w), (size, 0, w)),
        (lambda flow: (0, size * np.sin(omega * flow.time), 0), "no-slip"),
        (lambda flow: (0, size * wave(flow), 0), "free-slip"),
        ("no-slip", lambda flow: (0, 0, w * wave(flow))),
        (pulsing, pulsing),
        (starting, starting),
        (opposing, "no-slip"),
    ]
    return {"walls": choices[seed % len(choices)], "wall_velocity": (0, 0), "dtype": random.choice(["f4", "f8"])}


def disturbed(options, amplitude, seed):
    """The flow with noise in every mode, which vanishes at the walls."""
    flow = channel(**options)
    z = flow.centers()[0]
    noise = np.random.default_rng(seed).standard_normal((4, 3, *flow.layout.shape[1:]))
    u, v, w, c = (amplitude * (1 - z**2) ** 2 * (a + b * z + c * z**2) for a, b, c in noise)
    flow.set_velocity(flow.velocity()[0] + u, v, w)
    if options["scalars"]:
        flow.set_scalar("c", flow.scalar("c") + c)
    return flow


def means_and_disturbances(flow):
    """Of the velocity and of the scalar, each weighted so that its sum of squares is an energy."""
    fields = [whole(flow), *([scalar_of(flow)[None]] if flow.options["scalars"] else [])]
    weights = np.sqrt(np.diff(flow.faces[0]))[:, None, None]
    means = [field.mean(axis=(2, 3), keepdims=True) for field in fields]
    return [mean * weights for mean in means], [(f - mean) * weights for f, mean in zip(fields, means, strict=True)]


def errors_of_own_steps(seed, integrator, most_steps, walls=False, shorter=10):
    """Against so many times shorter steps: the means' error; the disturbances'; and the most excess of their energy.

    The first two are shares of the largest size that each has had. The short steps are in double precision, and follow
    every wave, but the flow's own may damp those that hold little of the energy.
    """
    options, amplitude, until = random_case(seed)
    if walls:
        options |= random_walls(seed, options)
    own = disturbed(options | {"integrator": integrator}, amplitude, seed)
    short = disturbed(options | {"dtype": float}, amplitude, seed)
    sizes = np.array([[np.linalg.norm(part) for part in parts] for parts in means_and_disturbances(own)])
    errors, excess = np.zeros_like(sizes), 0.0
    for time in np.linspace(0, until, 4)[1:]:
        steps = []
        own.run(until=time, steps=most_steps, callback=lambda flow, steps=steps: steps.append(flow.last_dt))
        for dt in steps:
            short.run(steps=shorter, dt=dt / shorter)
        found, right = means_and_disturbances(own), means_and_disturbances(short)
        for index in np.ndindex(sizes.shape):
            ours, theirs = (parts[index[0]][index[1]] for parts in (found, right))
            sizes[index] = max(sizes[index], np.linalg.norm(theirs))
            errors[index] = max(errors[index], np.linalg.norm(ours - theirs) / sizes[index])
            if index[0]:
                noise = 1e-10 * np.linalg.norm(right[0][index[1]])
                excess = max(excess, (np.linalg.norm(ours) / (np.linalg.norm(theirs) + noise)) ** 2 - 1)
    return errors[0].max(), errors[1].max(), excess


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.ranks(1)
@pytest.mark.costly
def test_the_flows_own_steps_give_what_shorter_ones_give(seed):
    """Steps four times shorter show at least 15/16 of the error."""
    integrator = "adams-bashforth" if seed % 2 else "rk3"
    of_means, of_disturbances, excess_energy = errors_of_own_steps(seed, integrator, most_steps=12, shorter=4)
    assert of_means < 0.005 and of_disturbances < 0.03 and excess_energy < 0.02


@pytest.mark.parametrize("seed", [0, 2, 3, 4, 5, 7])
@pytest.mark.ranks(1)
@pytest.mark.costly
def test_they_do_so_between_any_walls_and_in_either_precision(seed):
    integrator = "adams-bashforth" if seed % 3 == 2 else "rk3"
    of_means, of_disturbances, excess_energy = errors_of_own_steps(
        seed, integrator, most_steps=8, walls=True, shorter=4
    )
    assert of_means < 0.005 and of_disturbances < 0.03 and excess_energy < 0.02


@INTEGRATORS
@pytest.mark.ranks(1)
@pytest.mark.costly
def test_noise_on_a_stable_laminar_flow_decays(integrator):
    """Poiseuille flow at Re 1000, far below the critical 5772. Steps of 0.005 leave 0.677% of this noise's energy."""
    options = {"start": "laminar", "pressure_gradient": 2e-3, "statistics_every": 0, "integrator": integrator}
    flow = channel(32, 1, 24, 1000, **options)
    z, _, x = flow.centers()
    flow.set_velocity(1 - z**2, 0, 1e-6 * (1 - z**2) ** 2 * np.random.default_rng(1).standard_normal(x.shape))
    before = flow.diagnostics()["turbulent_energy"]
    flow.run(until=20)
    assert flow.diagnostics()["turbulent_energy"] / before == pytest.approx(0.00677, rel=0.01)


@INTEGRATORS
@pytest.mark.ranks(1)
def test_an_internal_wave_keeps_its_amplitude_and_its_frequency(integrator):
    """On even cells, with m = pi / 2, the wave is an exact mode of the differences along z."""
    nz, kx, n = 8, 2, 10.0
    half_turn = np.pi / (2 * nz)
    omega = n * kx * np.cos(half_turn) / np.hypot(kx, nz * np.sin(half_turn))
    layer = dye(lower=Dirichlet(-1), upper=Dirichlet(1), buoyancy=n**2)
    options = {"stretch": 0, "pressure_gradient": 0, "start": "rest", "integrator": integrator}
    flow = channel(6, 1, nz, 1e5, scalars=[layer], **options)
    z, _, x = flow.centers()
    wave = 1e-6 * np.cos(np.pi * z / 2) * np.cos(kx * x)
    flow.set_scalar("c", z + wave)
    flow.run(until=3.125 * 2 * np.pi / omega)
    np.testing.assert_allclose(flow.scalar("c") - z, wave * np.cos(omega * flow.time), atol=1e-8)


@INTEGRATORS
@pytest.mark.parametrize("drive", [{"bulk_velocity": 10}, {"pressure_gradient": 40}, {"force": lambda _: (40, 0, 0)}])
@pytest.mark.ranks(1)
def test_a_dye_follows_a_flow_that_starts_from_rest(drive, integrator):
    """With next to no viscosity the fluid moves as a plug, and by t = 1/2 it has gone a distance of 5."""
    options = {"stretch": 0, "start": "rest", "pressure_gradient": 0, "integrator": integrator} | drive
    flow = channel(4, 1, 4, 1e6, scalars=[dye()], **options)
    x = flow.centers()[2]
    flow.set_scalar("c", np.sin(x))
    flow.run(until=0.5)
    np.testing.assert_allclose(flow.scalar("c") - np.sin(x - 5), 0, atol=0.01)


@pytest.mark.ranks(1)
def test_heavy_fluid_beside_light_fluid_starts_with_short_steps():
    """Nothing moves yet, and nothing varies along z, so only the buoyancy's acceleration limits the step."""

    def after(dt):
        flow = channel(8, 1, 8, 1000, stretch=0, pressure_gradient=0, start="rest", scalars=[dye(buoyancy=100)], dt=dt)
        flow.set_scalar("c", np.sin(flow.centers()[2]))
        flow.run(until=0.3)
        return whole(flow)

    right = after(1e-3)
    np.testing.assert_allclose(after(None), right, atol=1e-3 * np.abs(right).max())


def _drag(flow):
    return tuple(-300 * component for component in flow.velocity())


def _rotation(flow):
    u, v, _ = flow.velocity()
    return 300 * v, -300 * u, 0


FORCES = {
    "drag": (_drag, 0.01, lambda t: np.exp(-300 * t)),
    "rotation": (_rotation, 0.01, lambda t: np.cos(300 * t)),
    "oscillation": (lambda flow: (500 * np.sin(500 * flow.time), 0, 0), 0.02, lambda t: 2 - np.cos(500 * t)),
    "ripple": (lambda flow: (1 + 0.02 * np.cos(4 * flow.time), 0, 0), 2, lambda t: 1 + t + 0.005 * np.sin(4 * t)),
    "switch": (lambda flow: (100 * (flow.time > 0.7), 0, 0), 0.75, lambda t: 1 + 100 * (t - 0.7)),
    "smooth switch": (lambda flow: (1 + np.tanh((flow.time - 2) / 0.1), 0, 0), 4, lambda t: 5),
    "bell": (lambda flow: (np.exp(-(((flow.time - 2) / 0.05) ** 2)), 0, 0), 3, lambda t: 1 + 0.05 * np.sqrt(np.pi)),
    "pulse": (lambda flow: (200 * (2.3 < flow.time < 2.305), 0, 0), 3, lambda t: 2),
    "saturated": (lambda flow: (np.clip(200 * (2 - flow.velocity()[0]), -2, 2), 0, 0), 0.53, lambda t: 2),
    "relay": (lambda flow: (2.0 * (flow.velocity()[0] < 2), 0, 0), 0.6, lambda t: 2),
    "late drag": (lambda flow: _drag(flow) if flow.time >= 0.7 else (0, 0, 0), 0.705, lambda t: np.exp(-1.5)),
}
"""Each force, a time, and the exact u at that time of a fluid with no viscosity that starts with u = 1."""


@pytest.mark.parametrize(
    ("name", "integrator"),
    [(name, "rk3") for name in FORCES]
    + [(name, "adams-bashforth") for name in ("rotation", "oscillation", "ripple", "switch", "pulse", "relay")],
)
@pytest.mark.ranks(1)
@pytest.mark.costly
def test_the_step_follows_a_force(name, integrator):
    force, until, exact = FORCES[name]
    flow = channel(1, 1, 4, 1e9, pressure_gradient=0, start="rest", force=force, integrator=integrator)
    flow.set_velocity(1.0)
    flow.run(until=until, steps=1000)
    tolerance = 3e-3 if integrator == "rk3" else 1e-2
    assert flow.time == pytest.approx(until)
    np.testing.assert_allclose(flow.velocity()[0], exact(until), rtol=tolerance / (10 if name == "ripple" else 1))


def _lift(flow):
    return 0, 0, 200 * flow.scalar("c")


def _late_push_on_one_plane(flow):
    return 1e3 * (flow.time > 1e-4) * (flow.centers()[0] > 0.9), 0, 0


@pytest.mark.parametrize(
    "options",
    [
        {"bulk_velocity": 1.0, "viscous": "implicit"},
        {"wall_velocity": (0, 1), "viscous": "implicit", "integrator": "adams-bashforth"},
        {"force": _rotation},
        {"force": _lift, "integrator": "adams-bashforth"},
        {"force": _late_push_on_one_plane},
    ],
)
@pytest.mark.ranks(2, 3, 4)
def test_the_flows_own_steps_do_not_depend_on_the_ranks(options):
    from mpi4py import MPI

    def after(runtime):
        heat = dye("c", 0.7, Dirichlet(-1), Neumann(1), buoyancy=3)
        flow = channel(6, 4, 9, 100, start="rest", scalars=[heat], runtime=runtime, **options)
        flow.perturb(rms=0.1)
        steps = [flow.step() for _ in range(6)]
        return [*steps, flow.stable_dt()], whole(flow, [*flow.velocity(), flow.scalar("c")])

    with ovs.Runtime(MPI.COMM_SELF, threads=1) as alone:
        (steps, fields), (right_steps, right_fields) = after(None), after(alone)
    np.testing.assert_allclose(steps, right_steps, rtol=1e-9)
    np.testing.assert_allclose(fields, right_fields, atol=1e-9)


@pytest.mark.ranks(1)
def test_the_step_follows_a_force_that_reads_a_scalar():
    """Buoyancy by hand, against the flow's own. On even cells they are the same."""

    def after(buoyancy, **options):
        layer = dye(lower=Dirichlet(-1), upper=Dirichlet(1), buoyancy=buoyancy)
        flow = channel(4, 1, 8, 1000, stretch=0, pressure_gradient=0, start="rest", scalars=[layer], **options)
        z, _, x = flow.centers()
        flow.set_scalar("c", z + 1e-4 * np.cos(np.pi * z / 2) * np.cos(x))
        flow.run(until=1)
        return whole(flow)

    right = after(200)
    by_hand = after(0, force=_lift)
    np.testing.assert_allclose(by_hand, right, atol=0.02 * np.abs(right).max())


def test_the_step_follows_a_drag_on_one_wave():
    def on_streaks(flow):
        streaks = flow.velocity()[0].mean(axis=2, keepdims=True)
        return -1000 * (streaks - streaks.mean(axis=1, keepdims=True)), 0, 0

    flow = channel(4, 4, 4, 1e9, pressure_gradient=0, start="rest", force=on_streaks)
    wave = np.cos(2 * flow.centers()[1])
    flow.set_velocity(1 + 0.01 * wave)
    flow.run(until=0.005)
    np.testing.assert_allclose(flow.velocity()[0] - 1 - 0.01 * np.exp(-5) * wave, 0, atol=1e-6)


@pytest.mark.ranks(1)
def test_single_steps_follow_a_force_where_nothing_else_limits_them():
    flow = channel(1, 1, 4, 1e9, pressure_gradient=0, start="rest", viscous="implicit", force=FORCES["oscillation"][0])
    flow.run(steps=60)
    np.testing.assert_allclose(flow.velocity()[0], 1 - np.cos(500 * flow.time), atol=1e-3)
    unforced = channel(1, 1, 4, 10, viscous="implicit")
    unforced.run(steps=60)
    assert unforced.last_dt < 10 and unforced.diagnostics()["wall_shear"] == pytest.approx(1)


@pytest.mark.ranks(1)
def test_implicit_steps_start_short_again_when_the_user_changes_the_force():
    push = [0.0]
    flow = channel(
        1, 1, 32, 100, pressure_gradient=0, start="rest", viscous="implicit", force=lambda _: (push[0], 0, 0)
    )
    flow.run(until=3)
    push[0] = 1.0
    flow.run(until=4)
    assert flow.diagnostics()["wall_shear"] == pytest.approx(2 * np.sqrt(0.01 / np.pi), rel=0.01)  # Stokes's layer


def test_a_sponge_in_a_corner_limits_the_step_once_the_flow_is_steady():
    def sponge(flow):
        z, _, x = flow.centers()
        return tuple(-1e4 * (z > 0.95) * (x < 0.1) * component for component in flow.velocity())

    assert 1e-6 < channel(start="rest", force=sponge).stable_dt() < 1e-4


def test_the_force_is_called_at_each_stage_and_never_after_the_end_of_the_run():
    times = []

    def force(flow):
        times.append(flow.time)
        return 1, 0, 0

    flow = channel(force=force)
    flow.step(0.015)
    assert times == pytest.approx([0, 0.008, 0.01])
    flow.run(until=0.03)
    assert max(times) <= flow.time == pytest.approx(0.03)


def test_a_force_with_no_time_scale_needs_a_given_step():
    random = np.random.default_rng(0)
    flow = channel(force=lambda _: (random.standard_normal(), 0, 0))
    with pytest.raises(ValueError, match=r"two different results.*callback"):
        flow.step()
    assert flow.step(1e-3) == flow.time
    flow = channel(force=lambda flow: (-flow.velocity()[0] / (flow.last_dt or 1), 0, 0))
    with pytest.raises(ValueError, match="too short to move the time"):
        flow.run(until=1)


@INTEGRATORS
@BOTH
def test_a_force_that_fails_in_mid_step_loses_nothing(viscous, integrator, folder):
    end_of_table = [np.inf]

    def force(flow):
        return np.nan if flow.time > end_of_table[0] else 1.0, 0, 0

    flow, twin = (channel(force=force, viscous=viscous, integrator=integrator, bulk_velocity=15) for _ in range(2))
    for each in (flow, twin):
        each.perturb()
        each.run(steps=2, dt=1e-3)
    end_of_table[0] = 2.6e-3 if integrator == "rk3" else 0  # the last stage's time is past it
    with pytest.raises(ValueError, match="fx holds a NaN"):
        flow.step(1e-3)
    end_of_table[0] = 0
    flow.save(folder)
    end_of_table[0] = np.inf
    flow = ovs.ChannelFlow.load(folder, force=force)
    assert flow.step() == twin.step()
    np.testing.assert_array_equal(whole(flow), whole(twin))


def test_a_step_that_fails_half_way_is_not_saved(folder, monkeypatch):
    from mpi4py import MPI

    def fail(*_, **__):
        raise MemoryError

    with ovs.Runtime(MPI.COMM_SELF, threads=1) as runtime:
        flow = channel(runtime=runtime)
        with monkeypatch.context() as patch, pytest.raises(MemoryError):
            patch.setattr("overlapsolvers.tridiagonal.core.TridiagonalCore.solve", fail)
            flow.step()
        for call in (flow.step, flow.velocity, lambda: flow.save(folder)):
            with pytest.raises(RuntimeError, match="step 1 of this flow was left half done, by MemoryError"):
                call()


@pytest.mark.parametrize("seed", range(4))
def test_the_viscous_limit_is_close_to_the_true_one(seed):
    random = np.random.default_rng(seed)
    heights = random.uniform(0.2, 1, 12) if seed else np.diff(channel().faces[0])
    faces = 2 * np.append(0, np.cumsum(heights)) / heights.sum() - 1
    gaps = np.diff((faces[1:] + faces[:-1]) / 2, prepend=-1, append=1)
    difference = np.diff(np.pad(np.eye(12), ((1, 1), (0, 0))), axis=0)
    fastest = np.linalg.eigvals(difference.T @ (difference / gaps[:, None]) / np.diff(faces)[:, None]).real.max()
    assert 2.3 < channel(1, 1, 12, 1, z_faces=faces).stable_dt() * fastest < 2.51
