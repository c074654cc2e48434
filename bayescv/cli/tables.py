"""Reading a data file as the clean table would be read, or refusing it with the cause.

Libraries decode the file and split it into cells. This module finds the table among those cells,
and `columns` gives each column its type.
"""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain, islice
from pathlib import Path
from statistics import median_low
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype, is_float_dtype

from bayescv.cli.columns import as_written, find_column, tidy, typed
from bayescv.errors import BayesCVError, listing

# A line's number and its cells. A cell is text, or a number that a workbook stores as one.
type Line = tuple[int, list[Any]]

# Statistics cannot tell one legacy code page from another in a file that is nearly all digits.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# Enough lines to get past any title, and few enough that detection is instant.
_SAMPLE_LINES = 200
# Lines become a DataFrame this many at a time, as Python's strings take far more memory.
_BLOCK_LINES = 50_000
# A cell that no header would hold.
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
# The label of a last row that sums up the others.
_SUMMARY = r"(?i)(grand |sub-?)?(totals?|sum|mean|average)\s*:?"
# Formats of data that would otherwise be taken for delimited text, and refused less clearly.
_UNSUPPORTED = {".xls", ".ods", ".json", ".zip", ".gz", ".rds", ".rda", ".sav", ".dta", ".feather"}


@dataclass(frozen=True)
class DataFile:
    """A data file, and the options that settle what it leaves unclear.

    `groupings` are the columns that are known to say which rows belong together.
    """

    path: Path
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None
    sheet: str | None = None
    date_format: str | None = None
    text: tuple[str, ...] = ()
    groupings: tuple[str, ...] = ()


def read_table(
    file: DataFile, by: Sequence[str] = ()
) -> tuple[pd.DataFrame, list[str], pd.DataFrame]:
    """Read a CSV, TSV, Parquet or xlsx file.

    Returns
    -------
    frame : pandas.DataFrame
        Its rows are numbered from 0.
    notes : list of str
        What was skipped or assumed, for the user to check.
    labels : pandas.DataFrame
        The columns `by` as the file spells them, with only empty cells missing.
    """
    try:
        frame, notes, cells = _read(file)
        if frame.empty:
            raise BayesCVError("It has no rows of data.")
    except OSError as error:
        raise BayesCVError(f"Cannot read {file.path}: {error.strerror or error}.") from None
    except BayesCVError as error:
        raise BayesCVError(f"Cannot read {file.path}. {error}") from None
    columns = [find_column(frame, name) for name in by]
    labels = pd.DataFrame({name: _labels(cells[name]) for name in columns}, frame.index)
    return frame.reset_index(drop=True), notes, labels.reset_index(drop=True)


def _read(file: DataFile) -> tuple[pd.DataFrame, list[str], pd.DataFrame]:
    """Return the table, the notes, and the cells as the file has them."""
    suffix = file.path.suffix.lower()
    if suffix in _UNSUPPORTED:
        raise BayesCVError(f"{suffix} files are not read. Save it as CSV, Parquet or xlsx.")
    if suffix in (".parquet", ".pq"):
        frame = _parquet(file.path)
        return frame, [], frame
    if suffix in (".xlsx", ".xlsm"):
        lines, delimiter, dtype = _sheet_lines(file), ",", "object"
    else:
        text, delimiter = _text_and_delimiter(file)
        lines, dtype = _split(text, delimiter), "string"
    cells, skipped = _table(lines, file.header, dtype)
    frame, assumed = typed(
        cells, delimiter, file.decimal, file.date_format, file.text, file.groupings
    )
    return frame, skipped + assumed, cells


def _labels(cells: pd.Series) -> pd.Series:
    """Spell the cells that are not empty. A stored 3.0 is 3, and a stored day has no midnight."""
    text = as_written(cells.dropna())
    if is_float_dtype(cells):
        return text.str.removesuffix(".0")
    return text if cells.dtype == "string" else text.str.removesuffix(" 00:00:00")


def _parquet(path: Path) -> pd.DataFrame:
    try:
        frame = pd.read_parquet(path)
        named = [name for name in frame.index.names if name is not None and name not in frame]
        frame = frame.reset_index(named or None, drop=not named)
    except ValueError as error:
        raise BayesCVError(f"It is not a readable Parquet table ({error}).") from None
    frame.columns = _distinct([str(name).strip() for name in frame.columns])
    fixed_point = [name for name, column in frame.items() if infer_dtype(column) == "decimal"]
    return frame.astype(dict.fromkeys(fixed_point, float))


def _text_and_delimiter(file: DataFile) -> tuple[str, str]:
    import clevercsv

    # Without the byte-order mark, and the end-of-file mark of old Windows programs.
    text = _decode(file.path.read_bytes(), file.encoding).strip("\ufeff\x1a")
    if "\0" in text:
        raise BayesCVError("It is not a text file. Save it as CSV, Parquet or xlsx.")
    if for_excel := re.match(r'"?sep=(.)"?(?=[\r\n])', text):
        return text[for_excel.end() :], file.delimiter or for_excel[1]
    if file.delimiter or not text:
        return text, file.delimiter or ","
    # csv.Sniffer, which pandas uses, picks the wrong one for many short tables under a title.
    sample = "".join(islice(io.StringIO(text, newline=None), _SAMPLE_LINES))
    dialect = clevercsv.Detector().detect(sample, delimiters=list(",;\t|"))
    return text, getattr(dialect, "delimiter", None) or ","


def _decode(content: bytes, encoding: str | None) -> str:
    import chardet

    # The whole file is examined, as its only accent may be on the last line.
    found = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)
    try:
        return content.decode(encoding or found["encoding"] or "utf-8")
    except (LookupError, UnicodeError):
        raise BayesCVError(
            f"It is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Name its encoding "
            "with --encoding, or save it as CSV, Parquet or xlsx."
        ) from None


def _split(text: str, delimiter: str) -> Iterator[Line]:
    # pandas.read_csv would fill a short line with missing values, and keeps no line numbers.
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise BayesCVError(f"Line {line}: {error}. Check its quotation marks.") from None


def _sheet_lines(file: DataFile) -> Iterator[Line]:
    """Yield the rows of a workbook's only sheet with data, or of the sheet chosen."""
    typed_in, calculated = _sheets(file.path, data_only=False), _sheets(file.path, data_only=True)
    filled = [
        name
        for name, rows in typed_in.items()
        if any(cell.value is not None for row in rows for cell in row)
    ]
    if not filled:
        return
    if file.sheet not in filled and (file.sheet or len(filled) > 1):
        raise BayesCVError(
            f"It has data in the sheets {listing(map(repr, filled), 20)}. Choose one with --sheet."
        )
    name = file.sheet or filled[0]
    with zipfile.ZipFile(file.path) as archive:
        # XlsxWriter, which pandas may use, stores 0 for every formula and asks for recalculation.
        parts = [part for part in archive.namelist() if part.endswith("workbook.xml")]
        zero_is_stub = any(b'fullCalcOnLoad="1"' in archive.read(part) for part in parts)
    width = max(map(len, calculated[name]))
    for line, (sources, cells) in enumerate(zip(typed_in[name], calculated[name], strict=True), 1):
        for source, cell in zip(sources, cells, strict=True):
            # A formula whose result is empty text has no value either, but it has the type "str".
            absent = cell.value is None and cell.data_type != "str"
            unknown = absent or (zero_is_stub and cell.value == 0)
            if source.data_type == "f" and unknown and line >= (file.header or 0):
                raise BayesCVError(
                    f"Cell {source.coordinate} of sheet {name!r} is a formula with no stored "
                    "value. Open the workbook in a spreadsheet program, recalculate it and save "
                    "it, or write the values instead."
                )
        yield line, [_content(cell.value) for cell in cells] + [""] * (width - len(cells))


def _sheets(path: Path, *, data_only: bool) -> dict[str, list[tuple]]:
    """Return each sheet's cells. openpyxl gives a formula or its stored value, but not both."""
    import openpyxl

    sheets = {}
    try:
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(stream, read_only=True, data_only=data_only)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs record a wrong size.
                sheets[sheet.title] = list(sheet.rows)
    except Exception as error:  # A damaged workbook can fail in the zip, XML or openpyxl layer.
        raise BayesCVError(
            f"It is not a readable xlsx workbook ({error}). Save it again."
        ) from None
    return sheets


def _content(value: Any) -> str | float:
    """Keep a cell's number as it is, and turn anything else into text."""
    if value is None:
        return ""
    return value if type(value) in (int, float) else str(value)


def _table(lines: Iterator[Line], header: int | None, dtype: str) -> tuple[pd.DataFrame, list[str]]:
    """Return the cells under the header, indexed by line number, and a note on lines skipped."""
    filled = ((line, row) for line, row in lines if line >= (header or 0) and _width(row))
    top = list(islice(filled, _SAMPLE_LINES))
    start = 0 if header or len(top) < 2 else _find_header(top)
    if len(top) < start + 2:
        raise BayesCVError("It has no rows of data under a header.")
    line, names = top[start]
    body = batched(chain(top[start + 1 :], filled), _BLOCK_LINES)
    cells = pd.concat(_block(rows, names, dtype) for rows in body)
    names = tidy(pd.Series(names, dtype=object)).tolist()
    kept = [i for i, name in enumerate(names) if name or (tidy(cells[i]) != "").any()]
    cells = cells[kept].set_axis(_distinct([names[i] or f"column {i + 1}" for i in kept]), axis=1)
    _refuse_totals(cells)
    note = f"Took line {line} as the header and skipped what is above it; --header LINE overrides."
    return cells, [note] if start else []


def _width(row: list[Any]) -> int:
    """Count a line's cells, as far as the last that is not blank."""
    return next((i for i in range(len(row), 0, -1) if str(row[i - 1]).strip()), 0)


def _find_header(top: list[Line]) -> int:
    """Skip titles and comments: the lines at the top that are narrower than the table."""
    width = median_low([_width(row) for _, row in top[len(top) // 2 :]])
    for start, (line, row) in enumerate(top):
        names = [name for cell in row if (name := str(cell).strip())]
        comment = names[0].startswith("#") and names[0] != "#"
        if _width(row) < width or (comment and len(row) != len(top[-1][1])):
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


def _block(rows: tuple[Line, ...], header: list[Any], dtype: str) -> pd.DataFrame:
    """Put lines in a DataFrame. They may differ from the header only by blank cells at the end."""
    width, named = len(header), _width(header)
    for line, row in rows:
        if len(row) != width and (len(row) < named or _width(row) > width):
            raise BayesCVError(
                f"Line {line} has {len(row)} cells ({listing(map(repr, row), 3)}), but the header "
                f"has {width}. Complete or delete that line, quote any cell that holds the "
                "delimiter, or set --delimiter or --header."
            )
    cells = [row[:width] + [""] * (width - len(row)) for _, row in rows]
    return pd.DataFrame(cells, [line for line, _ in rows], dtype=dtype)


def _distinct(names: list[str]) -> list[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise BayesCVError(
            f"More than one column is named {listing(map(repr, repeated))}. Rename or delete one."
        )
    return names


def _refuse_totals(cells: pd.DataFrame) -> None:
    """Refuse a last row of totals, which would otherwise be scored as an observation."""
    last = tidy(cells.iloc[-1])
    for name, label in last[last.str.fullmatch(_SUMMARY)].items():
        if (tidy(cells[name]) == label).sum() == 1:
            raise BayesCVError(
                f"Line {last.name} looks like a summary ({label!r}), not an observation. "
                "Delete it, or relabel it if it is one."
            )
