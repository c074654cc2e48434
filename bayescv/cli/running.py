"""Running a study: what can be skipped, and the rest side by side."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, chdir, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

from joblib import cpu_count

from bayescv import Sampler
from bayescv.cli.console import Exit, about, isolated, say
from bayescv.cli.designs import check_design
from bayescv.cli.fitting import Comparer, Job, connected
from bayescv.cli.folders import (
    CHECKPOINT,
    STUDY_FILES,
    check_folder,
    claim_folder,
    folder_names,
    remove_ours,
)
from bayescv.cli.models import Models
from bayescv.cli.options import SAMPLER, Settings, among
from bayescv.cli.outcomes import Outcome
from bayescv.cli.outputs import write_failure, write_overview
from bayescv.cli.overview import Overview
from bayescv.cli.parts import Part, Place, cut
from bayescv.cli.reuse import digest_of_software, earlier_outcome, has_stamp
from bayescv.cli.study import Study
from bayescv.comparison import as_loss
from bayescv.engine.estimators import method_named
from bayescv.engine.execution.processes import side_by_side
from bayescv.engine.execution.progress import Progress
from bayescv.engine.execution.workers import choose_seed
from bayescv.engine.options import Options
from bayescv.errors import BayesCVError

_DIED = "Its process was killed, or crashed. If memory ran out, lower --jobs and run it again."


def run_study(study: Study, *, dry_run: bool) -> Overview:
    """Check what all the parts share, and then make each comparison that is not already made."""
    # A model file may change the working directory, and Python's search path.
    as_at_first = _as_at_first(Path.cwd(), sys.path.copy())
    paths = among(study.settings, ("out", "checkpoint"))
    options = _fit_options(study, {name: path.absolute() for name, path in paths.items()})
    out = paths["out"].absolute() if "out" in paths and not dry_run else None
    models = Models(study)
    comparer = Comparer(study, models, options, out, digest_of_software() if out else "", dry_run)
    designs = folder_names(study.designs)
    with TemporaryFile() as store:
        parts = {
            part: [part.place.inside(designs[d] if d else "", design=d) for d in designs]
            for part in cut(study, models, store)
        }
        places = [place for each in parts.values() for place in each]
        if out:
            for place in places:
                check_folder(out / place.folder, comparer.files)
            if places[0].title:
                check_folder(out, STUDY_FILES)
                claim_folder(out, [])  # So that a folder that cannot be written is found now.
        done = {o.place.folder: o for item in parts.items() for o in _settled(comparer, *item)}
        if n_kept := sum(bool(each.details) for each in done.values()):
            say(f"Unchanged since the last run, and skipped: {n_kept:,} of {len(places):,}.")
        waiting = {p: [x for x in each if x.folder not in done] for p, each in parts.items()}
        waiting = {part: each for part, each in waiting.items() if each}
        for outcome in _made(comparer, waiting, as_at_first):
            done[outcome.place.folder] = outcome
            if out and outcome.place.title and outcome.details:
                remove_ours(out, STUDY_FILES)  # They are of the results that are being replaced.
    overview = Overview(
        [replace(done[at.folder], candidates=p.models) for p in parts for at in parts[p]]
    )
    if out and not overview.is_single and overview.exit_code != Exit.BAD_INPUT:
        for outcome in overview.outcomes:
            if not outcome.details:
                with about(outcome.place.title), isolated("folder", outcome.failed):
                    write_failure(out / outcome.place.folder, outcome)
        write_overview(out, overview)
    return overview


def _fit_options(study: Study, paths: Settings) -> Settings:
    """Check the settings, and return the arguments of `compare` that a whole study shares."""
    options = among(study.settings | paths, ("tolerance", "seed", "jobs", "checkpoint"))
    if sampler := among(study.settings, SAMPLER):
        options["sampler"] = Sampler(**sampler)
    if "out" in paths:
        options.setdefault("checkpoint", paths["out"] / CHECKPOINT)
    for design in study.designs.values():
        # Refuse a bad option now, rather than once for each part and model.
        settings = study.settings | design
        method_named(Options(**options, **among(settings, ["method"])).method)
        check_design(settings)
        as_loss(settings.get("loss", "log"))
    options["seed"] = choose_seed(Options(**options))
    if study.choice and study.settings.get("evidence"):
        raise BayesCVError("select chooses by held-out scores alone. Use --evidence with compare.")
    return options


def _job(part: Part, places: Sequence[Place]) -> Job:
    return Job(tuple(places), part.load(), part.models, part.notes)


def _settled(comparer: Comparer, part: Part, places: list[Place]) -> list[Outcome]:
    """Return the outcomes that need no work: the hopeless, and those that an earlier run left."""
    out, broken = comparer.out, comparer.models.failed
    if part.failed or not part.models:
        return [Outcome(each, failed=broken | part.failed, notes=part.notes) for each in places]
    if not out or broken or not any(has_stamp(out / place.folder) for place in places):
        return []
    pairs = zip(places, comparer.inputs(_job(part, places)), strict=True)
    found = [earlier_outcome(out / at.folder, inputs, at, part.notes) for at, inputs in pairs]
    return list(filter(None, found))


def _made(
    comparer: Comparer, waiting: dict[Part, list[Place]], as_at_first: AbstractContextManager
) -> Iterator[Outcome]:
    """Make the comparisons of some parts, and yield each outcome as its part ends."""
    # The largest go first, so that no core is left with a long part at the end.
    parts = sorted(waiting, key=lambda part: -part.n_rows)
    jobs = [partial(_job, part, waiting[part]) for part in parts]
    cores = comparer.options.get("jobs") or cpu_count()
    if len(parts) <= 1:
        yield from (outcome for job in jobs for outcome in comparer(job(), cores))
        return
    if not comparer.dry_run:
        with connected(comparer.study.settings.get("scheduler")):
            pass  # A scheduler that does not answer is reported once.
    comparer = replace(comparer, options=comparer.options | {"progress": False})
    with (
        as_at_first if cores > 1 else nullcontext(),
        closing(Progress(True, "parts")) as progress,
        closing(side_by_side(comparer, jobs, cores)) as finished,
    ):
        progress.expect(len(parts))
        for position, outcomes in finished:
            part = parts[position]
            if outcomes is None:
                say(f"error: {part.place.title}: {_DIED}")
                outcomes = [Outcome(at, failed={"part": _DIED}) for at in waiting[part]]
            progress.advance()
            yield from outcomes


@contextmanager
def _as_at_first(directory: Path, search_path: list[str]) -> Iterator[None]:
    """Let new processes start as this one did, before it ran any model file."""
    changed, sys.path = sys.path, search_path.copy()
    try:
        with chdir(directory):
            yield
    finally:
        sys.path = changed
