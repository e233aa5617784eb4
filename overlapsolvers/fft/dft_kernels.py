"""The DFTs of three, four and five points, of which the butterflies of longer transforms are made.

A point is a SIMD vector, which holds one complex number of each of several lines as (real, imaginary) pairs. So every
operation is that of the scalar algorithm, and nothing has to be moved between lanes but the two parts of a number.

``turn`` sets the sign of the exponent. It has two vectors: the pair (1, -1) for minus, or (-1, 1) for plus; and then
its negative. The first times ``swap_pairs(z)`` is z turned by a quarter: ``-i z``, or ``i z``.
"""

from __future__ import annotations

import math
from typing import Any

from numba.extending import overload

from ..jit.compiling import INLINE, inline
from ..jit.pairs import swap_pairs
from ..jit.simd import LANES, fma, full, load

_SIN_60 = math.sqrt(0.75)
_COS_72, _SIN_72 = math.cos(2 * math.pi / 5), math.sin(2 * math.pi / 5)
_COS_144, _SIN_144 = math.cos(4 * math.pi / 5), math.sin(4 * math.pi / 5)


def constant(value: float, like: Any) -> Any:
    """A vector of the same type as ``like``, with this value in every lane. The ``@overload`` below has its code."""


@overload(constant, jit_options=INLINE)
def _compile_constant(value, like):  # type: ignore[no-untyped-def]  # numba compares the annotations
    real = like.dtype
    if like.lanes == LANES:
        return lambda value, like: load(real(value), 0)
    return lambda value, like: full(value, like)


@inline
def plus_and_minus_turned(a: Any, b: Any, turn: Any) -> Any:
    """``a + b`` and ``a - b``, with b first turned by a quarter."""
    swapped = swap_pairs(b)
    return fma(swapped, turn[0], a), fma(swapped, turn[1], a)


@inline
def dft3(a0: Any, a1: Any, a2: Any, turn: Any) -> Any:
    """The three modes of three points."""
    both = a1 + a2
    y1, y2 = plus_and_minus_turned(fma(constant(-0.5, a0), both, a0), constant(_SIN_60, a0) * (a1 - a2), turn)
    return a0 + both, y1, y2


@inline
def dft4(a0: Any, a1: Any, a2: Any, a3: Any, turn: Any) -> Any:
    """The four modes of four points."""
    even, odd = a0 + a2, a1 + a3
    y1, y3 = plus_and_minus_turned(a0 - a2, a1 - a3, turn)
    return even + odd, y1, even - odd, y3


@inline
def dft5(a0: Any, a1: Any, a2: Any, a3: Any, a4: Any, turn: Any) -> Any:
    """The five modes of five points."""
    sum1, sum2, difference1, difference2 = a1 + a4, a2 + a3, a1 - a4, a2 - a3
    c1, c2, s1, s2 = constant(_COS_72, a0), constant(_COS_144, a0), constant(_SIN_72, a0), constant(_SIN_144, a0)
    y1, y4 = plus_and_minus_turned(fma(c2, sum2, fma(c1, sum1, a0)), fma(s2, difference2, s1 * difference1), turn)
    y2, y3 = plus_and_minus_turned(fma(c1, sum2, fma(c2, sum1, a0)), s2 * difference1 - s1 * difference2, turn)
    return a0 + sum1 + sum2, y1, y2, y3, y4
