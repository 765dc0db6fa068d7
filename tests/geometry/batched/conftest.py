"""These tests need neither libigl nor a GPU, and also run on CUDA where there is one."""

import pytest
import torch

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)]


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(params=["blocks", *DEVICES])
def searched_on(request, monkeypatch):
    """A device. With "blocks" it is the CPU, with an accelerator's search in small blocks."""
    if request.param != "blocks":
        return request.param
    from rri_metrics.geometry.batched import _nearest, _truths  # once jaxtyping's hook is set

    def in_blocks(self, points, counts, before):
        return _nearest.nearest_in_blocks(points, counts, self._points, self._is_true)

    monkeypatch.setattr(_nearest, "BLOCK", 500)
    monkeypatch.setattr(_truths.CloudTruths, "_nearest_by_trees", in_blocks)
    return "cpu"
