"""Displays for a terminal, and the rounding of tables that every display shares."""

import textwrap

import numpy as np
import pandas as pd
from wcwidth import wcswidth

from bayescv.report.summary import Summary

_WIDTH = 88  # Fits a notebook cell or a README without scrolling.
# Decimals for columns in nats, and for those between 0 and 1.
_NATS = {"elpd": 1, "se": 1, "mcse": 2, "elpd_diff": 1, "diff_se": 1, "within_se": 1, "p_eff": 1}
_SHARES = {"p_best": 2, "stacking": 2, "pseudo_bma_plus": 2, "pareto_k": 2, "coverage": 2, "r2": 3}


def render(summary: Summary) -> str:
    """Lay a summary out as plain text."""
    flags = [
        *(_wrapped(f"Warning: {problem}", "  ") for problem in summary.problems),
        *(_wrapped(f"Note: {note}", "  ") for note in summary.notes),
    ]
    paragraphs = [
        "\n".join(map(_wrapped, [summary.title, *summary.context])),
        "\n".join(filter(None, [table(summary.table), _wrapped(summary.legend)])),
        _wrapped(summary.conclusion),
        "\n".join(flags),
    ]
    return "\n\n".join(filter(None, paragraphs))


def table(frame: pd.DataFrame) -> str:
    """Round a table and align it: labels to the left, cells to the right."""
    shown = formatted(frame)
    columns = [_padded(["", *shown.index], right=False)] if any(map(str, shown.index)) else []
    columns += [_padded([name, *shown[name]], right=True) for name in shown]
    return "\n".join("  ".join(cells) for cells in zip(*columns, strict=True))


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _padded(cells: list[object], *, right: bool) -> list[str]:
    texts = [printable(str(cell)) for cell in cells]
    width = max(map(wcswidth, texts))
    gaps = [" " * (width - wcswidth(text)) for text in texts]
    return [gap + text if right else text + gap for gap, text in zip(gaps, texts, strict=True)]


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """Turn every cell into a string. Cells that are strings already stay as they are."""
    decimals = _SHARES | (_NATS if "elpd" in table else {})
    if "log_evidence" in table:
        decimals |= {"log_evidence": 2, "mcse": 3, "log_bayes_factor": 2, "probability": 3}
    if "loss" in table:
        own = "loss_" if "loss_se" in table else ""
        errors = table.filter([f"{own}se", f"{own}diff_se"]).select_dtypes("number")
        # A hopeless model's errors must not round the lowest loss away.
        lowest = np.sort(table[["loss"]].select_dtypes("number").to_numpy(float), axis=None)[:1]
        places = max(_places(errors.to_numpy(float), 2), _places(lowest, 2))
        names = [*errors, "loss", "diff", "loss_diff", f"{own}mcse", "within_se"]
        decimals |= dict.fromkeys(names, places)
    if "rmse" in table:
        decimals["rmse"] = _places(np.sort(table["rmse"])[:1], 3)
    for name in table.filter(regex="^bayes_factor"):
        decimals[name] = min(max(_places(table[name].to_numpy() - 1, 2), 3), 6)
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
