from base64 import b64decode
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from bayescv import BayesCVError
from bayescv.records import Response, Run
from bayescv.report import page
from bayescv.results import Comparison, CVResult
from bayescv.teaching import ConjugateRegression, polynomial

pytestmark = pytest.mark.filterwarnings("error")

NAME = '<script>"$模型$"</script>'
LABEL = "<img src=x>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def result(degree, **fields):
    x = np.linspace(-1, 1, 25)
    y = pd.Series(np.sin(3 * x) + 3 * (x == 1), [*map(str, range(24)), LABEL])
    record = ConjugateRegression(polynomial(x, degree), y).cross_validate().record
    return CVResult(replace(record, **fields))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    run = Run("exact", 123456789, 0.5, problems=("A <b>fit</b> failed.",), versions={"pymc": "6.5"})
    comparison = Comparison({NAME: result(3), "line": result(1, run=run)}, "squared")
    path = tmp_path_factory.mktemp("page") / "new" / "report.html"
    comparison.report(path)
    return comparison, Page(path)


def test_it_holds_the_verdict_diagnostics_seed_and_versions(written):
    comparison, report = written
    for expected in [
        comparison.verdict,
        "A <b>fit</b> failed.",
        "123456789",
        "pymc 6.5",
        "stacking",
    ]:
        assert expected in report.text


def test_it_has_one_title_explains_its_columns_and_draws_no_diagonal_of_folds(written):
    _, report = written
    tags = [(tag, attributes.get("class")) for tag, attributes in report.tags]
    assert (tags.count(("h1", None)), tags.count(("p", "bcv-title"))) == (1, 0)
    assert "the paired standard error of that difference" in report.text
    assert "same folds" not in report.text


def test_names_stay_text(written):
    _, report = written
    assert NAME in report.text
    assert LABEL in report.text
    assert not {"script", "b"} & {tag for tag, _ in report.tags}


def test_every_picture_is_embedded_and_well_formed(written):
    _, report = written
    assert not any("href" in attributes for _, attributes in report.tags)
    sources = [attributes["src"] for _, attributes in report.tags if "src" in attributes]
    pictures = [b64decode(s.removeprefix("data:image/svg+xml;base64,")) for s in sources]
    texts = ["".join(ElementTree.fromstring(picture).itertext()) for picture in pictures]
    assert len(texts) == 12
    assert NAME in texts[1]  # The ranking, which follows a picture of what the best model misses.


def test_one_model_with_only_a_log_score_gets_a_page(tmp_path):
    refused = replace(result(1).record.held_out[0], response=Response("y", "continuous", (), "No."))
    Comparison({"alone": result(1, held_out=(refused,))}).report(tmp_path / "report.html")
    assert "only candidate" in Page(tmp_path / "report.html").text


def test_a_failure_leaves_the_old_report(tmp_path, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    path = tmp_path / "report.html"
    path.write_text("old")
    monkeypatch.setattr(page, "_provenance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Comparison({"alone": result(1, held_out=())}).report(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(BayesCVError, match="Give a file name"):
        Comparison({"alone": result(1)}).report(tmp_path)


def test_a_brief_report_has_the_verdict_and_fewer_plots(written, tmp_path):
    comparison, whole = written
    comparison.report(tmp_path / "brief.html", brief=True)
    brief = Page(tmp_path / "brief.html")
    n_brief, n_whole = ([tag for tag, _ in each.tags].count("img") for each in (brief, whole))
    assert 0 < n_brief < n_whole
    assert comparison.verdict in brief.text
    assert "A <b>fit</b> failed." in brief.text
