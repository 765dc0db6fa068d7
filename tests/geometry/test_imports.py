import sys

import pytest

from tests.support import run_ranks


def without_libraries(rank, world):
    assert "rri_metrics.geometry" not in sys.modules
    sys.modules.update(igl=None, trimesh=None, pypcd4=None, mapbox_earcut=None)
    from rri_metrics.geometry import ReferenceSurface, batched

    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[geometry\]"'):
        ReferenceSurface([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]], samples=1)
    return batched.chamfer_distance([[[0, 0, 1]]], [[[0, 0, 3]]]).total.item()


def test_only_meshes_need_libigl_and_only_files_their_readers():
    assert run_ranks(1, without_libraries) == [8]
