"""What became of one comparison, as text and as JSON."""

import textwrap
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import pandas as pd

from bayescv.checking.findings import sentences
from bayescv.cli.parts import Place
from bayescv.report.evidence import evidence_table
from bayescv.report.summary import problems
from bayescv.report.text import printable
from bayescv.results import Comparison, Selection

_MOST_FINDINGS = 3
# Beside the held-out scores' columns of like names, those of the evidence take a prefix.
EVIDENCE_COLUMNS = {name: f"evidence_{name}" for name in ("mcse", "reliable", "log_bayes_factor")}


@dataclass(frozen=True)
class Outcome:
    """All that is kept of a comparison. Its data and fits are let go, or a study fills memory.

    Without `details` there is no result. `scoring` is what a total over parts needs besides them,
    and `failed` says what went wrong with each model, file or step that was left out.
    `candidates` are the models that were to be compared.
    """

    place: Place
    text: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    scoring: dict[str, Any] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    candidates: tuple[str, ...] = ()

    @classmethod
    def from_study_entry(cls, entry: dict[str, Any]) -> "Outcome":
        """Read back what `study_entry` returned."""
        rest = dict(entry)
        place = Place(**{each.name: rest.pop(each.name) for each in fields(Place)})
        scoring, failed, notes = rest.pop("scoring"), rest.pop("failed"), rest.pop("notes")
        candidates = rest.pop("candidates")
        return cls(place, "", rest, scoring, failed, tuple(notes), tuple(candidates))

    def document(self) -> dict[str, Any]:
        """Return the JSON form."""
        return self.details | {"failed": self.failed, "notes": list(self.notes)}

    def study_entry(self) -> dict[str, Any]:
        """Return the JSON form that it has among the others of its study."""
        more = {"candidates": list(self.candidates), "scoring": self.scoring}
        return asdict(self.place) | self.document() | more

    def __str__(self) -> str:
        title = f"== {self.place.title} ==" if self.place.title else ""
        failures = [f"FAILED {name}: {without_code(why)}" for name, why in self.failed.items()]
        return "\n\n".join(filter(None, [title, self.text, "\n".join([*self.notes, *failures])]))


def result_details(result: Comparison | Selection) -> dict[str, Any]:
    """Return the JSON form of a comparison, and what a selection adds to it."""
    if isinstance(result, Comparison):
        return _comparison_details(result)
    test, loss = result.test, result.test.expected_loss(result.comparison.loss)
    scores = {"loss": loss.value, "loss_se": loss.se, "loss_mcse": loss.mcse}
    if test.record.has_log_score:
        scores |= {"elpd": test.elpd, "se": test.se, "mcse": test.mcse}
    return _comparison_details(result.comparison) | {
        "best": result.best,
        "reliable": result.comparison.reliable and test.reliable,
        "findings": sentences(result.comparison.results[result.best]._diagnoses),
        "rule": result.rule,
        "choices": list(result.choices),
        "test": {"cv": test.record.plan.design, **scores},
        "path": result.path.reset_index().to_dict("records") if result.is_search else None,
    }


def _comparison_details(comparison: Comparison) -> dict[str, Any]:
    """Return a comparison's table and verdict, and any evidences, at full precision."""
    details = {
        "best": comparison.best,
        "decisive": bool(comparison.decisive),
        "grade": comparison.grade,
        "reliable": comparison.reliable,
        "verdict": comparison.verdict,
        "cv": comparison.results[comparison.best].record.plan.design,
        "loss": str(comparison.loss),
        "seeds": {name: int(result.seed) for name, result in comparison.results.items()},
        "table": records(comparison.table),
        "ranking": records(comparison.rank()),
        "findings": sentences(comparison.results[comparison.best]._diagnoses),
    }
    if (table := evidence_table(comparison._ranking.records)[0]) is not None:
        details["evidence"] = records(table)
    return details


def has_passed(details: dict[str, Any]) -> bool:
    """Say whether every score and every evidence of a comparison is reliable."""
    return all(each.get("reliable", True) for each in (details, *details.get("evidence", ())))


def with_findings(result: object, details: dict[str, Any]) -> str:
    """Return a result's display, followed by the strongest findings on its best model."""
    if not (found := details["findings"]):
        return str(result)
    items = [
        textwrap.fill(printable(each), 88, initial_indent="- ", subsequent_indent="  ")
        for each in found[:_MOST_FINDINGS]
    ]
    if len(found) > len(items):
        items.append(f"The report and --json have {len(found) - len(items):,} more.")
    return "\n".join([f"{result}\n", f"What {details['best']!r} misses:", *items])


def scoring_details(comparison: Comparison, response: str) -> dict[str, Any]:
    """Return what a comparison scored, and the errors between each two of its models' totals."""
    ranking = comparison._ranking
    positions = range(len(ranking.names))
    return {
        "response": response,
        "rows": int(ranking.plan.usable.sum()),
        "losses": float(ranking.counts.sum()),
        "diff_se": [[ranking.covariance.diff_se(j, l) for l in positions] for j in positions],
        "problems": {name: " ".join(problems(each)) for name, each in ranking.records.items()},
    }


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the JSON form of a table of models."""
    return table.rename_axis("model").reset_index().to_dict("records")


def without_code(message: str) -> str:
    """Drop the indented lines of code, which standard error has already shown."""
    return " ".join(line for line in message.splitlines() if not line.startswith(" "))
