"""The standard errors of the channel's statistics. Run as a script, this file prints the manual's table."""

import json

import numpy as np
import pytest
from helpers.flows import channel, dye
from scipy.signal import lfilter

import overlapsolvers as ovs
from overlapsolvers.flows.channel import batches


def known_process(samples, memory, runs, seed=0):
    """Runs of unit variance whose correlation is exp(-lag / memory), and the exact standard error of a run's mean."""
    r = np.exp(-1 / memory)
    noise = np.random.default_rng(seed).standard_normal((samples, runs))
    noise[1:] *= np.sqrt(1 - r * r)
    lags = np.arange(1, samples)
    return lfilter([1], [1, -r], noise, axis=0), np.sqrt((1 + 2 * ((1 - lags / samples) * r**lags).sum()) / samples)


def errors_of(x, *, as_profile=False):
    """Of the mean of each column. Each is a run of its own, unless they are taken as one run's profile."""
    ends = np.zeros((x.shape[1], batches.MOST_BATCHES))
    counts = np.zeros((1, batches.MOST_BATCHES))
    for samples, sums in enumerate(np.cumsum(x, axis=0), 1):
        batches.note_end(ends, sums, samples)
        batches.note_end(counts, samples, samples)
    weights = np.diff(counts[counts > 0], prepend=0)
    without = (sums - np.diff(ends, prepend=0).T[: len(weights)]) / (len(x) - weights[:, None])
    jackknife = batches.Jackknife({"x": x.mean(axis=0)}, [{"x": f} for f in without], len(x), weights)
    if as_profile:
        return jackknife.errors(dict)["x"]
    return batches._standard_error(x.mean(axis=0) - without, weights, len(x))


def trial(samples, memory, runs=400):
    """The shares of runs that give an error, one under half the true one, and one that misses the mean by over two.

    And last, the rms of the errors over the true one.
    """
    x, exact = known_process(samples, memory, runs)
    errors = errors_of(x)
    given = np.isfinite(errors)
    shares = given.mean(), (errors < exact / 2).mean(), (np.abs(x.mean(axis=0)) > 2 * errors).mean()
    return *shares, np.sqrt(np.mean(errors[given] ** 2)) / exact


@pytest.mark.parametrize(("samples", "memory"), [(50, 0.1), (1000, 12), (1500, 20), (3001, 10)])
def test_the_error_of_a_known_process(samples, memory):
    given, _, missed, ratio = trial(samples, memory)
    assert given > 0.97 and 0.95 < ratio < 1.25 and 0.01 < missed < 0.08


@pytest.mark.parametrize("length", [3, 6, 12, 25])
def test_a_short_run_seldom_gives_a_flattering_error(length):
    _, flattering, missed, _ = trial(400, 400 / length, runs=2000)
    assert flattering < 0.05 and missed < 0.06


def test_a_profile_has_no_errors_if_just_a_few_heights_look_calm():
    x, _ = known_process(400, 400 / 12, 200)
    assert np.isfinite(errors_of(x)).any() and np.isnan(errors_of(x, as_profile=True)).all()


def test_a_drifting_run_gives_no_error_and_a_constant_has_none():
    x, _ = known_process(1000, 1, 20)
    assert np.isnan(errors_of(x[:15])).all() and np.isnan(errors_of(x + np.linspace(0, 5, 1000)[:, None])).all()
    assert errors_of(np.full((100, 1), 3.0)) == 0


def sampled(flow, amplitudes):
    """Take a sample of ``u = 1 + a`` and ``c = a``, for each amplitude a."""
    for a in amplitudes:
        flow.set_velocity(1 + a)
        flow.set_scalar("c", a)
        flow.step()
    return flow


def still():
    return channel(1, 1, 4, 1, stretch=0, pressure_gradient=0, scalars=[dye()], statistics_every=1, dt=1e-12)


@pytest.mark.mpi
@pytest.mark.long
@pytest.mark.costly
def test_a_flows_errors_are_those_of_its_samples_across_a_restart_and_in_its_files(folder):
    import xarray

    a = 0.1 * known_process(71, 1, 1)[0]
    sampled(still(), a[:37, 0]).save(folder / "a")
    flow = sampled(ovs.ChannelFlow.load(folder / "a"), a[37:, 0])
    found, error = flow.statistics(), errors_of(a).item()
    np.testing.assert_allclose([found["U_error"], found["c_mean_error"]], error, rtol=1e-6)
    assert found["bulk_velocity_error"] == pytest.approx(error) and not found["ww_error"].any()
    # A variance is nearly the mean of squared deviations. It would be half that, were each batch's own mean taken.
    np.testing.assert_allclose(found["uu_error"], errors_of((a - a.mean()) ** 2).item(), rtol=0.05)

    # U+ goes as sqrt(U), as the shear goes as U. So its relative error is half of U's.
    mine = flow.standard_errors(lambda s: {"U+": s["U"] / s["u_tau"], "ratio": s["U"][0] / s["U"][1]})
    np.testing.assert_allclose(mine["U+"], error / 2 / found["u_tau"], rtol=0.01)
    assert not mine["ratio"] > 1e-9

    flow.save_statistics(folder)
    values, errors = (np.loadtxt(folder / f"profiles{end}.txt") for end in ("", "_error"))
    assert values.shape == errors.shape == (4, 10) and (values[:, :2] == errors[:, :2]).all()
    np.testing.assert_allclose(errors[:, 2], mine["U+"], rtol=1e-6)
    np.testing.assert_allclose(np.loadtxt(folder / "scalars_error.txt")[:, 2], error, rtol=1e-6)
    with xarray.open_dataset(folder / "statistics.nc") as data:
        np.testing.assert_array_equal(data[data.uu.ancillary_variables], found["uu_error"])

    for bad, words in ((3, "must be a function"), (lambda s: s["U"], "must return a dictionary")):
        with pytest.raises(TypeError, match=words):
            flow.standard_errors(bad)
    flow.reset_statistics()
    assert np.isnan(sampled(flow, a[:3, 0]).statistics()["U_error"]).all()


@pytest.mark.mpi
def test_a_checkpoint_without_batches_gets_its_errors_from_later_samples(comm, folder):
    a = 0.1 * known_process(60, 0.1, 1)[0]
    sampled(still(), a[:20, 0]).save(folder)
    if comm.rank == 0:
        manifest = json.loads((folder / "manifest.json").read_text())
        manifest["arrays"] = {key: entry for key, entry in manifest["arrays"].items() if "batches" not in key}
        (folder / "manifest.json").write_text(json.dumps(manifest))
    comm.Barrier()
    flow = ovs.ChannelFlow.load(folder)
    assert np.isnan(flow.statistics()["U_error"]).all()
    found = sampled(flow, a[20:, 0]).statistics()
    np.testing.assert_allclose(found["U"], 1 + a.mean())
    np.testing.assert_allclose(found["U_error"], errors_of(a[21:]).item() * np.sqrt(39 / 60), rtol=1e-6)


if __name__ == "__main__":
    for length in (3, 6, 12, 25, 50, 200):
        print(length, "{:.0%} {:.1%} {:.1%} {:.2f}".format(*trial(1500, 1500 / length, runs=4000)))
