"""Find which rows read which responses, and refuse a design under which that leaks."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from itertools import chain, product

import numpy as np
from pytensor.graph import Variable

from bayescv.backend.graphs import Inputs
from bayescv.backend.leaks.columns import ColumnTest
from bayescv.backend.leaks.designs import check_leaks, ever_held_out, held_together
from bayescv.backend.leaks.graph import Alteration, predictions_of, prior_reads, reads_in_graph
from bayescv.backend.leaks.inputs import Input, outside_columns
from bayescv.backend.leaks.neighbours import refuse_untraced_lag
from bayescv.backend.leaks.potentials import reads_between_arrays, reads_through_any_array
from bayescv.backend.leaks.records import Leaks, MadeInputs
from bayescv.backend.leaks.responses import Copies, Source, find_copies, likely_sources, source_of
from bayescv.backend.likelihoods import Autoregressive, Likelihood
from bayescv.backend.reading.assembly import Assembly
from bayescv.backend.reading.parts import Part
from bayescv.backend.reading.terms import Structure
from bayescv.errors import BayesCVError, listing
from bayescv.records import Candidate, Plan

_IF_HONEST = "If no input was made from the response, say so with Candidate(model, exogenous=True)."
_IF_INFERRED = (
    "To rebuild such a feature in each fold, write the candidate as a function f(d, train) and "
    f"pass data=. {_IF_HONEST}"
)
_IF_UNKNOWN = (
    "If those are predictors, say which values the Potential explains, with Candidate(model, "
    "observed=y)."
)
_IF_UNSEEN = (
    "The values that it explains are not among its arrays. Pass them into it as they are, and "
    "transform them with pm.math."
)


@dataclass(frozen=True, eq=False)
class _Finding:
    """Pairs (reader, source) of rows, with their cause in words. A mere doubt has no pairs."""

    reads: np.ndarray | None
    subject: str
    advice: str = ""


def find_leaks(
    assembly: Assembly,
    likelihood: Likelihood,
    candidate: Candidate,
    plan: Plan,
    *,
    is_test: bool,
    made: MadeInputs | None = None,
) -> Leaks:
    """Refuse a design that leaks. In the test of ``select``, a lag may read earlier test rows."""
    if isinstance(likelihood, Autoregressive):
        subject = f"{likelihood.parts[0].term.name!r} is a time series"
        check_leaks(plan, likelihood.reads(), subject, may_skip=True)
        likelihood.check_origins(plan)
    time = np.arange(len(plan.usable)) if plan.time is None else plan.time
    is_modelled = np.zeros(len(time), bool)
    is_modelled[likelihood.rows] = True
    groups, held = held_together(plan), ever_held_out(plan) & is_modelled
    pairs, causes, notes, are_linked = [], [], [], isinstance(likelihood, Autoregressive)
    for found in _Search(assembly, candidate, time, groups, held, made or MadeInputs()).findings():
        if (reads := found.reads) is None:
            notes.append(f"{found.subject}. If it is, the scores are too good. {found.advice}")
            continue
        are_linked |= len(reads) > 0
        if plan.time is None:  # A row that the model drops, as the first of a lag, is given.
            reads = reads[is_modelled[reads[:, 1]]]
        if check_leaks(plan, reads, found.subject, may_skip=is_test, advice=found.advice):
            pairs.append(reads)
            causes.append(found)
    is_independent = assembly.parts[0].term.structure is Structure.INDEPENDENT
    if is_independent and not (are_linked or candidate.exogenous):
        refuse_untraced_lag(assembly)
    if not causes:
        leaks = Leaks(notes=tuple(dict.fromkeys(notes)), are_linked=are_linked)
        if isinstance(likelihood, Autoregressive) and groups is not None:
            refusal = "A whole series is predicted only as one row. Leave out rows='cells'."
            return replace(leaks, refusal=refusal)
        return leaks
    reads, first = np.unique(np.concatenate(pairs), axis=0), causes[0]
    if len(causes) > 1:  # A lag and a lead can each be allowed alone, yet form a circle together.
        check_leaks(plan, reads, first.subject, may_skip=is_test, advice=first.advice)
    if is_test:
        notes.append("Rows read earlier responses, so each test score is given those before it.")
    refusal = (
        f"{first.subject}, so predictions beyond one step would read held-out values. Predictions "
        "need LeaveFutureOut with horizon=1, or lags that are taken inside the model, as y[:-1]."
    )
    if first.advice == _IF_INFERRED:
        refusal += f" {_IF_HONEST}"
    return Leaks(reads, plan.time, refusal, tuple(dict.fromkeys(notes)), are_linked=True)


@dataclass(frozen=True, eq=False)
class _Search:
    """A model, with each row's rank in time and the groups that the design holds out whole.

    ``held`` is the mask of the rows that some fold holds out.
    ``within_rows`` collects, for each scored term, the other responses of its row that it reads.
    """

    assembly: Assembly
    candidate: Candidate
    time: np.ndarray
    groups: np.ndarray | None
    held: np.ndarray
    made: MadeInputs
    within_rows: TopologicalSorter[str] = field(default_factory=TopologicalSorter)

    def findings(self) -> Iterator[_Finding]:
        """Yield the ways in which each term reads each response."""
        parts = self.assembly.parts
        yield from self._of_features()
        observed = [part for part in parts if part.term.value is not None]
        for part in observed:
            yield from self._of(Source(part.term.name, part.rows, part.term.y, part.term.value))
        covered = np.concatenate([[], *(part.rows for part in observed)])
        for part in parts:
            if part.term.value is None:
                yield from self._of_potential(part, is_alone=not np.isin(part.rows, covered).any())
        try:
            self.within_rows.prepare()
        except CycleError as circle:
            names = listing(map(repr, sorted(set(circle.args[1]))))
            raise BayesCVError(
                f"The responses {names} are predictors of each other, so each reaches its own "
                "prediction. Choose one of them with score=, or write their "
                "dependence as an MvNormal."
            ) from None

    @property
    def _inputs(self) -> Inputs:
        return self.assembly.detach.inputs

    def _copies(self, source: Source) -> Copies:
        terms = [part.term for part in self.assembly.parts]
        graphs = [g for term in terms for g in (term.density, term.distribution) if g is not None]
        arrays = self._inputs.arrays_in([*graphs, *self.assembly.prior_terms])
        return {v: at for v, at in find_copies(source, arrays, self._inputs).items() if v in arrays}

    def _of_features(self) -> Iterator[_Finding]:
        """Follow through the graph the arrays that a function made from the response."""
        made, data, parts = self.made, self._inputs.data, self.assembly.parts
        changes = []
        if made.own:
            copies = {data[name]: rows for name, rows in made.own.items()}
            changes.append((Alteration.of_copies(copies, self._inputs), ""))
        if made.readers and (altered := made.altered):
            copies = {data[name]: np.full(data[name].type.shape, -1) for name in made.readers}

            def values(changed: np.ndarray) -> list[np.ndarray]:
                by_name = altered(changed)
                return [by_name[leaf.name].astype(leaf.dtype) for leaf in copies]

            changes.append((Alteration(copies, values), made.advice))
        # With several responses, a feature may be made from another of the row's own.
        is_single = sum(part.term.value is not None for part in parts) <= 1
        for (change, advice), part in product(changes, parts):
            reads = self._reads(part, "the response", change, True, advice)
            reads = reads if is_single or advice else reads[np.not_equal(*reads.T)]
            yield _Finding(reads, "A feature that the function computes reads the response", advice)

    def _of(self, source: Source, advice: str = "") -> Iterator[_Finding]:
        """Yield the ways in which each term reads one response."""
        inputs, copies = self._inputs, self._copies(source)
        own = inputs.arrays_in([source.value])
        for part in self.assembly.parts:
            is_sure = not own.keys().isdisjoint(inputs.arrays_in(predictions_of(part, inputs)))
            subject = f"The model of {part.term.name!r} reads values of {source.name!r}"
            yield _Finding(self._measured(part, source, copies, is_sure), subject, advice)
            if not self.candidate.exogenous:
                yield from self._inferred(part, source, copies)

    def _of_potential(self, part: Part, *, is_alone: bool) -> Iterator[_Finding]:
        """Search a Potential. Unless it ``is_alone``, an observed variable has its rows too."""
        inputs, name, y = self._inputs, part.term.name, part.term.explained
        if y is None and is_alone and self.made.response is not None:
            y = self.made.response[part.rows, None]
        if y is not None and np.isfinite(y).all():
            yield from self._of(source := source_of(part, y))
            if self._copies(source) or self.made.cells:
                return
        if not is_alone:
            return
        advice = _IF_UNKNOWN if y is None else _IF_UNSEEN
        likely = list(likely_sources(part, inputs))
        for source in likely:
            yield from self._of(source, advice)
        traced = {leaf for source in likely for leaf in self._copies(source)}
        found: Iterator[np.ndarray] = reads_through_any_array(
            part, inputs, self.time, self.groups, traced
        )
        if not self.candidate.exogenous:
            found = chain(found, reads_between_arrays(part, inputs, self.time, self.groups))
        subject = f"The terms of the Potential {name!r} read other rows of what may be its response"
        yield from (_Finding(reads, subject, advice) for reads in found)

    def _reads(
        self, part: Part, what: str, change: Alteration, is_sure: bool, advice: str
    ) -> np.ndarray:
        """Return the pairs (reader, source) of a term, and refuse a prior that reads any source."""
        if prior_reads(self.assembly.prior_terms, change, self._inputs, self.held):
            raise BayesCVError(
                f"A prior or a given variable reads values of {what} that are held out, so they "
                "would stay in every fit. Use them only in the likelihood, or compute the prior's "
                f"numbers in a function of the data, which each fold calls again. {advice}".strip()
            )
        return reads_in_graph(part, change, self._inputs, self.time, self.groups, is_sure=is_sure)

    def _measured(
        self, part: Part, source: Source, copies: Copies, is_sure: bool, advice: str = ""
    ) -> np.ndarray:
        is_own, change = part.term.name == source.name, Alteration.of_copies(copies, self._inputs)
        reads = self._reads(part, repr(source.name), change, is_sure or not is_own, advice)
        if is_own:
            return reads
        is_same_row = np.equal(*reads.T)
        if part.is_scored and is_same_row.any():
            self.within_rows.add(part.term.name, source.name)
        return reads[~is_same_row]

    def _is_made(self, column: Input) -> bool:
        if column.name is None or column.name not in self.made.cells:
            return False
        return column.cells is None or bool(self.made.cells[column.name].flat[column.cells].any())

    def _inferred(self, part: Part, source: Source, copies: Copies) -> Iterator[_Finding]:
        """Test each column that a term reads against each component of a response."""
        if np.array_equal(part.rows, source.rows):
            own = theirs = np.arange(len(part.rows))
        else:
            _, own, theirs = np.intersect1d(part.rows, source.rows, return_indices=True)
        rows, inputs = part.rows[own], self.assembly.detach.inputs
        if not len(rows):
            return
        # PyMC casts, joins and reshapes arrays for the log density, but not for the predictions.
        graphs = [part.term.density, *predictions_of(part, inputs), *self.assembly.prior_terms]
        arrays, observed = inputs.arrays_in(graphs), inputs.arrays_in([source.value])
        # Bambi's own columns cannot be told from those that a function added, but its arrays can.
        model = None if self.made.cells else self.candidate.model
        columns, groupings = outside_columns(part, arrays, graphs, model)
        # The use of the response itself, and of what a function made, has been measured.
        columns = [
            c for c in columns if not (self._is_made(c) or _is_response(c, copies, observed))
        ]
        groups = None if self.groups is None else self.groups[rows]
        for y in source.y[theirs].T:
            test = ColumnTest(y, self.time[rows], groups, [each[own] for each in groupings])
            matches = test.of_each([column.values[own] for column in columns])
            for column, match in zip(columns, matches, strict=True):
                if not match:
                    continue
                reads = rows[match.reads]
                if match.is_own_copy and part.term.structure is Structure.JOINT:
                    reads = np.column_stack([rows, rows])  # Its use has no rows to be measured by.
                elif match.is_own_copy and column.array is not None and column.cells is not None:
                    # The graph may use it as a bound, or shift it, so its use is measured.
                    at = np.full(arrays[column.array].shape, -1)
                    at.flat[column.cells[own]] = rows
                    reads = self._measured(part, source, {column.array: at}, True, _IF_INFERRED)
                elif match.is_own_copy and part.term.name != source.name:
                    continue  # A term may read another response of its own row.
                name = f"The input {column.name!r}" if column.name else "An input of the model"
                if match.is_sure:
                    subject = f"{name} is {match.form} of {source.name!r}"
                    yield _Finding(reads, subject, _IF_INFERRED)
                elif len(reads) or not match.is_own_copy:
                    subject = f"{name} may be {match.form} of {source.name!r}"
                    yield _Finding(None, subject, _IF_INFERRED)


def _is_response(column: Input, copies: Copies, observed: Collection[Variable]) -> bool:
    """Say whether a column is a known copy of the response. ``observed`` are its own arrays."""
    if column.array not in copies:
        return False
    if column.cells is None:
        return True
    return column.array in observed and copies[column.array].flat[column.cells[0]] >= 0
