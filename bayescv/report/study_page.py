"""The page of a study: its totals, and a table that links the report of each comparison."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from html import escape
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from bayescv.report import html
from bayescv.report.summary import Summary
from bayescv.report.text import printable
from bayescv.storage import replacing

_COLUMNS = (
    "The lead is that of the best model over the next: in nats for the log loss, and otherwise in "
    "mean loss. diff_se is its standard error, and the grade says how sure the win is."
)


def write_study_page(
    path: Path,
    totals: Sequence[Summary],
    headlines: pd.DataFrame,
    links: Sequence[str],
    remarks: Sequence[str],
) -> None:
    """Write the page. `headlines` has a row of text for each comparison, and `links` its report."""
    title = f"Study of {len(headlines):,} comparison{'s' if len(headlines) > 1 else ''}"
    lines = [f"{html.HEAD}{html.STYLE}<title>{title}</title></head><body><h1>{title}</h1>"]
    for total in totals:
        lines.append(f"<h2>{escape(total.title)}</h2>{html.render(replace(total, title=''))}")
    lines += ["<h2>Comparisons</h2>", *_table(headlines, links), f'<p class="aside">{_COLUMNS}</p>']
    if remarks:
        items = "".join(f"<li>{_text(each)}</li>" for each in remarks)
        lines.append(f"<h2>Failures and notes</h2><ul>{items}</ul>")
    lines.append('<p><a href="summary.csv">summary.csv</a> has every model of each comparison.</p>')
    with replacing(path) as temporary:
        page = "\n".join([*lines, "</body></html>\n"])
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")


def _table(headlines: pd.DataFrame, links: Sequence[str]) -> Iterator[str]:
    header = "".join(f"<th>{name}</th>" for name in ["", *headlines])
    yield f'<div class="bcv-table"><table><thead><tr>{header}</tr></thead><tbody>'
    for (title, row), link in zip(headlines.iterrows(), links, strict=True):
        name = f'<a href="{quote(link)}">{_text(title)}</a>' if link else _text(title)
        yield f"<tr><th>{name}</th>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>"
    yield "</tbody></table></div>"


def _text(value: object) -> str:
    return escape(printable(str(value)))
