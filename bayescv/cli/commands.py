"""The commands: their grammar, and the way from arguments to an exit code."""

import argparse
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import pandas as pd

from bayescv.cli import options
from bayescv.cli.console import Exit, chatter_to_stderr, say, show
from bayescv.cli.options import OPTIONS, Option, Settings, flag
from bayescv.cli.patterns import data_sets, is_pattern, may_be_data
from bayescv.cli.running import run_study
from bayescv.cli.saved import show_saved
from bayescv.cli.selection import take_choice
from bayescv.cli.study import Study, named_formulas, read_study
from bayescv.cli.tables import DataFile, read_table
from bayescv.errors import BayesCVError

# A command returns the text for standard output, and an exit code.
type Command = Callable[[Namespace, Settings], tuple[str, Exit]]
# Options, under the titles of their groups in --help.
type Sections = dict[str, dict[str, Option]]

_EXIT_CODES = (
    "exit codes: 0 success; 2 bad input, no result; 3 finished, but a result is unreliable; "
    "4 finished, but a model or comparison failed; 130 interrupted"
)
_FITTING = {"scoring": options.SCORING, "sampler": options.SAMPLER, "running": options.RUNNING}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the ``bayescv`` command, and return its exit code."""
    arguments = _parser().parse_args(argv)
    known = OPTIONS | options.SELECTION
    given = options.among(vars(arguments), known)
    try:
        settings = {name: known[name].read(flag(name), value) for name, value in given.items()}
        with chatter_to_stderr():
            text, code = arguments.action(arguments, settings)
        if text:
            show(text)
    except BayesCVError as error:
        say(f"error: {error}")
        return Exit.BAD_INPUT
    except KeyboardInterrupt:
        say("interrupted. With --out or --checkpoint, the same command resumes where this stopped.")
        return Exit.INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.BROKEN_PIPE
    return code


def _parser() -> argparse.ArgumentParser:
    """Describe every command."""
    parser = argparse.ArgumentParser(
        prog="bayescv",
        description="Compare PyMC models by exact cross-validation.",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=f"bayescv {version('bayescv')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, action: Command, words: str) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=words, description=words, epilog=_EXIT_CODES, allow_abbrev=False
        )
        added.set_defaults(action=action)
        return added

    compare = command(
        "compare", _compare, "compare the models of a Python file, or formulas, on a data file"
    )
    _add_models(compare, {"parts": options.BY, "design": options.DESIGN})

    select = command(
        "select", _compare, "choose a model, and score the choice on rows it never saw"
    )
    design = {name: option for name, option in options.DESIGN.items() if name != "test"}
    _add_models(select, {"choice": options.SELECTION, "design": design})

    run = command("run", _run, "run a study file: data sets x models x designs; options outrank it")
    run.add_argument("study", type=Path, metavar="STUDY.toml")
    _add_fitting(run, {"parts": options.BY} | _FITTING)

    demo = command("demo", _run, "compare normal and Student-t regression on the stack loss data")
    demo.set_defaults(study=files("bayescv_demo") / "study.toml")
    _add_fitting(demo, _FITTING)

    show = command("show", _show, "print a saved result, under any loss, with no new fit")
    show.add_argument(
        "result", type=Path, metavar="RESULT", help="a saved file, or an --out folder"
    )
    show.add_argument("--json", action="store_true", help="print JSON")
    _add_options(show, {"scoring": options.among(options.SCORING, ["loss"])})

    data = command("data", _data, "print how a data file is read: its columns, types and ranges")
    data.add_argument("file", type=Path, metavar="FILE")
    _add_options(data, {"data file": options.READING})
    return parser


def _add_models(parser: argparse.ArgumentParser, sections: Sections) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE.py",
        help="a file with a dict MODELS of name -> function(DataFrame) -> model",
    )
    parser.add_argument(
        "--data",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="CSV, TSV, Parquet or xlsx; to compare on each of several, a pattern: 'sites/*.csv'",
    )
    models = {"response": options.RESPONSE, "formulas": options.FORMULA}
    _add_fitting(parser, models | sections | {"data file": options.READING} | _FITTING)


def _add_fitting(parser: argparse.ArgumentParser, sections: Sections) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, and nothing else")
    parser.add_argument(
        "--dry-run", action="store_true", help="check everything, and list what would be fitted"
    )
    _add_options(parser, sections)


def _add_options(parser: argparse.ArgumentParser, sections: Sections) -> None:
    for title, section in sections.items():
        group = parser.add_argument_group(title)
        for name, option in section.items():
            how: Settings = {
                "action": "append" if option.many else "store",
                "metavar": option.metavar,
            }
            if isinstance(option, options.Switch):
                how = {"action": "store_true"}
            text = option.help.replace("%", "%%")
            group.add_argument(flag(name), default=argparse.SUPPRESS, help=text, **how)


def _compare(arguments: Namespace, settings: Settings) -> tuple[str, Exit]:
    """Carry out ``compare`` or ``select``, as a study with one design."""
    # A shell turns a pattern into many words, so --data also takes in a model file that follows it.
    files = (*arguments.files, *(path for path in arguments.data if path.suffix == ".py"))
    paths = [path for path in arguments.data if path.suffix != ".py"]
    has_pattern = len(paths) > 1 or any(is_pattern(path, Path()) for path in paths)
    if has_pattern:
        paths = list(filter(may_be_data, paths)) or paths
    data = data_sets(paths, Path()) if has_pattern else {"": next(iter(paths), None)}
    choice = take_choice(settings, has_files=bool(files)) if arguments.command == "select" else {}
    formulas = named_formulas(settings.pop("formula", ()))
    study = Study({**data}, files, formulas, {"": {}}, settings, choice, has_pattern)
    return _carry_out(study, arguments)


def _run(arguments: Namespace, settings: Settings) -> tuple[str, Exit]:
    return _carry_out(read_study(arguments.study, settings), arguments)


def _carry_out(study: Study, arguments: Namespace) -> tuple[str, Exit]:
    overview = run_study(study, dry_run=arguments.dry_run)
    is_brief = study.is_split and not arguments.dry_run
    return overview.printed(as_json=arguments.json, is_brief=is_brief), overview.exit_code


def _show(arguments: Namespace, settings: Settings) -> tuple[str, Exit]:
    return show_saved(arguments.result, settings, as_json=arguments.json)


def _data(arguments: Namespace, settings: Settings) -> tuple[str, Exit]:
    frame, notes, _ = read_table(DataFile(arguments.file, **settings))
    columns = pd.DataFrame({name: _profile(column) for name, column in frame.items()}).T
    return "\n".join([*notes, f"{len(frame):,} rows", columns.to_string()]), Exit.SUCCESS


def _profile(column: pd.Series) -> dict[str, object]:
    numeric = pd.api.types.is_numeric_dtype(column)
    known = column.dropna() if numeric else column.dropna().astype(str)
    return {
        "type": str(column.dtype),
        "missing": len(column) - len(known),
        "distinct": known.nunique(),
        "min": str(known.min()),
        "max": str(known.max()),
        "mean": f"{known.mean():.6g}" if numeric else "",
    }
