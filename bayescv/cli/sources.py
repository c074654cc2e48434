"""The user's models: functions from Python files, and formulas."""

import inspect
import re
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayescv.cli.data import columns_present, find_column, respell
from bayescv.cli.options import GIVE_DATA, Settings, among
from bayescv.errors import BayesCVError, listing

type Builder = Callable[..., Any]

_FUNCTIONS = {"np": np, "log": np.log, "log1p": np.log1p, "exp": np.exp, "sqrt": np.sqrt}
_LIBRARIES = (
    str(Path(__file__).parents[1] / "_")[:-1],
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")),
    "<",
)


def explain(error: BaseException) -> str:
    """Word an error, showing the lines of the user's own code that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    if isinstance(error, BayesCVError):
        words = str(error)
    else:
        words = "".join(traceback.format_exception_only(error))
        # PyTensor appends pages about its graph.
        words = "\n".join(words.splitlines()[:8])
    return ("".join(traceback.format_list(own[-3:])) + words).strip()


def load_file(path: Path) -> dict[str, Builder]:
    """Run a Python file and return its ``MODELS``."""
    if not path.is_file() or path.suffix != ".py":
        problem = "is not a Python file" if path.exists() else "does not exist"
        raise BayesCVError(f"The model file {path} {problem}. Give a .py file that has MODELS.")
    # As for a script, modules beside the file can be imported.
    sys.path.insert(0, str(path.resolve().parent))
    try:
        models = runpy.run_path(str(path), run_name="bayescv_models").get("MODELS")
    except (Exception, SystemExit) as error:
        raise BayesCVError(explain(error)) from None
    if not isinstance(models, Mapping) or not models:
        raise BayesCVError(
            f"{path} must define MODELS, a dict of name -> function(DataFrame) -> model, such as "
            "MODELS = {'normal': normal, 'student': student}."
        )
    if unnamed := [name for name in models if not isinstance(name, str)]:
        raise BayesCVError(f"The keys of MODELS must be text, not {listing(map(repr, unnamed))}.")
    return dict(models)


def build(builder: Builder, frame: pd.DataFrame) -> Any:
    """Call a model's function on its own copy of the data, if the study has any."""
    if not callable(builder):
        raise BayesCVError(
            f"Its entry in MODELS is a {type(builder).__name__}, not a function. Give a function "
            "that takes the DataFrame and returns the model, without calling it."
        )
    model = _call_without_data(builder) if frame.columns.empty else _call(builder, frame)
    if model is None:
        raise BayesCVError("Its function returned nothing. End it with `return model`.")
    return model


def _call_without_data(builder: Builder) -> Any:
    try:
        inspect.signature(builder).bind()
    except TypeError:
        raise BayesCVError(f"Its function takes data, but there are none. {GIVE_DATA}") from None
    return builder()


def _call(builder: Builder, frame: pd.DataFrame) -> Any:
    """Try again with columns respelled, for as long as a missing name fits one."""
    asked: set[str] = set()
    while True:
        try:
            return builder(frame.rename(columns=respell(frame, asked)))
        except (KeyError, AttributeError) as error:
            if isinstance(error, AttributeError) and not isinstance(error.obj, pd.DataFrame):
                raise
            names = asked | set(re.findall(r"'([^']+)'", str(error)))
            if respell(frame, names).keys() <= respell(frame, asked).keys():
                raise BayesCVError(f"{explain(error)}\n{columns_present(frame)}") from None
            asked = names


def formula_builder(settings: Settings) -> Builder:
    """Return the function that builds one formula's Bambi model."""
    try:
        import bambi
    except ImportError:
        raise BayesCVError("Formulas need Bambi. Install it: pip install bambi") from None
    return partial(_formula_model, bambi.Model, settings)


def _formula_model(make: Any, settings: Settings, frame: pd.DataFrame) -> Any:
    columns = formula_columns(settings["formula"], frame)
    data = pd.DataFrame({name: frame[column] for name, column in columns.items()})
    response = data.get(settings["formula"].split("~")[0].strip())
    if pd.api.types.is_string_dtype(response) and settings.get("family", "gaussian") == "gaussian":
        raise BayesCVError(
            "Its response holds text, but the family is gaussian. Choose --family bernoulli or "
            "--family categorical."
        )
    return make(
        settings["formula"], data, extra_namespace=_FUNCTIONS, **among(settings, ("family", "link"))
    )


def formula_columns(formula: str, frame: pd.DataFrame) -> dict[str, str]:
    """Map each variable of a formula to its column."""
    from formulae import model_description

    try:
        description = model_description(formula)
    except Exception as error:  # The parser has an error class for each of its stages.
        raise BayesCVError(f"Cannot read the formula {formula!r}: {error}") from None
    if description.response is None:
        raise BayesCVError(f"The formula {formula!r} has no response. Write it like 'y ~ x'.")
    return {name: find_column(frame, name) for name in sorted(description.var_names) if name}
