import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="package")
def _one_blas_thread():
    """The oracle's BLAS threads spin, which slows parallel test workers several times over."""
    with threadpool_limits(1):
        yield
