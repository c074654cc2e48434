"""Printing a saved result, or the folder of a whole study, with no new fit."""

import json
from dataclasses import replace
from pathlib import Path

from bayescv.cli.console import Exit, about, isolated, to_json
from bayescv.cli.folders import DOCUMENT, RESULT
from bayescv.cli.options import Settings
from bayescv.cli.outcomes import Outcome, has_passed, result_details, scoring_details, with_findings
from bayescv.cli.overview import Overview
from bayescv.comparison import as_loss
from bayescv.errors import BayesCVError, listing
from bayescv.report.summary import default_loss
from bayescv.results import Comparison, CVResult, load


def show_saved(path: Path, settings: Settings, *, as_json: bool) -> tuple[str, Exit]:
    """Return what to print, under any loss that `settings` name, and the exit code."""
    if outcomes := _study_in(path):
        if "loss" in settings:
            as_loss(settings["loss"])  # A wrong name is refused once, and not for each part.
            outcomes = [_under(settings["loss"], outcome, path) for outcome in outcomes]
        overview = Overview(outcomes)
        return overview.printed(as_json=as_json, is_brief=True), overview.exit_code
    path = _saved_file(path)
    result = saved = load(path, **settings)
    if isinstance(result, CVResult):  # Only a comparison has a JSON form, or another loss.
        result = Comparison({path.stem: result}, settings.get("loss", default_loss(result.record)))
    details = result_details(result)
    code = Exit.SUCCESS if has_passed(details) else Exit.UNRELIABLE
    if as_json:
        return to_json(details), code
    return with_findings(result if settings else saved, details), code


def _study_in(folder: Path) -> list[Outcome]:
    """Return the comparisons of the last run to write to a folder, if that was a study."""
    if not (file := folder / DOCUMENT).is_file():
        return []
    try:
        entries = json.loads(file.read_bytes()).get("comparisons", [])
        return [Outcome.from_study_entry(entry) for entry in entries]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise BayesCVError(
            f"{file} is damaged, or bayescv did not write it. Run the study again, or name a "
            f"{RESULT}."
        ) from None


def _under(loss: str, outcome: Outcome, study_folder: Path) -> Outcome:
    if not outcome.details:
        return outcome
    failed = dict(outcome.failed)
    with about(outcome.place.title), isolated(f"loss {loss}", failed):
        result = load(study_folder / outcome.place.folder / RESULT, loss=loss)
        assert isinstance(result, Comparison)
        scoring = scoring_details(result, outcome.scoring["response"])
        return replace(outcome, details=result_details(result), scoring=scoring)
    return replace(outcome, details={}, scoring={}, failed=failed)


def _saved_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    if (path / RESULT).exists():
        return path / RESULT
    if inside := sorted(file.parent for file in path.rglob(RESULT)):
        raise BayesCVError(
            f"{path} has no summary. If its study was stopped, run the same command to finish it. "
            f"Or choose one of: {listing(inside, 20)}"
        )
    raise BayesCVError(f"{path} has no {RESULT}. Give a folder that --out wrote.")
