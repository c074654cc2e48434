"""The grammar of the command line."""

import argparse
from importlib.metadata import version
from pathlib import Path

from bayescv.cli import options
from bayescv.cli.options import OPTIONS, Option, Settings, flag

_EXIT_CODES = (
    "exit codes: 0 success; 2 bad input, no result; 3 finished, but a result is unreliable; "
    "4 finished, but a model or comparison failed; 130 interrupted"
)
_FITTING = {"scoring": options.SCORING, "sampler": options.SAMPLER, "running": options.RUNNING}


def make_parser() -> argparse.ArgumentParser:
    """Describe every command."""
    parser = argparse.ArgumentParser(
        prog="bayescv",
        description="Compare PyMC models by exact cross-validation.",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=f"bayescv {version('bayescv')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, words: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=words, description=words, epilog=_EXIT_CODES, allow_abbrev=False
        )

    compare = command("compare", "compare the models of a Python file, or formulas, on a data file")
    compare.add_argument(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE.py",
        help="a file with a dict MODELS of name -> function(DataFrame) -> model",
    )
    compare.add_argument("--data", type=Path, metavar="FILE", help="CSV, TSV, Parquet or xlsx")
    inputs = {"formulas": options.FORMULA, "design": options.DESIGN, "data file": options.READING}
    _add_fitting(compare, inputs | _FITTING)

    run = command("run", "run a study file: data sets x models x designs; options outrank it")
    run.add_argument("study", type=Path, metavar="STUDY.toml")
    _add_fitting(run, _FITTING)

    demo = command("demo", "compare normal and Student-t regression on the stack loss data")
    _add_fitting(demo, _FITTING)

    show = command("show", "print a saved result, under any loss, with no new fit")
    show.add_argument(
        "result", type=Path, metavar="RESULT", help="a saved file, or an --out folder"
    )
    show.add_argument("--json", action="store_true", help="print JSON")
    _add_options(show, {"scoring": options.among(options.SCORING, ["loss"])})

    data = command("data", "print how a data file is read: its columns, types and ranges")
    data.add_argument("file", type=Path, metavar="FILE")
    _add_options(data, {"data file": options.READING})
    return parser


def settings_of(arguments: argparse.Namespace) -> Settings:
    """Check and convert the options that were given."""
    given = options.among(vars(arguments), OPTIONS)
    return {name: OPTIONS[name].read(flag(name), value) for name, value in given.items()}


def _add_fitting(parser: argparse.ArgumentParser, sections: dict[str, dict[str, Option]]) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, and nothing else")
    parser.add_argument(
        "--dry-run", action="store_true", help="check everything, and list what would be fitted"
    )
    _add_options(parser, sections)


def _add_options(parser: argparse.ArgumentParser, sections: dict[str, dict[str, Option]]) -> None:
    for title, section in sections.items():
        group = parser.add_argument_group(title)
        for name, option in section.items():
            group.add_argument(
                flag(name),
                action="append" if option.many else "store",
                default=argparse.SUPPRESS,
                metavar=option.metavar,
                help=option.help.replace("%", "%%"),
            )
