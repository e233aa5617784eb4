"""The tiny flows whose checkpoints release 0.1.0 wrote, and what is compared after their next steps."""

import numpy as np

import overlapsolvers as ovs

NEXT_STEPS = 3

_CHANNEL = {"nx": 6, "ny": 4, "nz": 6, "re_tau": 100, "statistics_every": 2, "effort": "estimate"}
_THERMAL = {"viscosity": 0.05, "tolerance": 1e-13}

CASES = {
    "channel": (ovs.ChannelFlow, _CHANNEL | {"pressure_gradient": 1.5, "lx": 5.0}),
    "channel-flow-rate": (ovs.ChannelFlow, _CHANNEL | {"bulk_velocity": 12.0, "method": "a2a", "dt": 1e-3}),
    "cavity": (
        ovs.ThermalFlow,
        _THERMAL
        | {"nx": 5, "ny": 1, "nz": 4, "gravity": 1.0, "sutherland": 0.2, "faces": ([0, 0.2, 0.5, 0.8, 1], None, None)}
        | {"bc": {"x-": ovs.Wall(temperature=1.4), "x+": ovs.Wall(temperature=0.7, velocity=(0, 0, 0.5))}},
    ),
    "duct": (
        ovs.ThermalFlow,
        _THERMAL
        | {"nx": 4, "ny": 2, "nz": 3, "periodic": "y", "solver": "sor"}
        | {"bc": {"x-": ovs.Inflow(velocity=(1, 0, 0), temperature=2), "x+": ovs.Outflow(), "z+": ovs.Wall(slip=True)}},
    ),
}


def observed(flow):
    """All that a flow shows, by name, whole and on every rank. Collective."""
    blocks = dict(zip("uvw", flow.velocity(staggered=True), strict=True)) | {"p": flow.pressure()}
    numbers = {"time": flow.time, "steps": flow.steps, "last_dt": flow.last_dt, "stable_dt": flow.stable_dt()}
    numbers |= {key: value for key, value in flow.diagnostics().items() if isinstance(value, float)}
    if isinstance(flow, ovs.ThermalFlow):
        blocks["temperature"] = flow.temperature()
    else:
        numbers |= {f"statistics {key}": value for key, value in flow.statistics().items()}
    whole = {name: flow.layout.runtime.comm.bcast(flow.layout.gather(block)) for name, block in blocks.items()}
    return whole | {name: np.asarray(value) for name, value in numbers.items()}
