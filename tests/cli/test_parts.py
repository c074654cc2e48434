"""Studies of many parts. scikit-learn's models need no sampler, so most of these run whole."""

import json
import sys
import unicodedata
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import bayescv as bcv
from bayescv.cli import fitting
from bayescv.cli.folders import folder_names
from bayescv.cli.formulas import grouping_names, response_names
from bayescv.cli.outcomes import Outcome
from bayescv.cli.overview import Overview
from bayescv.cli.parts import Place

RIDGES = """
from sklearn.linear_model import Ridge
import bayescv as bcv
MODELS = {"line": bcv.External(Ridge(), ["x"]), "flat": bcv.External(Ridge(1e6), ["x"])}
"""
OPTIONS = "ridges.py --response y --loss squared --jobs 1 --out out"
BY_SITE = f"compare {OPTIONS} --data sites.csv --by site"


@pytest.fixture(autouse=True)
def sites(project, monkeypatch):
    """Write sites.csv, with so many rows for each label. Reports are empty, to save time."""
    Path("ridges.py").write_text(RIDGES)
    monkeypatch.setattr(bcv.Comparison, "report", lambda self, path, **_: path.touch())

    def write(sizes):
        rng = np.random.default_rng(0)
        site = [label for label, size in sizes.items() for _ in range(size)]
        x, noise, z = rng.normal(size=(3, len(site))).round(2)
        frame = pd.DataFrame({"site": site, "x": x, "y": (2 * x + noise).round(2), "z": z})
        frame.to_csv("sites.csv", index=False)
        return frame

    return write


def squared_errors(rows, penalty):
    held_out = cross_val_predict(Ridge(penalty), rows[["x"]], rows["y"], cv=LeaveOneOut())
    return ((rows["y"] - held_out) ** 2).sum()


def test_each_part_is_scored_alone_and_the_total_adds_them(bayescv, sites):
    frame = sites({"a": 5, "b": 7, "tiny": 2, "c": 6})
    ran = bayescv(BY_SITE)
    assert ran.code == 4
    assert "FAILED data (tiny): Too small" in ran.out
    groups = frame[frame.site != "tiny"].groupby("site")
    line, flat = (groups.apply(squared_errors, penalty) for penalty in (1, 1e6))
    summary = pd.read_csv("out/summary.csv").set_index(["site", "model"])
    assert summary["loss"].xs("line", level=1)[:3].tolist() == pytest.approx(line / groups.size())
    assert summary["status"].tolist() == ["ok"] * 6 + ["failed"] * 2
    total = pd.read_csv("out/totals.csv").set_index("model").loc["flat"]
    assert total["diff"] == pytest.approx((flat - line).sum() / 18)
    assert total["diff_se"] == pytest.approx(np.sqrt(3) * (flat - line).std() / 18)
    assert set(pd.read_csv("out/b/predictions.csv")["row"]) == set(range(5, 12))
    assert bayescv("show out").out == ran.out
    assert "by absolute loss" in bayescv("show out --loss absolute").out


def test_two_columns_split_the_data_and_may_share_a_name_with_ours(bayescv, sites):
    frame = sites({"a": 10, "b": 5})
    frame.assign(model=["2020"] * 5 + [None] * 5 + ["-1"] * 5).to_csv("sites.csv", index=False)
    assert bayescv(f"{BY_SITE} --by model --cv kfold --folds 2").code == 0
    summary = pd.read_csv("out/summary.csv").query("model == 'line'")
    labels = summary[["site", "by_model"]].to_numpy().tolist()
    assert labels == [["a", "2020"], ["a", "(missing)"], ["b", "-1"]]
    assert summary["folder"].iloc[0] == "a/2020"


@pytest.mark.parametrize(
    "labels",
    [
        ["1.1", "1.10", "1.2"],
        ["007", "08", "10.50", "NA", None],
        ["Europe", "NA", "null", None],
        ["101", "102", "102A"],
        ["31/12/2023", "01/01/2024"],
        ["2024-01-01", "2024-01-01 00:00:00"],
    ],
)
def test_a_part_is_labelled_as_the_file_spells_it(bayescv, sites, labels):
    sites(dict.fromkeys([*labels[1:], labels[0]], 5))
    parts = json.loads(bayescv(f"{BY_SITE} --dry-run --json").out)["comparisons"]
    assert [(each["by"]["site"], each["rows"]) for each in parts] == [(x, 5) for x in labels]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_the_models_of_a_part_still_get_numbers_and_dates(bayescv, sites, monkeypatch, suffix):
    frame = sites({10: 5, 2: 5, None: 5}).assign(day=pd.Timestamp("2024-03-01"))
    if suffix == "csv":
        frame["site"] = frame["site"].astype("Int64")  # Or pandas would write 2.0.
    write = {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[suffix]
    write(f"in.{suffix}", index=False)
    seen = []
    monkeypatch.setattr(fitting, "prepare", lambda tasks, _: seen.append(tasks[0]))
    bayescv(f"compare {OPTIONS} --data in.{suffix} --by site --by day --dry-run")
    assert [task.place.part for task in seen] == [f"{x} / 2024-03-01" for x in (2, 10, "(missing)")]
    assert seen[0].frame[["site", "day"]].iloc[0].tolist() == [2, pd.Timestamp("2024-03-01")]


@pytest.mark.parametrize("labels", [["1.1", "1.10", "1.2"], ["NA", "US", "ZA"]])
def test_groups_are_neither_merged_nor_dropped(bayescv, sites, monkeypatch, labels):
    sites(dict.fromkeys(labels, 2))
    command = "compare --data sites.csv --dry-run --json"
    ran = bayescv(f"{command} {OPTIONS} --cv group --groups site")
    assert json.loads(ran.out)["folds"] == 3
    seen = []
    monkeypatch.setattr(fitting, "prepare", lambda tasks, _: seen.extend(tasks[0].frame["site"]))
    bayescv(f"{command} --formula y~(1|site)")
    assert seen[::2] == labels


def test_the_groupings_of_a_formula():
    assert grouping_names("y ~ x + C(dose) + (z | site:`plot no`)") == ["dose", "site", "plot no"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name == "href"]


def test_labels_stay_text_and_inside_the_folder(project, bayescv, sites):
    labels = ["../up", "=1+1", "<script>#?%41", None, "(missing)"]
    frame = sites(dict.fromkeys(labels, 5)).rename(columns={"site": "@site"})
    frame.to_csv("sites.csv", index=False)
    before = set(project.path.iterdir())
    assert bayescv(f"compare {OPTIONS} --data sites.csv --by @site --cv kfold --folds 2").code == 0
    assert set(project.path.iterdir()) - before == {project.path / "out"}
    summary = pd.read_csv("out/summary.csv")
    assert set(summary["'@site"]) == {"../up", "'=1+1", "<script>#?%41", "(missing)"}
    page = Page(Path("out/index.html").read_text())
    assert "script" not in page.tags
    assert len(set(page.links)) == len(labels) + 1
    assert all(Path("out", unquote(link)).is_file() for link in page.links)


AWKWARD = [
    "North",
    "north",
    "nul",
    "COM1.txt",
    "Checkpoint",
    "summary.csv",
    ".",
    "..",
    "a/b",
    "a-b",
]
AWKWARD += ["a.", "a ", "é", "e\u0301", "ß", "SS", "ı", "I", "x" * 300, "x" * 301, "字" * 90, "*"]


@settings(max_examples=50, deadline=None)
@given(st.sets(st.text(min_size=1) | st.sampled_from(AWKWARD)))
def test_folder_names_are_safe_and_distinct(labels):
    names = folder_names(labels).values()
    assert len({unicodedata.normalize("NFD", name).upper() for name in names}) == len(labels)
    for name in names:
        assert 0 < len(name.encode()) <= 255
        assert not set(name) & set('/\\:*?"<>|\0')
        assert not name.startswith((".", "-", "~"))
        assert not name.endswith((".", " "))
        assert name.lower().partition(".")[0] not in {"nul", "com1", "checkpoint", "summary"}


def test_a_plain_label_is_its_own_folder():
    assert list(folder_names(["North", "2024", "São Paulo"]).values()) == [
        "North",
        "2024",
        "São Paulo",
    ]


def test_patterns_name_their_files_and_pass_over_our_own(project, bayescv, sites):
    frame = sites({"a": 5, "b": 5})
    for name, rows in frame.groupby("site"):
        Path(f"in/{name}").mkdir(parents=True)
        rows.to_csv(f"in/{name}/data.csv", index=False)
    Path("in/a/~$data.csv").touch()
    options = OPTIONS.replace("--out out", "--out in/out --json --data")
    first = bayescv(f"compare {options} in/**/*.csv")
    assert [each["data"] for each in json.loads(first.out)["comparisons"]] == ["a", "b"]
    assert bayescv(f"compare {options} in/**/*.csv").out == first.out
    by_a_shell = "in/a/data.csv in/b/data.csv in/out/summary.csv"
    expanded = f"{options.removeprefix('ridges.py')} {by_a_shell} ridges.py"
    assert bayescv(f"compare {expanded}").out == first.out


def test_too_many_parts_are_refused_before_any_model_is_read(bayescv, sites):
    sites(dict.fromkeys(range(1001), 1))
    Path("ridges.py").write_text("open('ran.txt', 'w')")
    ran = bayescv(BY_SITE)
    assert (ran.code, "the limit is 1,000" in ran.err) == (2, True)
    assert not Path("ran.txt").exists()
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("left", "names"),
    [
        ("log(y)", ["y"]),
        ("y['yes']", ["y"]),
        ("p(k, n)", ["k"]),
        ("censored(log(t), status)", ["t"]),
        ("c(a, b)", ["a", "b"]),
        ("`dose (mg)`", ["dose (mg)"]),
    ],
)
def test_the_response_of_a_formula(left, names):
    assert response_names(f"{left} ~ x + (1 | g)") == names


def test_each_response_is_compared_on_its_own_rows_and_never_added(project, bayescv, fits, sites):
    frame = sites({"a": 6, "b": 6})
    frame.assign(z=frame.z.mask(frame.index == 0)).to_csv("sites.csv", index=False)
    project.add("del MODELS['flat']\n")
    Path("study.toml").write_text(
        'data = "sites.csv"\nby = "site"\nmodels = "models.py"\nformulas = ["z ~ 1", "Y ~ 1"]'
    )
    document = json.loads(bayescv("run study.toml --json").out)
    found = {each["folder"]: each for each in document["comparisons"]}
    assert {k: v["scoring"]["rows"] for k, v in found.items()} == {
        "a/z": 5,
        "a/y": 6,
        "b/z": 6,
        "b/y": 6,
    }
    totals = {each["response"]: each["table"] for each in document["totals"]}
    assert {row["model"] for row in totals["y"]} == {"line", "Y ~ 1"}
    of_z = [found[name]["table"][0]["elpd"] for name in ("a/z", "b/z")]
    assert [row["elpd"] for row in totals["z"]] == pytest.approx([sum(of_z)])


def test_a_function_that_predicts_another_column_in_each_file_gets_no_total(project, bayescv, fits):
    project.data[["x", "y"]].to_csv("in1.csv", index=False)
    project.data[["x", "day"]].to_csv("in2.csv", index=False)
    project.add("MODELS = {'last': lambda d: line(d.assign(y=d.iloc[:, -1]))}")
    ran = bayescv("compare models.py --data in?.csv --json")
    assert (ran.code, json.loads(ran.out)["totals"]) == (0, [])


@pytest.mark.parametrize(
    ("step", "grade"), [("data", "clear"), ("line", "probable"), ("part", "probable")]
)
def test_a_part_whose_every_model_fails_weakens_the_verdict_and_a_tiny_one_does_not(step, grade):
    ranking = [{"model": "line", "loss": 1, "mcse": 0}, {"model": "flat", "loss": 2, "mcse": 0}]
    details = {"loss": "log", "ranking": ranking, "reliable": True, "decisive": True}
    scoring = {"response": "", "losses": 10, "diff_se": [[0, 1], [1, 0]]}
    outcomes = [Outcome(Place(f"site {i}"), "", details, scoring) for i in range(12)]
    outcomes.append(Outcome(Place("odd"), failed={step: "Why."}, candidates=("line", "flat")))
    (total,) = Overview(outcomes).document()["totals"]
    assert (total["grade"], total["left_out"], len(total["parts"])) == (grade, ["odd"], 12)


@pytest.fixture
def made(monkeypatch):
    """The titles of the comparisons that are made, and not skipped."""
    titles, compare = [], fitting._compare

    def spy(task, options):
        titles.append(task.place.title)
        return compare(task, options)

    monkeypatch.setattr(fitting, "_compare", spy)
    return titles


def test_a_rerun_makes_only_what_has_changed(bayescv, sites, made):
    def rerun(more=""):
        made.clear()
        ran = bayescv(f"{BY_SITE} --cv kfold --folds 2 {more}")
        return sorted(made), ran.out

    frame = sites({"a": 5, "b": 5})
    _, printed = rerun()
    assert rerun() == ([], printed)
    Path("out/a/table.csv").write_text("damaged")
    assert rerun() == (["a"], printed)
    frame.assign(z=frame.z.mask(frame.index == 7, 1e-12)).to_csv("sites.csv", index=False)
    assert rerun()[0] == ["b"]
    assert rerun("--split-seed 1")[0] == ["a", "b"]
    Path("out/b/notes.txt").write_text("mine")
    frame.head(8).to_csv("sites.csv", index=False)
    assert rerun("--split-seed 1")[0] == []
    left = {path.name for path in Path("out/b").glob("[!.]*")}
    assert left == {"notes.txt", "summary.json"}  # The result on its former rows is gone.


@pytest.mark.parametrize("change", ["nothing", "module", "file", "environment", "version"])
def test_a_rerun_sees_whatever_a_model_depends_on(project, bayescv, fits, monkeypatch, change):
    Path("outer.py").write_text("def unused():\n    import inner\n")
    Path("inner.py").write_text("")
    Path("slope.txt").write_text("1")
    project.add(
        "import os, pathlib\n"
        "def model(data):\n"
        "    import outer\n"
        "    slope = float(pathlib.Path('slope.txt').read_text() + os.environ.get('DIGIT', ''))\n"
        "    return line(data, slope)\n"
        "MODELS = {'model': model}\n"
    )
    monkeypatch.delitem(sys.modules, "outer", raising=False)
    command = "compare models.py --data data.csv --seed 1 --out out"
    assert bayescv(command).code == 0
    {
        "nothing": lambda: Path("data.csv").touch(),
        "module": lambda: Path("inner.py").write_text("A = 1"),
        "file": lambda: Path("slope.txt").write_text("2"),
        "environment": lambda: monkeypatch.setenv("DIGIT", "1"),
        "version": lambda: monkeypatch.setattr("sys.version", "4.0"),
    }[change]()
    assert (bayescv(command).code, len(fits)) == (0, 1 if change == "nothing" else 2)


def test_a_function_that_does_its_own_fitting_is_never_skipped(bayescv, sites, made):
    sites({"a": 5})
    Path("ridges.py").write_text(f"{RIDGES}MODELS['own'] = bcv.External(lambda a, b: b['x'])")
    assert [bayescv(BY_SITE).code for _ in range(2)] == [0, 0]
    assert made == ["a", "a"]


@pytest.mark.parametrize("name", ["summary.csv", "index.html", "b/table.csv"])
def test_a_file_of_the_users_stops_the_study_before_it_starts(bayescv, sites, made, name):
    sites({"a": 5, "b": 5})
    Path("out/b").mkdir(parents=True)
    Path("out", name).write_text("mine")
    assert (bayescv(BY_SITE).code, made, Path("out", name).read_text()) == (2, [], "mine")


def test_a_slip_that_fails_every_part_leaves_the_earlier_results(bayescv, sites):
    sites({"a": 5, "b": 5})
    first = bayescv(f"{BY_SITE} --cv kfold --folds 2")
    assert bayescv(f"{BY_SITE} --cv group --groups town").code == 2
    assert bayescv("show out").out == first.out


def test_a_panel_is_read_by_cell_for_a_forecast(project, bayescv):
    rng = np.random.default_rng(0)
    panel = pd.DataFrame({"unit": np.repeat([1, 2, 3], 6), "t": np.tile(range(6), 3)})
    panel.assign(x=rng.normal(size=18), y=rng.normal(size=18)).to_csv("data.csv", index=False)
    project.add(
        "def walks(d):\n"
        "    table = d.pivot(index='unit', columns='t', values='y').to_numpy()\n"
        "    with pm.Model() as model:\n"
        "        start = pm.Normal.dist(0, 5)\n"
        "        pm.GaussianRandomWalk('y', pm.Normal('drift'), init_dist=start, observed=table)\n"
        "    return model\n"
        "MODELS = {'walks': walks, 'line': line}\n"
    )
    options = "--response y --cv future --min-train 4 --time t --dry-run --json"
    document = json.loads(bayescv(f"compare models.py --data data.csv {options}").out)
    assert (document["models"], document["rows"], document["folds"]) == (["walks", "line"], 18, 2)
