"""Reconstruction error of point clouds against a mesh, and the oracle gain of candidate views."""

from rri_metrics.geometry._reconstruction import CandidateScores, Reconstruction
from rri_metrics.geometry._surface import FScore, ReferenceSurface, SurfaceError

__all__ = ["CandidateScores", "FScore", "Reconstruction", "ReferenceSurface", "SurfaceError"]
