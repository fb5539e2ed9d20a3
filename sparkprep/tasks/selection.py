"""The stages that curate a task's rows and choose their splits. Of these, only changes to the text are saved."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import sparkprep
from sparkprep.formats.files.column_names import FILE
from sparkprep.tasks import curation
from sparkprep.tasks.column_inference import Inputs
from sparkprep.tasks.recipe import GROUP, Recipe

MOST_REPEATS = 0.2  # The share of rows that repeat another, past which a missing key is worth a warning.


def selection(
    recipe: Recipe, inputs: Inputs, given_splits: int, columns: Collection[str], decontaminator: Any = None
) -> list[Any]:
    """`columns` are those of the training input."""
    texts = recipe.text_columns(inputs)
    validation, test = (
        share if isinstance(share, float) else 0 for share in (recipe.validation, recipe.test)
    )
    splitter = sparkprep.DatasetSplitter(inputCols=inputs.text, outputCol="_split", seed=recipe.seed)
    splitter.setParams(validation=validation, test=test, groupCol=recipe.split_by and GROUP)
    splitting = (
        [splitter.setSplitCol(recipe.split_col and GROUP)] if validation or test or recipe.split_col else []
    )
    deduplicating = [recipe.deduplicator(inputs)] if recipe.dedupe else []
    if recipe.near_dedupe:
        near: dict[str, Any] = {"threshold": recipe.similarity, "keepHeldOut": bool(recipe.split_col)}
        deduplicating.append(sparkprep.NearDeduplicator(**curation.reading(recipe, texts) | near))
    finer = recipe.before_splitting(inputs) if (validation or test) and not recipe.split_by else None

    stages = curation.cleaners(recipe, texts)
    stages += [] if recipe.keeps_empty_text else [sparkprep.BlankRowFilter(inputCols=inputs.text)]
    stages += [*curation.filters(recipe, texts), *curation.maskers(recipe, texts)]
    if decontaminator:
        # Rows that the user held out may be the benchmark itself. A fraction is taken of the rows that are left.
        place = splitting if recipe.split_col else stages
        place.append(decontaminator.setParams(**curation.reading(recipe, texts)))
    # A copy is counted in its own split, unless the rows that get splits are only made later.
    if stratifier := recipe.stratifier(inputs):  # The shares are of the rows that stay.
        shared = ("inputCols", "outputCol", "validation", "test", "groupCol", "seed")
        stages += [*deduplicating, stratifier.setParams(**{n: splitter.getOrDefault(n) for n in shared})]
    else:
        stages += [*deduplicating, finer, *splitting] if finer else [*splitting, *deduplicating]
    keyed = recipe.keyed and not inputs.other
    if keyed:
        stages.append(sparkprep.RowKeyGenerator(optionalCols=[FILE]))
    labels = [name for name in inputs.labels if name and recipe.dedupe and not recipe.many_answers]
    most = MOST_REPEATS if keyed and FILE not in columns else None
    # Splits by a hash of the text cannot share one.
    if given_splits > 1 or recipe.split_by or recipe.split_col or labels or most:
        stages.append(sparkprep.OverlapCheck(inputCols=inputs.text, labelCols=labels, mostRepeats=most))
    return stages
