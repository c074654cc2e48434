"""The cells of a text file or a worksheet, as text."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bayescv.errors import BayesCVError, listing

type Lines = Iterator[tuple[int, list[str]]]

# Statistics cannot tell one legacy code page from another in a file that is nearly all digits.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


@dataclass(frozen=True)
class DataFile:
    """A data file, and the options that settle what it leaves unclear."""

    path: Path
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None
    sheet: str | None = None
    date_format: str | None = None
    text: tuple[str, ...] = ()


def text_lines(file: DataFile) -> tuple[Lines, str]:
    """Return the numbered lines of a delimited file, and its delimiter."""
    import clevercsv

    text = _decode(file)
    if "\0" in text:
        raise BayesCVError("It is not a text file. Save it as CSV, Parquet or xlsx.")
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    delimiter = file.delimiter
    if declared := re.match(r'"?sep=(.)"?(?=[\r\n])', text):
        delimiter, text = delimiter or declared[1], text[declared.end() :]
    if delimiter is None:
        sample = "\n".join(text[:200_000].splitlines()[:200])
        dialect = clevercsv.Detector().detect(sample, delimiters=list(",;\t|")) if sample else None
        delimiter = getattr(dialect, "delimiter", None) or ","
    return _parse(text, delimiter), delimiter


def _decode(file: DataFile) -> str:
    import charset_normalizer

    content = file.path.read_bytes()
    if file.encoding is None:
        best = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best()
        if best is None:
            raise BayesCVError(
                "It is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with "
                "--encoding, or save it as CSV, Parquet or xlsx."
            )
        return str(best)
    try:
        return content.decode(file.encoding)
    except (LookupError, UnicodeError) as error:
        raise BayesCVError(f"--encoding {file.encoding} does not fit: {error}.") from None


def _parse(text: str, delimiter: str) -> Lines:
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise BayesCVError(f"Line {line}: {error}. Check its quotation marks.") from None


def sheet_lines(file: DataFile) -> Lines:
    """Return the numbered rows of a workbook's only sheet, or of the one chosen."""
    sheets = _filled_sheets(file.path)
    if file.sheet is None and len(sheets) < 2:
        rows = next(iter(sheets.values()), [])
    elif file.sheet in sheets:
        rows = sheets[file.sheet]
    else:
        raise BayesCVError(
            f"It has data in the sheets {listing(map(repr, sheets), 20)}. Choose one with --sheet."
        )
    width = max(map(len, rows), default=0)
    for line, row in enumerate(rows, 1):
        yield line, ["" if cell is None else str(cell) for cell in row] + [""] * (width - len(row))


def _filled_sheets(path: Path) -> dict[str, list[tuple]]:
    import openpyxl

    sheets = {}
    try:
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs record a wrong size.
                rows = list(sheet.iter_rows(values_only=True))
                if any(cell is not None for row in rows for cell in row):
                    sheets[sheet.title] = rows
    except Exception as error:  # A damaged workbook can fail in the zip, XML or openpyxl layer.
        raise BayesCVError(
            f"It is not a readable xlsx workbook ({error}). Save it again."
        ) from None
    return sheets
