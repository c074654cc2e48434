"""MkDocs hooks that show the notebooks as pages, and typeset mathematics with no script."""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nbformat
from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
# What pymdownx.arithmatex makes of $...$ and $$...$$.
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_config(config: MkDocsConfig) -> None:
    """List the notebooks in the course's section of the menu."""
    course = next(section["Course"] for section in config.nav if "Course" in section)
    course += [f"notebooks/{path.stem}.md" for path in NOTEBOOKS]


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Make a page of each notebook, from its saved output."""
    for path in NOTEBOOKS:
        page = "\n\n".join(_cells(nbformat.read(path, as_version=4)))
        files.append(File.generated(config, f"notebooks/{path.stem}.md", content=page))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Point links that work in the repository at the same things in the site."""
    markdown = re.sub(r"\]\(\.\./([./]*notebooks/[\w-]+)\.ipynb", r"](\1.md", markdown)
    markdown = re.sub(r"\]\(([\w-]+)\.ipynb", r"](\1.md", markdown)
    return markdown.replace("](../docs/", "](../")


def on_page_content(content: str, **_: Any) -> str:
    """Turn LaTeX into MathML, which browsers draw themselves."""

    def typeset(formula: re.Match) -> str:
        tag, latex = formula.groups()
        # Brackets of a fixed size are drawn unequal when one has a superscript.
        latex = re.sub(r"\\[Bb]ig\((.*?)\\[Bb]ig\)", r"\\left(\1\\right)", latex, flags=re.DOTALL)
        mathml = convert(html.unescape(latex), display="block" if tag == "div" else "inline")
        # The converter leaves no space between a function's name and its argument.
        mathml = re.sub(r"(<mi>(?:log|exp)</mi>)(?=<m[is])", r'\1<mspace width="0.17em"/>', mathml)
        return f'<{tag} class="formula">{mathml}</{tag}>'

    return FORMULA.sub(typeset, content)


def _cells(notebook: nbformat.NotebookNode) -> Iterator[str]:
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            yield cell.source
        elif cell.cell_type == "code" and cell.source.strip():
            yield f"```python\n{cell.source}\n```"
            yield from map(_output, cell.outputs)


def _output(output: nbformat.NotebookNode) -> str:
    data = output.get("data", {})
    if "image/png" in data:
        source = "data:image/png;base64," + data["image/png"].replace("\n", "")
        return f'<p><img alt="A plot made by the code above" src="{source}"></p>'
    if "text/html" in data:
        # The theme styles only tables that have no class.
        plain = re.sub(r"<table[^>]*>", "<table>", data["text/html"])
        return f"<div>{plain}</div>"
    return f"```text\n{output.get('text', data.get('text/plain', '')).rstrip()}\n```"
