"""Displays for a terminal."""

import textwrap

import pandas as pd
from wcwidth import wcswidth

from bayescv.report.numbers import formatted
from bayescv.report.summary import Summary

_WIDTH = 88


def render(summary: Summary) -> str:
    """Lay a summary out as plain text."""
    flags = [
        *(_wrapped(f"Warning: {problem}", "  ") for problem in summary.problems),
        *(_wrapped(f"Note: {note}", "  ") for note in summary.notes),
    ]
    paragraphs = [
        "\n".join(map(_wrapped, [summary.title, *summary.context])),
        table(summary.table),
        _wrapped(summary.conclusion),
        "\n".join(flags),
    ]
    return "\n\n".join(filter(None, paragraphs))


def table(frame: pd.DataFrame) -> str:
    """Round a table and align it: labels to the left, cells to the right."""
    shown = formatted(frame)
    columns = [_padded(["", *shown.index], right=False)] if any(map(str, shown.index)) else []
    columns += [_padded([name, *shown[name]], right=True) for name in shown]
    return "\n".join("  ".join(cells) for cells in zip(*columns, strict=True))


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _padded(cells: list[object], *, right: bool) -> list[str]:
    texts = [printable(str(cell)) for cell in cells]
    width = max(map(wcswidth, texts))
    gaps = [" " * (width - wcswidth(text)) for text in texts]
    return [gap + text if right else text + gap for gap, text in zip(gaps, texts, strict=True)]


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
