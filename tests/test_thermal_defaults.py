"""`ThermalFlow` with its own steps and its default tolerance."""

import re

import numpy as np
import pytest
from helpers.thermal_cases import error_of_own_steps

import overlapsolvers as ovs
from overlapsolvers.flows.thermal.options import ThermalOptions


@pytest.fixture
def alone():
    from mpi4py import MPI

    with ovs.Runtime(MPI.COMM_SELF, threads=1) as runtime:
        yield runtime


def square(runtime, n=8, **options):
    return ovs.ThermalFlow(**{"nx": n, "ny": 1, "nz": n, "viscosity": 0.01} | options, runtime=runtime)


@pytest.mark.mpi
def test_own_steps_give_what_shorter_steps_give(alone, comm):
    """The largest errors, of up to 2%, are in the one cell that a sharp front is crossing."""
    seeds = range(16, 40)[comm.rank :: comm.size]
    errors = {seed: max(error_of_own_steps(seed, alone, steps=20, shorter=4)) for seed in seeds}
    errors = {seed: error for mine in comm.allgather(errors) for seed, error in mine.items()}
    assert max(errors.values()) < 0.02 and np.median(list(errors.values())) < 0.002, errors


@pytest.mark.mpi
@pytest.mark.parametrize("base", [0.01, 1.0, 10.0])
def test_waves_in_a_stable_layer_gain_no_energy(alone, base):
    """Eddies in a level layer of gas can only lend their kinetic energy to buoyancy, and get it back."""
    bc = {"z-": ovs.Wall(temperature=base), "z+": ovs.Wall(temperature=1.01 * base)}
    flow = square(alone, viscosity=1e-7, gravity=100.0, periodic="x", bc=bc)
    flow.set_temperature(base * (1 + 0.01 * flow.centers()[0]))
    flow.perturb(rms=1e-5)
    energies = [np.square(flow.velocity(staggered=True)).sum()]
    flow.run(steps=150, callback=lambda flow: energies.append(np.square(flow.velocity(staggered=True)).sum()))
    assert max(energies) < 1.01 * energies[0]


@pytest.mark.mpi
def test_a_hot_walls_viscosity_limits_the_step(alone):
    """At this Prandtl number the gas stays cold, and the wall drags it along with five times its own viscosity."""
    bc = {"z-": ovs.Wall(temperature=15.0, velocity=(1e-3, 0, 0))}
    flow = square(alone, nx=1, lx=100.0, viscosity=1.0, prandtl=1e3, sutherland=0.37, periodic="x", bc=bc)
    speeds = []
    flow.run(steps=60, callback=lambda flow: speeds.append(flow.velocity()[0].max()))
    assert np.diff(speeds).min() > 0 and speeds[-1] < 1e-3


@pytest.mark.mpi
def test_a_gas_that_rises_from_rest_carries_a_wave_along(alone):
    """Gas at twice the reference temperature accelerates at g, so by t = 1 it has risen by half the box."""
    flow = square(alone, nx=1, nz=32, viscosity=1e-6, gravity=1.0, periodic="xz")
    flow.set_temperature(2.0)
    wave = 1e-6 * np.sin(2 * np.pi * flow.centers()[0])
    flow.set_velocity(wave)
    flow.run(until=1.0)
    np.testing.assert_allclose(flow.velocity()[0], -wave, atol=2e-8)


@pytest.mark.mpi
def test_a_tiny_step_does_not_spoil_the_next_ones(alone):
    flows = [square(alone, bc={"z+": ovs.Wall(velocity=(1, 0, 0), temperature=2.0)}) for _ in range(2)]
    for flow in flows:
        flow.run(until=1.0)
    flows[0].step(1e-14)
    for flow in flows:
        flow.run(until=1.2)
    np.testing.assert_allclose(flows[0].temperature(), flows[1].temperature(), atol=1e-4)


@pytest.mark.mpi
def test_the_steps_soon_reach_the_stable_one_even_in_short_runs(alone):
    flow = square(alone, viscosity=1.0)
    interval = 0.9 * flow.stable_dt()
    for n in range(1, 41):
        flow.run(until=n * interval)
    assert flow.last_dt == pytest.approx(interval) and flow.steps < 55


def scaled_fields(runtime, kind, base, difference, **options):
    """T and u, scaled so that they do not depend on the difference of temperature as long as it is small."""
    hot, cold = ovs.Wall(temperature=base * (1 + difference)), ovs.Wall(temperature=base)
    options |= {
        "lid": {"bc": {"z+": ovs.Wall(velocity=(1, 0, 0)), "x-": hot, "x+": cold}},
        "duct": {"bc": {"x-": ovs.Inflow(velocity=(1, 0, 0), temperature=base), "x+": ovs.Outflow(), "z": hot}},
        "Boussinesq": {"bc": {"x-": hot, "x+": cold}, "gravity": 1 / difference},
        "creeping": {"bc": {"x-": hot, "x+": cold}, "gravity": 1.0},
    }[kind]
    flow = square(runtime, **options)
    flow.set_temperature(base)
    flow.run(until=1.5)
    velocity = np.array(flow.velocity())
    scaled = (flow.temperature() / base - 1) / difference, *velocity / np.abs(velocity).max()
    return np.array(scaled), flow.diagnostics()["pressure_iterations"] / flow.steps


@pytest.mark.mpi
@pytest.mark.parametrize(("kind", "base"), [("lid", 1.0), ("duct", 3.0), ("Boussinesq", 0.3), ("creeping", 1.0)])
def test_a_tiny_difference_of_temperature_is_right_and_costs_no_more(alone, kind, base):
    right, iterations = scaled_fields(alone, kind, base, 1e-5, tolerance=1e-11)
    found, tiny_iterations = scaled_fields(alone, kind, base, 1e-10)
    np.testing.assert_allclose(found, right, atol=1e-3)
    assert tiny_iterations < iterations


@pytest.mark.mpi
def test_a_difference_that_round_off_would_spoil_is_refused():
    with pytest.raises(ValueError, match="Scale the differences up"):
        square(None, bc={"z+": ovs.Wall(temperature=1 + 1e-14)})
    flow = square(None, bc={"z+": ovs.Wall(temperature=2.0)})
    with pytest.raises(ValueError, match="Scale the differences up"):
        flow.set_temperature(2 + 2e-14)
    assert (flow.temperature() == 1).all()
    z = flow.centers()[0]
    flow.set_temperature(2 * (np.sin(9 * z) ** 2 + np.cos(9 * z) ** 2))  # which is uniform, but for rounding


PEAK = """
import pathlib, resource, sys, overlapsolvers as ovs

def peak():
    if sys.platform == "linux":  # where ru_maxrss starts at the parent's
        return 1024 * int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

def run(nz, ny, nx):
    flow = ovs.ThermalFlow(nx=nx, ny=ny, nz=nz, lx=nx, ly=ny, lz=nz, viscosity=0.1, tolerance=0.1)
    flow.perturb()
    flow.run(steps=1, output=f"run-{nz}", snapshot_every=1)

shape = [int(word) for word in sys.argv[1:]]
run(*(min(n, 12) for n in shape))
before = peak()
run(*shape)
print(peak() - before)
"""


@pytest.mark.parametrize("shape", [(300, 1, 300), (128, 2, 128)])
def test_the_memory_check_counts_what_is_taken(launch, shape):
    done = launch("-c", PEAK, *shape)
    assert done.returncode == 0, done.stderr
    nz, ny, nx = shape
    cubic_cells = ThermalOptions(nx=nx, ny=ny, nz=nz, lx=nx, ly=ny, lz=nz, viscosity=1)
    assert 0.9 < cubic_cells.bytes_needed(ranks=1, threads=1) / int(done.stdout) < 1.6


@pytest.mark.mpi
def test_a_grid_that_is_too_large_is_refused_with_its_ghosts_counted():
    def gigabytes(**shape):
        with pytest.raises(ValueError, match="this grid needs") as refusal:
            ovs.ThermalFlow(**shape, viscosity=1.0)
        return float(re.search(r"needs (\S+) GB", str(refusal.value))[1])

    assert gigabytes(nx=2, ny=2**20, nz=2**20) > 2 * gigabytes(nx=2**14, ny=2**13, nz=2**14)
