import pytest


@pytest.fixture
def run():
    # Not at the top: this file may be loaded before the hook that checks the package's types.
    from rri_metrics.logs import RLRun

    with RLRun() as run:
        yield run
