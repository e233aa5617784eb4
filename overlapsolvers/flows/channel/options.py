"""Checking `ChannelFlow`'s arguments."""

from __future__ import annotations

import math
from typing import Any

from ...layout import arrays
from ...runtime.runtime import Runtime
from ...tridiagonal import tridiagonal


def checked_options(given: dict[str, Any], runtime: Runtime) -> dict[str, Any]:
    """The arguments as plain numbers and strings. Not collective."""
    options = dict(given)
    for name, least in (("nx", 1), ("ny", 1), ("nz", 2), ("statistics_every", 0)):
        options[name] = arrays.whole_number(given[name], name, least)
    for name in ("lx", "ly", "cfl"):
        options[name] = arrays.positive_number(given[name], name)
    for name in ("stretch", "pressure_gradient", "statistics_from"):
        options[name] = arrays.finite_number(given[name], name)
    for name, check in (("dt", arrays.positive_number), ("bulk_velocity", arrays.finite_number)):
        options[name] = None if given[name] is None else check(given[name], name)
    options["re_tau"] = arrays.real_number(given["re_tau"], "re_tau")
    if not options["re_tau"] > 0:
        raise ValueError(f"re_tau must be above zero, not {given['re_tau']}")
    if not 0 <= options["stretch"] < 1:
        raise ValueError(f"stretch must be at least 0 and below 1, not {given['stretch']}")
    if arrays.one_of(given["start"], "start", "turbulent", "laminar", "rest") == "laminar":
        arrays.finite_number(given["re_tau"], "for a laminar start, re_tau")
    options["tuning"] = tridiagonal.checked_options(given["method"], "raise", given["tuning"])["tuning"] or None
    runtime._cores.check_memory(64 * math.prod(options[n] for n in ("nx", "ny", "nz")) // runtime.size, "this grid")
    return options
