"""--append: add new files to a dataset, with the pipeline, curation and splits that it has."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from sparkprep.accounting.ledger import StepLedger
from sparkprep.accounting.profile import Profile
from sparkprep.analysis.wording import counted
from sparkprep.corpus.history import History
from sparkprep.dataset.manifest import Manifest, StoredSplit, read_manifest
from sparkprep.dataset.progress.input_files import InputFile, KnownFiles
from sparkprep.errors import DatasetError, InputError, ParameterError, shorten
from sparkprep.finding import Finding, note
from sparkprep.kernels.base import type_name
from sparkprep.redaction import is_masked, restored
from sparkprep.storage import Location
from sparkprep.tasks.continuing.record import records, selecting
from sparkprep.tasks.inputs import Sources
from sparkprep.tasks.named_splits import split_of
from sparkprep.tasks.options import CURATION, INPUT, SPLITS, is_cut
from sparkprep.tasks.recipe import Recipe
from sparkprep.tasks.refresh import Original

_HELD_OUT = ("validation", "test")
# These are inherited from the latest run, and may be given anew. So may the options that say how to read the input.
_DEFAULTS = ("keep_col", "decontaminate", "named_splits", "unmasked", "new_labels", "shuffle", "io")
_REMAKE = "run the task on all the files, with --overwrite"


class Appending(Original):
    def __init__(self, root: Location, base: str, where: str | None) -> None:
        """`base` marks the commit that is read here. `where` is the condition that this run was given."""
        self.base, self._where = base, where
        self.records = records(root, read_manifest(root))
        if not self.records:
            raise DatasetError(
                f"--append: {root} has no record of its input files, so there is no way to tell which files "
                "are new. It was made from a table or a DataFrame, by sparkprep.write, or by an older "
                f"version. To get one, {_REMAKE}."
            )
        super().__init__(root, f"the dataset {root}")
        read = [(file, run) for run in self.records for files in run.files.values() for file in files]
        self._known = KnownFiles(file for file, _ in read)
        self._conditions = {(file.path, file.content): run.options["where"] for file, run in read}

    def recipe(self, kind: type[Recipe], given: Mapping[str, Any]) -> Recipe:
        old = {name: each.default for name, each in kind.settings().items()} | self.manifest.options
        if old.get("stratify"):
            raise ParameterError(
                f"--append: {self.shown} was split with --stratify, so new rows could move old ones to another "
                f"split. Instead, {_REMAKE}."
            )
        inherited, frozen = {}, ["pipeline", "extend"]
        for name, setting in kind.settings().items() if self.manifest.task == kind.name else ():
            if name in _HELD_OUT:  # A path is input, like INPUT. A fraction belongs to the dataset.
                frozen += [name] * any(
                    is_cut(each.get(name), bool(old["split_time"])) for each in (old, given)
                )
            elif name in _DEFAULTS or (setting.group == INPUT and setting.value != "FILE"):
                inherited[name] = self.records[-1].options.get(name, old[name])
            elif setting.group in (CURATION, SPLITS) and setting.value != "FILE":
                frozen.append(name)
        for name in frozen:
            value = given.get(name, old[name])
            if (value or None) != (old[name] or None):
                has = shorten(old[name]) if old[name] else "none"
                raise ParameterError(
                    f"{kind.settings()[name].flag} {shorten(value)} conflicts with {self.shown}, which has {has}. "
                    f"Leave it out, or {_REMAKE}."
                )
        for name in inherited:
            if name not in given and is_masked(inherited[name]):
                raise ParameterError(
                    f"--append: {self.shown} stores {kind.settings()[name].flag} with a part masked. Give it again."
                )
        options = kind.checked(inherited | {name: old[name] for name in frozen}) | dict(given)
        return super().recipe(kind, {n: v for n, v in options.items() if n not in ("pipeline", "extend")})

    def own(self, before: list[Any], after: list[Any]) -> tuple[list[Any], list[Any]]:
        stages, wanted = super().own(before, after), self.records[0].selecting
        if selecting([*stages[0], *stages[1]]) != wanted:
            names = ", ".join(name for name, _ in wanted) or "none"
            raise ParameterError(
                f"before, after: pass the stages that chose the rows of {self.shown} ({names}), unchanged."
            )
        return stages

    def splitting(self, recipe: Recipe, given: Collection[str], opened: Collection[str]) -> Recipe:
        return recipe

    def earlier(self, file: InputFile) -> str | None:
        """The path from which an earlier run read this file, if any did."""
        here, original = self._known.at_place_of(file), self._known.original_of(file)
        known = next((each for each in (here, original) if each and file.is_unchanged(each)), None)
        if known is None and here:
            raise InputError(
                f"--append: {file.path} has changed since {self.shown} read it, or was compressed. Leave it out "
                f"of the input, or if all its rows are new, give it another name. Or else {_REMAKE}."
            )
        if known is None and original:  # It was recorded without a hash.
            raise InputError(
                f"--append: {file.path} may be a copy of {original.path}, which {self.shown} already holds. If it "
                "is, leave it out of the input. If it is new, give it another name."
            )
        if known is None:
            return None
        if file.format != known.format:
            raise InputError(
                f"--append: {known.path} was read as {known.format}, but the input would now be read as "
                f"{file.format}. Pass --format {known.format}, or give only the new files."
            )
        earlier = self._conditions[known.path, known.content]
        if self._where not in (None, restored(earlier, self._where)):
            raise InputError(
                f"--append: {known.path} was read with {f'--where {shorten(earlier)}' if earlier else 'no --where'}"
                f", and cannot be read again with another condition. Give only the new files, or {_REMAKE}."
            )
        return file.path if known is here else known.path

    def history(self) -> History:
        parts = [list(run.files) for run in self.records]
        first, splits = self.records[0], list(self.manifest.splits)
        return History(parts, first.keyed, splits, self.manifest.record, first.versions["sparkprep"])

    def check_splits(self, sources: Sources, recipe: Recipe) -> None:
        given = [split for split in self.records[0].files if split != "train"]
        if extra := next((split for split in sources.files if split not in ("train", *given)), None):
            raise ParameterError(
                f"--append: {sources.files[extra][0].path} is for the split {extra}, but {self.shown} was "
                "made without files for that split. Leave it out, pass --no-named-splits to read it as "
                f"train, or {_REMAKE}."
            )
        for file in sources.files.get("train", ()) if recipe.named_splits else ():
            if (split := split_of(file.name)) in given:
                raise ParameterError(
                    f"--append: {file.path} is named for {split}, but would go to train. Give it as --{split}, with "
                    "the training files as INPUT, or pass --no-named-splits."
                )

    def in_order(self, columns: Sequence[str]) -> list[str]:
        """A sample's hash depends on the order of its columns."""
        return list(self.manifest.columns if set(columns) == set(self.manifest.columns) else columns)

    def check_columns(self, schema: pa.Schema) -> None:
        new, old = ({f.name: type_name(f.type) for f in each} for each in (schema, self.manifest.schema))
        for name in new | old:
            if (
                name not in new
                or name not in old
                or schema.field(name).type != self.manifest.columns[name].type
            ):
                raise InputError(
                    f"--append: the column {name!r} holds {old.get(name, 'nothing')} in {self.shown}, but "
                    f"{new.get(name, 'nothing')} in the new samples. Give the files the same columns, or {_REMAKE}."
                )

    def joined(self, new: Manifest) -> Manifest:
        """The dataset with a run's staged files and counts added."""
        old = self.manifest
        splits = old.splits | {name: _sum(old.splits.get(name), split) for name, split in new.splits.items()}
        # These warnings are added again if they still hold.
        empty = tuple(f"Split {name} has no samples" for name in splits)
        facts = {name: _both(old.findings.get(name), fact) for name, fact in new.findings.items()}
        if any(name.startswith("OverlapCheck") for name in self.records[0].keyed):  # It saw the old rows too.
            facts |= {name: new.findings[name] for name in ("overlap", "conflicts") if name in new.findings}
        return replace(
            old,
            splits=splits,
            versions=new.versions,
            dropped=old.dropped + new.dropped,
            findings=old.findings | facts,
            reported=[*(each for each in old.reported if not each.message.startswith(empty)), *new.reported],
        )

    def remark(
        self, passed: Mapping[str, str], sources: Sources | None = None, added: Manifest | None = None
    ) -> Finding:
        """With no `sources`, nothing was new."""
        new = {file.path for files in sources.files.values() for file in files} if sources else set()
        samples = sum(split.rows for split in added.splits.values()) if added else 0
        passed = {path: known for path, known in passed.items() if path not in new}
        lines = [
            f"Appended {counted(samples, 'sample')} from {counted(len(new), 'file')}."
            if new
            else "No file is new."
        ]
        if passed:
            lines.append(f"Passed over {counted(len(passed), 'file')} that the dataset holds.")
        if copies := [(path, known) for path, known in passed.items() if path != known]:
            lines.append(
                f"{len(copies):,} of them moved or were copied, such as {copies[0][0]} from {copies[0][1]}."
            )
        return note("appended", " ".join(lines), value=samples)


def _sum(old: StoredSplit | None, new: StoredSplit) -> StoredSplit:
    if old is None:
        return new
    profile = Profile()
    for each in (old, new):
        profile.merge(each.profile)
    ledger = replace(old.ledger, steps=[]) + replace(new.ledger, steps=[])
    ledger.steps = _steps(old.ledger.steps, new.ledger.steps)
    fingerprint = (int(old.fingerprint, 16) + int(new.fingerprint, 16)) % 2**64
    return StoredSplit(old.rows + new.rows, old.shards + new.shards, f"{fingerprint:016x}", ledger, profile)


def _steps(old: Sequence[StepLedger], new: Sequence[StepLedger]) -> list[StepLedger]:
    """Either run may lack a step, as one on labels if its files had none."""
    steps, place = list(old), 0
    for step in new:
        if step.stage in (later := [each.stage for each in steps[place:]]):
            place += later.index(step.stage)
            steps[place] += step
        else:
            steps.insert(place, step)
        place += 1
    return steps


def _both(old: Any, new: Any) -> Any:
    """One finding of two runs: counts add up, and lists are joined.

    >>> _both({"texts": 2, "example": "a"}, {"texts": 1, "example": "b"})
    {'texts': 3, 'example': 'a'}
    """
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {name: _both(old.get(name), value) for name, value in new.items()}
    if type(old) is type(new) and type(old) in (int, list):
        return old + new
    return new if old is None else old
