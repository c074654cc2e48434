"""Compiled code computes what PyTensor's own NumPy code does, and compiles no more than it must."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from pytensor import sparse
from pytensor.raise_op import Assert
from pytensor.tensor.math import MulWithoutZeros, mul_without_zeros
from scipy import sparse as scipy_sparse
from scipy import stats

from bayescv.backend.compiled import kernel, machine, scalars
from bayescv.backend.compiled.at_draws import AtDraws
from bayescv.backend.compiled.program import Call
from bayescv.backend.graphs import Inputs, Parameter

A, V = pt.tensor("a", shape=(5, 3)), pt.tensor("v", shape=(5,))
CHOSEN = pt.tensor("chosen", shape=(4,), dtype="int32")
INPUTS = Inputs(
    (Parameter("a", A, slice(0, 15)), Parameter("v", V, slice(15, 20))),
    np.random.default_rng(0).normal(size=20),
    {"chosen": CHOSEN},
    {"chosen": np.array([2, -1, 0, 2], np.int32)},
)
POINTS = np.random.default_rng(1).normal(size=(3, 20))
REPEATS, CUBE = np.array([4, 0, 4, -2]), A[:, :, None] * V[:4]


def assert_agrees(expressions, inputs=INPUTS, points=POINTS, atol=1e-12):
    """Compare with NumPy, and return the number of calls to routines."""
    function, compiled = inputs.function(expressions), AtDraws(inputs, expressions)
    expected = np.array([np.concatenate([v.ravel() for v in function(p)]) for p in points], float)
    found = compiled(points, np.arange(expected.shape[1]), {})
    owners = np.repeat(list(map(str, expressions)), [v.size for v in function(points[0])])
    for owner, ours, theirs in zip(owners, found.T, expected.T, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=atol, err_msg=owner)
    return sum(isinstance(entry, Call) for entry in compiled.compiled.entries)


IN_STEPS = {
    "broadcast": lambda: A * V[:, None] + A[0] - V[1],
    "transpose": lambda: A.T @ A + pt.exp(A[:3]).T,
    "reshape": lambda: A.T.reshape((5, 3)) * A + pt.exp(A).ravel()[::-3, None],
    "sums": lambda: CUBE.sum((0, 2)) * A.sum(0) + CUBE.sum(1).prod() + A.max(1).min(),
    "logic": lambda: pt.switch((A > 0).all(1) | ~(A > 1).any(1), V, (A < 0).sum(1) * V),
    "cumulative": lambda: A.cumsum(0) * A.cumprod(1) + V[::-1].cumsum()[:, None],
    "products": lambda: A @ (V @ A) + V @ V,
    "pieces": lambda: pt.concatenate([A, pt.stack([V, V**2], axis=1)], axis=-1)[1:, ::2],
    "scalars": lambda: pt.stack([V[0], A.sum(), 2.0]),
    "diagonal": lambda: pt.diag(V) @ pt.diag(pt.diagonal(A, -1), 2),
    "empty": lambda: pt.concatenate([V[:0], V]) + A[:0].sum(),
    "gather": lambda: A[REPEATS] * A[REPEATS, [0, 1, 2, 0]][:, None] + CUBE[:, 1, [0, 0, 3]][0],
    "mask": lambda: A[np.arange(15).reshape(5, 3) % 4 == 0],
    "scatter": lambda: A[REPEATS].inc(V[:3]) * A[[1, 3], [2, 0]].set(V[:2]),
    "scatter in runs": lambda: V[[0, 0, 0, 3, 3, 0]].sum() * A[[1, 1, 4, 4, 1]].inc(A)[:, [2, 2]],
    "set a slice": lambda: A[1:3].inc(V[0])[:, 0].set(V) * A,
    "chosen by data": lambda: A[CHOSEN][:, CHOSEN] + CUBE[:, CHOSEN][CHOSEN[0]] + V[CHOSEN[1]],
    "scatter by data": lambda: A[CHOSEN].inc(V[:3]),
    "chosen by a parameter": lambda: V[(A > 0).sum(1)],
    "sorted data": lambda: V[pt.argsort(CHOSEN * np.arange(4))],
    "softmax": lambda: pt.special.softmax(A, axis=1) + pt.logsumexp(A, axis=0),
}
BY_ROUTINES = {
    "factor": lambda: pt.linalg.solve_triangular(
        pt.linalg.cholesky(A @ A.T + np.eye(5)), V, lower=True
    ),
    "scan": lambda: pytensor.scan(
        lambda x, last: pt.tanh(x + last), V, A[0, 0], return_updates=False
    ),
    "unknown length": lambda: V[V > 0].sum() * A,
    "sparse": lambda: sparse.dot(sparse.as_sparse(scipy_sparse.csr_matrix(np.tri(5))), A),
}


@pytest.mark.parametrize("name", [*IN_STEPS, *BY_ROUTINES])
def test_values_and_gradients_agree_with_numpy(name):
    value = (IN_STEPS | BY_ROUTINES)[name]()
    gradients = pt.grad(pt.sin(value).sum(), [A, V], disconnected_inputs="ignore")
    assert bool(assert_agrees([value, *gradients])) == (name in BY_ROUTINES)


def test_ignoring_duplicates_adds_once():
    assert_agrees([pt.inc_subtensor(V[REPEATS], A[0, 0], ignore_duplicates=True)])


EDGES = [
    np.nan,
    -np.inf,
    -800,
    -30,
    -2.5,
    -1,
    -1e-20,
    0,
    1e-20,
    3e-16,
    1e-9,
    0.6,
    1,
    3,
    40,
    800,
    np.inf,
]


@pytest.mark.parametrize("dtype", ["float64", "int64", "int8", "uint8", "bool"])
def test_every_operation_on_numbers_agrees_with_numpy(dtype, monkeypatch):
    monkeypatch.setattr(kernel, "optimised", list)  # A rewrite could replace the one under test.
    x, y = pt.tensor("x", shape=(), dtype=dtype), pt.tensor("y", shape=(), dtype=dtype)
    inputs = Inputs(
        (Parameter("x", x, slice(0, 1)), Parameter("y", y, slice(1, 2))), np.ones(2), {}, {}
    )
    values = {"float64": EDGES, "bool": [0, 1], "uint8": [0, 1, 7, 12]}.get(dtype, [-7, 0, 1, 9])
    points = np.array([(a, b) for a in values for b in values], float)
    kinds = [*scalars._INSTRUCTIONS, *scalars._COMPARISONS, *scalars._FORMULAS]
    if dtype == "float64":
        kinds += [*scalars._FUNCTIONS, *scalars._SPECIAL]
    else:
        kinds = [k for k in [*kinds, ps.Invert] if k not in (ps.Log1mexp, ps.Sigmoid, ps.Softplus)]
    ops = {type(op): op for op in vars(ps).values() if isinstance(op, ps.ScalarOp)}
    expressions = [pt.switch(x, y, 2.5), x.astype("float32"), y.astype("bool")]
    ops[MulWithoutZeros] = mul_without_zeros
    for kind in kinds:
        arguments = [x, y, x + y][: abs(ops[kind].nin) if ops[kind].nin > 0 else 2]
        try:
            expression = pt.elemwise.Elemwise(ops[kind])(*arguments)
        except (TypeError, NotImplementedError):
            continue  # Such as a bitwise operation on doubles.
        # NumPy would divide small integers in half precision.
        if expression.dtype != "float32":
            expressions.append(expression)
    assert len(expressions) > 15
    assert_agrees(expressions, inputs, points, atol=1e-300)


@pytest.mark.parametrize(
    "expression", [V[(V[0] > 0) * 7], Assert()(V, V[0] < 0)[0]], ids=["index", "assertion"]
)
def test_a_failure_gives_nan_at_its_own_point_alone(expression):
    points = np.outer([-1, 1, -2], np.ones(20))
    found = AtDraws(INPUTS, [expression])(points, np.arange(1), {})
    np.testing.assert_array_equal(found[:, 0], [-1, np.nan, -2])


def test_a_column_that_does_not_exist_is_refused():
    with pytest.raises(IndexError):
        AtDraws(INPUTS, [V])(POINTS, np.array([5]), {})


def walk(start):
    def step(last):
        following = pm.Normal.dist(last, np.sqrt(0.5))
        return following, pm.pytensorf.collect_default_updates([following])

    return pytensor.scan(step, outputs_info=[start], n_steps=2)[0][-1]


DRAWS = {
    "by NumPy": lambda mu: pm.Normal.dist(mu),
    "by Numba": lambda mu: pm.StudentT.dist(nu=1e6, mu=mu),
    "in turn": lambda mu: pm.Normal.dist(mu, 0.6) + pm.Normal.dist(0, 0.8),
    "in a scan": walk,
}


@pytest.mark.filterwarnings("ignore:Scan return signature")
@pytest.mark.parametrize("name", DRAWS)
def test_draws_follow_their_distribution_and_their_seed(name):
    draw, points = AtDraws(INPUTS, [DRAWS[name](V[0])]), np.full((2000, 20), 3.0)
    first, again, other = (draw(points, np.arange(1), {}, seed=s)[:, 0] for s in (1, 1, 2))
    assert stats.kstest(first, stats.norm(3).cdf).pvalue > 1e-4
    assert (first == again).all()
    assert (first != other).all()


def interrupted(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    "build",
    [
        lambda x: pm.CustomDist.dist(x, random=interrupted),
        pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])(interrupted),
    ],
    ids=["drawing", "an operation"],
)
def test_an_interrupt_in_the_users_code_is_not_lost(build):
    with pytest.raises(KeyboardInterrupt):
        AtDraws(INPUTS, [build(V[0])])(POINTS, np.arange(1), {})


def test_threads_share_a_kernel():
    compiled = AtDraws(INPUTS, [IN_STEPS["sums"]()])
    batches = np.random.default_rng(0).normal(size=(4, 20_000, 20))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda points: compiled(points, np.arange(3), {}), batches))
    np.testing.assert_array_equal(together, [compiled(each, np.arange(3), {}) for each in batches])


def test_code_that_is_out_of_use_is_freed():
    code = weakref.ref(AtDraws(INPUTS, [pt.cos(V) * 3]).compiled.code)
    machine._load.cache_clear()  # As if many other models had come since.
    gc.collect()
    assert code() is None
