"""The standard error of an average over time, from the means of batches of samples. Nothing here is collective.

Samples that follow each other are alike, so N of them are worth fewer than N independent ones. They are therefore cut
into 32 to 64 *batches* of equal count. Whenever there are 64, neighbours merge, so the memory stays the same however
long the run is. What is stored is the running sums as they stood at the end of each batch. A batch's own sums are
the difference of two such *ends*, and to merge is to drop every other end.

A result f, such as a variance in wall units, is no plain mean of the samples. With W for the weight of all samples,
and w[b] for that of batch b, its error is found in three steps:

1. Work f out without batch b (the jackknife). Then ``d[b] = (W - w[b]) (f - f without b)`` is that batch's deviation
   from the whole, times its weight.
2. If the batches were independent, the variance of f would be ``sum(d^2) / W^2``, times ``n / (n - 1)`` for n batches.
3. They are not quite, so multiply that by `_inflation`, which comes from the correlations of d.

The run is worth ``n / inflation`` independent batches. If that is under eight, it is too short to tell its own error,
or it still drifts. The error is then NaN. A short run can still look calm by chance, and its error is then far too
small. So if half of a profile has no error, the rest gets none either.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

MOST_BATCHES = 64
LEAST_BATCHES = 16
_LEAST_INDEPENDENT = 8

Profiles = Mapping[str, Any]


def note_end(ends: np.ndarray, sums: np.ndarray, samples: int) -> None:
    """Keep the running ``sums[z]`` in ``ends[z, batch]``, if so many samples end a batch. Unused ends are zero."""
    length = 2 ** ((samples - 1) // MOST_BATCHES).bit_length()
    count, left_over = divmod(samples, length)
    if left_over:
        return
    ends[:, count - 1] = sums
    if count == MOST_BATCHES:
        ends[:, : count // 2] = ends[:, 1::2]
        ends[:, count // 2 :] = 0


class Jackknife(NamedTuple):
    """The profiles of all samples, and of all but each batch in turn, with the weights of all and of each batch."""

    whole: Profiles
    without_each: list[Profiles]
    weight: float
    weights: np.ndarray

    def errors(self, results: Callable[[Profiles], Mapping[str, ArrayLike]]) -> dict[str, Any]:
        """By name, the standard error of each of the ``results`` of the profiles."""
        without_each = [results(profiles) for profiles in self.without_each]
        errors = {}
        for name, value in results(self.whole).items():
            changes = [np.subtract(value, others[name]) for others in without_each]
            error = _standard_error(np.reshape(changes, (len(changes), np.size(value))), self.weights, self.weight)
            if 2 * np.isnan(error).sum() >= error.size:
                error[:] = np.nan
            errors[name] = error.reshape(np.shape(value)) if np.ndim(value) else error.item()
        return errors


def _standard_error(changes: np.ndarray, weights: np.ndarray, weight: float) -> np.ndarray:
    """Steps 1 to 3 for each column of ``changes[b] = f - f without b``.

    Some samples may be in no batch: the latest few, and those of a checkpoint that had no batches. So d is counted from
    the batches' own mean, and the variance is scaled to all the samples, as one over their weight.
    """
    n = len(weights)
    if n < LEAST_BATCHES:
        return np.full(changes.shape[1], np.nan)
    d = (weight - weights)[:, None] * changes  # 1
    d -= np.outer(weights / weights.sum(), d.sum(axis=0))
    variance = (d * d).sum(axis=0) / (weights.sum() * weight) * n / (n - 1)  # 2
    inflation = _inflation(d)  # 3
    return np.where(n / inflation >= _LEAST_INDEPENDENT, np.sqrt(variance * inflation), np.nan)


def _inflation(d: np.ndarray) -> np.ndarray:
    """``1 + 2 (r[1] + r[2] + ...)``, where r[k] is the correlation of batches that lie k apart.

    So few batches give r only roughly, so this is the larger of two estimates:

    - The sum up to the first r that is not positive. It sees a slow swing under fast noise, but is low in a short run.
    - The sum if ``r[k] = r[1]^k``. Deviations from a run's own mean understate r[1] by about ``(1 + 3 r[1]) / n``,
      which is put back.
    """
    n = len(d)
    products = np.array([(d[k:] * d[: n - k]).sum(axis=0) for k in range(n // 2)])
    r = products[1:] / np.where(products[0] > 0, products[0], 1)
    measured = 1 + 2 * (r * np.logical_and.accumulate(r > 0)).sum(axis=0)
    first = np.clip(r[0] + (1 + 3 * r[0]) / n, 0, 0.999)
    return np.maximum(measured, (1 + first) / (1 - first))
