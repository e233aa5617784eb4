"""`FFT`: Fourier, cosine and sine transforms of a distributed array.

This file checks the arguments. An array of two or three axes goes by the stages of ``stages.py``. One long vector goes
by one of the two methods in ``methods.py``. Both of those rest on ``six_step.py``, whose plain twin is
``textbook/six_step.py``.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import checks
from ..files import PathLike
from ..layout import arrays
from ..layout.layout import Layout, checked_layout, layout_of, partition_of
from ..options import FixedOptions
from ..runtime.runtime import context_of
from .kinds import Harmonic, checked_transforms, for_each_axis, scales
from .methods import Bluestein, Direct, factors
from .plans import Planner
from .stages import Stages

MAX_LENGTH = 2**48
MAX_LINE = 2**30
"""Points along an axis that is transformed whole, as FFTW counts in 32 bits."""


class FFT(FixedOptions):
    """SciPy's ``fftn`` and ``ifftn``, or with a real dtype ``rfftn`` and ``irfftn``, of a distributed array.

    Any lengths work, in any blocks. Collective, as are `forward` and `inverse`.

    Parameters
    ----------
    layout : Layout
        Of one to three axes, with 1 to 2**48 points.
    axes : int or tuple of int, optional
        Those to transform; by default all. Of a real array, the last of them whose kind is ``"fft"`` keeps only its
        ``n // 2 + 1`` frequencies that are not negative.
    kinds : str or tuple of str, optional
        For each of those axes: ``"fft"``, which is the default; or SciPy's ``dct`` or ``dst`` and its type, as
        ``"dct1"`` to ``"dst4"``.
    modes : int or tuple of int, optional
        For each of those axes, how many modes to keep, or None for all. It is the spectrum's length there. `forward`
        drops those of higher frequency, and `inverse` takes them for zero.
    dtype : {complex128, complex64, float64, float32}
    order : {"natural", "transposed"}
        ``"transposed"`` saves an all-to-all. With two or three axes, it changes only which rank owns which part of the
        spectrum, as `target` tells. With one, it leaves the spectrum in the order that `frequencies` tells, and a real
        transform then keeps a few frequencies with both signs.
    norm : {"backward", "ortho", "forward"}
        As in SciPy.
    effort : {"measure", "estimate", "patient"}
        How long FFTW looks for fast plans. Only ``"estimate"`` gives the same last bits in every run.
    wisdom : bool or path
        Where measured plans are kept between runs: by default in the user's cache folder.
    tuning : dict, optional
        ``"tile"``: the lines that are transformed at a time. ``"chunk"``: the bytes that travel at a time.

    Attributes
    ----------
    layout, target : Layout
        Of the array and of its spectrum. They are the same in natural order, if their shapes are.
    method : {"stages", "six-step", "bluestein"}
        The last two are for the plain transform of one long vector. Bluestein's method serves lengths without two
        factors within about 256 times each other. It takes two transforms of about twice the length, and its spectrum
        is always in natural order.
    factors : tuple of int
        The lengths that FFTW transforms.

    Examples
    --------
    >>> fft = FFT(Layout(4), effort="estimate")
    >>> fft.forward([1, 2, 3, 4]).round(12) + 0
    array([10.+0.j, -2.+2.j, -2.+0.j, -2.-2.j])
    >>> fft.frequencies()
    array([ 0.  ,  0.25, -0.5 , -0.25])
    >>> FFT(Layout((6, 8)), dtype=float, modes=(3, None), effort="estimate").target.shape
    (3, 5)
    """

    _FIXED = ("layout", "dtype", "target", "method", "factors")

    def __init__(
        self,
        layout: Layout,
        *,
        axes: int | Sequence[int] | None = None,
        kinds: str | Sequence[str] | None = None,
        modes: int | Sequence[int | None] | None = None,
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
                if not 1 <= math.prod(layout.shape) <= MAX_LENGTH:
                    raise ValueError(
                        f"layout must have 1 to 2**48 points, on one axis or several, but has shape {layout.shape}"
                    )
                self.dtype = checks.float_dtype(dtype)
                self._transposed = transposed = checks.one_of(order, "order", "natural", "transposed") == "transposed"
                if norm is None:
                    norm = "backward"
                norm = checks.one_of(norm, "norm", "backward", "ortho", "forward")
                self._transforms = _line_transforms(layout, self.dtype, axes, kinds, modes, norm)
                planner = Planner(effort, wisdom)
                switches = checks.tuning(tuning, "chunk", "tile")
                same.update(
                    layout=partition_of(layout).fingerprint,
                    axes=[each.axis for each in self._transforms],
                    kinds=[each.name for each in self._transforms],
                    modes=[each.kept for each in self._transforms],
                    dtype=self.dtype,
                    order=order,
                    norm=norm,
                    effort=effort,
                    tuning=switches,
                )
            self._method: Stages | Direct | Bluestein
            self.factors: tuple[int, ...]
            if self._transforms:
                partition = partition_of(layout)
                self._method = stages = Stages(
                    context, planner, partition, self._transforms, self.dtype, transposed=transposed, tuning=switches
                )
                self.method = "stages"
                self.target = layout if stages.target is partition else layout_of(layout.runtime, stages.target)
                self.factors = tuple(each.length for each in self._transforms)
                self._spectrum_dtype = stages.target_dtype
            else:
                shape = factors(layout.shape[0])
                if shape is not None:
                    self._method = Direct(layout, shape, self.dtype, planner, switches, transposed)
                else:
                    self._method = Bluestein(layout, self.dtype, planner, switches)
                self.method = "bluestein" if shape is None else "six-step"
                self.target = self._method.target
                self.factors = self._method.shape
                self._spectrum_dtype = np.result_type(self.dtype, np.complex64)
                self._scales = scales(norm, layout.shape[0])

    def forward(self, x: ArrayLike, *, out: np.ndarray | None = None, overwrite: bool = False) -> np.ndarray:
        """This rank's block of the spectrum of ``x``, in the layout `target`. Collective.

        ``x`` is this rank's block. With one more axis in front it is a batch of fields, and so is the result. ``out``
        may be ``x``. ``overwrite=True`` lets the transform destroy ``x``, which can save it a third array.
        """
        return self._transform(x, out, overwrite, inverse=False)

    def inverse(self, x: ArrayLike, *, out: np.ndarray | None = None, overwrite: bool = False) -> np.ndarray:
        """This rank's block of the array whose spectrum is ``x``, with options as for `forward`. Collective."""
        return self._transform(x, out, overwrite, inverse=True)

    def frequencies(self, d: float | Sequence[float] = 1.0) -> Any:
        """The frequency of each entry of this rank's spectrum, for samples ``d`` apart. Not collective.

        It is in cycles per unit of length. If the layout has one axis, this is an array. Otherwise it is a tuple with
        one for each transformed axis, which broadcast to the block; ``d`` may then have an entry for each too.
        """
        spacings = [checks.real_number(each, "d") for each in for_each_axis(d, "d", max(len(self._transforms), 1))]
        if not all(spacings):
            raise ValueError("d, the distance between samples, must not be zero")
        if isinstance(self._method, Stages):
            indexes = self.target.indices()
            pairs = zip(self._transforms, spacings, strict=True)
            grid = tuple(each.frequencies().take(indexes[each.axis], mode="clip") / h for each, h in pairs)
            return grid if self.layout.ndim > 1 else grid[0]
        (n,) = self.layout.shape
        (k,) = self.target.indices()
        if self.method == "six-step" and self._transposed:  # X[p + q height] stands in row p and column q
            height, width = self.factors
            p, q = np.divmod(k, width)
            k = p + q * height
        highest = n // 2 if self.dtype.kind == "f" else (n - 1) // 2  # any k above it is a negative frequency
        return np.where(k > highest, k - n, k) * (1 / (n * spacings[0]))

    def _transform(self, x: ArrayLike, out: np.ndarray | None, overwrite: bool, *, inverse: bool) -> np.ndarray:
        """Check the arrays, choose where the result is written, and run the method. Collective."""
        ends = [(self.layout.local_shape, self.dtype), (self.target.local_shape, self._spectrum_dtype)]
        (x_shape, x_dtype), (out_shape, out_dtype) = ends[::-1] if inverse else ends
        with context_of(self.layout.runtime) as context:
            with context.checking("FFT.inverse" if inverse else "FFT.forward") as same:
                overwrite = checks.flag(overwrite, "overwrite")
                given = checks.numeric(x, "x")
                batch = given.shape[:1] if given.shape[1:] == x_shape else ()
                data = checks.kernel_block(given, "x", (*batch, *x_shape), x_dtype)
                out_shape = (*batch, *out_shape)
                checks.check_out(out, out_shape, out_dtype)
                same["the fields in a batch"] = batch
            # The six steps have read all of a field before they write, so it may overlap the output in any way.
            # Bluestein's method writes as it reads, so the two must start at the same address, or else lie apart.
            starts_alike = out is not None and arrays.start_alike(out, data)
            may_overlap = not batch and (self.method == "six-step" or (self.method == "bluestein" and starts_alike))
            result = arrays.result_array(out, out_shape, out_dtype, *([] if may_overlap else [data]))
            overwrite = overwrite and data.flags.writeable and not np.may_share_memory(data, result)
            if not isinstance(self._method, Stages):
                for field, its_result in zip(data, result, strict=True) if batch else [(data, result)]:
                    self._method.run(field, its_result, self._scales[inverse], inverse=inverse, overwrite=overwrite)
            elif math.prod(batch):
                self._method.run(data, result, math.prod(batch), inverse=inverse, overwrite=overwrite)
            return arrays.deliver(result, out)


def _line_transforms(layout: Layout, dtype: np.dtype, axes: Any, kinds: Any, modes: Any, norm: str) -> list[Harmonic]:
    """The checked transforms along the axes; or none, for the plain transform of one long vector."""
    transforms = checked_transforms(layout.shape, dtype, axes, kinds, modes, norm)
    if layout.ndim == 1 and transforms[0].name == "fft" and transforms[0].kept == transforms[0].modes:
        return []
    for each in transforms:
        if each.length > MAX_LINE:
            raise ValueError(f"axis {each.axis} has {each.length} points, but to be transformed whole may have 2**30")
    return transforms
