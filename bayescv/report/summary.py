"""What a display says, apart from how text or HTML lays it out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayescv.comparison import Loss, Ranking, as_loss
from bayescv.comparison.estimates import elpd_se, expected_loss
from bayescv.comparison.space import is_spatial
from bayescv.comparison.verdict import judge
from bayescv.errors import listing
from bayescv.records import Plan, Record
from bayescv.records.dependence import reciprocity


@dataclass(frozen=True, eq=False)
class Summary:
    """The content of one display. Every string is plain text, not yet escaped.

    Attributes
    ----------
    title : str
    context : tuple of str
        What is predicted, given what, and from how much data.
    table : pandas.DataFrame
    conclusion : str
    problems, notes : tuple of str
    legend : str
        A line under the table, on a column that is easily misread.
    """

    title: str
    context: tuple[str, ...]
    table: pd.DataFrame
    conclusion: str
    problems: tuple[str, ...]
    notes: tuple[str, ...]
    legend: str = ""


def default_loss(record: Record) -> str:
    """Name the loss by which to show a result: the log loss, unless it has no density."""
    if record.has_log_score:
        return "log"
    return "zero_one" if record.held_out[0].response.classes else "squared"


def of_result(record: Record) -> Summary:
    """Summarise one model's cross-validation."""
    plan, scores = record.plan, record.pointwise["elpd"]
    title = f"Cross-validation ({plan.design})"
    if record.has_log_score:
        row = {"elpd": record.elpd, "se": elpd_se(record), "mcse": record.mcse}
        row["p_eff"] = record.p_eff
    else:
        mean = expected_loss(record, as_loss(default_loss(record)))
        title += f" by {mean.loss.title}"
        row = {"loss": mean.value, "se": mean.se, "mcse": mean.mcse}
    row |= {"refitted": record.n_refitted, "reliable": record.reliable}
    impossible = plan.labels[np.isneginf(scores)]
    zero_density = f"The model gives zero density to {listing(impossible)}."
    return Summary(
        title=title,
        context=_context(plan, {"": record}),
        table=_shown(pd.DataFrame(row, [""]), plan),
        conclusion=zero_density if len(impossible) else "",
        problems=problems(record),
        notes=notes(record),
    )


def of_comparison(ranking: Ranking) -> Summary:
    """Summarise a comparison under its own loss."""
    plan, records, table = ranking.plan, ranking.records, ranking.overview
    title = f"Comparison of {_count(len(records), 'model')} ({plan.design})"
    noun, legend = plan.unit_noun, ""
    if ranking.is_log:
        table = table.rename(columns={"bayes_factor": f"bayes_factor/{noun}"})
        if plan.n_units > 1:
            legend = (
                f"The Bayes factor is for one {noun}; elpd_diff adds up the evidence of all "
                f"{plan.n_units:,}."
            )
    else:
        title += f" by {ranking.loss.title}"
        title += f" for {ranking.loss.response}" if ranking.loss.response else ""
        own = ranking.table.drop(columns="p_best")
        table = own.join(table[["p_best", "elpd", "refitted", "reliable"]])
        if table["elpd"].isna().all():
            table = table.drop(columns="elpd")
    return Summary(
        title=title,
        context=_context(plan, records),
        table=_shown(table.drop(columns="p_eff", errors="ignore"), plan),
        conclusion=judge(ranking).text,
        problems=attributed(records, problems),
        notes=attributed(records, notes),
        legend=legend,
    )


def glossary(ranking: Ranking) -> dict[str, str]:
    """Explain each column that the display of a comparison can have."""
    noun, is_log = ranking.plan.unit_noun, ranking.is_log
    total = "elpd" if is_log else "loss"
    return {
        "elpd": f"the held-out log predictive density, summed over {noun}s (higher is better)",
        "loss": f"the mean held-out {ranking.loss.title} of an observation (lower is better)",
        "rmse": "the root of the loss",
        "r2": "the share of the response's variance that the held-out predictions explain",
        "se": f"the standard error of the {total}, from having only this much data",
        "mcse": f"the Monte Carlo error of the {total}, from having only this many draws",
        "elpd_diff" if is_log else "diff": f"the difference in {total} from the best model",
        "diff_se": "the paired standard error of that difference",
        f"bayes_factor/{noun}": f"the Bayes factor against the best model for one {noun}, as a "
        "geometric mean, and not for the whole data",
        "p_best": "the chance that the model predicts best, given the standard errors",
        "refitted": f"the {noun}s whose score rests on a fit that did not see them",
        "reliable": "whether every check passed",
    }


def of_test(best: str, test: Record, loss: Loss) -> Summary:
    """Summarise the one score of a selected model on its test rows."""
    conclusion = (
        f"{best!r} was refitted on every row outside the test set, then scored on it once. Quote "
        "this score: the winner's own cross-validation flatters it."
    )
    return _tested(f"Test of {best!r}", conclusion, test, loss)


def of_nested(choices: Sequence[str], test: Record, loss: Loss) -> Summary:
    """Summarise the score of a choice that was made again in each outer fold."""
    counts = [f"{name!r} in {n}" for name, n in Counter(choices).most_common()]
    conclusion = (
        f"The choice was made again inside each of the {len(choices):,} outer folds, and fell on "
        f"{listing(counts)}. Quote this score: the winner's own cross-validation flatters it."
    )
    return _tested(f"Nested cross-validation ({test.plan.design})", conclusion, test, loss)


def _tested(title: str, conclusion: str, test: Record, loss: Loss) -> Summary:
    summary = of_result(test)
    if loss.name != "log":
        conclusion += f" Test {expected_loss(test, loss)!r}."
    return replace(summary, title=title, conclusion=f"{conclusion} {summary.conclusion}".strip())


def with_choice(compared: Summary, chosen: str, rule: str) -> Summary:
    """End a comparison by saying which model a rule chose."""
    why = "has the best score" if rule == "best" else "is the simplest that is close to the best"
    sentence = f"The choice is {chosen!r}, which {why}."
    return replace(compared, conclusion=f"{compared.conclusion} {sentence}".strip())


def of_search(compared: Summary, added: Mapping[str, str]) -> Summary:
    """Show a comparison as the path of a search, with no verdict on its flattered scores."""
    table = compared.table.loc[list(added)].filter(regex="^(?!bayes_factor|p_best)")
    return replace(
        compared,
        title=f"Forward search. {compared.title}",
        table=table.set_axis([f"+ {term}" if term else "no terms" for term in added.values()]),
        legend="Each row adds its term to those above it.",
        conclusion="",
    )


def _shown(table: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    shown = table.assign(refitted=[f"{n:,}/{plan.n_units:,}" for n in table["refitted"]])
    return shown.drop(columns="reliable") if table["reliable"].all() else shown


def _context(plan: Plan, records: Mapping[str, Record]) -> tuple[str, ...]:
    target = {"row": "in a new row", "group": "in a new group", "future": "in the future"}
    source = {"row": "training rows", "group": "training groups", "future": "past"}
    names = dict.fromkeys(name for record in records.values() for name in record.observed.names)
    question = (
        f"Predicts {listing(names)} {target[plan.predicts]}, given the {source[plan.predicts]} "
        "and any predictors."
    )
    return (
        question,
        *conditions(records),
        folds_sentence(plan),
        *_in_space(plan),
        _effort(records),
    )


def _in_space(plan: Plan) -> tuple[str, ...]:
    if not is_spatial(plan):
        return ()
    buffers = "" if plan.sites else ", taking each fold's unused rows as its buffer"
    return (f"Errors allow for correlation between nearby rows{buffers}.",)


def conditions(records: Mapping[str, Record]) -> tuple[str, ...]:
    """Say what gave the order in time, what else was given, and what is unusual in the scoring."""
    return (
        *attributed(records, _time_source),
        *attributed(records, _given),
        *attributed(records, lambda record: record.run.scoring),
    )


def _time_source(record: Record) -> tuple[str, ...]:
    source = record.plan.time_source
    return (f"Time is taken from {source}.",) if source else ()


def _given(record: Record) -> tuple[str, ...]:
    return (f"Also given: the observed {listing(record.run.given)}.",) if record.run.given else ()


def folds_sentence(plan: Plan) -> str:
    """Say how many units are predicted, and from how many rows."""
    units, n_rows = _count(plan.n_units, plan.unit_noun), int(plan.usable.sum())
    if plan.cluster is not None:
        units += f" in {_count(len(np.unique(plan.cluster)), 'group')}"
    training = f"{_span(plan.train_sizes)} of the {n_rows:,} rows"
    verb = "is" if plan.n_units == 1 else "are"
    if plan.n_folds == 1:
        return f"{units} {verb} predicted from {training}."
    if plan.predicts == "future":
        return f"Each of {units} is made from {training}."
    if plan.leaves_one_out and plan.n_folds == plan.n_units:
        return f"Each of {units} is predicted from the other {_span(plan.train_sizes)} rows."
    return f"{units} {verb} predicted in {plan.n_folds:,} folds, each trained on {training}."


def _effort(records: Mapping[str, Record]) -> str:
    runs = [record.run for record in records.values()]
    methods = listing(dict.fromkeys(run.method for run in runs))
    seeds = dict.fromkeys(run.seed for run in runs if run.method != "closed form")
    seeded = f"; {'seeds' if len(seeds) > 1 else 'seed'} {listing(seeds, 3)}" if seeds else ""
    return f"Method: {methods}{seeded}."


def problems(record: Record) -> tuple[str, ...]:
    """Give at least one reason for every result that is unreliable."""
    if record.reliable or record.run.problems:
        return record.run.problems
    doubtful = record.plan.labels[~record.pointwise["reliable"].to_numpy()]
    return (f"The scores of {listing(doubtful)} cannot be trusted.",)


def notes(record: Record) -> tuple[str, ...]:
    """Give the run's own notes, and one more if its standard errors lack a term."""
    if record.dependence is not None or not reciprocity(record.plan):
        return record.run.notes
    if record.run.method == "external":
        reason = "since the dependence between its held-out scores cannot be measured"
        return (*record.run.notes, f"Its standard errors may be too small, {reason}.")
    return (
        *record.run.notes,
        "The standard errors lack the term for dependence between held-out scores, so they may be "
        "too small. Files in format version 1 and external candidates do not have it.",
    )


def attributed(
    records: Mapping[str, Record], sentences: Callable[[Record], tuple[str, ...]]
) -> tuple[str, ...]:
    """Say each sentence once, naming its models unless it holds for all."""
    owners = defaultdict(list)
    for name, record in records.items():
        for sentence in dict.fromkeys(sentences(record)):
            owners[sentence].append(repr(name))
    return tuple(
        sentence if len(names) == len(records) else f"{listing(names)}: {sentence}"
        for sentence, names in owners.items()
    )


def _count(n: int, noun: str) -> str:
    return f"1 {noun}" if n == 1 else f"{n:,} {noun}s"


def _span(sizes: np.ndarray) -> str:
    low, high = sizes.min(), sizes.max()
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"
