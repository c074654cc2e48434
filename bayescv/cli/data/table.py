"""Finding the table among a file's lines."""

import decimal
import re
from collections import Counter
from dataclasses import dataclass
from itertools import batched, chain, islice
from statistics import median_low

import pandas as pd

from bayescv.cli.data.source import DataFile, Lines, sheet_lines, text_lines
from bayescv.cli.data.values import convert
from bayescv.errors import BayesCVError, listing

_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_SUMMARY = r"(?i)(grand |sub-?)?(totals?|sum|mean|average)\s*:?"
_UNSUPPORTED = {".xls", ".ods", ".json", ".zip", ".gz", ".rds", ".rda", ".sav", ".dta", ".feather"}


@dataclass(frozen=True, eq=False)
class Table:
    """A data file's contents, and `notes` on anything in it that was passed over."""

    frame: pd.DataFrame
    notes: tuple[str, ...] = ()


def read_table(file: DataFile) -> Table:
    """Read a CSV, TSV, Parquet or xlsx file. Rows are numbered from 0."""
    try:
        table = _read(file)
        if table.frame.empty:
            raise BayesCVError("It has no rows of data.")
    except OSError as error:
        raise BayesCVError(f"Cannot read {file.path}: {error.strerror or error}.") from None
    except BayesCVError as error:
        raise BayesCVError(f"Cannot read {file.path}. {error}") from None
    return table


def _read(file: DataFile) -> Table:
    suffix = file.path.suffix.lower()
    if suffix in _UNSUPPORTED:
        raise BayesCVError(f"{suffix} files are not read. Save it as CSV, Parquet or xlsx.")
    if suffix in (".parquet", ".pq"):
        return Table(_parquet(file))
    lines, delimiter = (
        (sheet_lines(file), ",") if suffix in (".xlsx", ".xlsm") else text_lines(file)
    )
    cells, notes = _cells(lines, file.header)
    return Table(convert(cells, file, delimiter).reset_index(drop=True), notes)


def _parquet(file: DataFile) -> pd.DataFrame:
    try:
        frame = pd.read_parquet(file.path)
        named = [name for name in frame.index.names if name is not None and name not in frame]
        frame = frame.reset_index(named or None, drop=not named).reset_index(drop=True)
    except ValueError as error:
        raise BayesCVError(f"It is not a readable Parquet table ({error}).") from None
    frame.columns = _distinct([str(name).strip() for name in frame.columns])
    fixed_point = [
        name
        for name, column in frame.items()
        if any(isinstance(value, decimal.Decimal) for value in column.dropna()[:1])
    ]
    return frame.astype(dict.fromkeys(fixed_point, float))


def _cells(lines: Lines, header: int | None) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Return the table's cells as text, indexed by line number."""
    filled = ((line, row) for line, row in lines if "".join(row).strip())
    top = list(islice(((line, row) for line, row in filled if line >= (header or 0)), 200))
    if len(top) < 2:
        raise BayesCVError("It has no rows of data under a header.")
    start = 0 if header else _find_header(top)
    line, names = top[start]
    blocks = [_block(rows, names) for rows in batched(chain(top[start + 1 :], filled), 50_000)]
    if not blocks:
        raise BayesCVError(f"It has no rows of data under the header on line {line}.")
    cells = _named(pd.concat(blocks), names)
    _check_last_row(cells)
    note = f"Took line {line} as the header and skipped what is above it; --header LINE overrides."
    return cells, (note,) if start else ()


def _reach(row: list[str]) -> int:
    return max((i for i, cell in enumerate(row, 1) if cell.strip()), default=0)


def _find_header(top: list[tuple[int, list[str]]]) -> int:
    """Skip titles and comments: the lines at the top that are narrower than the table."""
    width = median_low([_reach(row) for _, row in top[len(top) // 2 :]])
    for start, (line, row) in enumerate(top):
        names = [cell.strip() for cell in row if cell.strip()]
        comment = names[0].startswith("#") and names[0] != "#"
        if _reach(row) < width or (comment and len(row) != len(top[-1][1])):
            continue
        numbers = [name for name in names if _NUMBER.fullmatch(name)]
        if len(numbers) == len(names) or (start and numbers):
            raise BayesCVError(
                f"Line {line} should be the header, but it holds numbers ({listing(numbers)}). "
                "Give every column a name, or point to the header with --header LINE; check "
                "--delimiter if the columns are split wrongly."
            )
        return start
    raise BayesCVError("It has only comments. Point to the header with --header LINE.")


def _block(rows: tuple[tuple[int, list[str]], ...], names: list[str]) -> pd.DataFrame:
    width, named = len(names), _reach(names)
    for line, row in rows:
        if len(row) != width and (len(row) < named or _reach(row) > width):
            raise BayesCVError(
                f"Line {line} has {len(row)} cells ({listing(map(repr, row), 3)}), but the header "
                f"has {width}. Complete or delete that line, quote any cell that holds the "
                "delimiter, or set --delimiter or --header."
            )
    cells = [row[:width] + [""] * (width - len(row)) for _, row in rows]
    return pd.DataFrame(cells, [line for line, _ in rows], dtype="str").apply(_trimmed)


def _trimmed(column: pd.Series) -> pd.Series:
    return column.str.normalize("NFC").str.strip().str.strip("\u200b\ufeff")


def _named(cells: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    names = _trimmed(pd.Series(header, dtype="str")).tolist()
    kept = [i for i, name in enumerate(names) if name or (cells[i] != "").any()]
    return cells[kept].set_axis(_distinct([names[i] or f"column {i + 1}" for i in kept]), axis=1)


def _distinct(names: list[str]) -> list[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise BayesCVError(
            f"More than one column is named {listing(map(repr, repeated))}. Rename or delete one."
        )
    return names


def _check_last_row(cells: pd.DataFrame) -> None:
    """Refuse a row of totals, which would otherwise be scored as an observation."""
    last = cells.iloc[-1]
    for name in last.index[last.str.fullmatch(_SUMMARY)][:1]:
        if (cells[name] == last[name]).sum() == 1:
            raise BayesCVError(
                f"Line {last.name} looks like a summary ({last[name]!r}), not an observation. "
                "Delete it, or relabel it if it is one."
            )
