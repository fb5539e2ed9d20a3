"""The job of every task: open the source, build the stages, fit, write, check, commit and report."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from sparkprep import report
from sparkprep.analysis.findings import shown_findings
from sparkprep.analysis.gates import failures
from sparkprep.analysis.measures import Figures
from sparkprep.corpus.corpus import Corpus
from sparkprep.corpus.progress import Progress
from sparkprep.corpus.protocol import is_one_pass
from sparkprep.dataset.commit import REJECTED, REPORT, Output
from sparkprep.dataset.manifest import Manifest
from sparkprep.display import visible
from sparkprep.errors import GateError, InputError
from sparkprep.finding import Finding, note, serious
from sparkprep.kernels.base import Kernel
from sparkprep.loader import Dataset
from sparkprep.reading.request import NothingNew, Reader
from sparkprep.storage import Location
from sparkprep.tasks.assignment import Assignment
from sparkprep.tasks.choice import Launcher
from sparkprep.tasks.continuing.record import Record, obstacle
from sparkprep.tasks.continuing.resuming import Resumption
from sparkprep.tasks.description import appended, compared, described
from sparkprep.tasks.inputs import open_sources
from sparkprep.tasks.stages import Stages, masked
from sparkprep.tasks.tracking import tracked

log = logging.getLogger("sparkprep")


@dataclass(frozen=True, repr=False)
class Preview:
    """The result of a task with `preview=True`: a few samples, and the manifest for the rows that it read."""

    manifest: Manifest
    samples: pa.Table

    def __repr__(self) -> str:
        return f"{report.samples_text(self.manifest, self.samples)}\n\n{report.summary(self.manifest, None)}"


class Written(NamedTuple):
    dataset: Dataset
    rows: Manifest | None  # Of the rows that this run wrote, if it wrote any.
    remarks: list[Finding]  # What the run did, where the dataset does not show it.


class Task(Assignment):
    """One run of a recipe, from Python."""

    def run(self, master: str | None = None) -> Dataset | Preview:
        if self.root is None:
            return preview(self, Launcher(master))
        written = write(self, Launcher(master))
        for each in written.remarks:
            log.log(logging.WARNING if each.severity == "serious" else logging.INFO, visible(each.message))
        return written.dataset


def preview(task: Assignment, launcher: Launcher) -> Preview:
    """The job up to the write, on some rows of each split. Appended rows meet no old ones."""
    executor, data = launcher.launch(task.recipe, task.data, task.own)
    with executor:
        reader = task.appending.reader(executor) if task.appending else Reader(executor)
        try:
            sources = open_sources(
                reader, task.recipe, data, task.before, task.after, task.original, task.named
            )
        except NothingNew:
            raise InputError("--append: nothing is new, so there is nothing to preview.") from None
        fitted = Stages.of(task, sources, executor).fitted(task, sources, Corpus(sources.parts))
        manifest, samples = fitted.writing.preview(report.SAMPLES)
    return Preview(described(manifest, task, sources, fitted), masked(fitted.masking, samples))


def write(task: Assignment, launcher: Launcher) -> Written:
    recipe, root, appending = task.recipe, task.root, task.appending
    assert root
    resumption = Resumption(root, recipe, appending)
    executor, data = launcher.launch(recipe, task.data, task.own, resumption.cores)
    with executor:
        # Open the source, and choose its columns.
        reader = appending.reader(executor) if appending else Reader(executor)
        reader = replace(reader, pinned=resumption.pinned)
        try:
            sources = open_sources(reader, recipe, data, task.before, task.after, task.original, task.named)
        except NothingNew as nothing:
            assert appending
            remark = appending.remark(nothing.passed)
            return _as_it_is(root, appending.manifest, resumption, remark, appending.steps)

        # Build the stages, and compare the job with what is in the output.
        stages = Stages.of(task, sources, executor)
        record, unrecorded = None, obstacle(sources, task.own)
        if not unrecorded:
            vectors = {} if task.original else recipe.stored_vectors()
            options = task.options(sources.recipe, stages.masking)
            record = Record.of(recipe.name, options, sources, stages.all, task.own, vectors)
            record = record.masked(stages.masking)
        sources = replace(sources, findings=sources.findings + resumption.check(record, unrecorded))
        if appending:
            appending.check_splits(sources, recipe)
        elif finished := resumption.finished(record):
            remark = note("finished", "An earlier run finished this job.")
            return _as_it_is(root, finished, resumption, remark, stages.masking)

        with resumption.output() as output:
            # Fit, and write to the staging folder.
            if recipe.reads_again() or not all(map(is_one_pass, stages.all)):
                sources = sources.steadied()
            journal = resumption.journal(output, record, executor.cores) if record else None
            history = appending.history() if appending else None
            corpus = Corpus(sources.parts, Progress(executor, journal), history, grows=recipe.append)
            fitted = stages.fitted(task, sources, corpus)
            if appending:
                appending.check_columns(fitted.writing.schema)
            seed = recipe.seed if recipe.shuffle else None
            staged, keys = fitted.writing.stage(output.staging, recipe.save_dropped, seed)

            # Check what was written. Appended rows are judged by themselves.
            manifest = rows = compared(described(staged, task, sources, fitted), task)
            remarks = resumption.remarks()
            if appending:
                manifest, rows = appended(appending.manifest, appending.joined(staged), rows)
                remarks += [appending.remark(sources.passed, sources, staged), *_in_the_new(rows)]
            if failed := failures(task.gates, rows):
                raise _rejection(output, rows, failed, fitted.masking)
            # Files would be recorded as read, and could not be added later.
            if appending and recipe.where and not all(part.source.table for part in sources.parts):
                _check_read(staged)
            _check_rows(manifest)

            # Commit, and only then draw the report.
            if record:
                own = record.write(output.staging, keys, len(appending.records) if appending else 0)
                manifest = replace(manifest, record=manifest.record + own)
            manifest = output.commit(manifest, {} if appending else fitted.writing.files)
            remarks += _report(output, manifest, fitted.masking)
    remarks += tracked("written", rows, root / REPORT, manifest)
    return Written(Dataset([(root, manifest)], "train"), rows, remarks)


def _as_it_is(
    root: Location, manifest: Manifest, resumption: Resumption, remark: Finding, masking: list[Kernel]
) -> Written:
    """There is nothing to write. This ends the clean-up of a run that was killed after its commit."""
    remarks = [remark]
    if resumption.has_leftovers:
        with Output(root, True, resumption.base) as output:
            remarks += _report(output, output.commit(manifest, {}), masking)
    remarks += tracked("unchanged", manifest, root / REPORT, manifest)
    return Written(Dataset([(root, manifest)], "train"), None, remarks)


def _in_the_new(rows: Manifest) -> list[Finding]:
    """The dataset's own findings dilute these."""
    harmful = (each.plain() for each in shown_findings(rows) if each.severity == "serious")
    return [serious("new_rows", f"In the new rows: {each.message}", each.remedy) for each in harmful]


def _rejection(output: Output, rows: Manifest, failed: list[Finding], masking: list[Kernel]) -> GateError:
    output.reject()
    page, said = output.root / REJECTED, " ".join(each.plain().message for each in failed)
    unreported = _report(output, rows, masking, REJECTED)
    remarks = [each.message for each in unreported + tracked("rejected", rows, page)]
    where = [] if unreported else [f"The report is {page}"]
    message = " ".join([f"--fail-on: {said} Nothing was committed.", *remarks, *where])
    return GateError(message, failed, rows, "" if unreported else str(page))


def _report(output: Output, manifest: Manifest, masking: list[Kernel], name: str = REPORT) -> list[Finding]:
    """The job's outcome is settled, so no failure here may change it."""
    try:
        splits = (Dataset([(output.root, manifest)], split) for split in manifest.splits)
        heads = {each.split: masked(masking, each.head(report.SAMPLES)) for each in splits}
        output.add_report(report.page(manifest, heads), name)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        way = f"The dataset is written, but its report is not ({cause}). Try: sparkprep report {output.root}"
        return [serious("report_failed", way if name == REPORT else f"There is no report ({cause}).")]
    return []


def _check_read(manifest: Manifest) -> None:
    if not Figures(manifest).selected:
        raise InputError("The input has no rows, so nothing was written. Check INPUT and --where.")


def _check_rows(manifest: Manifest) -> None:
    _check_read(manifest)
    if not any(split.rows for split in manifest.splits.values()):
        lost = ", ".join(f"{n:,} as {reason}" for reason, n in Figures(manifest).total.rows_dropped.items())
        cause = f"Every row was dropped ({lost})" if lost else "The rows gave no samples"
        raise InputError(f"{cause}, so nothing was written. See why with --preview.")
