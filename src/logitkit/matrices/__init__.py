"""The ways a design matrix is stored, each with its kernels, and the sources that sum over blocks of its rows."""
