import tracemalloc

import numpy as np
import pytest
from helpers.flows import channel, stir, whole

import overlapsolvers as ovs
from overlapsolvers.flows.channel.options import ChannelOptions

pytestmark = pytest.mark.mpi


def rate_of_change(velocity, faces, lengths, viscosity):
    """The scheme in NumPy: six products on a grid twice as fine, the plain Laplacian, and a dense projection."""
    nz, ny, nx = velocity.shape[1:]
    my, mx = np.ix_(np.r_[: (ny + 1) // 2, -(ny // 2) : 0], np.r_[: (nx + 1) // 2, -(nx // 2) : 0])
    kept, ky, kx = (2 * abs(my) < ny) & (2 * abs(mx) < nx), 2 * np.pi / lengths[1] * my, 2 * np.pi / lengths[0] * mx
    dz = np.diff(faces)[:, None, None]
    gap = np.diff((faces[1:] + faces[:-1]) / 2, prepend=-1, append=1)[:, None, None]
    modes = np.fft.fft2(velocity, norm="forward") * kept
    fine = np.zeros((3, nz, 2 * ny, 2 * nx), complex)
    fine[..., my, mx] = modes

    def back(product):
        return np.fft.fft2(product, norm="forward")[..., my, mx] * kept

    def walls(field, before=1):
        return np.pad(field, ((before, 1), (0, 0), (0, 0)))

    u, v, w = np.fft.ifft2(fine, norm="forward").real
    w, laplacian = walls(w, 0), -(kx**2 + ky**2) * modes
    uw, vw = (back(w * (walls(c)[1:] + walls(c)[:-1]) / 2) for c in (u, v))
    ww = back(w[1:] * w[:-1] / 2 + (0.5 - gap[:-1] / dz / 4) * w[:-1] ** 2 + (0.5 - gap[1:] / dz / 4) * w[1:] ** 2)
    for c in (0, 1):
        laplacian[c] += np.diff(np.diff(walls(modes[c]), axis=0) / gap, axis=0) / dz
    laplacian[2, 1:] += np.diff(np.diff(walls(modes[2], 0), axis=0) / dz, axis=0) / gap[1:-1]
    rate = viscosity * laplacian
    rate[0] -= 1j * (kx * back(u * u) + ky * back(u * v)) + np.diff(uw, axis=0) / dz
    rate[1] -= 1j * (kx * back(u * v) + ky * back(v * v)) + np.diff(vw, axis=0) / dz
    rate[2, 1:] -= 1j * (kx * uw + ky * vw)[1:-1] + np.diff(ww, axis=0) / gap[1:-1]
    divergence = 1j * (kx * rate[0] + ky * rate[1]) + np.diff(walls(rate[2], 0), axis=0) / dz
    gradient = np.diff(np.eye(nz), axis=0)
    matrix = -gradient.T @ (gradient / gap[1:-1, 0]) / dz[:, 0] - (kx**2 + ky**2)[..., None, None] * np.eye(nz)
    p = np.einsum("yxkl,lyx->kyx", np.linalg.pinv(matrix, 1e-13), divergence)
    rate[:2] -= [1j * kx * p, 1j * ky * p]
    rate[2, 1:] -= np.diff(p, axis=0) / gap[1:-1]
    return np.fft.ifft2(rate, norm="forward").real, np.fft.ifft2(p, norm="forward").real


@pytest.mark.parametrize(
    ("shape", "threads", "overlap", "method"),
    [
        ((8, 6, 12), 1, "original", "a2a"),
        ((7, 9, 3), 2, "manual", "shift"),
        ((1, 5, 2), 1, "auto", "auto"),
        ((4, 1, 9), 2, "schedule", "reduced"),
        ((44, 42, 13), 2, "dynamic", "shift"),
        ((41, 30, 5), 2, "manual", "auto"),
        ((30, 53, 4), 1, "auto", "auto"),
        ((26, 16, 23), 3, "manual", "auto"),
    ],
)
@pytest.mark.costly
def test_steps_equal_numpys(shape, threads, overlap, method, always_threaded):
    def rate(velocity):
        return rate_of_change(velocity, flow.faces[0], (3, 2), 1 / 50)[0] + np.reshape([0.7, 0, 0], (3, 1, 1, 1))

    with ovs.Runtime(threads=threads, overlap=overlap) as runtime:
        options = {"re_tau": 50, "lx": 3, "ly": 2, "pressure_gradient": 0.7, "method": method, "runtime": runtime}
        flow = channel(*shape, integrator="adams-bashforth", **options)
        stir(flow)
        velocity, rates = whole(flow), []
        for dt, weights in ((1e-3, [1]), (2e-3, [-1, 2])):
            rates.append(rate(velocity))
            velocity = velocity + dt * np.tensordot(weights, rates, 1)
            flow.step(dt)
            np.testing.assert_allclose(whole(flow), velocity, atol=1e-11)

        flow = channel(*shape, **options)  # Runge-Kutta, from its Butcher tableau
        flow.set_velocity(*velocity[:, *flow.layout.slices], staggered=True)
        k1 = rate(velocity)
        k2 = rate(velocity + 1e-3 * 8 / 15 * k1)
        k3 = rate(velocity + 1e-3 * (k1 / 4 + 5 / 12 * k2))
        flow.step(1e-3)
        np.testing.assert_allclose(whole(flow), velocity + 1e-3 * (k1 + 3 * k3) / 4, atol=1e-11)
        assert flow.divergence() < 1e-11


def test_the_pressure_is_numpys():
    flow = channel(nz=12, nx=24, ny=24, lx=1.5, ly=0.7)
    flow.perturb()
    pressure = rate_of_change(whole(flow), flow.faces[0], (1.5, 0.7), 1 / 180)[1]
    flow.step(1e-7)
    difference = whole(flow, [flow.pressure()])[0] - pressure
    assert np.ptp(difference) < 1e-4 * np.ptp(pressure)


@pytest.mark.parametrize("options", [{}, {"bulk_velocity": 2 / 3}])
@pytest.mark.long
def test_laminar_flow_converges_to_the_parabola(options):
    flow = channel(2, 1, 8, re_tau=2, stretch=0, start="rest", **options)
    flow.run(until=7.0)
    z, now = flow.centers()[0], flow.diagnostics()
    assert flow.time == pytest.approx(7.0, abs=1e-12)
    np.testing.assert_allclose(flow.velocity()[0] - (1 - z**2), 0, atol=0.017)  # a quarter of dz^2
    assert now["wall_shear"] == pytest.approx(now["pressure_gradient"], rel=1e-3)
    assert now["bulk_velocity" if options else "pressure_gradient"] == pytest.approx(2 / 3 if options else 1, rel=1e-13)


@pytest.mark.long
def test_second_order_in_z():
    errors = []
    for nz in (16, 32):
        flow = channel(1, 4, nz, re_tau=100, ly=2 * np.pi, pressure_gradient=0)
        z, y, _ = flow.centers()
        flow.set_velocity(np.cos(1.5 * np.pi * z) * np.sin(y))
        before = flow.diagnostics()["kinetic_energy"]
        flow.run(steps=60, dt=2e-3)
        errors.append(flow.diagnostics()["kinetic_energy"] / before - np.exp(-2 * 0.12 / 100 * (1 + 2.25 * np.pi**2)))
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize(("options", "order"), [({}, 3), ({"integrator": "adams-bashforth"}, 2)])
@pytest.mark.long
def test_the_order_in_time(options, order):
    ends = []
    for steps in (8, 16, 32):
        flow = channel(bulk_velocity=15, **options)
        flow.perturb()
        for n in range(steps):
            flow.step(0.02 / steps * (1.3 if n % 2 else 0.7))
        ends.append(whole(flow))
    assert np.abs(ends[0] - ends[1]).max() / np.abs(ends[1] - ends[2]).max() == pytest.approx(2**order, rel=0.1)


def test_convection_conserves_energy_and_momentum():
    flow = channel(re_tau=np.inf, pressure_gradient=0, integrator="adams-bashforth")
    stir(flow)
    before, heights = whole(flow), np.diff(flow.faces[0])
    flow.step(1e-2)  # Euler's step, so the change is the convective term
    change = whole(flow) - before
    volumes = np.array([heights, heights, (heights + np.roll(heights, 1)) / 2])[..., None, None]
    assert abs((volumes * before * change).sum()) < 1e-14 * np.abs(volumes * before * change).sum()
    assert abs((volumes * change)[0].sum()) < 1e-13


def test_products_have_no_alias_and_the_nyquist_mode_goes():
    flow = channel(8, 8, 2, re_tau=np.inf, pressure_gradient=0, ly=2 * np.pi, stretch=0)
    _, y, x = flow.centers()
    flow.set_velocity(np.cos(3 * y) + np.cos(4 * y), np.cos(3 * x) + np.cos(4 * x))  # steady, if it is not aliased
    flow.step(0.1)
    np.testing.assert_allclose(flow.velocity()[0] - np.cos(3 * y), 0, atol=1e-14)


def test_noise_does_not_depend_on_the_ranks(comm):
    from mpi4py import MPI

    with ovs.Runtime(MPI.COMM_SELF, threads=1) as alone:
        flows = [channel(start="rest", runtime=runtime) for runtime in (None, alone)]
        for flow in flows:
            flow.perturb(seed=3, rms=2.0)
        np.testing.assert_array_equal(*map(whole, flows))
    assert flows[0].divergence() < 1e-12
    assert flows[0].diagnostics()["turbulent_energy"] == pytest.approx(1.5 * 2.0**2, rel=0.03)


def test_the_callers_field_is_taken_at_the_centres():
    flow = channel(nz=64, re_tau=10)
    z, _, x = flow.centers()
    u, w = 4 * z * (1 - z**2) * np.sin(x), (1 - z**2) ** 2 * np.cos(x)
    flow.set_velocity(u, w=w)
    for found, given in zip(flow.velocity(), (u, 0, w), strict=True):
        np.testing.assert_allclose(found - given, 0, atol=5e-3)


def test_statistics_equal_numpys(folder):
    flow = channel(statistics_every=2, statistics_from=2.5e-3)
    flow.perturb()
    samples = []
    for dt in (1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 2e-3):
        flow.step(dt)
        samples += [whole(flow)] * round(dt / 1e-3) * (flow.steps in (4, 6))
    u, v, w = np.array(samples).transpose(1, 2, 0, 3, 4)
    found, axes = flow.statistics(), (1, 2, 3)
    assert found["samples"] == 2
    np.testing.assert_allclose(found["U"], u.mean(axes))
    np.testing.assert_allclose(found["uu"], u.var(axes), atol=1e-11)
    np.testing.assert_allclose(found["uv"], (u * v).mean(axes) - u.mean(axes) * v.mean(axes), atol=1e-12)
    for name, on_faces in (("ww", w * w), ("uw", w * (u + np.roll(u, 1, 0)) / 2)):
        np.testing.assert_allclose(found[name], np.convolve(on_faces.mean(axes), [0.5, 0.5])[1:], atol=1e-12)
    for name, axis in (("spectra_x", 3), ("spectra_y", 2)):
        power = (np.abs(np.fft.rfft(v, axis=axis, norm="forward")) ** 2).mean((1, 5 - axis))
        np.testing.assert_allclose(found[name][1, :, 1:], 2 * power[:, 1:-1], atol=1e-12)

    flow.save_statistics(folder)
    profiles, spectra = np.loadtxt(folder / "profiles.txt"), np.loadtxt(folder / "spectra_y.txt").reshape(12, 3, 6)
    assert profiles[[0, -1], 2].mean() == pytest.approx(profiles[0, 1], rel=1e-6)  # U+ = z+ at the wall
    np.testing.assert_allclose(spectra[..., 3].sum(axis=1) * spectra[0, 1, 2], profiles[:, 4], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"nz": 1}, "nz"),
        ({"nx": 8.0}, "nx"),
        ({"re_tau": np.nan}, "re_tau"),
        ({"stretch": 1}, "stretch"),
        ({"dt": 0}, "dt"),
        ({"integrator": "rk4"}, "integrator"),
        ({"wall_velocity": (True, 0)}, "wall_velocity"),
        ({"method": "fast"}, "method"),
        ({"viscosity": 0.1}, "unexpected keyword argument 'viscosity'"),
        ({"nx": 10**7, "ny": 10**7}, "GB"),
    ],
)
@pytest.mark.ranks(2, 3, 4)
def test_bad_options_on_one_rank(comm, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        channel(**(options if comm.rank == comm.size - 1 else {}))


def test_bad_calls_leave_the_flow_usable(comm):
    flow, last = channel(), comm.rank == comm.size - 1
    for call, words in (
        (lambda: flow.step(-1.0 if last else 1e-3), "dt"),
        (lambda: flow.set_velocity(np.nan if last else 0.0), "NaN"),
        (lambda: flow.set_velocity(np.ones(8)), "shape"),
        (flow.statistics, "no statistics yet"),
        (flow.run, "nothing would end"),
    ):
        with pytest.raises(ValueError, match=words):
            call()
    assert flow.step() == flow.time > 0


@pytest.mark.parametrize("shape", [(32, 32, 32), (256, 1, 64), (1, 1024, 48), (96, 96, 4)])
@pytest.mark.ranks(1)
@pytest.mark.costly
def test_the_memory_check_counts_what_is_taken(shape, folder, comm):
    with ovs.Runtime(threads=1) as runtime:
        channel(runtime=runtime, statistics_every=1).run(steps=1, output=folder / "compiled")
        tracemalloc.start()
        flow = channel(*shape, runtime=runtime, statistics_every=1)
        flow.run(steps=1, output=folder / "run")
        taken = comm.allreduce(tracemalloc.get_traced_memory()[1]) / comm.size
        tracemalloc.stop()
    assert 0.7 < ChannelOptions(**flow.options).bytes_needed(comm.size, 1) / taken < 1.6
