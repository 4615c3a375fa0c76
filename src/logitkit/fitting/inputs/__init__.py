"""X, y, weights and offsets as the estimators take them: checked, and made into a matrix and an outcome."""
