"""Small channel flows, and any flow's fields as whole arrays."""

import numpy as np

import overlapsolvers as ovs
from overlapsolvers import Neumann


def channel(nx=8, ny=6, nz=12, re_tau=180, **options):
    return ovs.ChannelFlow(nx=nx, ny=ny, nz=nz, re_tau=re_tau, effort="estimate", **options)


def without_netcdf(monkeypatch):
    """As if that extra were not installed. Its file takes far longer to write than all else of a small run."""
    monkeypatch.setattr("overlapsolvers.flows.channel.netcdf.is_available", lambda: False)


def whole(flow, blocks=None):
    """Blocks, by default the staggered velocity, as whole arrays on every rank."""
    gathered = [flow.layout.gather(block) for block in blocks or flow.velocity(staggered=True)]
    return np.array(flow.layout.runtime.comm.bcast(gathered))


def stir(flow, seed=0):
    noise = np.random.default_rng(seed).standard_normal((3, *flow.layout.shape))
    flow.set_velocity(*noise[:, *flow.layout.slices], staggered=True)


def dye(name="c", prandtl=1.0, lower=None, upper=None, **more):
    return ovs.Scalar(name, prandtl=prandtl, lower=lower or Neumann(), upper=upper or Neumann(), **more)


def scalar_of(flow, name="c"):
    return whole(flow, [flow.scalar(name)])[0]


def stir_scalar(flow, name="c", seed=1):
    flow.set_scalar(name, np.random.default_rng(seed).standard_normal(flow.layout.shape)[flow.layout.slices])
