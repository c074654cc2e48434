import json
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import bayescv as bcv
from bayescv import backend
from bayescv.splits import Holdout, KFold, LeaveFutureOut, LeaveGroupOut, LeaveOneOut

COMPARE = "compare models.py --data data.csv"


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("options", "design"),
    [
        ("--subsample 5 --split-seed 3", lambda d: LeaveOneOut(5, seed=3)),
        (
            "--cv kfold --folds 3 --repeats 2 --stratify SITE",
            lambda d: KFold(3, repeats=2, stratify=d.site),
        ),
        ("--cv group --groups site --folds 2", lambda d: LeaveGroupOut(d.site, folds=2)),
        ("--cv holdout --test 0.3 --groups site", lambda d: Holdout(0.3, groups=d.site)),
        ("--cv holdout --test late", lambda d: Holdout(d.late)),
        (
            "--cv future --min-train 5 --horizon 2 --step 3 --gap 1 --window 4 --time day",
            lambda d: LeaveFutureOut(5, horizon=2, step=3, gap=1, window=4, time=d.day),
        ),
    ],
)
def test_options_make_the_design(project, bayescv, fits, options, design):
    assert bayescv(f"{COMPARE} {options}").code == 0
    assert [call.cv for call in fits] == [design(project.data)] * 2


def test_fit_options_are_passed_on_and_one_seed_serves_all(project, bayescv, fits):
    bayescv(f"{COMPARE} --method exact --tolerance 2 --draws 50 --jobs 1 --checkpoint kept")
    last = fits[-1]
    assert (last.method, last.tolerance, last.jobs, last.seed) == ("exact", 2, 1, fits[0].seed)
    assert (last.sampler, last.checkpoint.name) == (bcv.Sampler(draws=50), "kept")


def test_json_is_alone_on_standard_output(project, bayescv, fits):
    project.add("import os\nprint('from Python')\nos.write(1, b'from C')\n")
    ran = bayescv(f"{COMPARE} --json --loss squared")
    document = strict_json(ran.out)
    assert {row["model"] for row in document["table"]} == {"flat", "line"}
    assert (document["loss"], document["failed"]) == ("squared", {})
    assert ran.err == "from Python\nfrom C"


def test_out_holds_everything_and_show_reads_it(project, bayescv, fits):
    project.add("MODELS['=1+1\\x1b[2J<b>'] = line\n")
    ran = bayescv(f"{COMPARE} --cv group --groups site --out out")
    out = project.path / "out"
    assert (ran.code, fits[0].checkpoint.resolve()) == (0, out / "checkpoint")
    assert "\x1b" not in ran.out
    saved = bcv.load(out / "result.nc")
    table = pd.read_csv(out / "table.csv", index_col="model")
    assert set(table.index) == {"flat", "line", "'=1+1\x1b[2J<b>"}
    assert table["elpd"].tolist() == pytest.approx(saved.table["elpd"].tolist(), rel=1e-14)
    pointwise = pd.read_csv(out / "pointwise.csv").set_index(["model", "unit"])["elpd"]
    assert pointwise["line"].to_dict() == pytest.approx(saved.pointwise["line"].to_dict())
    predictions = pd.read_csv(out / "predictions.csv").set_index(["model", "row"])
    pd.testing.assert_frame_equal(
        predictions.loc["line"], saved.results["line"].predictions, check_names=False
    )
    assert "&lt;b&gt;" in (out / "report.html").read_text()
    assert bayescv("show out").out == ran.out
    summary = strict_json((out / "summary.json").read_text())
    assert strict_json(bayescv("show out/result.nc --json").out)["table"] == summary["table"]
    assert strict_json(bayescv("show out --json --loss crps").out)["loss"] == "crps"
    saved.results["line"].save("one.nc")
    assert bayescv("show one.nc").out.startswith(f"{saved.results['line']}\n\nWhat 'one' misses:")


def test_out_never_overwrites_a_file_of_the_users(project, bayescv, fits):
    (project.path / "table.csv").write_text("mine")
    ran = bayescv(f"{COMPARE} --out .")
    assert (ran.code, fits, (project.path / "table.csv").read_text()) == (2, [], "mine")
    assert "table.csv" in ran.err


def test_out_spares_a_file_that_an_earlier_run_did_not_write(project, bayescv, fits):
    (project.path / ".bayescv").write_text("bayescv writes, and may replace: table.csv\n")
    (project.path / "predictions.csv").write_text("mine")
    assert (bayescv(f"{COMPARE} --out .").code, fits) == (2, [])


def test_broken_models_cost_the_others_nothing(project, bayescv, fits):
    project.add(
        "def typo(data):\n    return 1 / 0\n"
        "MODELS |= {'typo': typo, 'crash': line, 'short': lambda data: line(data[:9]),\n"
        "  'column': lambda data: data['z'], 'none': lambda data: None,\n"
        "  'quit': lambda data: __import__('sys').exit()}\n"
    )
    ran = bayescv(f"{COMPARE} --json")
    document = strict_json(ran.out)
    failed = document["failed"]
    assert (ran.code, len(document["table"])) == (4, 2)
    assert set(failed) == {"typo", "crash", "short", "column", "none", "quit"}
    assert failed["typo"].startswith('File "models.py", line 11, in typo\n    return 1 / 0')
    assert "bayescv" not in failed["typo"]
    assert "the columns 'x', 'y', 'site'" in failed["column"]
    assert "different observations" in failed["short"]
    assert "FAILED crash:" in bayescv(COMPARE).out


@pytest.mark.parametrize(("name", "code"), [("shaky", 3), ("interrupt", 130)])
def test_exit_codes(project, bayescv, fits, name, code):
    project.add(f"MODELS[{name!r}] = line\n")
    assert bayescv(COMPARE).code == code


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        ("def f(:\n", "", 'File "models.py", line 10'),
        ("import absent_module\n", "", "No module named 'absent_module'"),
        ("del MODELS\n", "", "must define MODELS"),
        ("MODELS = {'a': pm.Model()}\n", "", "not a function"),
        ("MODELS['flat'] = lambda data: line(data[:9])\n", "", "different observations"),
        ("", "--loss brier", "does not fit"),
        ("", "--loss sqared", "Unknown loss"),
        ("", "--seed -1", "seed= must be a whole number"),
        ("", "--method fast --dry-run", "method= must be"),
        ("", "--tolerance nan", "tolerance= must be"),
        ("", "--draws 0", "draws= must be"),
        ("", "--jobs two", "--jobs must be a whole number"),
        ("", "--cv kfold --folds 1", "at least 2"),
        ("", "--groups site", "does not apply to --cv loo"),
        ("", "--cv group", "needs --groups"),
        ("", "--cv group --groups town", "no column 'town'. The columns are 'x', 'y'"),
        ("", "--cv kfold --folds 13", "only 12 rows"),
        ("", "--cv holdout --test day", "must mark test rows"),
        ("", "--cv future --min-train 2 --time site", "--date-format"),
        ("", "--data absent/*.csv", "No file matches absent/*.csv"),
        ("", "--by town", "no column 'town'"),
        ("", "--by x", "None of the 12 parts has the 5 rows"),
        ("", "--out data.csv", "Cannot write"),
        ("del MODELS\n", "--formula site~x", "--family categorical"),
        ("", "--response z", "no column 'z'"),
        ("", "--family t", "apply to formulas"),
    ],
)
def test_bad_input_stops_before_sampling(project, bayescv, fits, code, options, message):
    project.add(code)
    ran = bayescv(f"{COMPARE} {options}")
    assert (ran.code, ran.out, fits) == (2, "", [])
    assert message in ran.err


def test_columns_are_spelled_as_the_model_asks(project, bayescv, fits):
    clean = bayescv(f"{COMPARE} --json --seed 1").out
    project.data.rename(columns=lambda name: f" {name.upper()}").to_csv("data.csv", index=False)
    assert bayescv(f"{COMPARE} --json --seed 1").out == clean


def test_columns_are_respelled_however_a_function_asks_for_them(project, bayescv, fits):
    project.add(
        "import bambi\n"
        "def grouped(data):\n"
        "    print('built', list(data))\n"
        "    pm.Model(coords={'site': data.groupby('Site').size().index})\n"
        "    return bambi.Model('y ~ x + Day', data[data.Late | True])\n"
        "MODELS = {'grouped': grouped}\n"
    )
    ran = bayescv(f"{COMPARE} --dry-run")
    assert (ran.code, set(ran.err.splitlines())) == (0, {"built ['x', 'y', 'Site', 'Day', 'Late']"})


def test_a_column_that_is_asked_for_by_its_own_name_keeps_it(project, bayescv, fits):
    project.add("MODELS = {'m': lambda data: line(data.assign(X=data['x'])[['X', 'x', 'y']])}\n")
    assert bayescv(f"{COMPARE} --dry-run").code == 0


@pytest.mark.parametrize("module", ["helpers", "helpers.priors"])
@pytest.mark.parametrize("at_top", [True, False])
def test_each_model_file_imports_its_own_helpers(project, bayescv, fits, module, at_top):
    statement = f"from {module} import OWNER"
    for name in "north", "south":
        helpers = project.path / name / f"{module.replace('.', '/')}.py"
        helpers.parent.mkdir(parents=True)
        helpers.write_text(f"OWNER = {name!r}\n")
        (project.path / name / "models.py").write_text(
            (project.path / "models.py").read_text() + f"{statement if at_top else ''}\n"
            f"def model(data):\n    {statement}\n    print(OWNER)\n    return line(data)\n"
            f"MODELS = {{{name!r}: model}}\n"
        )
    ran = bayescv("compare north/models.py south/models.py --data data.csv --dry-run")
    assert (ran.code, list(dict.fromkeys(ran.err.split()))) == (0, ["north", "south"])


@pytest.mark.parametrize("rows", ["sort_values('x')", "query('x > -0.6')", "head(9)"])
def test_columns_follow_a_function_that_sorts_or_drops_rows(project, bayescv, fits, rows):
    project.add(f"MODELS = {{'m': lambda data: line(data.{rows})}}\n")
    assert bayescv(f"{COMPARE} --cv group --groups site").code == 0
    kept = project.data.index.isin(eval(f"project.data.{rows}").index)
    assert fits[0].cv.groups.tolist() == project.data.site.tolist()
    np.testing.assert_array_equal(fits[0].y, project.data.y.where(kept))


def test_models_may_learn_from_the_training_rows_and_name_their_response(project, bayescv, fits):
    project.add(
        "import numpy as np\n"
        "def scaled(data, train):\n"
        "    return line(data.assign(y=data['y'] / train['y'].std()))\n"
        "MODELS = {'scaled': scaled, 'formula': 'y ~ x'}\n"
    )
    assert bayescv(f"{COMPARE} --response Y --cv kfold --folds 2").code == 0
    np.testing.assert_allclose([call.y for call in fits], [project.data.y] * 2)


def test_models_with_their_own_data_are_matched_as_in_python(project, bayescv):
    project.add(
        "import numpy as np\n"
        "def pairs(family, scale):\n"
        "    with pm.Model() as model:\n"
        "        y = np.random.default_rng(0).normal(size=(7, 2))\n"
        "        family('y', pm.Normal('mu', shape=2), scale, observed=y)\n"
        "    return model\n"
        "MODELS = {'cells': lambda: pairs(pm.Normal, 1),\n"
        "  'rows': lambda: pairs(pm.MvNormal, np.eye(2) + 0.5)}\n"
    )
    document = strict_json(bayescv("compare models.py --dry-run --json").out)
    assert (document["models"], document["units"]) == (["cells", "rows"], 7)


def test_each_model_is_read_once_for_all_designs(project, bayescv, fits, monkeypatch):
    spy = Mock(wraps=backend.read_candidate)
    monkeypatch.setattr(backend, "read_candidate", spy)
    (project.path / "study.toml").write_text(
        'data = "data.csv"\nmodels = "models.py"\n[designs.a]\n[designs.b]\ncv = "kfold"\n'
    )
    assert (bayescv("run study.toml").code, len(fits), spy.call_count) == (0, 4, 2)


def test_formulas_share_the_complete_rows(project, bayescv, fits):
    project.data.assign(x=project.data.x.where(~project.data.index.isin([0, 11]))).to_csv(
        "data.csv"
    )
    formulas = ["--formula", "y ~ 1", "--formula", "Y ~ np.exp(X) + (1|site)", "--formula", "y ~ z"]
    ran = bayescv("compare --data data.csv --cv group --groups site", *formulas)
    assert [call.cv.groups.tolist() for call in fits] == [project.data.site[1:11].tolist()] * 2
    assert "Left 2 of 12 rows out of every model" in ran.out
    assert "FAILED y ~ z: The data have no column 'z'" in ran.out


def test_a_dry_run_fits_and_writes_nothing(project, bayescv, fits):
    document = strict_json(bayescv(f"{COMPARE} --cv kfold --dry-run --json --out out").out)
    assert (document["models"], document["folds"], document["units"]) == (["flat", "line"], 10, 12)
    assert (fits, (project.path / "out").exists()) == ([], False)


def test_data_describes_the_columns(project, bayescv):
    lines = bayescv("data data.csv").out.splitlines()
    assert lines[0] == "12 rows"
    assert lines[5].split() == ["day", "int64", "0", "12", "0", "11", "5.5"]
