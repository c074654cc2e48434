"""A study as a whole: a line for each comparison, totals over its parts, and the exit code."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import mode
from typing import Any

import pandas as pd

from bayescv.cli.console import Exit, to_json
from bayescv.cli.outcomes import EVIDENCE_COLUMNS, Outcome, has_passed, records, without_code
from bayescv.cli.parts import label_of
from bayescv.comparison.across_parts import PartScores, Total, add_up
from bayescv.comparison.estimates import significant
from bayescv.errors import listing
from bayescv.report import text
from bayescv.report.summary import Summary

_MOST_NAMED = 20
_LEAD = "The lead over the next model is in nats for the log loss, and otherwise in mean loss."
_ERRORS = "diff_se is taken between the parts, and within_se within them. The larger one decides."


@dataclass(frozen=True, eq=False)
class _Question:
    """The comparisons that differ only in their rows, so that their scores can be added."""

    response: str
    design: str
    loss: str
    total: Total
    without_result: list[str]


class Overview:
    """All the outcomes of a study, in its order."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self.outcomes = outcomes
        self._fitted = [each for each in outcomes if each.scoring]

    @property
    def is_single(self) -> bool:
        """Whether the study is one comparison, with no name of its own."""
        return not self.outcomes[0].place.title

    @property
    def exit_code(self) -> Exit:
        """The code for the worst that happened."""
        if not any(each.details for each in self.outcomes):
            return Exit.BAD_INPUT
        if any(each.failed for each in self.outcomes):
            return Exit.INCOMPLETE
        is_reliable = all(has_passed(each.details) for each in self.outcomes)
        return Exit.SUCCESS if is_reliable else Exit.UNRELIABLE

    def printed(self, *, as_json: bool, is_brief: bool) -> str:
        """Return what goes to standard output. If it is brief, no comparison is shown in full."""
        if self.exit_code == Exit.BAD_INPUT:
            return ""
        if as_json:
            return to_json(self.document())
        sections = [] if is_brief else list(map(str, self.outcomes))
        if is_brief or (self._fitted and len(self.outcomes) > 1):
            sections.append(f"== Summary ==\n{text.table(self.headlines())}\n{_LEAD}")
            sections.append("\n".join(map(text.printable, self.remarks())) if is_brief else "")
            sections += [text.render(each) for each in self.summaries()] or [self._agreement()]
        return "\n\n".join(filter(None, sections))

    def document(self) -> dict[str, Any]:
        """Return the JSON form."""
        if self.is_single:
            return self.outcomes[0].document()
        totals = [
            {
                "response": question.response,
                "design": question.design,
                "loss": question.loss,
                "best": next(iter(question.total.table.index), None),
                "grade": question.total.grade,
                "verdict": question.total.verdict,
                "parts": question.total.counted,
                "left_out": question.total.left_out + question.without_result,
                "table": records(question.total.table),
            }
            for question in self._questions
        ]
        return {"comparisons": [each.study_entry() for each in self.outcomes], "totals": totals}

    def headlines(self) -> pd.DataFrame:
        """Return a row of text for each comparison."""
        rows = [_headline(each) if each.scoring else {"grade": "failed"} for each in self.outcomes]
        columns = ["rows", "loss", "best", "next", "lead", "diff_se", "grade"]
        columns += ["by_evidence"] if any("by_evidence" in row for row in rows) else []
        titles = [each.place.title for each in self.outcomes]
        return pd.DataFrame(rows, titles, columns, dtype=object).fillna("-")

    def remarks(self) -> list[str]:
        """Give each failure, warning and note once, with the comparisons that it is about."""
        places = defaultdict(list)
        for each in self.outcomes:
            for name, why in each.failed.items():
                places[f"FAILED {name}", without_code(why)].append(each.place.title)
            for name, why in each.scoring.get("problems", {}).items():
                if why:
                    places[f"UNRELIABLE {name}", why].append(each.place.title)
            for row in each.details.get("evidence", []):
                if not row["reliable"]:
                    why = "Its evidence failed a check. The report says which."
                    places[f"UNRELIABLE {row['model']}", why].append(each.place.title)
            for note in each.notes:
                places["Note", note].append(each.place.title)
        n_all = len(self.outcomes)
        return [
            f"{what} ({'all' if len(where) == n_all > 1 else listing(where, _MOST_NAMED)}): {why}"
            for (what, why), where in places.items()
        ]

    def summaries(self) -> list[Summary]:
        """Return the display of each total."""
        return list(map(_summary, self._questions))

    def rows(self) -> pd.DataFrame:
        """Return a row for each comparison and model, and for each that failed."""
        places = [each.place for each in self.outcomes]
        named = [key for key in ("response", "design") if any(vars(p)[key] for p in places)]
        rows = [(each.place, row) for each in self.outcomes for row in _rows_of(each)]
        table = pd.DataFrame([row for _, row in rows], dtype=object)
        last = ["problem", "folder"]
        table = table[[*table.columns.drop(last), *last]]
        for key in reversed(named):
            table.insert(0, key, [vars(place)[key] for place, _ in rows])
        has_data = any(place.data for place in places)
        for column in reversed({column: None for place in places for column in place.by}):
            name = column
            while name in table or (name == "data" and has_data):
                name = f"by_{name}"
            labels = [place.by.get(column, "") for place, _ in rows]
            labels = [label_of(None) if each is None else each for each in labels]
            table.insert(0, name, pd.Series(labels, dtype=object))
        if has_data:
            table.insert(0, "data", [place.data for place, _ in rows])
        return table

    def total_rows(self) -> pd.DataFrame:
        """Return a row for each total and model."""
        columns = ["response", "design", "scored_by", "parts", "grade"]
        rows = [
            dict(zip(columns, about, strict=True)) | row
            for q in self._questions
            for about in [(q.response, q.design, q.loss, len(q.total.counted), q.total.grade)]
            for row in records(q.total.table)
        ]
        return pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*columns, "model"])

    @cached_property
    def _questions(self) -> list[_Question]:
        """Add up the parts of each response and design, and never those of different ones."""
        groups = defaultdict(list)
        for each in self._fitted:
            groups[each.place.response, each.place.design, each.scoring["response"]].append(each)
        questions = []
        for (response, design, found), members in groups.items():
            # Where the loss proved undefined, a part was ranked by the log loss in its place.
            loss = mode(each.details["loss"] for each in members)
            unscored = [
                each
                for each in self.outcomes
                if (each.place.response, each.place.design) == (response, design)
                and (not each.scoring or (each in members and each.details["loss"] != loss))
            ]
            scores = [_scores(each) for each in members if each.details["loss"] == loss]
            if len(scores) + len(unscored) > 1:
                varies = len({key[2] for key in groups}) > 1
                scores += [_no_scores(each) for each in unscored if _may_flatter(each)]
                total = add_up(scores, is_log=loss == "log")
                others = [each.place.part for each in unscored if not _may_flatter(each)]
                name = found if varies else response
                questions.append(_Question(name, design, loss, total, others))
        return questions

    def _agreement(self) -> str:
        """Say whether the designs agree, in a study with no parts to add up."""
        if len({(each.place.response, each.scoring["response"]) for each in self._fitted}) > 1:
            return ""
        winners = list(dict.fromkeys(each.details["best"] for each in self._fitted))
        n_clear = sum(each.details["decisive"] for each in self._fitted)
        agreement = f"{winners[0]!r} comes first in every comparison that was made."
        if len(winners) > 1:
            agreement = "No one model comes first throughout."
        return text.printable(f"{agreement} The lead is clear in {n_clear} of {len(self._fitted)}.")


def _number(value: Any) -> float:
    """Read a number that may have been through JSON, where NaN is null and infinity is text."""
    return float("nan" if value is None else value)


def _scores(outcome: Outcome) -> PartScores:
    details, count = outcome.details, outcome.scoring["losses"]
    names = [row["model"] for row in details["ranking"]]
    loss, mcse = (
        pd.Series([count * _number(row[column]) for row in details["ranking"]], names)
        for column in ("loss", "mcse")
    )
    errors = pd.DataFrame([map(_number, row) for row in outcome.scoring["diff_se"]], names, names)
    is_reliable, is_clear = details["reliable"], details["decisive"]
    return PartScores(outcome.place.part, loss, mcse, errors, count, is_reliable, is_clear)


def _may_flatter(unscored: Outcome) -> bool:
    """Say whether a part was lost to its models or their fits, and not to its data or design."""
    return bool(unscored.scoring or unscored.failed.keys() & {"part", *unscored.candidates})


def _no_scores(outcome: Outcome) -> PartScores:
    empty = pd.Series(dtype=float)
    return PartScores(outcome.place.part, empty, empty, pd.DataFrame(), 0, False, False)


def _summary(question: _Question) -> Summary:
    total = question.total
    n_parts = len(total.counted) + len(total.left_out) + len(question.without_result)
    count = (
        f"{n_parts:,}"
        if len(total.counted) == n_parts
        else f"{len(total.counted):,} of {n_parts:,}"
    )
    names = " / ".join(filter(None, [question.response, question.design]))
    by_loss = "" if question.loss == "log" else f", by {question.loss} loss"
    reasons = {
        "a model failed or is unreliable there": total.left_out,
        "there is no result": question.without_result,
    }
    return Summary(
        title=f"Total over {count} parts{by_loss}{f' ({names})' if names else ''}",
        context=(),
        table=total.table,
        legend=_ERRORS if len(total.table) > 1 else "",
        conclusion=total.verdict,
        problems=(),
        notes=tuple(
            f"Left out of the total, as {why}: {listing(parts, _MOST_NAMED)}."
            for why, parts in reasons.items()
            if parts
        ),
    )


def _headline(outcome: Outcome) -> dict[str, str]:
    details = outcome.details
    grade = details["grade"] if details["reliable"] else "unreliable"
    row = {"loss": details["loss"], "best": details["best"], "grade": grade}
    row["rows"] = f"{outcome.scoring['rows']:,}"
    if len(details["table"]) == 1:
        return row
    if evidences := details.get("evidence"):
        row["by_evidence"] = max(evidences, key=lambda each: _number(each["log_evidence"]))["model"]
    rival = details["table"][1]
    if "loss_diff" in rival:
        lead = significant(_number(rival["loss_diff"]), 3)
        error = significant(_number(rival["loss_diff_se"]), 2)
    else:
        lead, error = f"{-_number(rival['elpd_diff']):z,.1f}", f"{_number(rival['diff_se']):,.1f}"
    return row | {"next": rival["model"], "lead": lead, "diff_se": error.replace("nan", "-")}


def _rows_of(outcome: Outcome) -> list[dict[str, Any]]:
    """Return a row for each model, and one with no model for a step that failed beside them."""
    details, scoring = outcome.details, outcome.scoring
    evidences = {
        row["model"]: {EVIDENCE_COLUMNS.get(key, key): value for key, value in row.items()}
        for row in details.get("evidence", [])
    }
    rows = [
        {
            "model": row["model"],
            "status": "ok" if row["reliable"] else "unreliable",
            "rank": rank,
            "grade": details["grade"],
            "rows": scoring["rows"],
            "scored_by": details["loss"],
            **row,
            **evidences.get(row["model"], {}),
            "problem": scoring["problems"][row["model"]],
        }
        for rank, row in enumerate(details.get("table", []), 1)
    ]
    failed = {name: without_code(why) for name, why in outcome.failed.items()}
    of_steps = " ".join(why for name, why in failed.items() if name not in outcome.candidates)
    unscored = [name for name in outcome.candidates if all(row["model"] != name for row in rows)]
    for name in [*unscored, *([""] if of_steps and (details or not unscored) else [])]:
        rows.append({"model": name, "status": "failed", "problem": failed.get(name, of_steps)})
    return [row | {"folder": outcome.place.folder} for row in rows]
