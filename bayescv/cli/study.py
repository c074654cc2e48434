"""A study: data sets × models × designs, from the command line or from a TOML file."""

import difflib
import tomllib
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bayescv.cli.formulas import UnreadableFormulaError, check_calls
from bayescv.cli.options import DESIGN, FORMULA, GIVE_DATA, OPTIONS, PATH, PATHS, Settings
from bayescv.cli.patterns import data_sets, is_pattern
from bayescv.errors import BayesCVError, listing

# A study file lists the things to compare, and may set any option.
_KEYS = ("data", "models", "formulas", "designs", *(name for name in OPTIONS if name != "formula"))
# At a few seconds and a megabyte each, this many take an hour and a gigabyte. More are likelier to
# come from splitting by a measurement or by an identifier.
MOST_PARTS = 1_000


@dataclass(frozen=True)
class Study:
    """Everything to compare. A lone data set or design has the name ``""``.

    A data set is None when the models hold their own data. `choice` holds the settings of
    ``bayescv select``, and is empty for the other commands. `has_pattern` says that the data
    files were gathered, and not named one by one.
    """

    data: dict[str, Path | None]
    files: tuple[Path, ...]
    formulas: dict[str, Settings]
    designs: dict[str, Settings]
    settings: Settings
    choice: Settings = field(default_factory=dict)
    has_pattern: bool = False

    @property
    def is_split(self) -> bool:
        """Whether the data, and not the user, decide which parts there are."""
        return self.has_pattern or "by" in self.settings

    def __post_init__(self) -> None:
        if len(self.data) > MOST_PARTS:
            raise too_many_parts(len(self.data), ())
        if self.choice and self.has_pattern:
            raise BayesCVError("select takes one data file. Run it once for each.")
        if "by" in self.settings and None in self.data.values():
            raise BayesCVError(f"Splitting by a column needs data. {GIVE_DATA}")
        if not self.files and not self.formulas:
            raise BayesCVError(
                "There are no models. Give a Python file that has a dict MODELS, or formulas."
            )
        if self.formulas and None in self.data.values():
            raise BayesCVError(f"Formulas need data. {GIVE_DATA}")
        if "response" in self.settings and None in self.data.values():
            raise BayesCVError(f"The response is a column, which needs data. {GIVE_DATA}")
        if not self.formulas and ("family" in self.settings or "link" in self.settings):
            raise BayesCVError("family and link apply to formulas, and there are none. Drop them.")
        for settings in self.formulas.values():
            # A slip in one formula fails that model alone, when it is built.
            with suppress(UnreadableFormulaError, ImportError):
                check_calls(settings["formula"])


def too_many_parts(count: int, by: Sequence[str]) -> BayesCVError:
    """Word the refusal of a study that is past the limit."""
    cure = "Divide the files or the responses among several studies."
    if by:
        cure = f"Split by something with fewer values than {listing(by)}, or divide the file first."
    return BayesCVError(
        f"This makes at least {count:,} parts, and the limit is {MOST_PARTS:,}. {cure}"
    )


def read_study(path: Path, overrides: Settings) -> Study:
    """Read a study file. Its paths are relative to it; `overrides` outrank its settings."""
    try:
        return _study(tomllib.loads(path.read_text("utf-8-sig")), path.parent, overrides)
    except OSError as error:
        raise BayesCVError(f"Cannot read the study file {path}: {error.strerror}.") from None
    except UnicodeError:
        raise BayesCVError(f"{path} is not UTF-8 text, as TOML must be. Save it so.") from None
    except tomllib.TOMLDecodeError as error:
        raise BayesCVError(f"{path} is not valid TOML: {error}.") from None
    except BayesCVError as error:
        raise BayesCVError(f"{path}: {error}") from None


def _study(document: dict[str, Any], folder: Path, overrides: Settings) -> Study:
    given = _keys(document, _KEYS, "the study")
    data, has_pattern = _data(given.pop("data", []), folder)
    designs = _designs(given.pop("designs", None))
    files = PATHS.read("models", given.pop("models", []))
    formulas = _formulas(given.pop("formulas", []))
    settings = {
        name: folder / value if isinstance(value, Path) else value
        for name, value in _read(given).items()
    }
    return Study(
        data={**data} or {"": None},
        files=tuple(folder / file for file in files),
        formulas=formulas,
        designs={name: design | overrides for name, design in designs.items()},
        settings=settings | overrides,
        has_pattern=has_pattern,
    )


def _keys(table: Any, known: Collection[str], place: str) -> dict[str, Any]:
    """Spell a table's keys as the settings are, and refuse unknown or repeated ones."""
    if not isinstance(table, dict):
        raise BayesCVError(f"{place} must be a table of settings, not {table!r}.")
    spelled: dict[str, Any] = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(known)}."
            if name in _KEYS:
                hint = "Move it to the top of the file, above every [table]."
            raise BayesCVError(f"{key!r} is not a setting of {place}. {hint}")
        if name in spelled:
            raise BayesCVError(f"{name!r} is set twice in {place}. Keep one.")
        spelled[name] = value
    return spelled


def _read(table: dict[str, Any]) -> Settings:
    return {name: OPTIONS[name].read(name, value) for name, value in table.items()}


def _data(value: Any, folder: Path) -> tuple[dict[str, Path], bool]:
    """Return the data sets by name, and whether a pattern found any of them."""
    if isinstance(value, dict):
        _check_names(value, "data set")
        return {key: folder / PATH.read(f"data.{key}", path) for key, path in value.items()}, False
    paths = PATHS.read("data", value)
    has_pattern = any(is_pattern(path, folder) for path in paths)
    if isinstance(value, list) or has_pattern:
        return data_sets(paths, folder), has_pattern
    return {"": folder / paths[0]}, False


def _designs(value: Any) -> dict[str, Settings]:
    if value is None:
        return {"": {}}
    if not isinstance(value, dict) or not value:
        raise BayesCVError("Write each design as a table with a name, such as [designs.by-group].")
    _check_names(value, "design")
    known = (*DESIGN, "method", "loss")
    return {name: _read(_keys(table, known, f"[designs.{name}]")) for name, table in value.items()}


def _formulas(value: Any) -> dict[str, Settings]:
    if not isinstance(value, dict):
        return named_formulas(FORMULA["formula"].read("formulas", value))
    formulas = {}
    for name, entry in value.items():
        table = entry if isinstance(entry, dict) else {"formula": entry}
        settings = _read(_keys(table, tuple(FORMULA), f"formulas.{name}"))
        if len(settings.get("formula", ())) != 1:
            raise BayesCVError(f'formulas.{name} needs one formula, such as formula = "y ~ x".')
        formulas[name] = settings | {"formula": settings["formula"][0]}
    return formulas


def named_formulas(formulas: tuple[str, ...]) -> dict[str, Settings]:
    """Name each formula after itself."""
    return {formula.strip(): {"formula": formula} for formula in formulas}


def _check_names(names: Collection[str], kind: str) -> None:
    if "" in names:
        raise BayesCVError(f"A {kind} has an empty name. Give it one.")
