"""Problems on the pictures of Fashion-MNIST (Xiao, Rasul and Vollgraf 2017)."""

from __future__ import annotations

import gzip

import numpy as np

from benchmarks.real.sources import from_debian
from benchmarks.workloads import Problem

T_SHIRT, SHIRT = 0, 6


def _read(name: str, header: int) -> np.ndarray:
    file = from_debian("dataset-fashion-mnist", f"usr/share/datasets/fashion-mnist/train-{name}-ubyte.gz")
    return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header)


def fashion() -> Problem:
    """60,000 pictures of 784 pixels, as float32 from 0 to 1, in ten classes."""
    X = _read("images-idx3", 16).reshape(-1, 784) / np.float32(255)
    return Problem(X, _read("labels-idx1", 8).astype(np.int64), alpha=1.0)


def shirts_lasso() -> Problem:
    """Shirts against T-shirts: 12,000 × 784."""
    every = fashion()
    kept = np.isin(every.y, (T_SHIRT, SHIRT))
    return Problem(every.X[kept].astype(float), (every.y[kept] == SHIRT).astype(np.int64), alpha=1.0, l1_ratio=1.0)
