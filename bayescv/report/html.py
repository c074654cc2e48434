"""Displays for a notebook or a page. Colours are inherited or translucent, to suit any theme."""

from html import escape

import pandas as pd

from bayescv.report.summary import Summary
from bayescv.report.text import formatted

# How a whole page begins. It can load nothing from elsewhere, and run no script.
HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body {font: 15px/1.45 system-ui, sans-serif; color: #1d2329; background: white;
  max-width: 64em; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere}
h2 {margin-top: 1.8em; border-bottom: 1px solid #8884}
h3 {font-size: 1em; margin-bottom: 0}
summary {cursor: pointer; font-weight: 600; padding: .4em 0}
details {border-bottom: 1px solid #8884}
figure {margin: 1em 0; break-inside: avoid}
figcaption, .aside {color: #59636e; font-size: .93em}
dl {display: grid; grid-template-columns: fit-content(16em) 1fr; gap: .1em 1em}
dt {font-weight: 600}
dd {margin: 0}
img {max-width: 100%}
body .bayescv {max-width: none}
.pair {display: grid; gap: 0 2em;
  grid-template-columns: repeat(auto-fill, minmax(min(26em, 100%), 1fr))}
</style>"""

STYLE = """<style>
.bayescv {max-width: 58em; line-height: 1.45; overflow-wrap: anywhere}
.bayescv p {margin: .5em 0}
.bayescv .bcv-title {font-weight: 600; font-size: 1.1em; margin-bottom: 0}
.bayescv .bcv-context {opacity: .75; margin-top: .1em}
.bayescv .bcv-verdict, .bayescv .bcv-warning, .bayescv .bcv-note {
  padding: .45em .8em; border-left: 3px solid #8888; background: #8881}
.bayescv .bcv-verdict {border-color: #3b82c4; background: #3b82c41a}
.bayescv .bcv-warning {border-color: #d9730d; background: #d9730d1f}
.bcv-table {overflow-x: auto; margin: .7em 0}
.bcv-table table {border-collapse: collapse; table-layout: auto; margin: 0; color: inherit;
  font-size: inherit; font-variant-numeric: tabular-nums}
.bcv-table table th, .bcv-table table td {
  padding: .25em .7em; text-align: right; white-space: nowrap; border-bottom: 1px solid #8884}
.bcv-table table thead th {border-bottom-color: #888}
.bcv-table table tbody th {text-align: left; white-space: normal; overflow-wrap: break-word}
</style>"""

# MathJax would otherwise typeset a name that holds dollar signs.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


def render(summary: Summary) -> str:
    """Lay a summary out as an HTML fragment, which `STYLE` styles."""
    parts = [
        _paragraph("title", summary.title),
        _paragraph("context", " ".join(summary.context)),
        table(summary.table),
        _paragraph("context", summary.legend),
        _paragraph("verdict", summary.conclusion),
        *(_paragraph("warning", f"Warning: {problem}") for problem in summary.problems),
        *(_paragraph("note", f"Note: {note}") for note in summary.notes),
    ]
    return f'<div class="bayescv {_NO_MATH}">{"".join(parts)}</div>'


def table(frame: pd.DataFrame) -> str:
    """Round a table and write it as HTML, with every label escaped."""
    shown = formatted(frame)
    markup = shown.to_html(index=any(map(str, shown.index)), index_names=False, border=0)
    return f'<div class="bcv-table {_NO_MATH}">{markup}</div>'


def _paragraph(kind: str, text: str) -> str:
    return f'<p class="bcv-{kind}">{escape(text)}</p>' if text else ""
