"""Write data.csv: 40 points of sin(pi x), with normal noise of standard deviation 0.3."""

from pathlib import Path

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
x = np.sort(rng.uniform(-1, 1, 40))
y = rng.normal(np.sin(np.pi * x), 0.3)
pd.DataFrame({"x": x, "y": y}).round(4).to_csv(Path(__file__).with_name("data.csv"), index=False)
