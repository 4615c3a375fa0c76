"""exp and log1p as polynomials, accurate to rounding, because calls into libm stop a loop vectorising."""

from __future__ import annotations

from math import factorial, log, sqrt

import numpy as np

from logitkit.runtime.compiling import formula

SMALLEST_EXPONENT = -300.0  # From here down eˣ is 0, so that products stay clear of slow subnormal numbers.

_LN2 = log(2)
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # k·high is exact (Cody and Waite).
_ROUNDER = 1.5 * 2.0**52  # Adding it rounds to a whole number, which lands in the lowest bits.
_EXP_EVEN = tuple(1 / factorial(k) for k in range(12, -1, -2))
_EXP_ODD = tuple(1 / factorial(k) for k in range(13, 0, -2))
_ATANH_EVEN = tuple(2 / (2 * k + 1) for k in range(8, -1, -2))
_ATANH_ODD = tuple(2 / (2 * k + 1) for k in range(9, 0, -2))
_FOLD = sqrt(2) - 1


@formula
def _polynomial(x: float, even: tuple[float, ...], odd: tuple[float, ...]) -> float:
    """Horner's rule in x² on the even and odd powers: two short chains run faster than one long one."""
    square, low, high = x * x, even[0], odd[0]
    for k in range(1, len(even)):
        low = low * square + even[k]
        high = high * square + odd[k]
    return low + x * high


@formula
def exp_negative(x: float) -> float:
    """eˣ for x ≤ 0, as 2ᵏ·eʳ with |r| ≤ ½ ln 2."""
    vanishes = not x > SMALLEST_EXPONENT
    x = SMALLEST_EXPONENT if vanishes else x
    shifted = x * (1 / _LN2) + _ROUNDER
    k = shifted - _ROUNDER
    power = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return _polynomial((x - k * _LN2_HIGH) - k * _LN2_LOW, _EXP_EVEN, _EXP_ODD) * (0.0 if vanishes else power)


@formula
def log1p_unit(x: float) -> float:
    """log(1 + x) for 0 ≤ x ≤ 1, as 2·atanh(s), halving 1 + x above √2 so that |s| < 0.172."""
    halved = x > _FOLD
    s = (x - 1 if halved else x) / (x + 3 if halved else x + 2)
    return s * _polynomial(s * s, _ATANH_EVEN, _ATANH_ODD) + (_LN2 if halved else 0.0)


@formula
def log1p(x: float) -> float:
    """log(1 + x) for any x ≥ 0, with 1 + x as 2ᵏ·m and 1 ≤ m < 2. NaN stays NaN."""
    k = (np.float64(1 + x).view(np.int64) >> 52) - 1023
    shrink = np.int64((1023 - k) << 52).view(np.float64)
    return log1p_unit(x if k == 0 else (1 + x) * shrink - 1) + np.int32(k) * _LN2


# The same in float32, which takes half the terms.

_SINGLE_LN2, _SINGLE_LOG2_E, _SINGLE_ROUNDER = np.float32(_LN2), np.float32(1 / _LN2), np.float32(1.5 * 2**23)
_SINGLE_EXP = tuple(np.float32(1 / factorial(k)) for k in range(6, -1, -1))
_SINGLE_ATANH = tuple(np.float32(2 / k) for k in range(11, 0, -2))


@formula
def _horner(x: np.float32, coefficients: tuple[np.float32, ...]) -> np.float32:
    total = coefficients[0]
    for k in range(1, len(coefficients)):
        total = total * x + coefficients[k]
    return total


@formula
def exp_single(x: np.float32) -> np.float32:
    """eˣ for |x| < 87. The caller keeps it so."""
    shifted = x * _SINGLE_LOG2_E + _SINGLE_ROUNDER
    power = np.int32((np.float32(shifted).view(np.int32) + 127) << 23).view(np.float32)
    return _horner(x - (shifted - _SINGLE_ROUNDER) * _SINGLE_LN2, _SINGLE_EXP) * power


@formula
def log1p_single(x: np.float32) -> np.float32:
    """log(1 + x) for 0 ≤ x ≤ 1."""
    s = x / (x + np.float32(2))
    return s * _horner(s * s, _SINGLE_ATANH)
