"""Round a table for display, showing about as many digits as its errors justify."""

import numpy as np
import pandas as pd

_NATS = {"elpd": 1, "se": 1, "mcse": 2, "elpd_diff": 1, "diff_se": 1, "p_eff": 1}
_SHARES = {"p_best": 2, "stacking": 2, "pseudo_bma_plus": 2, "pareto_k": 2, "coverage": 2}


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """Turn every cell into a string. Cells that are strings already stay as they are."""
    decimals = _SHARES | (_NATS if "elpd" in table else {})
    if "loss" in table:
        errors = table.filter(["se", "diff_se"] if "diff" in table else ["loss_se", "loss_diff_se"])
        places = _places(errors.to_numpy(float), 2)
        names = [*errors, "loss", "diff", "loss_diff", "mcse" if "diff" in table else "loss_mcse"]
        decimals |= dict.fromkeys(names, places)
    if "rmse" in table:
        decimals["rmse"] = _places(table["rmse"].to_numpy(), 3)
    if "bayes_factor" in table:
        decimals["bayes_factor"] = min(max(_places(table["bayes_factor"].to_numpy() - 1, 2), 3), 6)
    cells = [[_cell(value, decimals.get(name)) for value in table[name]] for name in table]
    return pd.DataFrame(dict(zip(table, cells, strict=True)), table.index, dtype=object)


def _places(values: np.ndarray, digits: int) -> int:
    """Count the decimals that show a typical one of the values to so many digits."""
    sizes = np.abs(values[np.isfinite(values) & (np.abs(values) > 0)])
    return max(digits - 1 - int(np.floor(np.log10(np.median(sizes)))), 0) if sizes.size else 3


def _cell(value: object, decimals: int | None) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not isinstance(value, float | np.floating):
        return str(value)
    if np.isnan(value):
        return "-"
    if decimals is None or decimals > 8 or abs(float(value)) >= 1e10:
        return f"{value:z.4g}"
    return f"{value:z,.{decimals}f}"
