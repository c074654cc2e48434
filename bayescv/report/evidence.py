"""What the displays say of marginal likelihoods. They are kept apart from the verdict."""

from collections.abc import Iterator, Mapping

import pandas as pd

from bayescv.comparison import Ranking
from bayescv.comparison.probabilities import model_probabilities, require_evidence
from bayescv.errors import BayesCVError, listing
from bayescv.records import Record
from bayescv.report.summary import Summary, attributed

GLOSSARY = {
    "log_evidence": "the log marginal likelihood: the density of all the data, averaged over the "
    "prior",
    "mcse": "its Monte Carlo error",
    "log_bayes_factor": "the difference in log evidence from the first model, for all the data",
    "probability": "the chance that the model made the data, if one of these did and they were "
    "equally probable beforehand",
    "reliable": "whether every check of the evidence passed",
}

_METHODS = {
    "bridge": "by bridge sampling from the posterior to a normal approximation (Meng and Wong "
    "1996; Meng and Schilling 2002)",
    "ladder": "by bridge sampling along a ladder of power posteriors from the prior to the "
    "posterior (Meng and Wong 1996)",
    "closed form": "in closed form",
}


def of_result(record: Record) -> list[Summary]:
    """Summarise one model's evidence, if it has one."""
    if (evidence := record.evidence) is None:
        return []
    table = pd.DataFrame({"log_evidence": evidence.value, "mcse": evidence.mcse}, [""])
    context = f"The density of all {record.plan.usable.sum():,} rows, averaged over the prior."
    return [Summary("Marginal likelihood", (context,), table, "", _problems(record), ())]


def evidence_table(records: Mapping[str, Record]) -> tuple[pd.DataFrame | None, str]:
    """Tabulate the evidences that there are. If they give no probabilities, say why."""
    found = {name: record.evidence for name, record in records.items() if record.evidence}
    if not found:
        return None, ""
    is_reliable = pd.Series({name: each.reliable for name, each in found.items()})
    try:
        return model_probabilities(records).assign(reliable=is_reliable), ""
    except BayesCVError as error:
        rows = [(each.value, each.mcse) for each in found.values()]
        table = pd.DataFrame(rows, list(found), ["log_evidence", "mcse"])
        return table.assign(reliable=is_reliable), f"These cannot be compared. {error}"


def of_comparison(ranking: Ranking) -> list[Summary]:
    """Summarise the models' evidences and probabilities, if they have any."""
    table, obstacle = evidence_table(ranking.records)
    if table is None:
        return []
    conclusion = obstacle
    if table["reliable"].all():
        table, likeliest = table.drop(columns="reliable"), table.index[0]
        if not obstacle and likeliest != ranking.best:
            conclusion = (
                f"The evidence ranks {likeliest!r} first and the held-out scores {ranking.best!r}, "
                "which can happen by chance, or because the evidence judges what each prior "
                "predicted, and so its width, while a score judges what a fitted model predicts."
            )
    context = (
        "Another question: if one of these models made the data, which? They are taken to be "
        "equally probable beforehand."
    )
    problems = attributed(ranking.records, _problems)
    return [Summary("Marginal likelihoods", (context,), table, conclusion, problems, ())]


def methods(ranking: Ranking) -> Iterator[str]:
    """Describe how the evidences were found, if they were."""
    table, obstacle = evidence_table(ranking.records)
    if table is None or obstacle:
        return
    found = require_evidence(ranking.records)
    names: dict[str, list[str]] = {}
    for name, evidence in found.items():
        names.setdefault(evidence.method, []).append(repr(name))
    ways = [
        _METHODS[method] + ("" if len(names) == 1 else f" for {listing(own, len(own))}")
        for method, own in names.items()
    ]
    yield (
        "Cross-validation assumes no model to be true. For the M-closed view, in which one is "
        "(Bernardo and Smith 1994), we also computed each model's marginal likelihood, "
        f"{', and '.join(ways)}."
    )
    if (mcse := table["mcse"].max()) > 0:
        yield f"The largest Monte Carlo standard error of its logarithm was {mcse:.2g}."
    if doubtful := [repr(name) for name, evidence in found.items() if not evidence.reliable]:
        yield f"That of {listing(doubtful, len(doubtful))} failed its diagnostics."


def _problems(record: Record) -> tuple[str, ...]:
    if record.evidence is None or record.evidence.reliable:
        return ()
    return (f"The evidence is unreliable. {' '.join(record.evidence.problems)}",)
