"""--pipeline OLD: run a task on new data with an earlier dataset's pipeline, frozen or extended."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from sparkprep.corpus.protocol import Fusable
from sparkprep.dataset.manifest import Manifest, read_pipeline
from sparkprep.errors import ParameterError, shorten
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.functions import Function, with_functions
from sparkprep.options import flag
from sparkprep.redaction import redacted, restored
from sparkprep.spark.saved import stages_of
from sparkprep.spark.stages.functions import FunctionTransformer
from sparkprep.storage import Location
from sparkprep.tasks.column_inference import Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE
from sparkprep.tasks.recipe import Recipe


class Original:
    def __init__(self, path: str | Location, shown: str | None = None) -> None:
        self.path, self.shown = str(path), shown or f"--pipeline {path}"
        self.manifest, steps = read_pipeline(Location.of(path))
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
        if (
            not old
            or "split_col" in given
            or ("split_col" in old and {"validation", "test"} & {*given, *opened})
        ):
            return recipe
        shares = [name for name in ("validation", "test") if name in old and name not in (*given, *opened)]
        if old.pop("stratify", False) and shares:
            raise ParameterError(
                f"{self.shown} was split with --stratify, so the rows that it held out could go to train if they "
                f"recur. If these rows are all new, pass --{shares[0]} again, with a fraction or 0."
            )
        has_share = shares or any(isinstance(share, float) for share in (recipe.validation, recipe.test))
        inherited = [*shares, "split_col", *(["split_by"] if has_share and "split_by" not in given else [])]
        return replace(recipe, **{name: old[name] for name in inherited if name in old})

    def split_warnings(self, recipe: Recipe, new: Manifest) -> Iterator[str]:
        """Where this run splits in another way than the original, whose rows may recur."""
        old, held_out = self.manifest.options, [name for name in self.manifest.splits if name != "train"]
        changed = [name for name in ("split_by", "split_col") if old.get(name) != getattr(recipe, name)]
        for name in held_out:  # Which rows a path holds is not known, so only fractions are compared.
            shares = [
                each if isinstance(each, float) else None
                for each in (old.get(name), getattr(recipe, name, None))
            ]
            if shares[0] != shares[1] or (name not in new.splits and not recipe.split_col):
                changed.append(name)
        if held_out and changed:
            yield (
                f"{redacted(self.path)} held out {' and '.join(held_out)}, and this run differs from it in "
                f"{' and '.join(map(flag, changed))}. If those rows are in this input too, they may now go to train."
            )

    def facts(self, new: Manifest) -> dict[str, Any]:
        ledger = self.manifest.splits["train"].ledger
        unknown = ledger.tokens_unknown + ledger.tokens_dropped.get("unknown_word", 0)
        added = {
            name: len(new.columns[name].vocabulary or ()) - len(column.vocabulary)
            for name, column in self.manifest.columns.items()
            if column.vocabulary is not None and name in new.columns
        }
        original = {"path": redacted(self.path), "tokens_read": ledger.tokens_read, "tokens_unknown": unknown}
        return {"original": original, "added": {name: count for name, count in added.items() if count}}
