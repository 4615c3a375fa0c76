"""Estimators of the covariance of a fit's parameters. They serve every model."""
