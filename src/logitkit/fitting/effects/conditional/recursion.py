"""The exact conditional likelihood of one set, whose first `events` rows are its events.

Let each row be an independent event with log odds z + c. Given the number of events, that is the conditional model for
any c, and c is chosen to make that number likely, so nothing overflows or vanishes. A row "switches" if its outcome
differs from the observed one. The number of events is kept if as many events switch as other rows, and the likelihood
is the chance of no switch, given that. Going through the rows, the state is how many events have switched, less how
many others have. The sums over it are those of Gail, Lubin and Rubinstein (1981).

Counting switches keeps the digits of a row that is fitted almost perfectly. The Hessian takes one more sweep with a
vector for each state, where differentiating the recursion twice would take a matrix.
"""

from __future__ import annotations

import numpy as np

from logitkit.runtime.compiling import helper, kernel
from logitkit.runtime.elementary import exp_negative, log1p, log1p_unit
from logitkit.runtime.simd import add_multiple

VANISHED = 1e-200  # Smaller chances are taken as 0, which keeps clear of slow subnormal numbers.
MOST_SHIFTS = 200


@helper
def _extent(z: np.ndarray) -> tuple[float, float, float]:
    """The least, the greatest and the mean."""
    least, greatest, total = z[0], z[0], 0.0
    for i in range(z.size):
        least, greatest, total = min(least, z[i]), max(greatest, z[i]), total + z[i]
    return least, greatest, total / z.size


@helper
def _shift(z: np.ndarray, events: int) -> float:
    """A c for which the expected number of events is within about two standard deviations of the observed."""
    odds, (least, greatest, mean) = np.log(events / (z.size - events)), _extent(z)
    low, high, c = odds - greatest, odds - least, odds - mean
    # In a small set of moderate logits, any c near their middle will do.
    for _ in range(MOST_SHIFTS if z.size * (1 + greatest - least) >= 200 else 0):
        excess, variance = -float(events), 0.0
        for i in range(z.size):
            e = exp_negative(-abs(z[i] + c))
            excess += (1.0 if z[i] + c > 0 else e) / (1 + e)
            variance += e / ((1 + e) * (1 + e))
        if not abs(excess) > 0.5 + 2 * np.sqrt(variance):
            break
        low, high = (low, c) if excess > 0 else (c, high)
        c = c - excess / variance if low < c - excess / variance < high else (low + high) / 2
    return c


@kernel
def switch_chances(starts: np.ndarray, events: np.ndarray, z: np.ndarray, rows: np.ndarray) -> None:
    """Fill rows (3, n) with each row's chance to switch, its chance to stay, and minus the logarithm of that.

    Set s has the rows starts[s] to starts[s + 1], and events[s] events. z (n,) holds the logits.
    """
    switch, stay, surprise = rows[0], rows[1], rows[2]
    for s in range(events.size):
        own = z[starts[s] : starts[s + 1]]
        c = _shift(own, events[s])
        for i in range(own.size):
            surprise[starts[s] + i] = -(own[i] + c) if i < events[s] else own[i] + c
    for i in range(z.size):
        against, e = surprise[i], exp_negative(-abs(surprise[i]))
        switch[i], stay[i] = (1.0 if against > 0 else e) / (1 + e), (e if against > 0 else 1.0) / (1 + e)
        surprise[i] = log1p_unit(e) + max(against, 0.0)


@helper
def _forward(switch: np.ndarray, stay: np.ndarray, events: int, top: int, before: np.ndarray) -> None:
    """before[i·(top + 1) + j] = the chance of state j before row i, for the states 0 to `top`."""
    width = top + 1
    for j in range(width):
        before[j] = j == 0
    for i in range(switch.size):
        at, step = i * width, 1 if i < events else -1
        for j in range(width):
            value = stay[i] * before[at + j]
            if 0 <= j - step <= top:
                value += switch[i] * before[at + j - step]
            before[at + width + j] = value if value > VANISHED else 0.0


@kernel
def sweep(
    starts: np.ndarray,
    events: np.ndarray,
    weight: np.ndarray,
    rows: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    residual: np.ndarray,
    X: np.ndarray,
    vectors: np.ndarray,
    centred: np.ndarray,
    partners: np.ndarray,
) -> float:
    """The loss of the sets, of weight (sets,) each. residual (n,) = weight·(P(event, given their number) − y).

    `rows` is from `switch_chances`. before (rows + 1 times states) and after (states,) are room for the largest set.
    If X (n, k) has rows, the Hessian is the symmetric part of centredᵀ·partners, both (n, k), and vectors (states, k)
    is more room.
    """
    total = 0.0
    for s in range(events.size):
        first, size, k = starts[s], starts[s + 1] - starts[s], events[s]
        switch, stay, top = rows[0, first : first + size], rows[1, first : first + size], min(k, size - k)
        _forward(switch, stay, k, top, before)
        chance = before[size * (top + 1)]  # That the number of events is kept.
        if X.shape[0]:
            _centre(X[first : first + size], switch, stay, centred[first : first + size], vectors[0])
            vectors[: top + 1] = 0.0
        for j in range(top + 1):
            after[j] = j == 0  # The chance that the rows after i lead from state j to 0.
        others = 0.0  # The chance that the number is kept with some switches.
        for i in range(size - 1, -1, -1):
            at, step, share = i * (top + 1), 1 if i < k else -1, switch[i] / chance
            if i == k - 1:
                for j in range(1, top + 1):
                    others += before[at + top + 1 + j] * after[j]
            switched = 0.0
            for j in range(max(0, -step), min(top, top - step) + 1):
                switched += before[at + j] * after[j + step]
            residual[first + i] = -step * share * switched * weight[s]
            if X.shape[0]:
                row, partner = centred[first + i], partners[first + i]
                for column in range(row.size):
                    partner[column] = share * switched * weight[s] * row[column]
                for j in range(max(0, -step), min(top, top - step) + 1):
                    add_multiple(partner, -2 * step * share * weight[s] * before[at + j], vectors[j + step])
            for turn in range(top + 1):
                j = turn if step > 0 else top - turn  # So that state j + step is still that of the next row.
                reached = after[j + step] if 0 <= j + step <= top else 0.0
                if X.shape[0]:
                    # vectors[j] is Σ chance × (the change in Σy·x) over the same ways as after[j].
                    own, onward = vectors[j], vectors[j + step if 0 <= j + step <= top else j]
                    passed, added = switch[i] if 0 <= j + step <= top else 0.0, -step * switch[i] * reached
                    for column in range(own.size):
                        own[column] = stay[i] * own[column] + passed * onward[column] + added * row[column]
                value = stay[i] * after[j] + switch[i] * reached
                after[j] = value if value > VANISHED else 0.0
        if X.shape[0]:
            for i in range(first, first + size):
                add_multiple(partners[i], -residual[i] / chance, vectors[0])
        log_odds = np.log(others)
        for i in range(first, first + size):
            log_odds += rows[2, i]
        total += weight[s] * (log1p(exp_negative(-abs(log_odds))) + max(log_odds, 0.0))
    return total


@helper
def _centre(X: np.ndarray, switch: np.ndarray, stay: np.ndarray, centred: np.ndarray, mean: np.ndarray) -> None:
    """Any centre gives the same Hessian. That of the rows in doubt keeps the most digits."""
    total = VANISHED
    for i in range(switch.size):
        total += switch[i] * stay[i]
    mean[:] = 0.0
    for i in range(switch.size):
        add_multiple(mean, switch[i] * stay[i] / total, X[i])
    for i in range(switch.size):
        for column in range(mean.size):
            centred[i, column] = X[i, column] - mean[column]


# Sets with one event, which is their first row. Their likelihood is a softmax, and needs no recursion.


@kernel
def choose_one(
    starts: np.ndarray, weight: np.ndarray, z: np.ndarray, residual: np.ndarray, X: np.ndarray, scaled: np.ndarray
) -> float:
    """The loss of the sets, of weight (sets,) each, at the logits z (n,), which it overwrites.

    residual (n,) = weight·(p − y). If scaled (n, k) has rows, scaledᵀ·scaled becomes the Hessian for X (n, k).
    """
    total = 0.0
    for s in range(weight.size):
        own, largest = z[starts[s] : starts[s + 1]], z[starts[s]]
        for i in range(own.size):
            largest = max(largest, own[i])
        for i in range(own.size):
            own[i] -= largest
    for i in range(z.size):
        residual[i] = exp_negative(z[i])
    for s in range(weight.size):
        first, end, others = starts[s], starts[s + 1], 0.0
        for i in range(first + 1, end):
            others += residual[i]
        whole = others + residual[first]
        total += weight[s] * (log1p(others) if z[first] == 0 else np.log(whole) - z[first])
        for i in range(first, end):
            residual[i] *= weight[s] / whole
        if scaled.shape[0]:
            mean = scaled[first]
            mean[:] = 0.0
            for i in range(first, end):
                add_multiple(mean, residual[i] / weight[s], X[i])
            for i in range(end - 1, first - 1, -1):  # The row that holds the mean goes last.
                root, row, out = np.sqrt(residual[i]), X[i], scaled[i]
                for j in range(row.size):
                    out[j] = root * (row[j] - mean[j])
        residual[first] = -others * weight[s] / whole
    return total
