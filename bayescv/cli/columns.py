"""A data file's columns: finding one by name, and giving each its type with no silent guess.

pandas says what is a number or a date. It must be told the decimal mark, and its own `thousands`
option reads 1,2 as 12, so those two marks are settled here. Left to type whole files, the readers
of pandas and DuckDB both choose a reading of 1.200 without a word, and may be 1,000 times out.
"""

import re
import unicodedata
import warnings
from collections.abc import Iterable

import pandas as pd
from pandas.api.types import is_string_dtype
from pandas.tseries.api import guess_datetime_format

from bayescv.errors import BayesCVError, listing

# pandas' own list also has "None", which is a common level of a treatment.
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
# An abbreviation such as US or EMEA.
_CODE = r"[A-Z]{2,}"
# For each decimal mark, the characters that may separate thousands.
_THOUSANDS = {".": "[, '’\u00a0\u202f]", ",": "[. '’\u00a0\u202f]"}
# A number with a currency, a per cent sign, a bound, or an accountant's brackets or final minus.
_DECORATED = r"[-+−(]?[$€£¥<>]?\s?[-+−]?[\d.,]*\d\s?[%$€£¥]?[-−)]?"
# A float holds every whole number of up to this many digits.
_EXACT_DIGITS = 15


def find_column(frame: pd.DataFrame, name: str) -> str:
    """Return the column that a name means, allowing for case, spacing and punctuation."""
    matches = _matches(frame, name)
    if len(matches) != 1:
        problem = "more than one column like" if matches else "no column"
        present = listing(map(repr, frame.columns), 40)
        raise BayesCVError(f"The data have {problem} {name!r}. The columns are {present}.")
    return matches[0]


def respelled(frame: pd.DataFrame, names: set[str]) -> pd.DataFrame:
    """Copy a frame, renaming each column that exactly one of `names` means."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        if len(matches := _matches(frame, name)) == 1:
            spellings.setdefault(matches[0], []).append(name)
    return frame.rename(columns={old: new[0] for old, new in spellings.items() if len(new) == 1})


def _matches(frame: pd.DataFrame, name: str) -> list[str]:
    if name in frame.columns:
        return [name]
    wanted = folded(name)
    return [column for column in frame.columns if folded(column) == wanted]


def folded(name: str) -> str:
    """Reduce a name to what all its spellings share."""
    return re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", name).casefold())


def tidy(cells: pd.Series) -> pd.Series:
    """Return cells as text, with no padding and with one spelling of each accent."""
    return cells.astype(str).str.normalize("NFC").str.strip().str.strip("\u200b\ufeff")


def as_written(cells: pd.Series) -> pd.Series:
    """Return the text of the cells that are not empty."""
    text = tidy(cells)
    return text[text != ""]


def typed(
    cells: pd.DataFrame,
    delimiter: str,
    decimal: str | None,
    date_format: str | None,
    as_text: Iterable[str],
    groupings: Iterable[str],
) -> tuple[pd.DataFrame, list[str]]:
    """Give each column its type, and return notes on what was assumed.

    The index of `cells` holds the line numbers that errors cite. The columns `as_text` stay as
    they are written, and so do the `groupings` if a type would lose one of their labels.
    """
    written = {str(name): as_written(column) for name, column in cells.items()}
    labels = {find_column(cells, name) for name in as_text}
    groups = {column for name in groupings for column in _matches(cells, name)}
    columns = {
        name: text if name in labels else text[~text.isin(_MISSING)]
        for name, text in written.items()
    }
    # Each column is read under each decimal mark. A mark fits if it makes every cell a number.
    readings = {
        name: {mark: _plain(text, cells[name], mark) for mark in decimal or ".,"}
        for name, text in columns.items()
        if name not in labels
    }
    fitting = {
        name: [mark for mark, plain in by_mark.items() if plain.notna().all()]
        for name, by_mark in readings.items()
    }
    shown = {marks[0] for marks in fitting.values() if len(marks) == 1}
    notes = []
    for name, marks in fitting.items():
        text, by_mark = columns[name], readings[name]
        if not marks:
            columns[name] = _not_numbers(text, by_mark.values(), date_format, name in groups)
            continue
        mark = marks[0]
        if len(marks) == 2 and (unclear := by_mark["."] != by_mark[","]).any():
            mark = _decimal_mark(text[unclear], text[~unclear], delimiter, shown)
            if mark == "." and "," in shown:
                notes.append(
                    f"Took the point in {text[unclear].iloc[0]}, column {name!r}, as a decimal "
                    "point, though another column may have decimal commas; --decimal overrides."
                )
        columns[name] = _numbers(text, by_mark[mark])
    for name in readings:
        if (loss := _lost_label(written[name], columns[name])) and name in groups:
            columns[name] = written[name]
            notes.append(f"Kept the labels in column {name!r} as written, and did not take {loss}.")
        elif loss:
            notes.append(
                f"Took {loss} in column {name!r}. If it holds labels, say --text {name!r}."
            )
    return pd.DataFrame(columns, index=cells.index), notes


def _lost_label(written: pd.Series, values: pd.Series) -> str:
    """Say which cells were merged or taken as missing, though they could be distinct labels."""
    spellings = written[values.index].drop_duplicates()
    meanings = values[spellings.index]
    # Rounding leaves -0.0 beside 0.0 in many a column of measurements.
    if (repeated := meanings[meanings.duplicated() & (meanings != 0)]).size:
        first, second, *_ = spellings[meanings == repeated.iloc[0]]
        return f"{first} and {second} as one value"
    # Among numbers or words, NA is how R writes a gap. Among codes, it may be Namibia's.
    is_among_codes = is_string_dtype(values) and spellings.str.fullmatch(_CODE).all()
    return "NA as missing" if is_among_codes and (written == "NA").any() else ""


def _plain(text: pd.Series, cells: pd.Series, mark: str) -> pd.Series:
    """Spell numbers as Python does, given their decimal mark. Other cells become missing."""
    if text.str.contains("[０-９]").any():
        text = text.str.translate(str.maketrans("０１２３４５６７８９", "0123456789"))
    separator = _THOUSANDS[mark]
    grouped = text.str.fullmatch(rf"[-+−]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{mark}]\d*)?")
    plain = text.mask(grouped, text.str.replace(separator, "", regex=True))
    plain = plain.mask(plain.str.contains(separator)).str.replace(mark, ".").str.replace("−", "-")
    if cells.dtype == object:  # A workbook's own numbers have no marks to interpret.
        plain = plain.where(cells.map(type).eq(str), text)
    return plain.where(pd.to_numeric(plain, errors="coerce").notna())


def _decimal_mark(unclear: pd.Series, others: pd.Series, delimiter: str, shown: set[str]) -> str:
    """Choose the decimal mark of a column in which cells such as 1.234 have two readings.

    `others` are the column's remaining cells, and `shown` the decimal marks that other columns
    seem to use. Those may be lists or codes, such as 1,2, so they cannot alone make 1.234 a
    thousand times larger.
    """
    mark, other = ".," if "." in unclear.iloc[0] else ",."
    # No program writes decimals as both 1.200 and 35: it would write 1.2, or 35.000.
    padded = unclear.str.endswith("0").any() and others.str.fullmatch(r"-?\d+").any()
    for_thousands = padded and shown == {other}
    for_decimals = shown == {mark} or (mark == "." and delimiter == ",")
    if for_decimals != for_thousands:
        return mark if for_decimals else other
    raise BayesCVError(
        f"Line {unclear.index[0]}, column {unclear.name!r}: the mark in {unclear.iloc[0]} could "
        "separate decimals or thousands. Say which is the decimal mark: --decimal . or --decimal ,"
    )


def _numbers(text: pd.Series, plain: pd.Series) -> pd.Series:
    if text.empty or not plain.str.fullmatch(r"[-+]?\d+").all():
        return plain.astype(float)  # pandas.to_numeric can get the last digit wrong.
    # Identifiers stay text where numbers would merge them: very long ones, or 01 beside 1.
    digits = plain.str.lstrip("+")
    if (
        digits.str.len().max() > _EXACT_DIGITS
        or digits.str.lstrip("0").nunique() < digits.nunique()
    ):
        return text
    return digits.astype("int64")


def _not_numbers(
    text: pd.Series, readings: Iterable[pd.Series], date_format: str | None, is_grouping: bool
) -> pd.Series:
    """Read truth values, dates or labels. Refuse mostly numbers, unless they name groups."""
    if text.str.lower().isin(["true", "false"]).all():
        return text.str.lower() == "true"
    for formats in [date_format] if date_format else [], _date_formats(text.iloc[0]):
        dates = [found for form in formats if (found := _dates(text, form)) is not None]
        if len(dates) == 1:  # With two readings, 01/02/2024 stays text.
            return dates[0]
    if is_grouping:
        return text
    numeric = max(readings, key=pd.Series.count).notna()
    version_number = text.str.fullmatch(r"\d+(\.\d+){2,}")
    if (numeric | (text.str.fullmatch(_DECORATED) & ~version_number)).mean() >= 0.5:
        odd = text[~numeric]
        raise BayesCVError(
            f"Line {odd.index[0]}, column {text.name!r}: {odd.iloc[0]!r} is not a plain number, "
            "in a column that looks numeric. Correct it, or leave the cell empty if the value is "
            f"missing. If the column holds labels, say --text {text.name!r}."
        )
    return text


def _date_formats(example: str) -> list[str]:
    """List the formats in which a cell could be a whole date."""
    with warnings.catch_warnings(action="ignore"):
        guesses = {guess_datetime_format(example, dayfirst=first) or "" for first in (True, False)}
    # Nobody writes the year and then the day, or the month first with dots.
    formats = [form for form in guesses if "%d" in form and not re.match(r"%Y.?%d|%m\.", form)]
    return ["ISO8601" if form.startswith("%Y-%m-%d") else form for form in formats]


def _dates(text: pd.Series, form: str) -> pd.Series | None:
    zoned = text.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[-+]\d\d:?\d*)$").all()
    try:
        return pd.to_datetime(text, format=form, utc=bool(zoned))
    except ValueError:
        return None
