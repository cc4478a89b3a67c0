import gc

import pytest


@pytest.fixture
def no_collector():
    """Memory must come back by reference counts alone."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()
