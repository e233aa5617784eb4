"""Measured figures with their ranges, and saying no more than the noise allows. Nothing here starts MPI."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


def spread(samples: Iterable[float]) -> dict[str, Any]:
    values = [float(value) for value in samples]
    return {"median": float(np.median(values)), "min": min(values), "max": max(values), "samples": values}


def spread_text(figure: Mapping[str, Any], form: str = ".3f", scale: float = 1.0) -> str:
    median, low, high = (format(scale * figure[key], form) for key in ("median", "min", "max"))
    return f"{median} ({low}{' to ' if figure['min'] < 0 else '-'}{high})"


def overlapping(a: Mapping[str, Any], b: Mapping[str, Any]) -> bool:
    """Whether the ranges of two figures meet, so that their difference is within the noise."""
    return a["min"] <= b["max"] and b["min"] <= a["max"]


def hidden_share(original: Mapping[str, Any], communication: float, model: Mapping[str, Any]) -> dict[str, Any]:
    """(Original's time - the model's) / Original's communication, round by round.

    ``share`` is None, and ``why`` says so, if that cannot be told from the noise.
    """
    saved = np.subtract(original["samples"], model["samples"])
    if len(saved) < 3:
        return {"share": None, "why": "needs --repeat 3"}
    noise = np.subtract(*np.percentile(saved, [75, 25]))
    if communication < max(2 * noise, 0.1 * original["median"]) or np.median(saved) > 1.25 * communication:
        return {"share": None, "why": "within the noise"}
    return {"share": spread(saved / communication), "why": None}


def hidden_text(hidden: Mapping[str, Any]) -> str:
    return f"{hidden['share']['median']:.0%}" if hidden["share"] else hidden["why"]
