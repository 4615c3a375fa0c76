"""The Triton kernels: in Triton's interpreter, on any GPU, and through its compiler for one that need not be there."""

import os
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

RUN = """
import os, numpy as np, torch, logitkit as lk
from scipy.special import expit, log_softmax, softmax
from logitkit.backends.device import fused, rough_products

def put(values):
    return torch.tensor(values, device="cpu" if os.environ["TRITON_INTERPRET"] == "1" else "cuda")

fused.TILES, rng = 2, np.random.default_rng(0)
for n, p, bits, offset in (1, 1, 64, 0), (333, 7, 16, 1), (50, 100, 32, 1), (9, 600, 64, 0), (21, 2048, 32, 1):
    X = put(rng.normal(size=(p, n + 2)).astype(f"float{bits}")).T[1:-1]
    centre, theta, y, w = rng.normal(size=p), 9 * rng.normal(size=p + 1), 1.0 * (rng.random(n) < 0.4), rng.random(n)
    shift = rng.normal(size=n) * offset
    sums, logits = fused.sweep(X, *map(put, (centre, theta, y, w)), put(shift) if offset else None)
    A = np.column_stack([np.ones(n), X.double().cpu().numpy() - centre])
    z = A @ theta + shift
    np.testing.assert_allclose(logits.cpu(), z, rtol=1e-11)
    wanted = [w @ np.logaddexp(0, (1 - 2 * y) * z), *(w * np.where(y, -expit(-z), expit(z))) @ A]
    np.testing.assert_allclose(sums.cpu(), wanted, rtol=1e-10)

for k, n in (3, 1), (4, 700), (100, 50), (1500, 3):
    z, y, w = 3 * rng.normal(size=(n, k)).round().T, 1.0 * rng.integers(k, size=n), rng.random(n)  # With ties.
    own, log_p = np.arange(k)[:, None] == y, log_softmax(z, axis=0)
    loss, residuals = fused.loss_and_residuals(put(z), put(y), put(w))
    np.testing.assert_allclose(fused.log_probabilities(put(z)).cpu(), log_p, rtol=1e-13, atol=1e-15)
    np.testing.assert_allclose(loss.cpu(), -(w * own * log_p).sum(), rtol=1e-13)
    np.testing.assert_allclose(residuals.cpu(), w * (softmax(z, axis=0) - own), rtol=1e-13, atol=1e-15)

for k, n, p, bits in (3, 1, 1, 64), (20, 300, 70, 32), (130, 40, 20, 16):
    X, centre = put(rng.normal(size=(p, n)).astype(f"float{bits}") + 100).T, np.full(p, 100.0)
    A = np.column_stack([np.ones(n), X.double().cpu().numpy() - centre])
    vector, masses = rng.normal(size=(k, 1 + p)), rng.dirichlet(np.ones(k), n).T * (np.arange(n) % 3 != 1)
    moves = vector @ A.T
    wanted = masses * (moves - (masses * moves).sum(axis=0)) @ A
    found = rough_products.RoughRows(X, put(centre)).hessian_times(put(masses).float(), put(vector).float())
    assert np.linalg.norm(found.cpu().numpy() - wanted) < 2**-8 * np.linalg.norm(wanted)  # Four roundings of 2^-10.

sure, tiny = put(np.array([[800.0], [700.0], [-900.0]])), np.exp(-100)  # 1 − p keeps its digits.
loss, residuals = fused.loss_and_residuals(sure, put(np.zeros(1)), put(np.ones(1)))
np.testing.assert_allclose([float(loss), *residuals.cpu()[:, 0]], [tiny, -tiny, tiny, 0], rtol=1e-13)
np.testing.assert_allclose(fused.log_probabilities(sure).cpu()[:, 0], [-tiny, -100, -1700], rtol=1e-13)

calls, launch = [], fused.launch
fused.launch = lambda kernel, *arguments: calls.append(kernel) or launch(kernel, *arguments)
X, w = rng.normal(size=(300, 3)) + [0, 5, 1.7e9], rng.random(300)
for classes, kernel in (3, fused.softmax_kernel), (2, fused.sweep_kernel):
    y = rng.integers(classes, size=300)
    found = lk.LogisticRegression(alpha=0).fit(*map(put, (X, y, w)))
    np.testing.assert_allclose(found.coef_, lk.LogisticRegression(alpha=0).fit(X, y, w).coef_, rtol=1e-7)
    assert sum(each is kernel for each in calls) > 2 and found.diagnosis_.converged

calls.clear()  # The kernel does not compile for floats of 8 bits, so they must not reach it.
small = put(X[:, :2]).to(torch.float8_e4m3fn)
found, expected = (lk.LogisticRegression().fit(rows, y) for rows in (small, small.double().cpu().numpy()))
np.testing.assert_allclose(found.coef_, expected.coef_, rtol=1e-7)
assert not calls
"""

# A driver that names an architecture lets Triton specialise and compile each call as it would for a launch.
COMPILED = """
import re, subprocess, tempfile, types, torch, triton
from triton.backends.compiler import GPUTarget
from logitkit.backends.device import fused, rough_products

triton.runtime.driver.set_active(types.SimpleNamespace(
    get_current_device=lambda: architecture,
    get_current_stream=lambda device: 0,
    get_current_target=lambda: GPUTarget("cuda", architecture, 32),
))

def check(kernel, *arguments, **options):
    built = run(kernel, *arguments, **options | {"warmup": True})
    assert "atom." not in built.asm["ptx"]
    with tempfile.NamedTemporaryFile(buffering=0) as binary:
        binary.write(built.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary.name], text=True)
    assert re.search("STACK:0 .*LOCAL:0", usage), f"At a width of {p} it spills registers: {usage}"
    assert built.metadata.shared <= 99 * 1024  # All that a GeForce has.
    checked.append(kernel)

checked, run, triton.JITFunction.run = [], triton.JITFunction.run, check
for architecture, dtype, n, p in [
    (80, torch.bfloat16, 1, 1), (90, torch.float32, 64, 1), (90, torch.float16, 64, 20), (80, torch.float64, 64, 50),
    (80, torch.bfloat16, 64, 1000), (90, torch.float64, 64, 512), (90, torch.float32, 64, 2048),
]:
    vectors = (torch.zeros(size, dtype=torch.float64) for size in (p, 1 + p, n, n, n))
    fused.sweep(torch.zeros(n, p, dtype=dtype), *vectors)
for architecture, p in (80, 3), (90, 2048):
    logits = torch.zeros(p, 63, dtype=torch.float64)
    fused.log_probabilities(logits), fused.loss_and_residuals(logits, logits[0], logits[1])
for architecture, dtype, p in (80, torch.float64, 3), (90, torch.bfloat16, 100):
    rows = rough_products.RoughRows(torch.zeros(63, 50, dtype=dtype), torch.zeros(50))
    rows.hessian_times(torch.zeros(p, 63), torch.zeros(p, 51))
assert len(checked) == 17
"""


@pytest.mark.parametrize("way", ["interpreted", "cuda", "compiled"])
def test_the_kernels(way, tmp_path):
    if way == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    environment = os.environ | {"TRITON_INTERPRET": str(int(way == "interpreted")), "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", COMPILED if way == "compiled" else RUN]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
