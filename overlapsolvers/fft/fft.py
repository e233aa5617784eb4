"""`FFT`: the Fourier transform of one long, distributed vector.

This file checks the arguments and picks one of the two methods in ``methods.py``. Both rest on ``six_step.py``, whose
plain twin is ``textbook/six_step.py``.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import checks
from ..files import PathLike
from ..layout import arrays
from ..layout.layout import Layout, checked_layout, partition_of
from ..options import FixedOptions
from ..runtime.runtime import context_of
from .methods import Bluestein, Direct, factors
from .plans import Planner

MAX_LENGTH = 2**48


class FFT(FixedOptions):
    """NumPy's ``fft`` and ``ifft``, or with a real dtype ``rfft`` and ``irfft``, of a distributed vector.

    Any length works, in any blocks. Collective, as are `forward` and `inverse`.

    Parameters
    ----------
    layout : Layout
        Of one axis, with 1 to 2**48 points.
    dtype : {complex128, complex64, float64, float32}
    order : {"natural", "transposed"}
        ``"transposed"`` saves an all-to-all, and leaves the spectrum in the order that `frequencies` tells. That
        suits a convolution. A real transform then keeps a few frequencies with both signs.
    norm : {"backward", "ortho", "forward"}
        As in NumPy.
    effort : {"measure", "estimate", "patient"}
        How long FFTW looks for fast plans. Only ``"estimate"`` gives the same last bits in every run.
    wisdom : bool or path
        Where measured plans are kept between runs: by default in the user's cache folder.
    tuning : dict, optional
        ``"tile"``: the lines that are transformed at a time. ``"chunk"``: the bytes that travel at a time.

    Attributes
    ----------
    layout, target : Layout
        Of the vector and of its spectrum. They are the same for a complex transform in natural order.
    method : {"six-step", "bluestein"}
        Bluestein's method serves lengths without two factors within about 256 times each other. It takes two
        transforms of about twice the length, and its spectrum is always in natural order.
    factors : tuple of int
        The two lengths that FFTW transforms.

    Examples
    --------
    >>> fft = FFT(Layout(4), effort="estimate")
    >>> fft.forward([1, 2, 3, 4]).round(12) + 0
    array([10.+0.j, -2.+2.j, -2.+0.j, -2.-2.j])
    >>> fft.frequencies()
    array([ 0.  ,  0.25, -0.5 , -0.25])
    """

    _FIXED = ("target", "method", "factors")

    def __init__(
        self,
        layout: Layout,
        *,
        dtype: DTypeLike = complex,
        order: str = "natural",
        norm: str | None = "backward",
        effort: str = "measure",
        wisdom: bool | PathLike | None = True,
        tuning: Mapping[str, int] | None = None,
    ) -> None:
        self.layout = checked_layout(layout)
        with context_of(layout.runtime) as context:
            with context.checking("FFT") as same:
                if layout.ndim != 1 or not 1 <= layout.shape[0] <= MAX_LENGTH:
                    raise ValueError(f"layout must have one axis, of 1 to 2**48 points, but has shape {layout.shape}")
                self.dtype = checks.float_dtype(dtype)
                transposed = checks.one_of(order, "order", "natural", "transposed") == "transposed"
                if norm is None:
                    norm = "backward"
                norm = checks.one_of(norm, "norm", "backward", "ortho", "forward")
                planner = Planner(effort, wisdom)
                switches = checks.tuning(tuning, "chunk", "tile")
                same.update(
                    layout=partition_of(layout).fingerprint,
                    dtype=self.dtype,
                    order=order,
                    norm=norm,
                    effort=effort,
                    tuning=switches,
                )
            (n,) = layout.shape
            self._method: Direct | Bluestein
            shape = factors(n)
            if shape is not None:
                self._method = Direct(layout, shape, self.dtype, planner, switches, transposed)
            else:
                self._method = Bluestein(layout, self.dtype, planner, switches)
        self.method = "bluestein" if shape is None else "six-step"
        self.target = self._method.target
        self.factors = self._method.shape
        self._complex_dtype = np.result_type(self.dtype, np.complex64)
        scales = {"backward": (1.0, 1 / n), "ortho": (1 / math.sqrt(n), 1 / math.sqrt(n)), "forward": (1 / n, 1.0)}
        self._forward_scale, self._inverse_scale = scales[norm]
        planner.warn()

    def forward(self, x: ArrayLike, out: np.ndarray | None = None, overwrite: bool = False) -> np.ndarray:
        """This rank's block of the spectrum of ``x``, in the layout `target`. Collective.

        ``out`` may be ``x``. ``overwrite=True`` lets the transform destroy ``x``, and so do without a third vector.
        """
        return self._transform(x, out, overwrite, inverse=False)

    def inverse(self, x: ArrayLike, out: np.ndarray | None = None, overwrite: bool = False) -> np.ndarray:
        """This rank's block of the vector whose spectrum is ``x``, with options as for `forward`. Collective."""
        return self._transform(x, out, overwrite, inverse=True)

    def frequencies(self, d: float = 1.0) -> np.ndarray:
        """The frequency of each entry of this rank's spectrum, for samples ``d`` apart. Not collective."""
        if not checks.real_number(d, "d"):
            raise ValueError("d, the distance between samples, must not be zero")
        (n,) = self.layout.shape
        k = self._method.indexes()
        highest = n // 2 if self.dtype.kind == "f" else (n - 1) // 2  # any k above it is a negative frequency
        return np.where(k > highest, k - n, k) * (1 / (n * d))

    def _transform(self, x: ArrayLike, out: np.ndarray | None, overwrite: bool, *, inverse: bool) -> np.ndarray:
        """Check the arrays, choose where the result is written, and run the method. Collective."""
        if inverse:
            x_shape, x_dtype = self.target.local_shape, self._complex_dtype
            out_shape, out_dtype = self.layout.local_shape, self.dtype
        else:
            x_shape, x_dtype = self.layout.local_shape, self.dtype
            out_shape, out_dtype = self.target.local_shape, self._complex_dtype
        with context_of(self.layout.runtime) as context:
            with context.checking("FFT.inverse" if inverse else "FFT.forward"):
                data = checks.kernel_block(x, "x", x_shape, x_dtype)
                checks.check_out(out, out_shape, out_dtype)
            # The six steps have read all their input before they write, so it may overlap the output in any way.
            # Bluestein's method writes as it reads, so the two must start at the same address, or else lie apart.
            if self.method == "six-step" or (out is not None and out.ctypes.data == data.ctypes.data):
                result = arrays.result_array(out, out_shape, out_dtype)
            else:
                result = arrays.result_array(out, out_shape, out_dtype, data)
            overwrite = bool(overwrite) and data.flags.writeable and not np.may_share_memory(data, result)
            if inverse:
                self._method.inverse(data, result, self._inverse_scale, overwrite)
            else:
                self._method.forward(data, result, self._forward_scale, overwrite)
            return arrays.deliver(result, out)
