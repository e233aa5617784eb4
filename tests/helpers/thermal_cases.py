"""Seeded, hard but ordinary cases for `ThermalFlow`, and how far its own steps are from shorter ones."""

import numpy as np

import overlapsolvers as ovs

KINDS = ("lid", "heated", "stable", "unstable", "duct", "eddies", "fall", "filling")


def random_flow(seed, runtime):
    """A flow at its start. Its speed is about ``speed``, in a box of about ``length``, in units that vary."""
    random = np.random.default_rng(seed)
    kind = KINDS[seed % len(KINDS)]

    def spread(low, high):
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    length, speed = spread(1e-3, 1e3), spread(1e-3, 1e3)
    shape = (5, 4, 6) if random.random() < 0.25 else (8, 1, 8)
    base = spread(0.2, 5) if random.random() < 0.4 else 1.0
    difference = spread(0.3, 9) if random.random() < 0.6 else spread(1e-8, 0.1)
    hot = base * (1 + difference)
    gravity = speed**2 / length * (1 + difference) / difference
    moving = (speed, 0, 0)
    hot_wall, cold_wall = ovs.Wall(temperature=hot), ovs.Wall(temperature=base)
    inflow = ovs.Inflow(velocity=moving, temperature=hot)
    options = {
        "lid": {"bc": {"z+": ovs.Wall(velocity=moving, temperature=hot), "z-": cold_wall}},
        "heated": {"bc": {"x-": hot_wall, "x+": cold_wall}, "gravity": gravity},
        "stable": {"bc": {"z+": hot_wall, "z-": cold_wall}, "gravity": gravity, "periodic": "xy"},
        "unstable": {"bc": {"z-": hot_wall, "z+": cold_wall}, "gravity": gravity},
        "duct": {"bc": {"x-": inflow, "x+": ovs.Outflow(), "z-": cold_wall}},
        "eddies": {"periodic": "xyz"},
        "fall": {"bc": {"x": hot_wall}, "gravity": speed**2 / length, "periodic": "yz"},
        "filling": {"bc": {"x-": inflow, "z+": ovs.Wall(slip=True)}},
    }[kind]
    stretch = spread(0.1, 1.8)
    faces = [length * (1 + np.tanh(stretch * np.linspace(-1, 1, n + 1)) / np.tanh(stretch)) / 2 for n in shape]
    flow = ovs.ThermalFlow(
        **dict(zip(("nz", "ny", "nx"), shape, strict=True)),
        **options,
        faces=faces,
        viscosity=speed * length / spread(1, 1e5),
        prandtl=spread(0.01, 100),
        sutherland=0.37 if random.random() < 0.5 else None,
        solver="sor" if random.random() < 0.25 else "multigrid",
        runtime=runtime,
    )
    z, _, x = (points / length for points in flow.centers())
    shares = {"stable": z, "unstable": 1 - z, "eddies": np.sin(np.pi * x) ** 2, "fall": 1.0}
    flow.set_temperature(base + (hot - base) * shares.get(kind, 0.0))
    if kind in ("stable", "unstable", "eddies"):
        flow.perturb(seed, rms=speed * (1 if kind == "eddies" else 1e-3))
    return flow, length / speed, hot - base


def error_of_own_steps(seed, runtime, steps, shorter=10):
    """The largest error after any step, as a share of the largest speed or of the difference of temperature."""
    (flow, _, difference), (finer, *_) = (random_flow(seed, runtime) for _ in range(2))
    speed, velocity_error, temperature_error = finer.diagnostics()["max_speed"], 0.0, 0.0
    for _ in range(steps):
        dt = flow.step()
        finer.run(steps=shorter, dt=dt / shorter)
        now = finer.diagnostics()
        speed = max(speed, now["max_speed"])
        difference = max(difference, now["max_temperature"] - now["min_temperature"])  # compression heats too
        velocity_error = max(velocity_error, np.abs(np.subtract(flow.velocity(), finer.velocity())).max(initial=0))
        temperature_error = max(temperature_error, np.abs(flow.temperature() - finer.temperature()).max(initial=0))
    return velocity_error / speed, temperature_error / difference
