"""Run a recipe: read, fit, write, report."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from sparkprep import redaction, report
from sparkprep.accounting.ledger import FILTERED, Ledger
from sparkprep.accounting.profile import Profile
from sparkprep.columnar.nested_text import has_text
from sparkprep.columnar.ragged import whole
from sparkprep.dataset.commit import check_output, output_location
from sparkprep.dataset.manifest import MANIFEST, Manifest, unclassified
from sparkprep.engine.plan import hidden
from sparkprep.errors import InputError, ParameterError
from sparkprep.formats.files.column_names import FILE, listed
from sparkprep.loader import Dataset
from sparkprep.spark.corpus.corpus import Corpus
from sparkprep.spark.corpus.execution import Execution
from sparkprep.spark.corpus.segments import flattened, segments
from sparkprep.spark.fitting.fit import fit_stages, is_ours
from sparkprep.spark.reading.intake import NothingNew
from sparkprep.spark.session.absent import LocalFrame, NeedsSpark, NoSpark
from sparkprep.spark.session.start import is_running, session
from sparkprep.spark.stages.overlap_check import OverlapCheck
from sparkprep.spark.writing.writer import Job
from sparkprep.storage import Location
from sparkprep.tasks.column_inference import Inputs
from sparkprep.tasks.continuing.destination import Destination
from sparkprep.tasks.curation import check_curation, decontaminator
from sparkprep.tasks.inputs import Sources, is_path, open_sources
from sparkprep.tasks.notices.columns import unused_note
from sparkprep.tasks.notices.text import text_warnings
from sparkprep.tasks.path_checks import check_apart
from sparkprep.tasks.recipe import Recipe
from sparkprep.tasks.refresh import Original
from sparkprep.tasks.selection import selection

log = logging.getLogger("sparkprep")
SAMPLES = 8


@dataclass(frozen=True, repr=False)
class Preview:
    """The result of a task with `preview=True`: a few samples, and the manifest for the input's first rows."""

    manifest: Manifest
    samples: pa.Table

    def __repr__(self) -> str:
        return f"{report.samples_text(self.manifest, self.samples)}\n\n{report.summary(self.manifest, None)}"


class Task:
    """One run of a recipe. Making it checks all that needs no Spark."""

    def __init__(
        self,
        kind: type[Recipe],
        data: Any,
        output: Any,
        options: Mapping[str, Any],
        before: Any = (),
        warnings: Sequence[str] = (),
    ) -> None:
        self.warnings = list(warnings)
        given = kind.checked(options)
        self.data, self.before = data, list(flattened(before or ()))
        writes = output is not None and not given.get("preview")
        self.destination = Destination(output_location(output), bool(given.get("append"))) if writes else None
        self.root = self.destination.root if self.destination else None
        self.appending = self.destination.appending if self.destination else None
        self.original = self.appending or (Original(given["pipeline"]) if "pipeline" in given else None)
        if self.original:
            self.recipe, self.before = self.original.recipe(kind, given), self.original.before(self.before)
        else:
            self.recipe = kind(**given)
            self.recipe.fetch()
            self.warnings += self.recipe.assumptions()
        check_curation(self.recipe)
        self.decontaminator: Any = None
        self.curation: list[Any] = []  # The stages that curation saves with the pipeline.
        if not self.recipe.preview:
            if self.root is None:
                raise ParameterError("There is no OUTPUT. Name a folder for the dataset, or pass --preview.")
            check_apart([data, self.recipe.other_inputs()], self.root)
            check_output(self.root, self.recipe.overwrite or self.recipe.resume or self.recipe.append)

    @property
    def remarks(self) -> list[str]:
        """What the run did, where the dataset does not show it."""
        return self.destination.remarks if self.destination else []

    def run(self, start: Callable[[], Any] = session) -> Dataset | Preview:
        """`start` gives the session. A preview does without one, unless one is running or it needs one."""
        if self.root is None and not is_running():
            with suppress(NeedsSpark):
                return copy(self)._run(NoSpark)
        return self._run(start)

    def _run(self, start: Callable[[], Any]) -> Dataset | Preview:
        if self.recipe.decontaminate:
            self.decontaminator = decontaminator(self.recipe, start)
        inputs = self.original.inputs if self.original else None
        opening = partial(open_sources, self.recipe, self.data, self.before, inputs, start)
        if (destination := self.destination) is None:
            with Corpus((sources := opening()).parts) as corpus:
                manifest, samples = self._fit(*self._stages(sources), sources, corpus).preview(SAMPLES)
                return Preview(self._described(manifest, sources), self._shown(samples))
        with destination.planning(self.recipe):
            try:
                sources = opening(self.appending.is_new) if self.appending else opening()
            except NothingNew:
                assert self.appending
                destination.remarks.append(self.appending.summary())
                manifest = destination.tidied(self.appending.manifest, self._page)
            else:
                manifest = self._write(destination, sources)
        return Dataset([(destination.root, manifest)], "train")

    def _write(self, destination: Destination, sources: Sources) -> Manifest:
        recipe, appending = self.recipe, self.appending
        first, own = self._stages(sources)
        if finished := destination.finished(self._options(), sources, [*first, *own], self.before):
            return destination.tidied(finished, self._page)
        with Corpus(sources.parts) as corpus, destination.claimed(corpus) as output:
            job = self._fit(first, own, sources, corpus)
            if appending:
                appending.check_columns(job.schema)
            manifest = job.run(output, recipe.save_dropped, recipe.seed if recipe.shuffle else None)
            if appending:
                if recipe.where:  # The files would be recorded as read, and could not be added later.
                    _check_read(manifest)
                destination.remarks.append(appending.summary(sources, manifest))
                manifest = appending.joined(manifest)
            manifest = self._described(manifest, sources)
            _check_rows(manifest, destination.root)
            manifest = destination.recorded(manifest, output, corpus)
            return output.commit(manifest, {} if appending else job.files, self._page(manifest))

    def _page(self, manifest: Manifest) -> str:
        assert self.root
        heads = {
            name: self._shown(Dataset([(self.root, manifest)], name).head(SAMPLES))
            for name in manifest.splits
        }
        return report.page(manifest, heads)

    def _stages(self, sources: Sources) -> tuple[list[Any], list[Any]]:
        """Those that choose the rows, and the task's own. If the task has a trial, they are the trial's."""
        inputs, columns = sources.inputs, sources.parts[0].source.schema.names
        selecting = selection(self.recipe, inputs, len(sources.parts), columns, self.decontaminator)
        self.curation = [stage for stage in selecting if stage.step().saved()]
        if self.original:
            self.original.check_curation(self.curation)
        first = [*self.before, *selecting]
        checks = [stage for stage in first if isinstance(stage, OverlapCheck)]
        if checks and isinstance(sources.parts[0].source.frame, LocalFrame):  # They change no sample.
            first = [stage for stage in first if stage not in checks]
            sources.notes.append("This preview did not look for repeated texts. The full run does.")
        trial = self.recipe.trial()
        return first, trial.stages(inputs) if trial else self._own(inputs)

    def _own(self, inputs: Inputs) -> list[Any]:
        return self.original.stages(self.recipe) if self.original else self.recipe.stages(inputs)

    def _fit(self, first: list[Any], own: list[Any], sources: Sources, corpus: Corpus) -> Job:
        inputs = sources.inputs
        if trial := self.recipe.trial():
            log.info("Measuring the rows")
            stages = fit_stages([*first, *own], corpus)
            first, measure = stages[: len(first)], partial(_profile, stages, corpus, trial.stored(inputs))
            chosen = corpus.progress.kept("chosen", lambda: self.recipe.chosen_from(measure()))
            sources.chosen, self.recipe = sources.chosen | chosen, replace(self.recipe, **chosen)
            own = self._own(inputs)
        recipe, original = self.recipe, self.original
        stages = fit_stages([*first, *recipe.keeping(own, sources.kept)], corpus)
        self.before, own = stages[: len(self.before)], stages[len(first) :]
        columns = list(dict.fromkeys(recipe.stored(inputs) + sources.kept))
        return Job(
            [*stages[: len(first)], *recipe.for_this_run(own)],
            corpus,
            self.appending.in_order(columns) if self.appending else columns,
            recipe.io,
            original.vectors if original else recipe.stored_vectors(),
            [*self.before, *self.curation, *own],
        )

    def _options(self) -> dict[str, Any]:
        options = {name: getattr(self.recipe, name) for name in self.recipe.settings()} | {"input": self.data}
        return redaction.recorded({name: _plain(value) for name, value in options.items()})

    def _described(self, manifest: Manifest, sources: Sources) -> Manifest:
        """With the task's own facts. A dataset that is appended to keeps those of its first run."""
        refreshed = None if self.appending else self.original
        empty = [
            f"Split {name} has no samples."
            + " Hold out a larger fraction, or use smaller rows, such as lines instead of whole files."
            * (not split.ledger.rows_read)
            for name, split in manifest.splits.items()
            if not split.rows
        ]
        findings = manifest.findings | {"inputs": asdict(sources.inputs), "chosen": sources.chosen}
        if saved := sum(is_ours(stage) and bool(stage.step().saved()) for stage in self.before):
            findings["before"] = saved
        findings |= {"curation": len(self.curation)} if self.curation else {}
        if items := self.decontaminator and self.decontaminator.items:
            findings["items"] = {"read": len(items.table), "too_short": items.too_short}
        texts = (FILE, *self.recipe.text_columns(sources.inputs))
        others = [
            name for name in sources.kept if name not in texts and has_text(manifest.columns[name].type)
        ]
        if self.recipe.mask_pii and others:
            sources.notes.append(
                f"--mask-pii masks only the text. These columns are stored as they are: {listed(others)}."
            )
        notes = sources.notes + ([unused_note(sources.unused)] if sources.unused else [])
        if sources.unused:
            findings["unused"] = sources.unused
        warnings = [
            *self.warnings,
            *sources.warnings,
            *manifest.warnings,
            *empty,
            *text_warnings(sources.heads, self.recipe, manifest),
            *(refreshed.split_warnings(self.recipe, manifest) if refreshed else ()),
        ]
        if self.appending:
            findings |= manifest.findings
            notes = list(dict.fromkeys([*findings.get("notes", ()), *notes]))
        return replace(
            manifest,
            task=self.recipe.name,
            options=manifest.options if self.appending else self._options(),
            findings=findings | (refreshed.findings(manifest) if refreshed else {}),
            reported=unclassified(
                dict.fromkeys(self._hidden(pa.array(map(_valid, warnings), pa.string())).to_pylist()), notes
            ),
        )

    def _hidden(self, column: pa.Array) -> pa.Array:
        steps = [stage.step() for stage in (*self.before, *self.curation) if is_ours(stage)]
        return hidden(self.appending.steps if self.appending else steps, column)

    def _shown(self, samples: pa.Table) -> pa.Table:
        """Kept columns are stored as they are, but a report is passed around."""
        return pa.table([self._hidden(whole(column)) for column in samples.columns], samples.schema)


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()


def _profile(stages: list[Any], corpus: Corpus, columns: list[str]) -> Profile:
    """Of the training rows, before any are merged."""
    if (step := stages[-1].step()).merges_rows:
        stages, columns = stages[:-1], step.inputs[:1]
    *_, last = segments(stages, corpus, columns)
    training, *_ = last.corpus.branches(last.stages)
    return Execution.of([training.select(columns)]).audit()["train"].profile


def _check_read(manifest: Manifest) -> Ledger:
    """Refuse an input without rows. Gives the ledger of all splits."""
    ledger = sum((replace(split.ledger, steps=[]) for split in manifest.splits.values()), Ledger())
    if ledger.rows_read == ledger.rows_dropped.get(FILTERED, 0):
        raise InputError("The input has no rows, so nothing was written. Check INPUT and --where.")
    return ledger


def _check_rows(manifest: Manifest, root: Location) -> None:
    """An empty dataset is written to show where the rows went, but it replaces no other."""
    ledger = _check_read(manifest)
    if not ledger.rows_kept and (root / MANIFEST).exists():
        lost = ", ".join(f"{rows:,} as {reason}" for reason, rows in ledger.rows_dropped.items())
        raise InputError(
            f"Every row was dropped ({lost}), so {root} stays as it was. See why with --preview."
        )


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if is_path(value):
        return str(value)
    return value if value is None or isinstance(value, int | float) else "a DataFrame"
