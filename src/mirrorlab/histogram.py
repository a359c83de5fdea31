"""Counts of |w|, on bins that are the same for every run, so that any two can be compared."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mirrorlab.files import Record

LOWEST_EXPONENT, HIGHEST_EXPONENT, BINS_PER_DECADE = -10, 3, 20


def log_histogram(weights: NDArray[Any]) -> Record:
    """Equal bins in log10 |w|. The outermost two also hold everything beyond them, zeros included."""
    bins = (HIGHEST_EXPONENT - LOWEST_EXPONENT) * BINS_PER_DECADE
    exponents = np.log10(np.maximum(np.abs(weights.ravel()), 10.0**LOWEST_EXPONENT))
    index = ((exponents - LOWEST_EXPONENT) * BINS_PER_DECADE).astype(np.int64).clip(0, bins - 1)
    counts = np.bincount(index, minlength=bins).tolist()
    return {"log10_range": [LOWEST_EXPONENT, HIGHEST_EXPONENT], "counts": counts}
