import pytest

from rri_metrics.logs import RLRun


@pytest.fixture
def run():
    with RLRun() as run:
        yield run
