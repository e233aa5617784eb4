"""Checking `ChannelFlow`'s arguments."""

from __future__ import annotations

from typing import Any

from ... import checks
from ...runtime.runtime import Runtime, context_of
from ...tridiagonal import tridiagonal

_BYTES_PER_POINT = 64  # about eight fields of doubles


def checked_options(given: dict[str, Any], runtime: Runtime) -> dict[str, Any]:
    """`ChannelFlow`'s arguments as plain numbers and strings. Raises for a bad one. Not collective."""
    options = dict(given)
    for name, least in (("nx", 1), ("ny", 1), ("nz", 2), ("statistics_every", 0)):
        options[name] = checks.whole_number(given[name], name, least)
    for name in ("lx", "ly", "cfl"):
        options[name] = checks.positive_number(given[name], name)
    for name in ("stretch", "pressure_gradient", "statistics_from"):
        options[name] = checks.finite_number(given[name], name)
    for name, check in (("dt", checks.positive_number), ("bulk_velocity", checks.finite_number)):
        options[name] = None if given[name] is None else check(given[name], name)
    options["re_tau"] = checks.real_number(given["re_tau"], "re_tau")
    if not options["re_tau"] > 0:
        raise ValueError(f"re_tau must be above zero, not {given['re_tau']}")
    if not 0 <= options["stretch"] < 1:
        raise ValueError(f"stretch must be at least 0 and below 1, not {given['stretch']}")
    start = checks.one_of(given["start"], "start", "turbulent", "laminar", "rest")
    if start == "laminar":
        checks.finite_number(given["re_tau"], "for a laminar start, re_tau")
    solver_options = tridiagonal.checked_options(given["method"], "raise", given["tuning"])
    options["tuning"] = solver_options["tuning"] or None
    points = options["nx"] * options["ny"] * options["nz"]
    context_of(runtime).cores.check_memory(_BYTES_PER_POINT * points // runtime.size, "this grid")
    return options
