"""The default working precision."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..runtime.engine import Engine


def working_dtype(engine: Engine, *coefficients: Any, real: bool = False) -> np.dtype:
    """The dtype that a solver with these coefficients works in by default. Collective.

    It has single precision if there are floating-point arrays, and none on any rank has more than that. Scalars and
    integers do not count. It is complex if any coefficient is, unless ``real`` is true.
    """
    floating = [c for c in coefficients if isinstance(c, np.ndarray) and c.ndim and c.size and c.dtype.kind in "fc"]
    single_here = any(c.real.itemsize <= 4 for c in floating)
    double_here = any(c.real.itemsize > 4 for c in floating)
    complex_here = not real and any(map(np.iscomplexobj, coefficients))
    any_single, any_double, any_complex = engine.reduce([single_here, double_here, complex_here])
    precision = np.float32 if any_single and not any_double else np.float64
    if any_complex:
        return np.result_type(precision, np.complex64)
    return np.dtype(precision)
