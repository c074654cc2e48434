"""Turning columns of text into numbers, dates and labels, with no silent guess."""

import pandas as pd

from bayescv.cli.data.names import find_column
from bayescv.cli.data.source import DataFile
from bayescv.errors import BayesCVError

_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
_SPACES = " '’\u00a0\u202f"
_DATE_FORMATS = [
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%b %d, %Y",
]
_ISO_DATE = r"\d{4}-\d\d-\d\d([T ].*)?"
_DECORATED = r"[-+(]?[$€£¥<>]?\s?[-+]?[\d.,]*\d\s?[%$€£¥)]?"


def convert(cells: pd.DataFrame, file: DataFile, delimiter: str) -> pd.DataFrame:
    """Give each column its type. The index holds the line numbers that errors cite."""
    labels = {find_column(cells, name) for name in file.text}
    present = {str(name): column[~column.isin(_MISSING)] for name, column in cells.items()}
    marks = [file.decimal] if file.decimal else [".", ","]
    fits = {
        name: [mark for mark in marks if _is_number(column, mark).all()]
        for name, column in present.items()
        if name not in labels
    }
    shown = {found[0] for found in fits.values() if len(found) == 1}
    columns = {}
    for name, column in present.items():
        if name in labels:
            columns[name] = column
        elif fits[name]:
            mark = _decimal_mark(column, fits[name], shown, delimiter)
            columns[name] = _numbers(column, mark)
        else:
            columns[name] = _other(column, file.date_format, marks)
    return pd.DataFrame(columns, index=cells.index)


def _is_number(column: pd.Series, mark: str) -> pd.Series:
    separator = f"[{'.,'.replace(mark, '')}{_SPACES}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({separator}\d{{3}})+)"
    digits = rf"({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    return column.str.fullmatch(f"[-+−]?({digits}|[iI]nf)")


def _decimal_mark(column: pd.Series, fitting: list[str], shown: set[str], delimiter: str) -> str:
    """Choose between the readings of 1.234, by the marks that other columns have `shown`."""
    marked = column[column.str.contains("[.,]")]
    if len(fitting) == 1 or marked.empty:
        return fitting[0]
    if len(shown) == 1:
        return next(iter(shown))
    if delimiter == "," and not marked.str.contains(",").any():
        return "."
    raise BayesCVError(
        f"Line {marked.index[0]}, column {column.name!r}: the mark in {marked.iloc[0]} could "
        "separate decimals or thousands. Say which is the decimal mark: --decimal . or --decimal ,"
    )


def _numbers(column: pd.Series, mark: str) -> pd.Series:
    plain = column.str.replace(f"[+{'.,'.replace(mark, '')}{_SPACES}]", "", regex=True)
    plain = plain.str.replace(mark, ".").str.replace("−", "-")
    if column.empty or not plain.str.fullmatch(r"-?\d+").all():
        return plain.astype(float)
    # Identifiers stay text where numbers would merge them: very long ones, or 01 beside 1.
    if plain.str.len().max() > 15 or plain.str.lstrip("0").nunique() < plain.nunique():
        return column
    return plain.astype("int64")


def _other(column: pd.Series, date_format: str | None, marks: list[str]) -> pd.Series:
    if column.str.lower().isin(["true", "false"]).all():
        return column.str.lower() == "true"
    if (dates := _dates(column, date_format)) is not None:
        return dates
    numeric = max((_is_number(column, mark) for mark in marks), key=pd.Series.sum)
    decorated = column.str.fullmatch(_DECORATED) & ~column.str.fullmatch(r"\d+(\.\d+){2,}")
    if (numeric | decorated).mean() >= 0.5:
        odd = column[~numeric]
        raise BayesCVError(
            f"Line {odd.index[0]}, column {column.name!r}: {odd.iloc[0]!r} is not a plain number, "
            "in a column that looks numeric. Correct it, or leave the cell empty if the value is "
            f"missing. If the column holds labels, say --text {column.name!r}."
        )
    return column


def _dates(column: pd.Series, date_format: str | None) -> pd.Series | None:
    """Read dates that have only one reading; 01/02/2024 stays text without a format."""
    if date_format and (dates := _read_dates(column, date_format)) is not None:
        return dates
    if column.str.fullmatch(_ISO_DATE).all():
        return _read_dates(column, "ISO8601")
    readings = [dates for form in _DATE_FORMATS if (dates := _read_dates(column, form)) is not None]
    return readings[0] if len(readings) == 1 else None


def _read_dates(column: pd.Series, form: str) -> pd.Series | None:
    zoned = column.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[-+]\d\d:?\d*)$").all()
    try:
        return pd.to_datetime(column, format=form, utc=bool(zoned))
    except ValueError:
        return None
