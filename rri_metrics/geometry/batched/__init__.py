"""Many scenes at once, in torch: reconstruction as a reward, or as a loss.

The batch axis comes first, and NaN stands for padding and holes. Results are on the inputs' device
and in their dtype, at least float32, and carry gradients. Arithmetic is in float64.

No call waits for an accelerator. So only on the CPU are values checked, such as whether a pose is
rigid; shapes and options always are. Neither libigl nor a mesh reader is needed.
"""

from rri_metrics.geometry._results import CoverageGain
from rri_metrics.geometry.batched._cameras import look_at, unproject
from rri_metrics.geometry.batched._coverage import VoxelCoverage
from rri_metrics.geometry.batched._reconstructions import Reconstructions, chamfer_distance

__all__ = [
    "CoverageGain",
    "Reconstructions",
    "VoxelCoverage",
    "chamfer_distance",
    "look_at",
    "unproject",
]
