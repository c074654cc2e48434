"""Check a formula from a study file or the command line, before any of it is evaluated.

Bambi looks a call's name up among Python's objects, attribute by attribute, so that a formula could
run any program. A study file may be someone else's, so its formulas may call only what is listed.
"""

from collections.abc import Iterator
from typing import Any

from bayescv.errors import BayesCVError

# fmt: off
MATHEMATICAL = ("abs", "exp", "exp2", "log", "log10", "log1p", "log2", "sqrt")
OF_BAMBI = (
    "B", "C", "I", "S", "Sum", "T", "Treatment", "binary", "bs", "c", "censored", "center",
    "constrained", "counts", "hsgp", "offset", "p", "poly", "prop", "proportion", "scale",
    "standardize", "truncated", "weighted",
)
OF_NUMPY = (
    "abs", "absolute", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "cbrt", "ceil", "clip", "cos", "cosh", "deg2rad", "digitize", "exp", "exp2", "expm1", "floor",
    "floor_divide", "hypot", "log", "log10", "log1p", "log2", "logical_and", "logical_not",
    "logical_or", "max", "maximum", "mean", "median", "min", "minimum", "mod", "power", "quantile",
    "radians", "reciprocal", "round", "sign", "sin", "sinh", "sqrt", "square", "std", "sum", "tan",
    "tanh", "var", "where",
)
# fmt: on
ALLOWED = {*MATHEMATICAL, *OF_BAMBI, *(f"np.{name}" for name in OF_NUMPY)}
# The response is the first argument of these. The others are its trials, bounds or weights.
_DESCRIBING = ("censored", "constrained", "p", "prop", "proportion", "truncated", "weighted")
# These make levels of their first argument.
_CATEGORICAL = ("C", "S", "T")


class UnreadableFormulaError(BayesCVError):
    """A formula is not written in Bambi's language."""

    def __init__(self, formula: str, problem: object) -> None:
        super().__init__(f"Cannot read the formula {formula!r}: {problem}")


def check_calls(formula: str) -> None:
    """Refuse a formula that calls anything but the listed functions."""
    for name in _called(_parsed(formula)):
        if name not in ALLOWED:
            raise BayesCVError(
                f"The formula {formula!r} calls {name}, which is not allowed in a study file or "
                f"on the command line. A formula may call {', '.join(MATHEMATICAL)}; Bambi's "
                f"{', '.join(OF_BAMBI)}; and after 'np.', {', '.join(OF_NUMPY)}. For anything "
                "else, add a column to the data, or build the model in a Python file."
            )


def response_names(formula: str) -> list[str]:
    """Name the columns that a formula predicts: y alone for ``log(y)`` or ``p(y, trials)``."""
    from formulae import expr

    tree = _parsed(formula)
    if not (isinstance(tree, expr.Binary) and tree.operator.lexeme == "~"):
        return []
    left = tree.left
    while isinstance(left, expr.Call) and left.args and next(_called(left)) in _DESCRIBING:
        left = left.args[0]
    return _variables(left)


def grouping_names(formula: str) -> list[str]:
    """Name the columns whose values a formula takes as levels: g in ``(1 | g)`` or ``C(g)``."""
    from formulae import expr

    names = []
    for node in _nodes(_parsed(formula)):
        if isinstance(node, expr.Binary) and node.operator.lexeme == "|":
            names += _variables(node.right)
        elif isinstance(node, expr.Call) and node.args and next(_called(node)) in _CATEGORICAL:
            names += _variables(node.args[0])
    return names


def _variables(tree: Any) -> list[str]:
    from formulae import expr

    return [
        node.name.lexeme if isinstance(node, expr.Variable) else node.expression.lexeme[1:-1]
        for node in _nodes(tree)
        if isinstance(node, expr.Variable | expr.QuotedName)
    ]


def _parsed(formula: str) -> Any:
    """Return the syntax tree that Bambi would evaluate."""
    from formulae.parser import Parser
    from formulae.scanner import Scanner

    try:
        parser = Parser(Scanner(formula).scan())
        tree = parser.parse()
    except Exception as error:  # The parser has an error class for each of its stages.
        raise UnreadableFormulaError(formula, error) from None
    if not parser.at_end():  # Bambi would silently drop the rest, as it drops z from "y ~ x z".
        raise UnreadableFormulaError(formula, f"{parser.peek().lexeme!r} is out of place.")
    return tree


def _called(tree: Any) -> Iterator[str]:
    """Yield the name of everything that a syntax tree calls."""
    from formulae import expr

    for node in _nodes(tree):
        if isinstance(node, expr.Call):
            is_name = isinstance(node.callee, expr.Variable) and node.callee.level is None
            yield node.callee.name.lexeme if is_name else "something that is not a plain name"


def _nodes(node: Any) -> Iterator[Any]:
    """Yield a syntax tree and everything in it, apart from what stands for a call's name."""
    from formulae import expr

    match node:
        case expr.Call():
            children = node.args
        case expr.Binary():
            children = [node.left, node.right]
        case expr.Unary(right=child) | expr.Grouping(expression=child) | expr.Assign(value=child):
            children = [child]
        case expr.Variable() | expr.QuotedName() | expr.Literal():
            children = []
        case _:  # A later version of the language, whose meaning is unknown here.
            raise BayesCVError(f"A {type(node).__name__} is not allowed in a formula. Drop it.")
    yield node
    for child in children:
        yield from _nodes(child)
