"""The report: one HTML page that needs no other file, no network and no script."""

import warnings
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from html import escape
from io import BytesIO
from os import PathLike
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from bayescv.checking import findings
from bayescv.comparison import Ranking
from bayescv.comparison.predictions import influential
from bayescv.comparison.verdict import judge
from bayescv.comparison.weights import mixing_weights
from bayescv.errors import BayesCVError, listing
from bayescv.records import Record
from bayescv.report import evidence, html, summary
from bayescv.report.plots.kinds import (
    OF_CLASSIFIERS,
    plot_classifiers,
    plot_comparison,
    plot_result,
)
from bayescv.report.plots.scores import refitted_with_psis
from bayescv.storage import replacing

# Models with plots of their own. Each adds a few figures to the page, and a second to writing it.
_MOST_DETAILED = 8
_MOST_FINDINGS_DRAWN = 4

_CAPTIONS = {
    "ranking": "A model whose thin bar reaches the dashed line is hard to tell from the best.",
    "bayes_factors": "How many times more probable a held-out unit is under the row's model than "
    "under the column's, as a geometric mean.",
    "pointwise": "The two leading models. A lead that rests on a few units is fragile.",
    "running": "The two leading models. A band that covers 1 at the right leaves the order open.",
    "complexity": "Training loss flatters a model. The gap to the held-out loss is its optimism.",
    "folds": "Every model was scored on these same folds.",
    "predictions": "Each observation was held out of its own prediction.",
    "pit": "A line that leaves the band shows predictions that are biased, too narrow or too wide.",
    "residuals": "If the model is right, their mean is 0 and their sd 1 throughout.",
    "rootogram": "A bar that ends below zero is a count that occurs more often than predicted.",
    "roc": "Each pair of an event and a non-event was ordered by a fit that saw neither.",
    "calibration": "A calibrated model follows the diagonal, with intercept 0 and slope 1.",
    "decision": "At the threshold where you would act, the highest line is the best policy.",
    "survival": "A model whose curve strays from the steps has the wrong hazard over time.",
    "psis": "Points far from zero are those for which importance sampling alone would have misled.",
}
_SINGLE_CAPTION = "The lowest scores mark the data that this model finds most surprising."


def write_page(
    path: str | PathLike[str],
    ranking: Ranking,
    diagnoses: dict[str, pd.DataFrame],
    paired: Mapping[str, Record],
    is_brief: bool,
    subject: str,
) -> None:
    """Write the report of a comparison, given the best model's diagnoses, and records with pairs.

    An existing file is replaced only by a complete page.
    """
    with replacing(path) as temporary:
        page = "\n".join(_page(ranking, diagnoses, paired, is_brief, subject))
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")


def _page(
    ranking: Ranking,
    diagnoses: dict[str, pd.DataFrame],
    paired: Mapping[str, Record],
    is_brief: bool,
    subject: str,
) -> Iterator[str]:
    overview = summary.of_comparison(ranking)
    title = escape(f"{subject}: {overview.title}" if subject else overview.title)
    yield f"{html.HEAD}{html.STYLE}<title>{title}</title></head><body>"
    yield f"<h1>{title}</h1>{html.render(replace(overview, title=''))}"
    yield from _explanations(ranking, overview.table)
    for closed in evidence.of_comparison(ranking):
        yield f"<h2>{escape(closed.title)}</h2>{html.render(replace(closed, title=''))}"
        yield _definitions({column: evidence.GLOSSARY[column] for column in closed.table})
    if diagnoses:
        yield from _findings(ranking.best, ranking.records[ranking.best], diagnoses)
    if len(ranking.names) > 1:
        yield from _contest(ranking, is_brief)
    if all([each.kind for each in record.responses] == ["binary"] for record in paired.values()):
        yield from _classifiers(dict(list(paired.items())[:_MOST_DETAILED]))
    plan = ranking.plan
    # Leaving out one row at a time draws a bare diagonal, which the heading has already described.
    if not (plan.leaves_one_out and plan.unit_noun == "row"):
        yield "<h2>Design</h2>"
        yield _figure(plot_result(ranking.records[ranking.best], "folds"), _CAPTIONS["folds"])
    yield from _diagnostics(ranking.records, 1 if is_brief else _MOST_DETAILED)
    yield from _provenance(ranking.records)
    yield "</body></html>\n"


def _explanations(ranking: Ranking, table: pd.DataFrame) -> Iterator[str]:
    """Explain the table's columns, and give every reason behind the verdict."""
    meanings = summary.glossary(ranking)
    yield _definitions({column: meanings[column] for column in table})
    if reasons := judge(ranking).reasons:
        yield f"<details><summary>The lead of {escape(str(ranking.best))} over each model</summary>"
        yield _definitions({name: " ".join(why) or "It is clear." for name, why in reasons.items()})
        yield "</details>"


def _definitions(meanings: Mapping[str, str]) -> str:
    items = (
        f"<dt>{escape(str(term))}</dt><dd>{escape(text)}</dd>" for term, text in meanings.items()
    )
    return f'<dl class="aside">{"".join(items)}</dl>'


def _findings(name: str, record: Record, diagnoses: dict[str, pd.DataFrame]) -> Iterator[str]:
    """Say what the best model misses, and draw the strongest findings."""
    yield f"<h2>What {escape(str(name))} misses</h2>"
    if not (sentences := findings.sentences(diagnoses)):
        checked = {str(c) for each in diagnoses.values() for c in each["p_value"].dropna().index}
        yield f"<p>Its residuals show no pattern in: {escape(listing(sorted(checked), 20))}.</p>"
        return
    yield f"<ul>{''.join(f'<li>{escape(each)}</li>' for each in sentences)}</ul>"
    yield '<div class="pair">'
    for response, table in diagnoses.items():
        for column, row in table[table["finding"] != ""].head(_MOST_FINDINGS_DRAWN).iterrows():
            options: dict[str, Any] = {"response": response}
            if record.data is not None and column in record.data:
                options["against"] = record.data[column]
            elif column != findings.PREDICTION:
                continue
            kind = {"zeros": "rootogram", "tails": "pit"}.get(row["check"], "residuals")
            with suppress(BayesCVError):  # A column may have too many categories to draw.
                yield _figure(plot_result(record, kind, **options), _CAPTIONS[kind])
    yield "</div>"


def _contest(ranking: Ranking, is_brief: bool) -> Iterator[str]:
    def figure(kind: str) -> str:
        return _figure(plot_comparison(ranking, kind), _CAPTIONS[kind])

    yield f"<h2>Ranking</h2>{figure('ranking')}"
    if is_brief:
        yield _aside("This report is brief. The report method of the saved result draws it all.")
        return
    try:
        yield figure("complexity")
    except BayesCVError as error:
        yield _aside(f"Loss against complexity is not shown. {error}")
    if not ranking.compares_log_scores:
        return
    yield f"<h2>Bayes factors</h2>{figure('bayes_factors')}"
    yield f'<div class="pair">{figure("pointwise")}{figure("running")}</div>'
    yield "<h2>Mixing weights</h2>"
    yield _aside("Weights for mixing predictions. They are not probabilities that a model is true.")
    yield html.table(mixing_weights(ranking))


def _classifiers(records: Mapping[str, Record]) -> Iterator[str]:
    figures, asides = [], []
    for kind in OF_CLASSIFIERS:
        try:
            figures.append(_figure(plot_classifiers(records, kind), _CAPTIONS[kind]))
        except BayesCVError as error:
            asides.append(_aside(f"The {kind!r} plot is not shown. {error}"))
    yield f'<h2>As classifiers</h2><div class="pair">{"".join(figures)}</div>{"".join(asides)}'


def _diagnostics(records: Mapping[str, Record], n_drawn: int) -> Iterator[str]:
    yield "<h2>Diagnostics</h2>"
    fits = pd.DataFrame([_fit_checks(record) for record in records.values()], list(records))
    yield html.table(fits.dropna(axis="columns", how="all"))
    yield _aside(
        "p_eff is the effective number of parameters. R-hat should be near 1. A Pareto k above 0.7 "
        "marks a unit that importance sampling alone could not score."
    )
    if len(records) > n_drawn:
        yield _aside(f"Plots are shown for the best {n_drawn} of the {len(records)} models.")
    for rank, (name, record) in enumerate(records.items()):
        state = " open" if rank == 0 or not record.reliable else ""
        flag = "" if record.reliable else " (unreliable)"
        yield f"<details{state}><summary>{escape(str(name))}{flag}</summary>"
        if rank < n_drawn:
            yield f'<div class="pair">{"".join(_model_figures(record))}</div>'
        if record.has_log_score:
            yield f"<h3>Most influential {record.plan.unit_noun}s</h3>"
            yield _aside("Influence is how many nats a score falls when its data are held out.")
            yield html.table(influential(record))
        yield "</details>"


def _fit_checks(record: Record) -> dict[str, object]:
    sampled = record.folds[record.folds["draws"] > 0]
    k = record.pointwise.get("pareto_k")
    return {
        "reliable": record.reliable,
        "p_eff": f"{record.p_eff:,.1f}",
        "fits sampled": f"{len(sampled):,}",
        "not converged": f"{(~sampled['converged']).sum():,}",
        "divergences": f"{sampled['divergences'].sum():,}",
        "highest R-hat": f"{sampled['rhat'].max():.3f}" if len(sampled) else None,
        "highest Pareto k": None if k is None else round(k.max(), 2),
    }


def _model_figures(record: Record) -> Iterator[str]:
    for predictive in record.held_out:
        if predictive.response.refusal:
            continue
        is_point = predictive.response.output == "point"
        kinds = ["predictions"] if is_point else ["predictions", "pit"]
        if predictive.censored[1].any() and not predictive.censored[0].any():
            kinds.append("survival")
        for kind in kinds:
            figure = plot_result(record, kind, response=predictive.response.name)
            of = f"{predictive.response.name}: " if len(record.held_out) > 1 else ""
            yield _figure(figure, of + _CAPTIONS[kind])
    if record.has_log_score:
        yield _figure(plot_result(record, "pointwise"), _SINGLE_CAPTION)
    if not refitted_with_psis(record).empty:
        yield _figure(plot_result(record, "psis"), _CAPTIONS["psis"])


def _provenance(records: Mapping[str, Record]) -> Iterator[str]:
    runs = [record.run for record in records.values()]
    settings = [(run.method, str(run.seed), run.tolerance, f"{run.seconds:,.1f}") for run in runs]
    yield "<h2>How it was run</h2>"
    yield html.table(
        pd.DataFrame(settings, list(records), ["method", "seed", "tolerance", "seconds"])
    )
    versions = dict.fromkeys(
        f"{name} {number}" for run in runs for name, number in run.versions.items()
    )
    yield _aside(f"Versions: {', '.join(versions)}.")


def _aside(text: str) -> str:
    return f'<p class="aside">{escape(text)}</p>'


def _figure(figure: Figure, caption: str) -> str:
    """Embed a figure with its text as text, which the browser can set in any script."""
    image = BytesIO()
    settings = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bayescv"})
    with settings, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.set_dpi(130)
        # savefig would draw it twice.
        FigureCanvasSVG(figure).print_svg(image, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{b64encode(image.getvalue()).decode()}"
    title = escape(figure.axes[0].get_title())
    picture = f'<img src="{source}" alt="{title}">'
    return f"<figure>{picture}<figcaption>{escape(caption)}</figcaption></figure>"
