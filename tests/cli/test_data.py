import decimal
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayescv.cli.columns import find_column
from bayescv.cli.tables import DataFile, read_table
from bayescv.errors import BayesCVError

CLEAN = "site,dose,count\nZürich,0.5,1200\nMalmö,-2.125,35\nNone,,7\n"
EXPECTED = pd.DataFrame(
    {"site": ["Zürich", "Malmö", "None"], "dose": [0.5, -2.125, np.nan], "count": [1200, 35, 7]}
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(DataFile(tmp_path / name, **options))[0]

    return read


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "declared delimiter": "sep=;\r\n" + GERMAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "title": "Trial results, 2024\nDraft,,\n\n" + CLEAN,
    "comment": "# made by a, b, c and d, 2024\n" + CLEAN,
    "padding": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "missing word": CLEAN.replace(",,", ",NA,"),
}


@pytest.mark.parametrize("kind", SAME)
def test_ordinary_variants_give_the_clean_table(read, kind):
    pd.testing.assert_frame_equal(read(SAME[kind]), EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("label", ["€", "Å", "°C", "±"])
@pytest.mark.parametrize("n_before", [0, 30_000])
def test_one_rare_character_is_decoded_rightly(read, encoding, label, n_before):
    content = "a,b\n" + "plain,1\n" * n_before + f"{label},0.79\n"
    assert read(content.encode(encoding))["a"].iloc[-1] == label


def test_parquet_keeps_a_named_index_and_reads_decimals(read, tmp_path):
    fixed_point = [decimal.Decimal("0.5"), decimal.Decimal("-2.125"), None]
    EXPECTED.assign(dose=fixed_point).set_index("site").to_parquet(tmp_path / "data.parquet")
    pd.testing.assert_frame_equal(read(None, "data.parquet"), EXPECTED)


def test_a_workbook_with_a_title_and_a_second_sheet(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        EXPECTED.head(1).to_excel(book, sheet_name="pilot")
        EXPECTED.to_excel(book, sheet_name="main", index=False, startrow=2, startcol=1)
        book.sheets["main"]["A1"] = "Trial results"
    pd.testing.assert_frame_equal(read(None, "data.xlsx", sheet="main"), EXPECTED)
    with pytest.raises(BayesCVError, match=r"'pilot', 'main'. Choose one with --sheet"):
        read(None, "data.xlsx")


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_a_workbooks_numbers_are_not_read_again_as_text(read, tmp_path, options):
    cells = {"y": [1.234, 2.125, 3], "dose": ["0,5", "1,5", "2,5"], "mixed": [1.234, "0,5", 1e-20]}
    pd.DataFrame(cells).to_excel(tmp_path / "data.xlsx", index=False)
    assert read(None, "data.xlsx", **options).to_dict("list") == {
        "y": [1.234, 2.125, 3],
        "dose": [0.5, 1.5, 2.5],
        "mixed": [1.234, 0.5, 1e-20],
    }


def workbook_with_formula(stored, *, calculated):
    """Return a workbook whose cell B3 is a formula, with this XML after the cell's name."""
    written, changed = io.BytesIO(), io.BytesIO()
    pd.DataFrame({"x": [1, 2, 3], "y": [1.5, 777, 4.5]}).to_excel(
        written, index=False, engine="openpyxl"
    )
    with zipfile.ZipFile(written) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            xml = old.read(name).decode().replace(' t="n"><v>777</v>', stored)
            new.writestr(name, xml.replace('fullCalcOnLoad="1"', "") if calculated else xml)
    return changed.getvalue()


@pytest.mark.parametrize(
    ("stored", "value"),
    [
        ("><f>A3*2</f><v>4</v>", 4),
        ("><f>A3*0</f><v>0</v>", 0),
        (' t="str"><f>""</f><v></v>', np.nan),
    ],
)
def test_a_formula_gives_its_stored_value(read, stored, value):
    frame = read(workbook_with_formula(stored, calculated=True), "data.xlsx")
    np.testing.assert_array_equal(frame["y"], [1.5, value, 4.5])


@pytest.mark.parametrize("stored", ["><f>A3*2</f><v/>", "><f>A3*2</f><v>0</v>"])
def test_a_formula_that_was_never_calculated_is_refused(read, stored):
    with pytest.raises(BayesCVError, match="Cell B3 of sheet 'Sheet1' is a formula"):
        read(workbook_with_formula(stored, calculated=False), "data.xlsx")


def test_pandas_takes_any_comma_for_a_thousands_separator():
    """So `columns._plain` checks that the digits come in threes."""
    assert pd.read_csv(io.StringIO('a\n"1,2"\n'), thousands=",")["a"].tolist() == [12]


def test_pandas_fills_a_short_line():
    """So `tables._split` uses the csv module."""
    assert pd.read_csv(io.StringIO("a,b\n1,2\n3\n"))["b"].isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a;b\n1.234;1\n", {"decimal": ","}, [1234]),
        ("a;b\n1.234;1\n", {"decimal": "."}, [1.234]),
        ("a,b\n1.234,1\n", {}, [1.234]),
        ('a,b\n1.234,"1,2"\n2.5,3\n7,"2,3"\n', {}, [1.234, 2.5, 7]),
        ('a,b\n1.234,"1,2"\n2.500,3\n', {}, [1.234, 2.5]),
        ("a;b\n1,234;0,5\n", {}, [1.234]),
        ("a;b\n1.234.567;1\n1.234;2\n", {}, [1234567, 1234]),
        ("a,b\n01.02.2024,1\n", {}, [pd.Timestamp("2024-02-01")]),
        ("a,b\n2024/01/02,1\n", {}, [pd.Timestamp("2024-01-02")]),
        ("a,b\n2024-01,1\n", {}, ["2024-01"]),
        ("a\n1,5\n2,25\n", {"delimiter": ";"}, [1.5, 2.25]),
        ("a\n1.5\n2.25\n", {}, [1.5, 2.25]),
        ("a,b\n−1.5,1\n2,0.54\n", {}, [-1.5, 2]),
        ("a,b\n01,1\n1,2\n", {}, ["01", "1"]),
        ("a,b\n101,1\n102A,1\n", {"text": ("A",)}, ["101", "102A"]),
        ("a,b\nNA,1\n1.10,1\n", {"text": ("a",)}, ["NA", "1.10"]),
        ("a,b\nTRUE,1\nfalse,1\n", {}, [True, False]),
        ("a,b\n13/02/2024,1\n", {}, [pd.Timestamp("2024-02-13")]),
        ("a,b\n01/02/2024,1\n", {}, ["01/02/2024"]),
        ("a,b\n01/02/2024,1\n", {"date_format": "%d/%m/%Y"}, [pd.Timestamp("2024-02-01")]),
        ("a,b\n2024-01-01T01:00+01:00,1\n", {}, [pd.Timestamp("2024-01-01", tz="UTC")]),
        ("a,b\n東京,1\n".encode("shift_jis"), {"encoding": "shift_jis"}, ["東京"]),
        ("one,two\na,2019\n5,6\n", {"header": 2}, [5]),
    ],
)
def test_values(read, content, options, expected):
    assert read(content, **options)["a"].tolist() == expected


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("a;b\n1.234;1\n", "d.csv", "Line 2, column 'a'.*--decimal"),
        ('a,b\n1.200,"0,5"\n35,2\n', "d.csv", "Line 2, column 'a'.*--decimal"),
        ("a;b\n1.234;1,2\n3;2,3\n", "d.csv", "Line 2, column 'a'.*--decimal"),
        ('a,b\n"1,234",1.2\n"2,500",1.3\n', "d.csv", "Line 2, column 'a'.*--decimal"),
        (CLEAN.replace("35", "about 35"), "d.csv", "Line 3, column 'count': 'about 35'"),
        ("a,b\n5%,1\n7%,2\n", "d.csv", "'5%' is not a plain number"),
        ("a,b\n1.5-,1\n2.5-,2\n3.5,3\n", "d.csv", "'1.5-' is not a plain number"),
        ("a,b\n−5%,1\n(7%),2\n(8%),3\n", "d.csv", "'−5%' is not a plain number"),
        (CLEAN + "Total,-1.625,1242\n", "d.csv", "Line 5 looks like a summary"),
        (CLEAN + "Oslo,1\n", "d.csv", "Line 5 has 2 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n', "d.csv", "Line 3.*quotation"),
        ("a,b,a\n1,2,3\n", "d.csv", "More than one column is named 'a'"),
        ("1,2\n3,4\n", "d.csv", "Line 1 should be the header"),
        ("a\n1,5\n2,25\n3,5\n", "d.csv", "--delimiter"),
        ("a,b\n", "d.csv", "no rows"),
        ("", "d.csv", "no rows"),
        (bytes(range(256)), "d.csv", "not (a )?text"),
        (CLEAN, "d.xlsx", "not a readable xlsx"),
        (CLEAN, "d.parquet", "not a readable Parquet"),
        (CLEAN, "d.xls", "Save it as CSV"),
        (None, "d.csv", "No such file"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(read, content, name, message):
    with pytest.raises(BayesCVError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    ("cells", "as_groups", "otherwise", "note"),
    [
        ("1.1|1.10|", "1.1|1.10|", "1.1|1.1|", "Took 1.1 and 1.10 as one value"),
        ("1E2|100", "1E2|100", "100.0|100.0", "Took 1E2 and 100 as one value"),
        ("US|NA|", "US|NA|", "US||", "Took NA as missing"),
        ("0.0|-0.0|1.5", "0.0|-0.0|1.5", "0.0|-0.0|1.5", ""),
        ("007|7", "007|7", "007|7", ""),
        ("2|10|NA", "2.0|10.0|", "2.0|10.0|", ""),
        ("north|NA", "north|", "north|", ""),
        ("TRUE|NA", "True|", "True|", ""),
        ("NA|NA", "|", "|", ""),
    ],
)
def test_a_label_is_kept_in_a_grouping_and_never_lost_silently(
    tmp_path, cells, as_groups, otherwise, note
):
    def read(**options):
        frame, notes, _ = read_table(DataFile(tmp_path / "data.csv", **options))
        return "|".join(frame["a"].astype(str).fillna("")), "".join(notes).split(" in column")[0]

    (tmp_path / "data.csv").write_text("a,b\n" + "".join(f"{c},x\n" for c in cells.split("|")))
    assert read(groupings=("A", "absent")) == (as_groups, note and "Kept the labels")
    assert read() == (otherwise, note)
    assert read(text=("a",)) == (cells, "")


def test_names_are_found_despite_case_and_spacing():
    frame = pd.DataFrame(columns=["Air Flow", "xy", "XY"])
    assert [find_column(frame, name) for name in ("air_flow", "XY")] == ["Air Flow", "XY"]
    with pytest.raises(BayesCVError, match="more than one column like 'Xy'"):
        find_column(frame, "Xy")
    with pytest.raises(BayesCVError, match=r"no column 'z'. The columns are 'Air Flow', 'xy'"):
        find_column(frame, "z")


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(0, 2**32 - 1), st.sampled_from([",.", ";,", ";.", "\t,", "\t.", "|.", ",,"]))
def test_numbers_survive_any_dialect_exactly(tmp_path_factory, seed, marks):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(2, 30), rng.integers(2, 6)
    values = rng.normal(size=(rows, columns)) * 10.0 ** rng.integers(-8, 9, columns)
    frame = pd.DataFrame(values).add_prefix("x")
    path = tmp_path_factory.mktemp("dialect") / "data.csv"
    frame.to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    pd.testing.assert_frame_equal(read_table(DataFile(path))[0], frame, check_exact=True)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.lists(st.integers(1000, 999_999), min_size=2, max_size=5),
    st.sampled_from(["{:.3f}", "{:g}"]),
    st.sampled_from(".,"),
    st.sampled_from(",;\t"),
    st.sampled_from(["1,2", "1.2", "1.234,5", "1,234.5", "7"]),
)
def test_no_neighbour_multiplies_a_column(
    tmp_path_factory, thousandths, form, mark, delimiter, neighbour
):
    values = [number / 1000 for number in thousandths]
    cells = {"x": [form.format(value).replace(".", mark) for value in values], "other": neighbour}
    path = tmp_path_factory.mktemp("neighbour") / "data.csv"
    pd.DataFrame(cells).to_csv(path, sep=delimiter, index=False)
    try:
        outcome = read_table(DataFile(path, delimiter=delimiter))[0]["x"].tolist()
    except BayesCVError as error:
        outcome = str(error)
    assert outcome == values or "--decimal" in outcome
