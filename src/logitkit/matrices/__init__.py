"""The ways a design matrix is stored, each with its products and kernels."""
