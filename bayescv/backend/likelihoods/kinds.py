"""Choose the kind of likelihood that suits a model."""

from pymc.distributions.multivariate import KroneckerNormalRV

from bayescv.backend.likelihoods.autoregressive import Autoregressive
from bayescv.backend.likelihoods.base import Likelihood
from bayescv.backend.likelihoods.discretized import split
from bayescv.backend.likelihoods.independent import Independent
from bayescv.backend.likelihoods.kronecker import Kronecker
from bayescv.backend.likelihoods.simultaneous import Simultaneous
from bayescv.backend.likelihoods.vector import Vector
from bayescv.backend.reading.assembly import Assembly
from bayescv.backend.reading.terms import Structure

_CLOSED = {Structure.VECTOR: Vector, Structure.AUTOREGRESSIVE: Autoregressive}


def likelihood_of(assembly: Assembly) -> Likelihood:
    """Build a model's weighted density."""
    inputs, n_rows = assembly.detach.inputs, len(assembly.layout.labels)
    term = assembly.parts[0].term
    if term.equations is not None:
        return Simultaneous(inputs, assembly.parts[0], n_rows, assembly.prior)
    if term.structure is not Structure.INDEPENDENT:
        assert term.distribution is not None
        is_kronecker = isinstance(term.distribution.owner.op, KroneckerNormalRV)
        kind = Kronecker if is_kronecker else _CLOSED[term.structure]
        return kind(inputs, assembly.parts[0], n_rows, assembly.prior)
    pieces = (split(part, inputs) if part.is_discretized else [part] for part in assembly.parts)
    parts = [part for each in pieces for part in each]
    return Independent(inputs, parts, n_rows, assembly.prior, assembly.prior_terms)
