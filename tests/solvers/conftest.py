import pytest


@pytest.fixture(autouse=True)
def _as_within_a_fit(one_blas_thread):
    """Solvers that are called directly get BLAS as a fit would give it to them, and so does the judge."""
