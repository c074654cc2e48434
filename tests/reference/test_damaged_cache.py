"""A full disk or a killed copy can leave the compile cache with files that are cut short."""

import os
import subprocess
import sys

# The Cholesky factor is compiled by Numba, and the rest by LLVM alone.
SCRIPT = """
import numpy as np, pymc as pm, pytensor.tensor as pt
from bayescv.api.candidates import read
from bayescv.engine.protocol import NO_UNITS, Target

with pm.Model() as model:
    pm.Normal("y", pt.linalg.cholesky(np.eye(2) + pm.Normal("a") ** 2)[1], observed=[0.5, 1.0])
model = read(model, None, None)._engine_model
print(model.evaluate(np.array([[0.3]]), Target(np.ones(2, bool)), NO_UNITS).known)
"""


def test_a_damaged_cache_is_rebuilt(tmp_path):
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path},cxx="}

    def run(script):
        command = [sys.executable, "-c", script]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def damage():
        paths = sorted(path for path in tmp_path.rglob("*") if path.suffix in (".nbc", ".o"))
        assert paths
        for path in paths:
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])

    first = run(SCRIPT)
    assert first.returncode == 0, first.stderr
    damage()
    again = run(SCRIPT)
    assert again.stdout == first.stdout, again.stderr
    assert "inf" not in first.stdout


def test_numba_fails_on_a_cache_file_that_is_cut_short(tmp_path):
    """So `cache.despite_damage` exists."""
    path = tmp_path / "doubling.py"
    path.write_text("import numba\nnumba.njit(lambda x: 2 * x, cache=True)(1)")
    subprocess.run([sys.executable, path], check=True)
    (cached,) = tmp_path.rglob("*.nbc")
    cached.write_bytes(cached.read_bytes()[:100])
    assert b"UnpicklingError" in subprocess.run([sys.executable, path], capture_output=True).stderr
