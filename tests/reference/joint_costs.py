"""Time leave-one-out of each joint likelihood beside one ``pm.sample``, with empty compile caches.

Run ``python -m tests.reference.joint_costs ROWS [KIND ...]``. Where ``pm.sample`` would factorise a
large matrix for hours, its time is scaled up from one chain of a tenth of the length.
"""

import os
import subprocess
import sys
import tempfile
import time

import nutpie  # noqa: F401  Imports are not timed.
import pymc as pm

import bayescv as bcv
import bayescv.backend
from tests.reference.joint_truths import KINDS

BY_NAME = {kind.__name__: kind for kind in KINDS}


def run(name, n, side):
    candidate, began = BY_NAME[name](n).candidate(), time.process_time()
    if side == "pm.sample":
        model = candidate.model if isinstance(candidate, bcv.Candidate) else candidate
        is_scaled = n > 500 and not BY_NAME[name].is_series
        size = {"chains": 1, "draws": 100, "tune": 100} if is_scaled else {"chains": 4}
        trace = pm.sample(model=model, cores=1, random_seed=1, progressbar=False, **size)
        rest = 39 * trace.posterior.attrs["sampling_time"] if is_scaled else 0
        print(f"{time.process_time() - began + rest:.0f} s{', scaled up' * is_scaled}")
        return
    result = bcv.cross_validate(candidate, bcv.LeaveOneOut(), seed=1, jobs=1, progress=False)
    facts = f"mcse {result.mcse:.2f}, {len(result.folds)} fits, reliable: {result.reliable}"
    print(f"{time.process_time() - began:.0f} s ({facts})")


def main(n, names):
    for name in names or BY_NAME:
        for side in ("bayescv", "pm.sample"):
            with tempfile.TemporaryDirectory() as cache:
                flags = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "OMP_NUM_THREADS": "1"}
                command = [sys.executable, "-m", __spec__.name, "--one", name, n, side]
                ran = subprocess.run(
                    command, env=os.environ | flags, capture_output=True, text=True
                )
            print(name, side, ran.stdout.strip() or ran.stderr[-500:], flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--one":
        run(sys.argv[2], int(sys.argv[3]), sys.argv[4])
    else:
        main(sys.argv[1], sys.argv[2:])
