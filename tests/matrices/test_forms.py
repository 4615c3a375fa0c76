import numpy as np
import pytest

from logitkit.matrices.forms import QuadraticForm


@pytest.mark.parametrize("in_basis", [False, True])
def test_forms_agree_with_numpy(stored, in_basis):
    X, values = stored(2600)
    rng = np.random.default_rng(0)
    basis = rng.standard_normal((14, 9)) if in_basis else None
    rows = np.column_stack([np.ones(len(values)), values]) @ (basis if in_basis else np.eye(14))
    matrix = np.cov(rng.standard_normal((rows.shape[1], 40)))
    np.testing.assert_allclose(QuadraticForm(matrix, basis).by_row(X), np.sum(rows @ matrix * rows, axis=1), 1e-12)
