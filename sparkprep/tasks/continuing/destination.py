"""A task's output, and how the run goes on from what is there: a stopped attempt, a dataset, or nothing."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sparkprep.dataset.commit import Output, check_output, manifest_mark
from sparkprep.dataset.manifest import Manifest
from sparkprep.errors import ParameterError
from sparkprep.spark.corpus.corpus import Corpus
from sparkprep.spark.corpus.progress import Progress
from sparkprep.spark.session.cluster import cores, planned_for
from sparkprep.storage import Location
from sparkprep.tasks.continuing.appending import Appending
from sparkprep.tasks.continuing.record import Record, obstacle
from sparkprep.tasks.continuing.resuming import Resumption
from sparkprep.tasks.inputs import Sources
from sparkprep.tasks.recipe import Recipe

log = logging.getLogger("sparkprep")


class Destination:
    """A run calls `planning`, and inside it `finished`, then `claimed` and `recorded` if there is work to do."""

    def __init__(self, root: Location, append: bool) -> None:
        self.root = root
        self.appending: Appending | None = None
        self.remarks: list[str] = []
        self._record: Record | None = None
        if append:
            check_output(root, overwrite=True)
            self._read = manifest_mark(root)  # Before the dataset is read, so that any later commit shows.
            self.appending = Appending(root) if self._read else None

    @contextmanager
    def planning(self, recipe: Recipe) -> Iterator[None]:
        self._recipe, self._resumption = recipe, Resumption(self.root, recipe.resume)
        self._base = self._read if recipe.append else self._resumption.base
        with planned_for(self._resumption.cores):
            yield

    def finished(
        self, options: Mapping[str, Any], sources: Sources, stages: Sequence[Any], before: Sequence[Any]
    ) -> Manifest | None:
        """Raise an error if the job conflicts with what is in the output. If it is already done, give its manifest."""
        recipe = self._recipe
        if not (why := obstacle(sources, before)):
            vectors = {} if self.appending or recipe.pipeline else recipe.stored_vectors()
            self._record = Record.of(recipe.name, options, sources, stages, before, vectors)
        elif recipe.append:
            raise ParameterError(f"--append needs files and sparkprep's own stages, but {why}. Leave it out.")
        elif recipe.resume:
            log.warning(note := f"--resume cannot reuse work here, since {why}")
            sources.notes.append(f"{note}.")
        self._resumption.check(self._record, why)
        if self.appending:
            self.appending.check_splits(sources, recipe)
        elif recipe.resume and (manifest := self._resumption.finished(self._record, recipe.overwrite)):
            self.remarks.append("An earlier run finished this job.")
            return manifest
        return None

    def tidied(self, manifest: Manifest, page: Callable[[Manifest], str]) -> Manifest:
        """With --resume, finish the clean-up of a run that was killed after its commit."""
        if not self._resumption.has_leftovers:
            return manifest
        with Output(self.root, True, self._base) as output:
            return output.commit(manifest, {}, page(manifest))

    @contextmanager
    def claimed(self, corpus: Corpus) -> Iterator[Output]:
        """Inside the block, `corpus` keeps its work in the output, and knows the keys of earlier runs."""
        recipe, resumption = self._recipe, self._resumption
        goes_on = recipe.resume or recipe.append
        resumes = [attempt.run for attempt in resumption.attempts] if recipe.resume else None
        if resumes:
            log.info("Resuming")
            self.remarks.append("Resumed a stopped run.")
        replacing = recipe.overwrite or (goes_on and bool(self._base))
        with Output(self.root, replacing, self._base if goes_on else None, resumes) as output:
            if self._record:
                spark = corpus.parts[0].source.frame.sparkSession
                journal = resumption.journal(output.staging, self._record, cores(spark))
                corpus.progress = Progress(journal, spark, shared=recipe.io == "arrow")
            corpus.history = self.appending.history() if self.appending else None
            yield output

    def recorded(self, manifest: Manifest, output: Output, corpus: Corpus) -> Manifest:
        """With this run's files and keys, staged for the commit."""
        if not self._record:
            return manifest
        run = len(self.appending.records) if self.appending else 0
        return replace(
            manifest, record=manifest.record + self._record.write(output.staging, corpus.recorded, run)
        )
