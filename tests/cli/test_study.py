import json
from pathlib import Path

import pytest

import bayescv as bcv

EXAMPLES = sorted((Path(__file__).parents[2] / "models").glob("*/study.toml"))
HEAD = 'data = "data.csv"\nmodels = "models.py"\n'


def test_data_by_models_by_designs(project, bayescv, fits, monkeypatch):
    project.data.head(9).to_parquet("small.parquet")
    Path("study.toml").write_text(
        'data = ["data.csv", "small.parquet", "absent.csv"]\nmodels = "models.py"\n'
        'seed = 1\nout = "out"\n'
        '[formulas]\nrobust = { formula = "y ~ x", family = "t" }\n'
        '[designs.rows]\ncv = "kfold"\nfolds = 3\n'
        '[designs.sites]\ncv = "group"\ngroups = "site"\nloss = "squared"\n',
        encoding="utf-8-sig",
    )
    monkeypatch.chdir(project.path.parent)
    monkeypatch.setattr(bcv.Comparison, "report", lambda self, path, brief: path.touch())
    ran = bayescv("run --json --seed 5", str(project.path / "study.toml"))
    found = {(c["data"], c["design"]): c for c in json.loads(ran.out)["comparisons"]}
    assert (ran.code, len(found), len(fits), {call.seed for call in fits}) == (4, 6, 12, {5})
    assert "absent.csv" in found["absent", "rows"]["failed"]["data"]
    assert (found["small", "sites"]["loss"], found["small", "rows"]["loss"]) == ("squared", "log")
    assert bcv.load(project.path / "out/small/rows/result.nc").pointwise.shape == (9, 3)
    assert bayescv("show --json", str(project.path / "out")).out == ran.out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('models = "models.py"', "takes data, but there are none"),
        ('formulas = ["y ~ x"]', "Formulas need data"),
        ('data = "data.csv"', "no models"),
        (HEAD + "seed = ", "not valid TOML"),
        (HEAD + "metod = 'exact'", "Did you mean 'method'"),
        (HEAD + "seed = 1.5", "seed must be a whole number"),
        (HEAD + "seed = true", "not True"),
        (HEAD + "seed = 1\nSeed = 2", "set twice"),
        (HEAD + "[designs.a]\nseed = 1", "top of the file"),
        (HEAD + "[[designs]]\ncv = 'loo'", "table with a name"),
        (HEAD + "[designs.'']", "empty name"),
        (HEAD + "[formulas]\nflat = 'y ~ 1'", "More than one model is named 'flat'"),
        (HEAD + "[formulas.a]\nfamily = 't'", "needs one formula"),
        ('data = "absent.csv"\nmodels = "models.py"', "absent.csv"),
        ('models = "models.py"\nby = "site"', "needs data"),
        ('data = "new\\table.csv"', "write / between folders"),
    ],
)
def test_a_bad_study_is_refused(project, bayescv, text, message):
    Path("study.toml").write_text(text)
    ran = bayescv("run study.toml --dry-run")
    assert (ran.code, ran.out) == (2, "")
    assert message in ran.err


@pytest.mark.parametrize("study", EXAMPLES, ids=lambda path: path.parent.name)
def test_every_example_study_passes_its_checks(project, bayescv, study):
    ran = bayescv("run --dry-run", str(study))
    assert (ran.code, ran.err) == (0, "")


def test_a_study_ends_with_one_summary_of_its_designs(project, bayescv, fits):
    project.add("MODELS = {'flat': line, 'vague': line}")
    Path("study.toml").write_text(
        f'{HEAD}[designs.rows]\ncv = "loo"\n[designs.sites]\ncv = "group"\ngroups = "site"\n'
        'loss = "squared"\n[designs.broken]\ncv = "group"\ngroups = "absent"\n'
    )
    rows, sites, _ = json.loads(bayescv("run study.toml --json").out)["comparisons"]
    lines = bayescv("run study.toml").out.split("== Summary ==\n")[1].splitlines()
    rival = rows["table"][1]
    lead = [rival["model"], f"{-rival['elpd_diff']:.1f}", f"{rival['diff_se']:.1f}"]
    assert lines[1].split() == ["rows", "12", "log", rows["best"], *lead, rows["grade"]]
    assert lines[2].split()[:4] == ["sites", "12", "squared", sites["best"]]
    assert float(lines[2].split()[5]) == pytest.approx(sites["ranking"][1]["diff"], rel=0.01)
    assert lines[3].split() == ["broken", *"------", "failed"]
    assert f"clear in {rows['decisive'] + sites['decisive']} of 2" in lines[-1]
