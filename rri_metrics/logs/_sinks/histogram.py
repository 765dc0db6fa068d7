"""The bins that every sink gives to raw samples."""

from typing import NamedTuple

import numpy as np

BINS = 64


class BinnedSamples(NamedTuple):
    """The finite samples, their count per bin, and the edges of the bins."""

    samples: np.ndarray
    counts: np.ndarray
    edges: np.ndarray


def histogram(samples: np.ndarray) -> BinnedSamples:
    """Equal bins over the finite samples: one if they are all the same, none if there is none."""
    samples = samples[np.isfinite(samples)]
    if not samples.size:
        return BinnedSamples(samples, np.zeros(0, np.int64), np.zeros(0))
    low, high = samples.min(), samples.max()
    # NumPy's own edges fail on a range that overflows, or that holds fewer floats than bins.
    share = np.linspace(0, 1, BINS + 1)
    edges = np.unique(np.clip(low * (1 - share) + high * share, low, high))
    if low == high:
        edges = edges.repeat(2)
    return BinnedSamples(samples, *np.histogram(samples, edges))
