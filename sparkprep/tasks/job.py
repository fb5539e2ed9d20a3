"""The job of every task: open the source, build the stages, fit, write, check, commit and report."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from sparkprep import report
from sparkprep.accounting.ledger import FILTERED, Ledger
from sparkprep.corpus.corpus import Corpus
from sparkprep.corpus.progress import Progress
from sparkprep.corpus.protocol import is_one_pass
from sparkprep.dataset.commit import Output
from sparkprep.dataset.manifest import Manifest
from sparkprep.display import visible
from sparkprep.errors import InputError
from sparkprep.finding import Finding, note, serious
from sparkprep.kernels.base import Kernel
from sparkprep.loader import Dataset
from sparkprep.reading.request import NothingNew, Reader
from sparkprep.storage import Location
from sparkprep.tasks.assignment import Assignment
from sparkprep.tasks.choice import Launcher
from sparkprep.tasks.continuing.record import Record, obstacle
from sparkprep.tasks.continuing.resuming import Resumption
from sparkprep.tasks.description import described
from sparkprep.tasks.inputs import open_sources
from sparkprep.tasks.stages import Stages, masked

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
    remarks: list[Finding]  # What the run did, where the dataset does not show it.


class Task(Assignment):
    """One run of a recipe, from Python."""

    def run(self, master: str | None = None) -> Dataset | Preview:
        if self.root is None:
            return preview(self, Launcher(master))
        dataset, remarks = write(self, Launcher(master))
        for remark in remarks:
            log.log(
                logging.WARNING if remark.severity == "serious" else logging.INFO, visible(remark.message)
            )
        return dataset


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
        reader = replace(
            appending.reader(executor) if appending else Reader(executor), pinned=resumption.pinned
        )
        try:
            sources = open_sources(reader, recipe, data, task.before, task.after, task.original, task.named)
        except NothingNew as nothing:
            assert appending
            return _as_it_is(
                root, appending.manifest, resumption, appending.remark(nothing.passed), appending.steps
            )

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
            if recipe.save_dropped or recipe.by or recipe.trial() or not all(map(is_one_pass, stages.all)):
                sources = sources.steadied()
            journal = resumption.journal(output, record, executor.cores) if record else None
            history = appending.history() if appending else None
            corpus = Corpus(sources.parts, Progress(executor, journal), history, grows=recipe.append)
            fitted = stages.fitted(task, sources, corpus)
            if appending:
                appending.check_columns(fitted.writing.schema)
            seed = recipe.seed if recipe.shuffle else None
            manifest, keys = fitted.writing.stage(output.staging, recipe.save_dropped, seed)

            # Check what was written.
            remarks = resumption.remarks()
            if appending:
                # Files would be recorded as read, and could not be added later.
                if recipe.where and not all(part.source.table for part in sources.parts):
                    _check_read(manifest)
                remarks.append(appending.remark(sources.passed, sources, manifest))
                manifest = appending.joined(manifest)
            _check_rows(manifest)
            manifest = described(manifest, task, sources, fitted)

            # Commit, and only then draw the report.
            if record:
                own = record.write(output.staging, keys, len(appending.records) if appending else 0)
                manifest = replace(manifest, record=manifest.record + own)
            manifest = output.commit(manifest, {} if appending else fitted.writing.files)
            remarks += _report(output, manifest, fitted.masking)
    return Written(Dataset([(root, manifest)], "train"), remarks)


def _as_it_is(
    root: Location, manifest: Manifest, resumption: Resumption, remark: Finding, masking: list[Kernel]
) -> Written:
    """There is nothing to write. This ends the clean-up of a run that was killed after its commit."""
    remarks = [remark]
    if resumption.has_leftovers:
        with Output(root, True, resumption.base) as output:
            remarks += _report(output, output.commit(manifest, {}), masking)
    return Written(Dataset([(root, manifest)], "train"), remarks)


def _report(output: Output, manifest: Manifest, masking: list[Kernel]) -> list[Finding]:
    """The dataset is committed, so no failure here may fail the job."""
    try:
        splits = (Dataset([(output.root, manifest)], name) for name in manifest.splits)
        heads = {each.split: masked(masking, each.head(report.SAMPLES)) for each in splits}
        output.add_report(report.page(manifest, heads))
    except Exception as error:
        message = f"The dataset is written, but its report is not ({type(error).__name__}: {error})."
        return [serious("report_failed", f"{message} Try: sparkprep report {output.root}")]
    return []


def _check_read(manifest: Manifest) -> Ledger:
    """Refuse an input without rows. Gives the ledger of all splits."""
    ledger = sum((replace(split.ledger, steps=[]) for split in manifest.splits.values()), Ledger())
    if ledger.rows_read == ledger.rows_dropped.get(FILTERED, 0):
        raise InputError("The input has no rows, so nothing was written. Check INPUT and --where.")
    return ledger


def _check_rows(manifest: Manifest) -> None:
    ledger = _check_read(manifest)
    if not any(split.rows for split in manifest.splits.values()):
        lost = ", ".join(f"{rows:,} as {reason}" for reason, rows in ledger.rows_dropped.items())
        cause = f"Every row was dropped ({lost})" if lost else "The rows gave no samples"
        raise InputError(f"{cause}, so nothing was written. See why with --preview.")
