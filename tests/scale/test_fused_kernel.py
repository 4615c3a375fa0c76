"""The Triton kernel: in Triton's interpreter, and through its compiler for a GPU that need not be there."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

INTERPRETED = """
import numpy as np, torch, logitkit as lk
from scipy.special import expit
from logitkit.backends.device import fused

fused.TILES, rng = 2, np.random.default_rng(0)
for n, p, bits, offset in (1, 1, 64, 0), (333, 7, 16, 1), (50, 100, 32, 1), (9, 600, 64, 0):
    X = torch.tensor(rng.normal(size=(p, n + 2)).astype(f"float{bits}")).T[1:-1]
    centre, theta, y, w = rng.normal(size=p), 9 * rng.normal(size=p + 1), 1.0 * (rng.random(n) < 0.4), rng.random(n)
    shift = rng.normal(size=n) * offset
    vectors = map(torch.tensor, (centre, theta, y, w))
    sums, logits = fused.fused_sweep(X, *vectors, torch.tensor(shift) if offset else None)
    A = np.column_stack([np.ones(n), X.double().numpy() - centre])
    z = A @ theta + shift
    np.testing.assert_allclose(logits, z, rtol=1e-11)
    wanted = [w @ np.logaddexp(0, (1 - 2 * y) * z), *(w * np.where(y, -expit(-z), expit(z))) @ A]
    np.testing.assert_allclose(sums, wanted, rtol=1e-10)

calls, sweep = [], fused.fused_sweep
fused.fused_sweep = lambda *arguments: calls.append(1) or sweep(*arguments)
X, y, w = rng.normal(size=(300, 3)) + [0, 5, 1.7e9], rng.random(300) < 0.4, rng.random(300)
found = lk.LogisticRegression(alpha=0).fit(*map(torch.tensor, (X, y, w)))
np.testing.assert_allclose(found.coef_, lk.LogisticRegression(alpha=0).fit(X, y, w).coef_, rtol=1e-7)
assert len(calls) > 2 and found.diagnosis_.converged

calls.clear()  # The kernel does not compile for floats of 8 bits, so they must not reach it.
small = torch.tensor(X[:, :2]).to(torch.float8_e4m3fn)
found, expected = (lk.LogisticRegression().fit(rows, y) for rows in (small, small.double().numpy()))
np.testing.assert_allclose(found.coef_, expected.coef_, rtol=1e-7)
assert not calls
"""

# A driver that names an architecture lets Triton specialise and compile each call as it would for a launch.
COMPILED = """
import re, subprocess, tempfile, types, torch, triton
from triton.backends.compiler import GPUTarget
from logitkit.backends.device import fused

triton.runtime.driver.set_active(types.SimpleNamespace(
    get_current_device=lambda: architecture,
    get_current_stream=lambda device: 0,
    get_current_target=lambda: GPUTarget("cuda", architecture, 32),
))
built, run = [], fused.sweep_kernel.run
fused.sweep_kernel.run = lambda *arguments, **options: built.append(run(*arguments, **options | {"warmup": True}))

for architecture, dtype, n, p in [
    (80, torch.bfloat16, 1, 1), (90, torch.float32, 64, 1), (90, torch.float16, 64, 20), (80, torch.float64, 64, 50),
    (80, torch.bfloat16, 64, 1000), (90, torch.float32, 64, 2048),
]:
    vectors = (torch.zeros(size, dtype=torch.float64) for size in (p, 1 + p, n, n, n))
    fused.fused_sweep(torch.zeros(n, p, dtype=dtype), *vectors)
    assert "atom." not in built[-1].asm["ptx"]
    with tempfile.NamedTemporaryFile(buffering=0) as binary:
        binary.write(built[-1].asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary.name], text=True)
    assert re.search("STACK:0 .*LOCAL:0", usage), f"With {p} columns it spills registers: {usage}"
"""


@pytest.mark.parametrize(("code", "interpret"), [(INTERPRETED, "1"), (COMPILED, "0")], ids=["interpreted", "compiled"])
def test_the_kernel(code, interpret, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": interpret, "TRITON_CACHE_DIR": str(tmp_path)}
    run = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
