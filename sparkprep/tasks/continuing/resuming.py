"""--resume: find the stopped attempts at this job, and refuse those of another."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sparkprep.dataset.commit import Output, manifest_mark
from sparkprep.dataset.manifest import Manifest, read_manifest
from sparkprep.dataset.progress.journal import Attempt, Journal, attempts
from sparkprep.dataset.shards import ShardReader
from sparkprep.dataset.staging import STAGING
from sparkprep.errors import DatasetError, ParameterError
from sparkprep.finding import Finding, note
from sparkprep.formats.lakes.libraries import LIBRARIES
from sparkprep.storage import Location, storage_errors
from sparkprep.tasks.continuing.appending import Appending
from sparkprep.tasks.continuing.record import Record, records
from sparkprep.tasks.recipe import Recipe

log = logging.getLogger("sparkprep")
_SHOWN = 3


class Resumption:
    """What is in the output: a dataset, and stopped attempts. Those from before the last commit are ignored."""

    def __init__(self, root: Location, recipe: Recipe, appending: Appending | None) -> None:
        self._root, self._recipe = root, recipe
        with storage_errors(root):
            self.base = appending.base if appending else "" if recipe.append else manifest_mark(root)
            found = (
                [each for each in attempts(root) if each.job["base"] == self.base] if recipe.resume else []
            )
            # Of a run that was killed after its commit, or before it finished anything.
            self.has_leftovers = (
                (recipe.resume or recipe.append) and not found and bool((root / STAGING).files())
            )
        # Cut for other cores, the work would fall into other tasks.
        self.cores: int | None = found[0].job["cores"] if found else None
        self.attempts: list[Attempt] = [each for each in found if each.job["cores"] == self.cores]

    @property
    def pinned(self) -> dict[str, Any]:
        """The version that the stopped run read of each table. It goes on with that one, whatever came since."""
        inputs = (
            own for each in self.attempts for own in Record.from_dict(each.job["record"]).files.values()
        )
        return {file.place: file.modified for own in inputs for file in own if file.format in LIBRARIES}

    def check(self, record: Record | None, obstacle: str | None) -> list[Finding]:
        """Refuse a job that cannot go on from what is there. `obstacle` says why it has no `record`."""
        if obstacle and self._recipe.append:
            raise ParameterError(
                f"--append needs files or a table, and sparkprep's own stages, but {obstacle}. Leave it out."
            )
        for attempt in self.attempts:
            changes = record.changes(Record.from_dict(attempt.job["record"])) if record else [str(obstacle)]
            if changes:
                raise DatasetError(
                    f"--resume: the stopped run in {self._root} was a different job: {_listed(changes)}. "
                    "Undo the change, or start again: leave out --resume once, or delete "
                    f"{self._root / STAGING}."
                )
        if not (obstacle and self._recipe.resume):
            return []
        log.warning(message := f"--resume cannot reuse work here, since {obstacle}")
        return [note("not_resumable", f"{message}.")]

    def output(self) -> Output:
        recipe = self._recipe
        goes_on = recipe.resume or recipe.append
        resumes = [attempt.run for attempt in self.attempts] if recipe.resume else None
        if resumes:
            log.info("Resuming")
        replacing = recipe.overwrite or (goes_on and bool(self.base))
        return Output(self._root, replacing, self.base if goes_on else None, resumes)

    def remarks(self) -> list[Finding]:
        return [note("resumed", "Resumed a stopped run.")] if self.attempts else []

    def journal(self, output: Output, record: Record, cores: int) -> Journal:
        job: dict[str, Any] = {"base": self.base, "cores": cores, "record": record.to_dict()}
        with storage_errors(self._root):
            return Journal.begin(output.staging, job, self.attempts)

    def finished(self, record: Record | None) -> Manifest | None:
        """With --resume, the dataset that is there, if this very job made it and no shard is missing or cut off.

        With --overwrite the job is meant to run again, unless it was stopped just after its commit.
        """
        overwrite = self._recipe.overwrite
        if not (self._recipe.resume and self.base) or (overwrite and not self.has_leftovers):
            return None
        changes: list[str] = []
        with suppress(DatasetError):
            made = records(self._root, manifest := read_manifest(self._root))
            if record and made:
                changes = record.changes(made[0]) + ["files were appended to it since"] * (len(made) > 1)
                if not changes:
                    return manifest if _has_shards(self._root, manifest) else None
        if overwrite:
            return None
        raise DatasetError(
            f"{self._root} already holds a dataset"
            + f", which another job made: {_listed(changes)}" * bool(changes)
            + ". Pass --overwrite (overwrite=True)."
        )


def _has_shards(root: Location, manifest: Manifest) -> bool:
    try:
        for shard in (shard for split in manifest.splits.values() for shard in split.shards):
            ShardReader(root, shard, manifest.schema)
    except DatasetError:
        return False
    return True


def _listed(changes: Sequence[str]) -> str:
    return "; ".join(changes[:_SHOWN]) + f"; and {len(changes) - _SHOWN:,} more" * (len(changes) > _SHOWN)
