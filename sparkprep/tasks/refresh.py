"""--pipeline OLD: run a task on new data with an earlier dataset's pipeline, frozen or extended."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import sparkprep
from sparkprep.dataset.manifest import Manifest
from sparkprep.dataset.plan_files import read_pipeline
from sparkprep.errors import ParameterError, shorten
from sparkprep.spark.saved import stages_of
from sparkprep.storage import Location
from sparkprep.tasks.column_inference import Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE
from sparkprep.tasks.recipe import Recipe


class Original:
    def __init__(self, path: str) -> None:
        self.path = path
        self.manifest, self.steps = read_pipeline(Location.of(path))

    def recipe(self, kind: type[Recipe], given: Mapping[str, Any]) -> Recipe:
        """The given options over the original's, which they may repeat but not change."""
        if self.manifest.task != kind.name:
            made = (
                f"the task {self.manifest.task}" if self.manifest.task else "sparkprep.write, not by a task"
            )
            raise ParameterError(f"--pipeline {self.path} was made by {made}, so {kind.name} cannot use it.")
        old, inherited = self.manifest.options | self.manifest.findings.get("chosen", {}), {}
        for name, setting in kind.settings().items():
            if setting.group not in (PIPELINE, COLUMNS) or name == "keep_col" or name not in old:
                continue
            inherited[name] = old[name]
            free = setting.group == COLUMNS or (given.get("extend") and name in ("min_count", "max_words"))
            if not free and given.get(name, old[name]) not in (old[name], self.manifest.options[name]):
                raise ParameterError(
                    f"{setting.flag} {shorten(given[name])} conflicts with --pipeline {self.path}, which has "
                    f"{shorten(old[name])}. Leave one of them out."
                )
        return kind(**kind.checked(inherited) | {n: v for n, v in given.items() if v != "auto"})

    @property
    def inputs(self) -> Inputs:
        return Inputs(**self.manifest.findings["inputs"])

    @property
    def vectors(self) -> dict[str, Any]:
        return {name: c.vectors for name, c in self.manifest.columns.items() if c.vectors is not None}

    def stages(self, recipe: Recipe) -> list[Any]:
        stages = stages_of(self.steps, self.path)
        return [_extending(stage, recipe) for stage in stages] if recipe.extend else stages

    def findings(self, new: Manifest) -> dict[str, Any]:
        ledger = self.manifest.splits["train"].ledger
        unknown = ledger.tokens_unknown + ledger.tokens_dropped.get("unknown_word", 0)
        added = {
            name: len(new.columns[name].vocabulary or ()) - len(column.vocabulary)
            for name, column in self.manifest.columns.items()
            if column.vocabulary is not None and name in new.columns
        }
        original = {"path": self.path, "tokens_read": ledger.tokens_read, "tokens_unknown": unknown}
        return {"original": original, "added": {name: count for name, count in added.items() if count}}


def _extending(model: Any, recipe: Any) -> Any:
    """The estimator that gives this model again, with what is new in the data added."""
    values = {name: model.getOrDefault(name) for name in model.options() if name != "optionalCols"}
    if isinstance(model, sparkprep.WordIndexerModel) and recipe.fits_words:
        others = {"_source_tokens": "_target_tokens", "_target_tokens": "_source_tokens"}
        values |= {"minCount": recipe.min_count, "maxWords": recipe.max_words}
        values |= {"specialTokens": list(model.vocabulary.special_tokens)}
        values["countCols"] = [others[model.getInputCol()]] if getattr(recipe, "shared_vocab", False) else []
        estimator: Any = sparkprep.WordIndexer(vocabulary=model.vocabulary, **values)
    elif isinstance(model, sparkprep.LabelIndexerModel):
        estimator = sparkprep.LabelIndexer(vocabulary=model.vocabulary, **values)
    elif isinstance(model, sparkprep.FrequentWordSubsamplerModel):
        estimator = sparkprep.FrequentWordSubsampler(**values)
    elif isinstance(model, sparkprep.NegativeSamplerModel):
        estimator = sparkprep.NegativeSampler(**values)
    else:
        return model
    return estimator.setOptionalCols(model.getOptionalCols())
