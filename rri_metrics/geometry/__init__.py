"""From mesh files and depth images to reconstruction errors and the gain of candidate views."""

from rri_metrics.geometry import batched as batched
from rri_metrics.geometry import protocols as protocols
from rri_metrics.geometry._camera import Camera
from rri_metrics.geometry._cloud import ReferenceCloud
from rri_metrics.geometry._files import read_mesh, read_points
from rri_metrics.geometry._mesh import Mesh, sample_points
from rri_metrics.geometry._reconstruction import CandidateScores, Reconstruction
from rri_metrics.geometry._results import Distances, FScore, SurfaceError, ViewGain
from rri_metrics.geometry._surface import ReferenceSurface
from rri_metrics.geometry._voxels import voxel_downsample

__all__ = [
    "Camera",
    "CandidateScores",
    "Distances",
    "FScore",
    "Mesh",
    "Reconstruction",
    "ReferenceCloud",
    "ReferenceSurface",
    "SurfaceError",
    "ViewGain",
    "read_mesh",
    "read_points",
    "sample_points",
    "voxel_downsample",
]
