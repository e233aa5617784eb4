"""An error in a function of the user's, on one rank alone, reaches every rank, and the flow goes on."""

import numpy as np
import pytest
from helpers.flows import channel, whole

import overlapsolvers as ovs


class TableEnded(Exception):
    pass


def failing(comm, error, *, reads=None):
    """A function that gives zeros. While ``on``, the last rank raises before it comes to the collective ``reads``."""

    def function(flow):
        if function.on and comm.rank == comm.size - 1:
            raise error
        if reads:
            reads(flow)
        return 0, 0, 0

    function.on = False
    return function


def stubborn(flow):
    """It goes on to another collective call when the first has failed."""
    try:
        flow.velocity()
    except ValueError:
        flow.pressure()


@pytest.mark.mpi
@pytest.mark.ranks(2, 3, 4)
@pytest.mark.parametrize("place", ["force", "wall", "callback"])
def test_an_error_on_one_rank_is_raised_on_all(place, comm, folder):
    for error, reads in (
        (KeyError("row 7"), None),
        (TableEnded("row 7"), ovs.ChannelFlow.diagnostics),
        (ValueError("row 7"), stubborn),
        (StopIteration("row 7"), None),
        (SystemExit("row 7"), lambda flow: flow.layout.gather(np.zeros(flow.layout.local_shape))),
    ):
        function = failing(comm, error, reads=reads)
        options = {"force": {"force": function}, "wall": {"walls": (function, "no-slip")}}.get(place, {})
        flow, twin = (channel(4, 4, 6, dt=1e-3, **options) for _ in range(2))
        flow.perturb()
        twin.perturb()
        function.on = True
        with pytest.raises(type(error), match="row 7"):
            flow.run(steps=1, callback=function if place == "callback" else None)
        if isinstance(error, KeyError):
            flow.save(folder)  # which calls the function too
        function.on = False
        flow.run(until=2e-3)
        twin.run(until=2e-3)
        np.testing.assert_array_equal(whole(flow), whole(twin))


@pytest.mark.mpi(min_size=2)
def test_an_error_that_cannot_travel_is_the_same_on_all_ranks(comm):
    class Local(Exception):
        pass

    def on_all_ranks(flow):
        raise Local

    flow, on_one_rank = channel(4, 4, 6), failing(comm, Local("row 7"))
    on_one_rank.on = True
    with pytest.raises(RuntimeError, match=rf"callback raised Local\('row 7'\) on rank {comm.size - 1}"):
        flow.run(callback=on_one_rank)
    with pytest.raises(Local):
        flow.run(callback=on_all_ranks)


@pytest.mark.mpi(min_size=2)
def test_a_callback_that_reads_the_flow_on_one_rank_is_refused(comm):
    with pytest.raises(ValueError, match="Make the same call on every rank"):
        channel(4, 4, 6).run(steps=1, callback=lambda flow: comm.rank == 0 and flow.diagnostics())


@pytest.mark.mpi(min_size=2)
def test_the_functions_of_a_thermal_flows_side_and_of_the_standard_errors(comm):
    with pytest.raises(KeyError, match="top"):  # only the ranks at that side call it
        ovs.ThermalFlow(nx=4, ny=1, nz=16, viscosity=1, bc={"z+": ovs.Wall(temperature=lambda z, y, x: {}["top"])})
    flow = channel(4, 4, 6, statistics_every=1)
    flow.step()
    with pytest.raises(KeyError, match="nothing"):
        flow.standard_errors(lambda found: {"U": found["nothing" if comm.rank else "U"]})


def test_the_job_ends_if_the_other_ranks_wait_in_an_mpi_call_of_the_users(launch):
    script = """
import overlapsolvers as ovs
from mpi4py import MPI
from overlapsolvers.runtime import user_errors
user_errors.PATIENCE = 0.1
with user_errors.raised_on_all_ranks(ovs.runtime.runtime.context_of(ovs.Runtime(threads=1)), "f"):
    MPI.COMM_WORLD.allreduce([0][MPI.COMM_WORLD.rank])
"""
    job = launch("-c", script, ranks=2, timeout=100)
    assert job.returncode and "IndexError" in job.stderr
