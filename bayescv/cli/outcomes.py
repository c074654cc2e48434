"""What became of each comparison: as text, as JSON and as an exit code."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import pandas as pd

from bayescv.cli.console import to_json
from bayescv.cli.preparation import Task
from bayescv.records import Plan
from bayescv.results import Comparison


class Exit(IntEnum):
    """The documented exit codes. Python's own 1 is left for a fault in bayescv."""

    SUCCESS = 0
    BAD_INPUT = 2
    UNRELIABLE = 3
    INCOMPLETE = 4
    INTERRUPTED = 130
    BROKEN_PIPE = 141


@dataclass(frozen=True)
class Outcome:
    """A task once it is over. It keeps no results, so that a long study does not fill memory."""

    task: Task
    text: str = ""
    details: dict[str, Any] | None = None

    @classmethod
    def fitted(cls, task: Task, comparison: Comparison) -> "Outcome":
        """Describe a finished comparison."""
        return cls(task, str(comparison), comparison_details(comparison))

    @classmethod
    def planned(cls, task: Task, plan: Plan) -> "Outcome":
        """Describe what would be fitted."""
        details = {
            "models": list(task.models),
            "cv": plan.design,
            "rows": int(plan.usable.sum()),
            "folds": plan.n_folds,
            "units": plan.n_units,
            "method": task.settings.get("method", "auto"),
            "loss": task.settings.get("loss", "log"),
        }
        shown = details | {"models": ", ".join(map(repr, task.models))}
        return cls(
            task, "\n".join(f"{key + ':':8}{value}" for key, value in shown.items()), details
        )

    def document(self) -> dict[str, Any]:
        """Return the JSON form."""
        return (self.details or {}) | {"failed": self.task.failed, "notes": self.task.notes}

    def __str__(self) -> str:
        title = f"== {self.task.title} ==" if self.task.title else ""
        failures = [
            f"FAILED {name}: {_gist(message)}" for name, message in self.task.failed.items()
        ]
        return "\n\n".join(filter(None, [title, self.text, "\n".join(self.task.notes + failures)]))


def comparison_details(comparison: Comparison) -> dict[str, Any]:
    """Return a comparison's table and verdict, at full precision."""
    return {
        "best": comparison.best,
        "decisive": bool(comparison.decisive),
        "reliable": comparison.reliable,
        "verdict": comparison.verdict,
        "cv": comparison.results[comparison.best].record.plan.design,
        "loss": str(comparison.loss),
        "seeds": {name: int(result.seed) for name, result in comparison.results.items()},
        "table": _records(comparison.table),
        "ranking": _records(comparison.rank()),
    }


def summarise(outcomes: Sequence[Outcome], *, as_json: bool) -> tuple[str, Exit]:
    """Return what to print for a whole study, and its exit code."""
    finished = [outcome.details for outcome in outcomes if outcome.details]
    if not finished:
        return "", Exit.BAD_INPUT
    code = Exit.SUCCESS
    if any(outcome.task.failed for outcome in outcomes):
        code = Exit.INCOMPLETE
    elif not all(details.get("reliable", True) for details in finished):
        code = Exit.UNRELIABLE
    if not as_json:
        return "\n\n".join(map(str, outcomes)), code
    if not outcomes[0].task.title:
        return to_json(outcomes[0].document()), code
    named = [{"data": o.task.data, "design": o.task.design, **o.document()} for o in outcomes]
    return to_json({"comparisons": named}), code


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.rename_axis("model").reset_index().to_dict("records")


def _gist(message: str) -> str:
    """Drop the indented lines of code, which standard error has already shown."""
    return " ".join(line for line in message.splitlines() if not line.startswith(" "))
