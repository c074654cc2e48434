"""The user's models: functions from Python files, and formulas."""

import ast
import hashlib
import inspect
import pickle
import pickletools
import re
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

from bayescv.cli.columns import find_column, respelled
from bayescv.cli.console import LIBRARIES, isolated
from bayescv.cli.formulas import UnreadableFormulaError, check_calls
from bayescv.cli.imports import digest_of_sources
from bayescv.cli.options import FORMULA, GIVE_DATA, Settings, among
from bayescv.cli.study import Study
from bayescv.errors import BayesCVError, listing
from bayescv.external import External
from bayescv.records import Candidate


@dataclass(frozen=True, eq=False)
class Entry:
    """One model of a study.

    Attributes
    ----------
    build : callable
        From the data to a candidate, and the data with their columns spelled as it asks.
    identity : callable
        From the data to text that changes whenever the model does, or to None if there is none.
    formula : str
        Empty unless the model is a formula.
    """

    build: Callable[[pd.DataFrame], tuple[Any, pd.DataFrame]]
    identity: Callable[[pd.DataFrame], str | None]
    formula: str = ""


class Models:
    """The models of a study. Its files are run when first needed, once in each process."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.failed: dict[str, str] = {}  # The files that could not be run.

    def __getstate__(self) -> dict[str, Any]:
        return {"_study": self._study, "failed": self.failed}

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """The models by name: those of the files, and then the formulas."""
        study = self._study
        found: list[tuple[str, Entry]] = []
        for path in study.files:
            if str(path) not in self.failed:
                with isolated(str(path), self.failed):
                    found += ModelFile(path, alone=len(study.files) == 1).entries().items()
        for name, own in study.formulas.items():
            found.append((name, _formula_entry(among(study.settings | own, FORMULA))))
        names = pd.Index([name for name, _ in found])
        if names.has_duplicates:
            repeated = listing(map(repr, names[names.duplicated()]))
            raise BayesCVError(f"More than one model is named {repeated}. Rename one.")
        return dict(found)


class ModelFile:
    """A Python file with a dict ``MODELS``. As for a script, modules beside it can be imported.

    Python keeps one module of each name. So unless the file is `alone` in its study, its modules
    are in place only while its code runs, and two files can each have their own ``helpers``.
    """

    def __init__(self, path: Path, *, alone: bool) -> None:
        if not path.is_file() or path.suffix != ".py":
            problem = "is not a Python file" if path.exists() else "does not exist"
            raise BayesCVError(f"The model file {path} {problem}. Give a .py file that has MODELS.")
        self._path, self._alone = path, alone
        self._folders = [str(path.resolve().parent)]
        self._modules: dict[str, ModuleType] = {}
        self._built_without_data: dict[int, Any] = {}

    def entries(self) -> dict[str, Entry]:
        """Run the file, and return its models."""
        sources = [self._path.resolve()]  # The file may change the working directory.
        with self._own_imports():
            models = runpy.run_path(str(self._path), run_name="bayescv_models").get("MODELS")
            code = digest_of_sources(sources[0])
        if not isinstance(models, Mapping) or not models:
            raise BayesCVError(
                f"{self._path} must define MODELS, a dict of name -> function(DataFrame) -> model, "
                "such as MODELS = {'normal': normal, 'student': student}."
            )
        if unnamed := [name for name in models if not isinstance(name, str)]:
            raise BayesCVError(
                f"The keys of MODELS must be text, not {listing(map(repr, unnamed))}."
            )
        sources += [Path(getattr(m, "__file__", None) or "") for m in self._modules.values()]
        names = {name for path in sources if path.suffix == ".py" for name in _names_in(path)}
        return {name: self._entry(given, names, code) for name, given in models.items()}

    def _entry(self, given: Any, names: set[str], code: str) -> Entry:
        def identity(frame: pd.DataFrame) -> str | None:
            built = _digest_of_model(*self._candidate(given, names, frame))
            return built and code + built

        model = given.model if isinstance(given, Candidate) else given
        formula = model if isinstance(model, str) else ""
        return Entry(partial(self._candidate, given, names), identity, formula)

    def _candidate(
        self, entry: Any, names: set[str], frame: pd.DataFrame
    ) -> tuple[Any, pd.DataFrame]:
        candidate = entry if isinstance(entry, Candidate) else Candidate(entry)
        model = candidate.model
        if not (callable(model) or isinstance(model, str | External)):
            raise BayesCVError(
                f"Its entry in MODELS is a {type(model).__name__}, not a function. Give a "
                "function that takes the DataFrame and returns the model, without calling it."
            )
        if frame.columns.empty:
            if id(entry) not in self._built_without_data:
                with self._own_imports():
                    self._built_without_data[id(entry)] = _call_without_data(model)
            return self._built_without_data[id(entry)], frame
        if callable(model):
            model = self._importing(model)
        elif isinstance(model, External) and not model.is_estimator:
            model = replace(model, estimator=self._importing(model.estimator))
        return replace(candidate, model=model), respelled(frame, names)

    def _importing(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Put the file's own modules in place whenever one of its functions is called."""
        return function if self._alone else self._own_imports()(function)

    @contextmanager
    def _own_imports(self) -> Iterator[None]:
        search_path, loaded = sys.path.copy(), set(sys.modules)
        sys.path[:0] = self._folders
        sys.modules.update(self._modules)
        try:
            yield
        finally:
            # The file may have added folders of its own.
            added = [entry for entry in sys.path if entry not in search_path]
            self._folders = list(dict.fromkeys(added + self._folders))
            new = sys.modules.keys() - loaded
            self._modules |= {n: sys.modules[n] for n in new if _found_in(n, self._folders)}
            if not self._alone:
                sys.path[:] = search_path
                for name in self._modules:
                    sys.modules.pop(name, None)


def _digest_of_model(model: Any, frame: pd.DataFrame) -> str | None:
    """Digest what a file's model is on some data, if all that it depends on can be seen."""
    from bayescv.backend.identity import digest_of_candidate

    candidate = model if isinstance(model, Candidate) else Candidate(model)
    if not isinstance(candidate.model, External):
        return digest_of_candidate(candidate, frame)
    # Code of the user's that runs in each fold could read anything.
    opcodes = pickletools.genops(content := pickle.dumps(candidate, protocol=3))
    modules = {str(named).split()[0] for code, named, _ in opcodes if code.name == "GLOBAL"}
    files = [getattr(sys.modules.get(name), "__file__", "<built in>") for name in modules]
    is_seen = all(file.startswith(LIBRARIES) for file in files)
    return hashlib.sha256(content).hexdigest() if is_seen else None


def _found_in(name: str, folders: list[str]) -> bool:
    """Tell whether a loaded module, or the package that holds it, lies directly in a folder."""
    spec = getattr(sys.modules.get(name.partition(".")[0]), "__spec__", None)
    if spec is None or not (spec.has_location or spec.submodule_search_locations):
        return False
    places = spec.submodule_search_locations or [spec.origin]
    parents = {Path(place).parent.resolve() for place in places}
    return any(Path(folder).resolve() in parents for folder in folders)


def _names_in(path: Path) -> set[str]:
    """List the names by which a Python file could ask for a column.

    They are its strings, the words of its formulas, and attributes as in ``data.x``. The names of
    a model's variables and dimensions are left out, as they often resemble a column's.
    """
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    names: set[str] = set()
    of_the_model: set[ast.AST] = set()
    for node in nodes:  # A node comes before those inside it.
        match node:
            case ast.Constant(str(text)) if "~" in text:
                names.update(re.findall(r"[\w.]+", text))
            case ast.Constant(str(text)) if node not in of_the_model:
                names.add(text)
            case ast.Attribute(ast.Name(owner), name) if owner in parameters:
                if not hasattr(pd.DataFrame, name):
                    names.add(name)
            case ast.Call(ast.Attribute(attr=name) | ast.Name(name), [first, *_]):
                if name[0].isupper():  # As in pm.Normal("y", ...).
                    of_the_model.add(first)
            case ast.keyword("dims", dims):
                of_the_model.update(ast.walk(dims))
            case ast.Dict(keys):  # As in coords and MODELS.
                of_the_model.update(filter(None, keys))
    return names


def _call_without_data(function: Any) -> Any:
    try:
        inspect.signature(function).bind()
    except TypeError:
        raise BayesCVError(f"It takes data, but there are none. {GIVE_DATA}") from None
    if (model := function()) is None:
        raise BayesCVError("Its function returned nothing. End it with `return model`.")
    return model


def _formula_entry(settings: Settings) -> Entry:
    identity = repr(sorted(settings.items()))
    return Entry(partial(formula_model, settings), lambda frame: identity, settings["formula"])


def formula_model(settings: Settings, frame: pd.DataFrame) -> tuple[Any, pd.DataFrame]:
    """Build a formula's Bambi model. Return it with its columns, spelled as in the formula."""
    try:
        import bambi  # noqa: F401
    except ImportError:
        raise BayesCVError("Formulas need Bambi. Install it: pip install bambi") from None
    from bayescv.backend.recipes.groups import bambi_model

    columns = formula_columns(settings["formula"], frame)
    data = pd.DataFrame({name: frame[column] for name, column in columns.items()})
    response = data.get(settings["formula"].split("~")[0].strip())
    if pd.api.types.is_string_dtype(response) and settings.get("family", "gaussian") == "gaussian":
        raise BayesCVError(
            "Its response holds text, but the family is gaussian. Choose --family bernoulli or "
            "--family categorical."
        )
    return bambi_model(settings["formula"], data, **bambi_options(settings)), data


def bambi_options(settings: Settings) -> Settings:
    """Return the arguments of ``bambi.Model`` besides the formula and the data."""
    from bayescv.backend.recipes.bambi import FUNCTIONS

    return {"extra_namespace": FUNCTIONS, **among(settings, ("family", "link"))}


def formula_columns(formula: str, frame: pd.DataFrame) -> dict[str, str]:
    """Check a formula, and map each of its variables to its column."""
    from formulae import model_description

    check_calls(formula)
    try:
        description = model_description(formula)
    except Exception as error:  # The parser has an error class for each of its stages.
        raise UnreadableFormulaError(formula, error) from None
    if description.response is None:
        raise BayesCVError(f"The formula {formula!r} has no response. Write it like 'y ~ x'.")
    return {name: find_column(frame, name) for name in sorted(description.var_names) if name}
