"""The models that a forward search may visit: every subset of some terms."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import pandas as pd

from bayescv.api.grids import MAX_CANDIDATES
from bayescv.errors import BayesCVError, listing, require
from bayescv.records import Candidate

Terms = tuple[str, ...]
"""Some of a search's terms, in the order in which the user gave them."""

# A quoted name, an expression in braces, or the start of a call.
_PIECE = re.compile(r"`[^`]*`|\{[^}]*\}|[\w.]+\s*\(")


class Forward:
    """A forward search, to pass to `select` in place of its candidates.

    It starts with no terms, and at each step adds the one that predicts best. An interaction
    waits for its main effects, and a varying slope for its predictor and its group's intercept.
    Models are named by their terms, as in ``"a + b"``; the one with none is ``"1"``.

    Parameters
    ----------
    model : formula or callable
        A Bambi formula with all the terms. Its intercept and offsets are in every model. Or a
        function ``f(d, terms)`` or ``f(d, train, terms)``, which builds a model from a DataFrame
        and a list of terms that may be empty.
    terms : list of str, optional
        The terms for a function. A colon marks an interaction, as in ``"a:b"``.
    max_terms : int, optional
        Stop at this many terms. By default the search goes on until it has added them all. It may
        visit 1,000 models, which allows a whole search of 44 terms.
    **bambi_options
        Passed to ``bambi.Model`` with a formula, such as ``family="bernoulli"``.

    Notes
    -----
    Under leave-one-out and the log score, each model of a step first gets a short fit. It is scored
    in full only if that rough score, plus three Monte Carlo errors, beats the step's best so far.
    ``method="exact"`` turns this off.

    The models of a formula share compiled code, except where their group-specific terms differ.
    A function's models are each read and prepared anew, which takes longer.
    """

    def __init__(
        self,
        model: Any,
        terms: Iterable[str] | None = None,
        *,
        max_terms: int | None = None,
        **bambi_options: Any,
    ) -> None:
        self._model, self._formula = model, None
        if callable(model):
            self._parts = _function_terms(model, terms, bambi_options)
        elif terms is not None:
            raise BayesCVError("A formula lists its own terms, so leave terms= out.")
        else:
            self._formula = _Formula.parse(model, bambi_options)
            self._parts = self._formula.parts
        self.terms: Terms = tuple(self._parts)
        if not self.terms:
            raise BayesCVError("Forward has no terms to choose among. Give at least one.")
        is_count = max_terms is None or (isinstance(max_terms, Integral) and max_terms >= 1)
        require("max_terms", max_terms, is_count, "a whole number, 1 or more")
        self.max_terms = min(max_terms or len(self.terms), len(self.terms))
        self.n_models = 1 + sum(len(self.terms) - size for size in range(self.max_terms))
        if self.n_models > MAX_CANDIDATES:
            raise BayesCVError(
                f"This search could visit {self.n_models:,} models, and the limit is "
                f"{MAX_CANDIDATES:,}. Stop it earlier with max_terms=, or keep every term and give "
                "the coefficients a shrinkage prior."
            )

    def __repr__(self) -> str:
        return f"Forward({listing(self.terms, 10)})"

    def _formulas_of_terms(self) -> list[str]:
        """Write each term of a formula as a formula by itself."""
        formula = self._formula
        return [f"{formula.response} ~ {t}" for t in formula.fixed + self.terms] if formula else []

    def _first_step(self) -> list[Terms]:
        """List the smallest models. A formula with no intercept needs a term."""
        is_empty = self._formula is not None and self._formula.fixed == ("0",)
        return self._next_step(()) if is_empty else [()]

    def _next_step(self, chosen: Terms) -> list[Terms]:
        """List the models with one term more."""
        left = [term for term in self.terms if term not in chosen]
        return [
            tuple(term for term in self.terms if term in chosen or term == added)
            for added in left
            if len(chosen) < self.max_terms
            and not any(self._parts[other] < self._parts[added] for other in left)
        ]

    def _candidate(self, terms: Terms, data: pd.DataFrame) -> Candidate:
        """Make the candidate that has some of the terms."""
        if self._formula is None:
            return Candidate(partial(self._model, terms=list(terms)), complexity=len(terms))
        return Candidate(self._formula.model(terms, data), complexity=len(terms))


def model_name(terms: Terms) -> str:
    """Name a model by its terms."""
    return " + ".join(terms) or "1"


def _function_terms(f: Callable, terms: Any, options: Mapping) -> dict[str, frozenset[str]]:
    if options:
        raise BayesCVError(f"{next(iter(options))}= is for a formula. Set it inside the function.")
    listed: list = list(terms) if pd.api.types.is_list_like(terms) else [None]
    is_valid = all(isinstance(term, str) for term in listed) and len(set(listed)) == len(listed)
    require("terms", terms, is_valid, "a list of different strings")
    try:
        inspect.signature(f).bind_partial(None, terms=[])
    except TypeError:
        raise BayesCVError("Forward needs a function f(d, terms), by that name.") from None
    return {term: frozenset(term.split(":")) for term in listed}


@dataclass(frozen=True, eq=False)
class _Formula:
    """A Bambi formula, taken apart.

    Attributes
    ----------
    fixed : tuple of str
        What every model has: "1" or "0" for the intercept, and any offsets.
    parts : dict
        For each other term, the variables and groups that it is made of.
    names : dict
        Bambi's own name for each of those terms.
    others : tuple of str
        The formulas of other parameters than the mean, which are not searched.
    """

    response: str
    fixed: tuple[str, ...]
    parts: dict[str, frozenset[str]]
    names: dict[str, str]
    others: tuple[str, ...]
    options: Mapping[str, Any]

    @classmethod
    def parse(cls, formula: Any, options: Mapping[str, Any]) -> "_Formula":
        """Read a string or a ``bambi.Formula``."""
        main = getattr(formula, "main", formula)
        if not isinstance(main, str) or "~" not in main:
            raise BayesCVError(
                "Forward needs a formula such as 'y ~ a + b', or a function and its terms; got "
                f"{formula!r}."
            )
        try:
            import formulae
        except ImportError:
            raise BayesCVError("A formula needs Bambi: pip install 'bayescv[bambi]'.") from None
        response, _, right = main.partition("~")
        try:
            described = formulae.model_description(main).terms
            # Bambi's names drop parentheses and quotes, so they cannot go back into a formula.
            spelled = {formulae.model_description(p).terms[-1].name: p for p in _pieces(right)}
        except Exception as error:
            raise BayesCVError(f"The formula {main!r} cannot be read: {error}") from None

        def factors(term: Any) -> list[str]:
            return [spelled.get(each.name, each.name) for each in getattr(term, "components", ())]

        fixed, parts, names = ["0"], {}, {}
        for term in described:
            if hasattr(term, "factor"):
                slope, group = factors(term.expr), factors(term.factor)
                text = f"({'0 + ' + ':'.join(slope) if slope else 1}|{':'.join(group)})"
                made_of = slope + [f"|{each}" for each in group]
            else:
                text = ":".join(made_of := factors(term))
            if not made_of:
                fixed[0] = "1"
            elif text.startswith("offset("):
                fixed.append(text)
            else:
                parts[text], names[text] = frozenset(made_of), term.name
        others = tuple(getattr(formula, "additionals", ()))
        return cls(response.strip(), tuple(fixed), parts, names, others, options)

    def model(self, terms: Terms, data: pd.DataFrame) -> Any:
        """Make the Bambi model that has some of the terms."""
        import bambi

        from bayescv.backend.recipes.bambi import FUNCTIONS
        from bayescv.backend.recipes.groups import bambi_model

        options = {"dropna": True, **self.options}
        absent = {self.names[t] for t in self.names if t not in terms}
        if isinstance(priors := options.get("priors"), Mapping):
            options["priors"] = {name: p for name, p in priors.items() if name not in absent}
        options["extra_namespace"] = FUNCTIONS | (options.get("extra_namespace") or {})
        main = f"{self.response} ~ {' + '.join([*self.fixed, *terms])}"
        try:
            model = bambi_model(bambi.Formula(main, *self.others), data.copy(), **options)
        except Exception as error:
            raise BayesCVError(f"Building it raised {type(error).__name__}: {error}") from error
        if model.response_term.categorical and "family" not in options:
            raise BayesCVError(
                f"A formula alone has a normal response, and {self.response!r} has classes. Name "
                "a family, as in Forward(formula, family='categorical')."
            )
        return model


def _pieces(formula: str) -> Iterator[str]:
    """Yield the calls and quoted names of a formula, as they were written."""
    end = 0
    while found := _PIECE.search(formula, end):
        start, end = found.span()
        while formula.count("(", start, end) > formula.count(")", start, end):
            end = formula.index(")", end) + 1
        yield formula[start:end]
