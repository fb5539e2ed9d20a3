"""--pipeline OLD: run a task on new data with an earlier dataset's pipeline, frozen or extended."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.analysis.measures import unknown_tokens
from sparkprep.corpus.history import KEYS
from sparkprep.corpus.protocol import Fusable
from sparkprep.dataset.manifest import Manifest, read_pipeline
from sparkprep.dataset.progress.batch_files import read_batches
from sparkprep.errors import ParameterError, shorten
from sparkprep.finding import Finding, serious
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.functions import Function, with_functions
from sparkprep.options import flag
from sparkprep.redaction import redacted, restored
from sparkprep.spark.saved import stages_of
from sparkprep.spark.stages.functions import FunctionTransformer
from sparkprep.storage import Location
from sparkprep.tasks.column_inference import Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE, is_cut
from sparkprep.tasks.recipe import Recipe


class Original:
    def __init__(self, path: str | Location, shown: str | None = None) -> None:
        self.path, self.shown = str(path), shown or f"--pipeline {path}"
        self.root = Location.of(path)
        self.manifest, steps = read_pipeline(self.root)
        carried = self.manifest.findings.get("carried", 0)
        self.carried, self.steps = steps[:carried], steps[carried:]  # Those of a curated input, and its own.

    def recipe(self, kind: type[Recipe], given: Mapping[str, Any]) -> Recipe:
        """The given options over the original's, which they may repeat but not change."""
        if self.manifest.task != kind.name:
            made = (
                f"the task {self.manifest.task}" if self.manifest.task else "sparkprep.write, not by a task"
            )
            raise ParameterError(f"{self.shown} was made by {made}, so {kind.name} cannot use it.")
        # An option that is newer than the original had its default there.
        recorded = {name: each.default for name, each in kind.settings().items()} | self.manifest.options
        recorded = {name: restored(value, given.get(name)) for name, value in recorded.items()}
        old, inherited = recorded | self.manifest.findings.get("chosen", {}), {}
        for name, setting in kind.settings().items():
            if setting.group not in (PIPELINE, COLUMNS) or name == "keep_col":
                continue
            inherited[name] = old[name]
            free = setting.group == COLUMNS or (given.get("extend") and name in ("min_count", "max_words"))
            if name == "label_col" and any(isinstance(each.get(name), list) for each in (old, given)):
                free = False  # The columns are the classes, in order.
            if not free and given.get(name, old[name]) not in (old[name], recorded[name]):
                raise ParameterError(
                    f"{setting.flag} {shorten(given[name])} conflicts with {self.shown}, which has "
                    f"{shorten(old[name])}. Leave one of them out."
                )
        changing = ["clean", "mask_pii"]  # Other filters only chose the original's rows.
        changing += ["quality", "threshold", "quality_stop_words"] * ("c4" in map(str.lower, old["quality"]))
        inherited |= {name: old[name] for name in changing}
        return kind(**kind.checked(inherited) | {n: v for n, v in given.items() if v != "auto"})

    @property
    def inputs(self) -> Inputs:
        return Inputs(**self.manifest.findings["inputs"])

    @property
    def vectors(self) -> dict[str, Any]:
        return {name: c.vectors for name, c in self.manifest.columns.items() if c.vectors is not None}

    def own(self, before: list[Any], after: list[Any]) -> tuple[list[Any], list[Any]]:
        """The user's stages that the original saved. Those given may repeat them, and add some that select rows."""
        functions = [stage.function for stage in (*before, *after) if isinstance(stage, FunctionTransformer)]
        self.carried, self.steps = (
            with_functions(self.carried, functions),
            with_functions(self.steps, functions),
        )
        first, second, third = self._ends
        return self._own(before, self.steps[:first]), self._own(after, self.steps[second:third])

    def _own(self, given: list[Any], saved: list[Kernel]) -> list[Any]:
        def names(steps: list[Kernel]) -> list[str]:
            return [step.name for step in steps if isinstance(step, Function)]

        def is_saved(stage: Any) -> bool:
            if isinstance(stage, FunctionTransformer):  # Whether it is a filter may not be known yet.
                return stage.step().name in names(saved)
            return not isinstance(stage, Fusable) or bool(stage.step().saved())

        given = [s for s in given if not isinstance(s, Fusable) or s.step().name not in names(self.carried)]
        if not (changing := list(filter(is_saved, given))):
            return [*stages_of(saved, self.path), *given]
        if [stage.step().saved() if isinstance(stage, Fusable) else None for stage in changing] != saved:
            raise ParameterError(
                f"before, after: these stages are not those of pipeline={self.path!r}, which brings its own "
                "stages. Leave them out, or give them all again."
            )
        return given

    @property
    def own_steps(self) -> int:
        return sum(self.manifest.findings.get(name, 0) for name in ("before", "after"))

    def curation(self) -> list[Any]:
        return stages_of(self.steps[self._ends[0] : self._ends[1]], self.path)

    def check_curation(self, stages: list[Any]) -> None:
        """`stages` are those of this run's curation that change the text."""
        # Sentences are cut early only to be split by fraction, so one run may do without that.
        stages, saved = (
            [s for s in own if s.step().name != "SentenceSplitter"] for own in (stages, self.curation())
        )
        for stage, old in zip(stages, saved, strict=False):
            if stage.hasParam("findCode") and old.hasParam(
                "findCode"
            ):  # No option sets it, so it is inherited.
                stage.setFindCode(old.getFindCode())
        if [stage.step().saved() for stage in stages] != [stage.step() for stage in saved]:
            raise ParameterError(
                f"--clean, --mask-pii and --quality c4 change the text, so they must be as in {self.shown}. "
                "Leave them out, and the original's are used."
            )

    @property
    def _ends(self) -> list[int]:
        """Where the steps before curation end, those of curation, and those after it."""
        return list(
            accumulate(self.manifest.findings.get(name, 0) for name in ("before", "curation", "after"))
        )

    def stages(self, recipe: Recipe) -> list[Any]:
        stages = stages_of(self.steps[self._ends[2] :], self.path)
        return [*map(recipe.extending, stages)] if recipe.extend else stages

    def splitting(self, recipe: Recipe, given: Collection[str], opened: Collection[str]) -> Recipe:
        """The recipe with the original's splits, so that a row that it held out is held out again.

        `given` are the options that this run names, and `opened` the splits that it has inputs for.
        """
        old = dict(self.manifest.findings.get("splitting", {}))
        if {"split_col", "split_time"} & {*given} or ("split_col" in old and {*SPLITS[1:]} & {*opened}):
            return recipe
        cuts = [name for name in SPLITS[1:] if name in old and name not in (*given, *opened)]
        moving = [name for name in ("stratify", "split_time") if name in old]
        if moving and (shares := [name for name in cuts if isinstance(old[name], float)]):
            raise ParameterError(
                f"{self.shown} was split with {flag(moving[0])}, so the rows that it held out could go to train if "
                f"they recur. If these rows are all new, pass --{shares[0]} again, with a fraction or 0."
            )
        ways = ["split_by", "split_time"] if (cuts or recipe.cuts) and "split_by" not in given else []
        return replace(recipe, **{name: old[name] for name in (*cuts, "split_col", *ways) if name in old})

    def held_out(self, unless: Collection[str]) -> dict[str, Any]:
        """By split, the hashes of the texts that the original held out in files of their own.

        `unless` are the splits that this run has an input or an option for.
        """
        taken = self.manifest.findings.get("splitting", {})
        splits = [name for name in self.manifest.splits if name not in ("train", *unless, *taken)]
        files = [file for file in self.manifest.record if file.holds.startswith(f"{KEYS}OverlapCheck")]
        if not splits or "split_col" in taken or not files or not (self.root / files[0].path).exists():
            return {}
        wanted = pc.field("split").isin(splits)
        batches = (batch for file in files for batch in read_batches(self.root, file))
        keys = pa.concat_tables(pa.table(each).select(["text", "split"]).filter(wanted) for each in batches)
        return {name: keys.filter(pc.field("split") == name)["text"].to_numpy() for name in splits}

    def changed_splits(self, recipe: Recipe, new: Manifest) -> Iterator[Finding]:
        """Where this run splits in another way than the original, whose rows may recur."""
        old, held_out = self.manifest.options, [name for name in self.manifest.splits if name != "train"]
        ways = ("split_by", "split_col", "split_time")
        changed = [name for name in ways if old.get(name) != getattr(recipe, name)]
        # Which rows a path holds is not known, so only fractions and dates are compared.
        for name in held_out:
            cut = old[name] if is_cut(old.get(name), bool(old.get("split_time"))) else None
            is_kept_apart = name in (*new.splits, *new.findings.get("kept_apart", ())) or recipe.split_col
            if cut != recipe.cuts.get(name) or not is_kept_apart:
                changed.append(name)
        if held_out and changed:
            yield serious(
                "splits_changed",
                f"{redacted(self.path)} held out {' and '.join(held_out)}, and this run differs from it in "
                f"{' and '.join(map(flag, changed))}. If those rows are in this input too, they may now go to train.",
            )

    def facts(self, new: Manifest) -> dict[str, Any]:
        ledger = self.manifest.splits["train"].ledger
        added = {
            name: len(new.columns[name].vocabulary or ()) - len(column.vocabulary)
            for name, column in self.manifest.columns.items()
            if column.vocabulary is not None and name in new.columns
        }
        original = {
            "path": redacted(self.path),
            "tokens_read": ledger.tokens_read,
            "tokens_unknown": unknown_tokens(ledger),
        }
        return {"original": original, "added": {name: count for name, count in added.items() if count}}
