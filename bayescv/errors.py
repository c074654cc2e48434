"""The error and the warning that users can catch."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice


class BayesCVError(ValueError):
    """Input that cannot be scored correctly. The message names the cause and the fix."""


class ReliabilityWarning(UserWarning):
    """A result was produced, but some of its scores cannot be trusted."""


@contextmanager
def naming(name: str | None) -> Iterator[None]:
    """Put the model's name on any refusal."""
    try:
        yield
    except BayesCVError as error:
        if name:
            error.args = (f"Model {name!r}: {error}",)
        raise


def require(option: str, value: object, is_valid: object, expected: str) -> None:
    """Refuse an option's value unless it is valid, saying what was expected."""
    if not is_valid:
        raise BayesCVError(f"{option}= must be {expected}; got {value!r}.")


def listing(items: Iterable[object], most: int = 5) -> str:
    """Join the first few items for a message, and count the rest."""
    remaining = iter(items)
    shown = ", ".join(str(item) for item in islice(remaining, most))
    rest = sum(1 for _ in remaining)
    return f"{shown} and {rest:,} more" if rest else shown


def named_rows(labels: Collection[object]) -> str:
    """Name some rows for a message, as "row 3" or "rows 3, 8"."""
    return f"{'row' if len(labels) == 1 else 'rows'} {listing(labels)}"
