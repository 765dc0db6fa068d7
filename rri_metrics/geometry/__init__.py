"""From mesh files and depth images to reconstruction errors and the gain of candidate views."""

from rri_metrics.geometry import protocols as protocols
from rri_metrics.geometry._files import read_mesh, read_points
from rri_metrics.geometry._mesh import Mesh, sample_points
from rri_metrics.geometry._reconstruction import CandidateScores, Reconstruction
from rri_metrics.geometry._results import FScore, SurfaceError
from rri_metrics.geometry._surface import ReferenceSurface
from rri_metrics.geometry._voxels import voxel_downsample

__all__ = [
    "CandidateScores",
    "FScore",
    "Mesh",
    "Reconstruction",
    "ReferenceSurface",
    "SurfaceError",
    "read_mesh",
    "read_points",
    "sample_points",
    "voxel_downsample",
]
