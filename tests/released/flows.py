"""The tiny flows whose runs each release stored, and what is compared after their next steps."""

import numpy as np

import overlapsolvers as ovs

NEXT_STEPS = 3

_CHANNEL = {"nx": 6, "ny": 4, "nz": 6, "re_tau": 100, "statistics_every": 2, "effort": "estimate"}
_THERMAL = {"viscosity": 0.05, "tolerance": 1e-13}
_SCALARS = [
    ovs.Scalar("T", prandtl=0.7, lower=ovs.Dirichlet(1.0), upper=ovs.Dirichlet(-0.5), buoyancy=30.0),
    ovs.Scalar("dye", prandtl=2.0, lower=ovs.Neumann(0.3), upper=ovs.Dirichlet(0.0), source=0.1),
]


def _force(flow):
    z, y, x = flow.centers()
    return 2 + np.cos(x) * z, np.sin(2 * y) * np.cos(10 * flow.time), 0.5 * np.sin(x)


CASES = {
    "0.1.0/channel": (ovs.ChannelFlow, _CHANNEL | {"pressure_gradient": 1.5, "lx": 5.0}),
    "0.1.0/channel-flow-rate": (ovs.ChannelFlow, _CHANNEL | {"bulk_velocity": 12.0, "method": "a2a", "dt": 1e-3}),
    "0.1.0/cavity": (
        ovs.ThermalFlow,
        _THERMAL
        | {"nx": 5, "ny": 1, "nz": 4, "gravity": 1.0, "sutherland": 0.2, "faces": ([0, 0.2, 0.5, 0.8, 1], None, None)}
        | {"bc": {"x-": ovs.Wall(temperature=1.4), "x+": ovs.Wall(temperature=0.7, velocity=(0, 0, 0.5))}},
    ),
    "0.1.0/duct": (
        ovs.ThermalFlow,
        _THERMAL
        | {"nx": 4, "ny": 2, "nz": 3, "periodic": "y", "solver": "sor"}
        | {"bc": {"x-": ovs.Inflow(velocity=(1, 0, 0), temperature=2), "x+": ovs.Outflow(), "z+": ovs.Wall(slip=True)}},
    ),
    "0.2.0/channel-scalars": (ovs.ChannelFlow, _CHANNEL | {"scalars": _SCALARS, "budget": True}),
    "0.2.0/channel-implicit": (
        ovs.ChannelFlow,
        _CHANNEL | {"viscous": "implicit", "bulk_velocity": 12.0, "scalars": _SCALARS[:1], "budget": True},
    ),
    "0.2.0/channel-force": (ovs.ChannelFlow, _CHANNEL | {"force": _force, "budget": True}),
    "0.2.0/channel-couette": (
        ovs.ChannelFlow,
        _CHANNEL
        | {"pressure_gradient": 0.0, "wall_velocity": (-1.0, 3.0), "z_faces": [-1, -0.8, -0.4, 0.1, 0.5, 0.85, 1]},
    ),
    "0.2.0/cavity": (
        ovs.ThermalFlow,
        _THERMAL
        | {"nx": 4, "ny": 3, "nz": 4, "periodic": "y", "gravity": (0.3, 0.0, -1.0)}
        | {"bc": {"z-": ovs.Wall(temperature=1.3), "z+": ovs.Wall(temperature=0.8, velocity=(0.5, 0.2, 0))}},
    ),
    "0.3.0/channel-walls": (
        ovs.ChannelFlow,
        _CHANNEL | {"viscous": "implicit", "walls": ((0.5, 0.2, 0.0), "free-slip"), "scalars": _SCALARS[:1]},
    ),
    "0.3.0/channel-single": (ovs.ChannelFlow, _CHANNEL | {"dtype": np.float32, "budget": True}),
}
"""By its folder, each flow's class and arguments."""

WITH_SNAPSHOT = ("0.1.0/channel", "0.2.0/channel-scalars")

WITH_SERIES = {"0.3.0/channel-walls": {"probes": [(1.0, 0.5, -0.9), (3.0, 2.0, 0.4)], "planes": {"z": 0.0}}}
"""What else ``run`` was given."""


def observed(flow):
    """All that a flow shows, by name, whole and on every rank. Collective."""
    blocks = dict(zip("uvw", flow.velocity(staggered=True), strict=True)) | {"p": flow.pressure()}
    numbers = {"time": flow.time, "steps": flow.steps, "last_dt": flow.last_dt}
    numbers |= {key: value for key, value in flow.diagnostics().items() if isinstance(value, float)}
    if isinstance(flow, ovs.ThermalFlow):
        blocks["temperature"] = flow.temperature()
    else:
        numbers |= {f"statistics {key}": value for key, value in flow.statistics().items()}
    whole = {name: flow.layout.runtime.comm.bcast(flow.layout.gather(block)) for name, block in blocks.items()}
    return whole | {name: np.asarray(value) for name, value in numbers.items()}
