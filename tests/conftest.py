import gc

import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def _one_blas_thread():
    """Tests run side by side, and BLAS threads that wait for a busy core are very slow."""
    with threadpool_limits(1):
        yield


def pytest_collection_finish():
    """Search for garbage seldom, and never among the imports. Graphs make many objects."""
    gc.freeze()
    gc.set_threshold(50_000)
