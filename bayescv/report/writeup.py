"""A comparison for a paper: its table in Markdown or LaTeX, and a paragraph of methods."""

import re
from collections import Counter
from collections.abc import Iterator

from bayescv.comparison import Ranking, SurvivalBrier
from bayescv.comparison.space import is_spatial
from bayescv.errors import listing
from bayescv.records import Record
from bayescv.report import evidence, summary
from bayescv.report.text import formatted, printable

_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    # Braces stop a name that starts with [ or * from being read as an option of the line break.
    | {char: f"{{{char}}}" for char in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)

_REFERENCES = {
    "Vehtari et al. 2017": "Vehtari, A., Gelman, A. and Gabry, J. (2017). Practical Bayesian model "
    "evaluation using leave-one-out cross-validation and WAIC. Statistics and Computing 27, "
    "1413–1432.",
    "Bürkner et al. 2020": "Bürkner, P.-C., Gabry, J. and Vehtari, A. (2020). Approximate "
    "leave-future-out cross-validation for Bayesian time series models. Journal of Statistical "
    "Computation and Simulation 90, 2499–2523.",
    "Gneiting and Raftery 2007": "Gneiting, T. and Raftery, A. E. (2007). Strictly proper scoring "
    "rules, prediction, and estimation. Journal of the American Statistical Association 102, "
    "359–378.",
    "Vehtari et al. 2024": "Vehtari, A., Simpson, D., Gelman, A., Yao, Y. and Gabry, J. (2024). "
    "Pareto smoothed importance sampling. Journal of Machine Learning Research 25(72), 1–58.",
    "Li et al. 2016": "Li, L., Qiu, S., Zhang, B. and Feng, C. X. (2016). Approximating "
    "cross-validatory predictive evaluation in Bayesian latent variable models with integrated IS "
    "and WAIC. Statistics and Computing 26, 881–897.",
    "Meng and Wong 1996": "Meng, X.-L. and Wong, W. H. (1996). Simulating ratios of normalizing "
    "constants via a simple identity: a theoretical exploration. Statistica Sinica 6, 831–860.",
    "Meng and Schilling 2002": "Meng, X.-L. and Schilling, S. (2002). Warp bridge sampling. "
    "Journal of Computational and Graphical Statistics 11, 552–586.",
    "Bernardo and Smith 1994": "Bernardo, J. M. and Smith, A. F. M. (1994). Bayesian Theory. "
    "Wiley.",
    "Lazarus et al. 2018": "Lazarus, E., Lewis, D. J., Stock, J. H. and Watson, M. W. (2018). HAR "
    "inference: recommendations for practice. Journal of Business & Economic Statistics 36, "
    "541–559.",
    "Müller and Watson 2022": "Müller, U. K. and Watson, M. W. (2022). Spatial correlation robust "
    "inference. Econometrica 90, 2901–2935.",
    "Graf et al. 1999": "Graf, E., Schmoor, C., Sauerbrei, W. and Schumacher, M. (1999). "
    "Assessment and comparison of prognostic classification schemes for survival data. Statistics "
    "in Medicine 18, 2529–2545.",
    "Sivula et al. 2020": "Sivula, T., Magnusson, M., Matamoros, A. A. and Vehtari, A. (2020). "
    "Uncertainty in Bayesian leave-one-out cross-validation based model comparison. "
    "arXiv:2008.10296.",
}

# How a unit's score was found, by its entry in pointwise["method"].
_METHODS = {
    "closed form": "in closed form",
    "psis": "by Pareto-smoothed importance sampling from the fit to all the data (Vehtari et al. "
    "2024)",
    "integrated": "by importance sampling from the fit to all the data, with some of the "
    "parameters integrated out (after Li et al. 2016)",
    "integrated in a fold": "from a refit to the fold's training data, with some of the "
    "parameters integrated out (after Li et al. 2016)",
    "carried": "by Pareto-smoothed importance sampling from a refit to part of the training data "
    "(Vehtari et al. 2024)",
    "external": "from a fit to the training data by other software",
    "refit": "from a refit to the training data",
    "bridge": "from a refit, joined by bridge sampling to a fit that saw the held-out data (Meng "
    "and Wong 1996)",
}


def markdown(ranking: Ranking) -> str:
    """Write the displayed table as a pipe table, with its caption below."""

    def escaped(text: str) -> str:
        # An underscore inside a word is not emphasis, so column names stay readable.
        return re.sub(r"[\\`*\[\]<>|~$&#^@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))

    rows, caption = _table(ranking)
    header, *body = ([escaped(cell) for cell in row] for row in rows)
    alignment = [":--", *["--:"] * (len(header) - 1)]
    lines = [f"| {' | '.join(row)} |" for row in (header, alignment, *body)]
    return "\n".join([*lines, "", escaped(caption)]) + "\n"


def latex(ranking: Ranking) -> str:
    """Write the displayed table as a float that needs no package."""

    def escaped(text: str) -> str:
        return printable(text).translate(_LATEX)

    def number(cell: str) -> str:
        return escaped(cell).replace("-", "$-$").replace("inf", r"$\infty$")

    (header, *body), caption = _table(ranking)
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{escaped(caption)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"\hline",
        " & ".join(map(escaped, header)) + r" \\",
        r"\hline",
        *(" & ".join([escaped(name), *map(number, cells)]) + r" \\" for name, *cells in body),
        r"\hline",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _table(ranking: Ranking) -> tuple[list[list[str]], str]:
    """Return the rounded cells, with the header first, and a caption that explains the columns."""
    overview, meanings = summary.of_comparison(ranking), summary.glossary(ranking)
    shown = formatted(overview.table)
    rows = [["model", *shown], *([str(name), *cells] for name, *cells in shown.itertuples())]
    columns = "; ".join(f"{column}: {meanings[column]}" for column in shown)
    return rows, f"{overview.title}. {summary.folds_sentence(ranking.plan)} Columns are {columns}."


def methods(ranking: Ranking) -> str:
    """Describe what was done for this comparison, and list the works that the description cites."""
    sentences = [*_design(ranking), *_computation(ranking), *_errors(ranking)]
    paragraph = " ".join([*sentences, *evidence.methods(ranking), _software(ranking)])
    cited = sorted(entry for citation, entry in _REFERENCES.items() if citation in paragraph)
    return "\n".join([printable(paragraph), "", "References", *cited]) + "\n"


def _design(ranking: Ranking) -> Iterator[str]:
    plan, n_models = ranking.plan, len(ranking.names)
    source = "Bürkner et al. 2020" if plan.predicts == "future" else "Vehtari et al. 2017"
    action = "evaluated one model" if n_models == 1 else f"compared {n_models} models"
    yield f"We {action} by cross-validation ({plan.design}; {source})."
    yield summary.folds_sentence(plan)
    yield from summary.conditions(ranking.records)
    if ranking.is_log:
        yield (
            "The criterion was the expected log predictive density (elpd), estimated by the sum "
            f"of the held-out log densities of the {plan.unit_noun}s."
        )
    else:
        of = f" for {ranking.loss.response}" if ranking.loss.response else ""
        yield f"The criterion was the mean held-out {ranking.loss.title}{of}."
        yield from _predictions(ranking)
    if isinstance(ranking.loss, SurvivalBrier):
        yield (
            "Observations were weighted by the inverse of the Kaplan-Meier probability of being "
            "uncensored (Graf et al. 1999)."
        )


def _predictions(ranking: Ranking) -> Iterator[str]:
    """Say where the predictions that a loss judges came from."""
    points = [
        repr(name)
        for name, record in ranking.records.items()
        if any(each.response.output == "point" for each in record.held_out)
    ]
    if points:
        yield f"The point predictions of {listing(points, len(points))} were judged as given."
    if len(points) < len(ranking.names):
        yield (
            f"Each {'other ' if points else ''}prediction was the one with the lowest expected "
            "loss under the held-out predictive distribution (Gneiting and Raftery 2007)."
        )


def _computation(ranking: Ranking) -> Iterator[str]:
    records = ranking.records.values()
    counts = sum(map(_count_methods, records), Counter())
    ways = {method: _METHODS.get(method, f"by the method {method!r}") for method in counts}
    if len(counts) == 1:
        yield f"Every held-out score was computed {ways.popitem()[1]}."
    else:
        shares = [f"{n:,} {ways[method]}" for method, n in counts.most_common()]
        yield (
            f"Of the {counts.total():,} held-out scores, we computed {'; '.join(shares[:-1])}; and "
            f"{shares[-1]}."
        )
    external = [repr(name) for name, each in ranking.records.items() if _is_external(each)]
    if external:
        yield (
            f"For {listing(external, len(external))}, bayescv neither checked the fits nor "
            "measured their Monte Carlo error."
        )
    if (mcse := max(record.mcse for record in records)) > 0:
        model = "any other model" if external else "a model"
        yield f"The largest Monte Carlo standard error of {model}'s elpd was {mcse:.2g}."
    if not ranking.reliable:
        unreliable = [repr(name) for name, each in ranking.records.items() if not each.reliable]
        yield f"The scores of {listing(unreliable)} failed their diagnostics and are unreliable."


def _is_external(record: Record) -> bool:
    return record.run.method == "external"


def _count_methods(record: Record) -> Counter[str]:
    if _is_external(record):
        return Counter(external=record.plan.n_units)
    names = record.pointwise["method"].astype(str)
    if record.run.method == "auto" and not record.plan.leaves_one_out:
        names = names.replace("psis", "carried")
    return Counter(names.mask((names == "integrated") & record.refitted, "integrated in a fold"))


def _errors(ranking: Ranking) -> Iterator[str]:
    plan, df = ranking.plan, ranking.covariance.df
    if df == 0:
        lone = "place" if is_spatial(plan) else "unit"
        yield f"With one held-out {lone}, no standard error could be estimated."
        return
    if is_spatial(plan):
        source = "coordinates" if plan.sites else "rows that each fold left unused"
        yield (
            "Standard errors allow for spatial correlation, by the leading principal components of "
            "a smooth field over the held-out sites (after Müller and Watson 2022), and are "
            f"widened for the share of the sites that each fit lacks. The {source} said which "
            "sites are near each other."
        )
    elif plan.predicts == "future":
        yield (
            "Standard errors allow for the overlap and serial correlation of the forecasts, by the "
            "equal-weighted cosine estimator (Lazarus et al. 2018)."
        )
    else:
        between = "groups" if plan.predicts == "group" else f"{plan.unit_noun}s"
        yield f"Standard errors were estimated from the variation between {between}."
    without = [repr(name) for name, each in ranking.records.items() if each.dependence is None]
    if len(without) < len(ranking.names):
        yield (
            "Since each held-out unit trains the fits that score the others, their variances "
            "include a term for that dependence, from the posterior covariances of the units' "
            "log-likelihoods."
        )
        if without:
            yield f"That term could not be measured for {listing(without, len(without))}."
    if len(ranking.names) > 1:
        yield (
            f"Differences between models were paired, and intervals use Student's t with {df:,} "
            f"{'degree' if df == 1 else 'degrees'} of freedom. Such intervals are approximate "
            "when the data are few or the models predict alike (Sivula et al. 2020)."
        )


def _software(ranking: Ranking) -> str:
    versions = dict.fromkeys(
        f"{package} {record.run.versions[package]}"
        for package in ("bayescv", "pymc", "nutpie", "bambi", "scikit-learn")
        for record in ranking.records.values()
        if package in record.run.versions
    )
    return f"The software was {', '.join(versions) or 'bayescv'}."
