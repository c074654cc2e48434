"""Every setting, declared once for both the command line and study files.

Text is only converted here. Whether a value is allowed is for the design, the `Sampler` or the
call that receives it to say.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayescv.errors import BayesCVError

type Settings = dict[str, Any]


@dataclass(frozen=True)
class Option:
    """A setting, which may be given several times if it is `many`.

    `parse` converts its text, or raises a ValueError that completes "it must be ...".
    """

    metavar: str
    parse: Callable[[str], Any]
    help: str
    many: bool = False

    def read(self, name: str, value: Any) -> Any:
        """Check and convert what the user gave."""
        if not self.many:
            return self._read_one(name, value)
        values = value if isinstance(value, list) else [value]
        return tuple(self._read_one(name, item) for item in values)

    def _read_one(self, name: str, value: Any) -> Any:
        try:
            if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
                raise ValueError("one number or one piece of text")
            return self.parse(str(value))
        except ValueError as error:
            raise BayesCVError(f"{name} must be {error}, not {value!r}.") from None


@dataclass(frozen=True)
class Switch(Option):
    """A setting that is on or off: a bare flag, or true or false in a study file."""

    def read(self, name: str, value: Any) -> bool:
        """Check what the user gave."""
        if not isinstance(value, bool):
            raise BayesCVError(f"{name} must be true or false, not {value!r}.")
        return value


def _whole(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError("a whole number") from None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError("a number") from None


def _line(text: str) -> int:
    if _whole(text) < 1:
        raise ValueError("a line number, from 1")
    return int(text)


def _word(text: str) -> str:
    return text.strip().lower()


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (choice := _word(text)) not in choices:
            raise ValueError(f"one of {', '.join(map(repr, choices))}")
        return choice

    return parse


def _fraction_or_column(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _delimiter(text: str) -> str:
    character = "\t" if text in ("tab", r"\t") else text
    if len(character) != 1 or character in '"\r\n':
        raise ValueError("one character, or 'tab'")
    return character


def _path(text: str) -> Path:
    if not text.isprintable():
        raise ValueError("a path with no control characters (write / between folders)")
    return Path(text).expanduser()


GIVE_DATA = 'Give --data FILE, or data = "data.csv" at the top of a study file.'
PATH = Option("FILE", _path, "a file")
PATHS = Option("FILE", _path, "files", many=True)

FORMULA = {
    "formula": Option("FORMULA", str, 'a Bambi formula such as "y ~ x"; repeat it', many=True),
    "family": Option("NAME", str, "Bambi family of the formulas (default: gaussian)"),
    "link": Option("NAME", str, "link function (default: the family's)"),
}
RESPONSE = {
    "response": Option(
        "COLUMN", str, "the column to predict, if the models do not show it; repeatable", many=True
    ),
}
BY = {
    "by": Option(
        "COLUMN", str, "make a comparison for each value of this column; repeatable", many=True
    ),
}
READING = {
    "encoding": Option("NAME", str, "text encoding, if not UTF-8, UTF-16 or Windows-1252"),
    "delimiter": Option("CHAR", _delimiter, "cell separator, or 'tab' (default: detected)"),
    "decimal": Option("CHAR", _one_of(".", ","), "decimal mark (default: detected)"),
    "header": Option("LINE", _line, "line of the column names, from 1 (default: detected)"),
    "sheet": Option("NAME", str, "worksheet, when several hold data"),
    "date_format": Option("FORMAT", str, "how dates are written, such as %d/%m/%Y"),
    "text": Option("COLUMN", str, "keep a column as written, even NA; repeatable", many=True),
}
DESIGN = {
    "cv": Option(
        "DESIGN",
        _one_of("loo", "kfold", "group", "holdout", "future"),
        "loo (default), kfold, group, holdout or future",
    ),
    "subsample": Option("N", _whole, "loo: score only N random rows"),
    "folds": Option("K", _whole, "kfold (default: 10), group (default: one for each group)"),
    "repeats": Option("N", _whole, "kfold: shuffle N times (default: 1)"),
    "groups": Option("COLUMN", str, "group, kfold, holdout: rows that stay together"),
    "stratify": Option("COLUMN", str, "kfold, holdout: classes to spread evenly"),
    "test": Option("FRACTION|COLUMN", _fraction_or_column, "holdout: the rows to test on"),
    "min_train": Option("N", _whole, "future: times before the first forecast"),
    "horizon": Option("N", _whole, "future: times in a forecast window (default: 1)"),
    "step": Option("N", _whole, "future: times between origins (default: 1)"),
    "gap": Option("N", _whole, "future: times skipped before the window (default: 0)"),
    "window": Option("N", _whole, "future: train on only the last N times"),
    "time": Option("COLUMN", str, "future: the time of each row (default: row order)"),
    "coordinates": Option(
        "COLUMNS", str, "loo, kfold: where each row lies, as x,y; kfold makes blocks", many=True
    ),
    "buffer": Option("DISTANCE", _number, "loo, kfold: rows this near a test row do not train"),
    "degrees": Switch("", bool, "the coordinates are longitude,latitude, and the buffer is in km"),
    "split_seed": Option("N", _whole, "chooses the random folds (default: 0)"),
}
SCORING = {
    "loss": Option(
        "LOSS",
        str,
        "log (default), squared, absolute, crps, zero_one, brier, quantile:0.9, interval:0.9 or "
        "cost:[[0,1],[5,0]]; add @NAME to choose one of several responses",
    ),
    "method": Option("METHOD", _word, "auto (default), exact or psis"),
    "evidence": Switch("", bool, "also estimate marginal likelihoods and model probabilities"),
    "tolerance": Option(
        "NATS", _number, "Monte Carlo error of the elpd to reach (default: 0.5 to 1)"
    ),
    "seed": Option("N", _whole, "seed of the sampling (default: the checkpoint's, or drawn)"),
}
SAMPLER = {
    "draws": Option("N", _whole, "draws for each chain"),
    "tune": Option("N", _whole, "tuning steps for each chain"),
    "chains": Option("N", _whole, "chains for each fit"),
    "target_accept": Option("RATE", _number, "acceptance rate that NUTS aims for"),
    "backend": Option("NAME", _word, "nutpie or pymc (default: by the model)"),
}
RUNNING = {
    "jobs": Option("N", _whole, "cores to use (default: all that are allowed)"),
    "scheduler": Option("ADDRESS", str, "run the fits on this Dask scheduler"),
    "out": Option("DIR", _path, "write the result, tables, report and checkpoint here"),
    "checkpoint": Option("DIR", _path, "keep finished fits here (default: checkpoint/ in --out)"),
}
OPTIONS = FORMULA | RESPONSE | BY | READING | DESIGN | SCORING | SAMPLER | RUNNING
# Only `bayescv select` has these. There, --test is the test of the choice.
SELECTION = {
    "test": Option("FRACTION|COLUMN", _fraction_or_column, "the rows that test the choice"),
    "test_folds": Option("K", _whole, "or make the choice again in each of K outer folds"),
    "rule": Option("RULE", _one_of("best", "simplest"), "best, or simplest (default of --forward)"),
    "forward": Option("FORMULA", str, "search this formula's terms, in place of other models"),
    "max_terms": Option("N", _whole, "stop the search at N terms"),
    "validation": Option("FRACTION|COLUMN", _fraction_or_column, "holdout: the rows that choose"),
}


def flag(name: str) -> str:
    """Spell a setting as a command-line option."""
    return "--" + name.replace("_", "-")


def among(settings: Settings, names: Container[str]) -> Settings:
    """Keep the settings that have these names."""
    return {name: value for name, value in settings.items() if name in names}
