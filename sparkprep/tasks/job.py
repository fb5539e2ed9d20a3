"""Run a recipe: read, split, fit, write, report."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from sparkprep import redaction, report
from sparkprep.accounting.ledger import Ledger
from sparkprep.dataset.commit import Output, check_output, output_location
from sparkprep.dataset.manifest import MANIFEST, Manifest
from sparkprep.errors import InputError, ParameterError
from sparkprep.loader import Dataset
from sparkprep.spark.columns import columns_of
from sparkprep.spark.fitting.fit import check, fit_stages
from sparkprep.spark.row_source import FILE
from sparkprep.spark.stages.label_indexer import LabelIndexerModel
from sparkprep.spark.writing.writer import Job
from sparkprep.storage import Location
from sparkprep.tasks.auto_length import measured_length
from sparkprep.tasks.path_checks import check_apart
from sparkprep.tasks.recipe import Recipe
from sparkprep.tasks.refresh import Original
from sparkprep.tasks.repeats import duplication_warning, find_repeats
from sparkprep.tasks.sources import Sources, is_path, open_sources

log = logging.getLogger("sparkprep")
SAMPLES = 8


@dataclass(frozen=True, repr=False)
class Preview:
    """What a task would make of its input's first rows."""

    manifest: Manifest
    samples: pa.Table

    def __repr__(self) -> str:
        return f"{report.samples_text(self.manifest, self.samples)}\n\n{report.summary(self.manifest, None)}"


def planned(
    kind: type[Recipe], data: Any, output: Any, options: Mapping[str, Any]
) -> Callable[[], Dataset | Preview]:
    """Check all that needs no Spark, and give the function that does the work."""
    given = kind.checked(options)
    original = Original(given["pipeline"]) if "pipeline" in given else None
    recipe = original.recipe(kind, given) if original else kind(**given)
    if not original:
        recipe.fetch()
    if recipe.preview:
        return partial(_preview, recipe, data, original)
    if output is None:
        raise ParameterError("There is no OUTPUT. Name a folder for the dataset, or pass --preview.")
    root = output_location(output)
    held_out = [
        getattr(recipe, each.name) for each in recipe.settings().values() if "PATH" in (each.value or "")
    ]
    targets = [getattr(recipe, name) for name in recipe.settings() if name.endswith("target")]
    check_apart([data, held_out, targets], root)
    check_output(root, recipe.overwrite)
    return partial(_write, recipe, data, original, root)


def _preview(recipe: Recipe, data: Any, original: Original | None) -> Preview:
    job, describe = _fitted(
        recipe, data, original, open_sources(recipe, data, original.inputs if original else None)
    )
    manifest, samples = job.preview(SAMPLES)
    return Preview(describe(manifest), samples)


def _write(recipe: Recipe, data: Any, original: Original | None, root: Location) -> Dataset:
    sources = open_sources(recipe, data, original.inputs if original else None)
    with Output(root, recipe.overwrite) as output:
        job, describe = _fitted(recipe, data, original, sources)
        manifest = describe(job.run(output))
        _check_rows(manifest, root)
        samples = {split: Dataset([(root, manifest)], split).head(SAMPLES) for split in manifest.splits}
        manifest = output.commit(manifest, job.files, report.page(manifest, samples))
    return Dataset([(root, manifest)], "train")


def _fitted(recipe: Recipe, data: Any, original: Original | None, sources: Sources) -> tuple[Job, Any]:
    """The write, and a function that adds the task's facts to its manifest."""
    options, chosen = _recorded(recipe, data), dict(sources.chosen)
    if getattr(recipe, "length", None) == "auto":
        log.info("Measuring lengths")
        options["length"] = chosen["length"] = measured_length(recipe, sources.inputs, sources.parts)
        recipe = replace(recipe, length=chosen["length"])  # type: ignore[call-arg]
    stages = original.stages(recipe) if original else recipe.stages(sources.inputs)
    if getattr(recipe, "pack", None):
        stages[-1].setKeepCols(sources.kept)
    for part in sources.parts:
        check(stages, columns_of(part.source.schema))
    stages = fit_stages(stages, sources.parts)
    # A drop is this run's choice. Saved, it would make the pipeline differ from the one that it came from.
    dropping = [
        s.copy({s.handleUnknown: recipe.new_labels}) if isinstance(s, LabelIndexerModel) else s
        for s in stages
    ]
    vectors = original.vectors if original else recipe.stored_vectors()
    job = Job(
        dropping,
        sources.parts,
        recipe.stored(sources.inputs) + sources.kept,
        recipe.io,
        vectors,
        saved=stages,
    )
    findings, warnings = _repeats(recipe, sources)

    def describe(manifest: Manifest) -> Manifest:
        splits = {
            n: s
            for n, s in manifest.splits.items()
            if s.ledger.rows_read or not recipe.split_col or n == "train"
        }
        empty = [
            f"Split {name} has no samples."
            + " Hold out more, or split finer rows." * (not s.ledger.rows_read)
            for name, s in splits.items()
            if not s.rows
        ]
        facts = (
            findings
            | {"inputs": asdict(sources.inputs), "chosen": chosen}
            | (original.findings(manifest) if original else {})
        )
        return replace(
            manifest,
            splits=splits,
            task=recipe.name,
            options=options,
            findings=facts,
            warnings=manifest.warnings + warnings + empty,
        )

    return job, describe


def _repeats(recipe: Recipe, sources: Sources) -> tuple[dict[str, Any], list[str]]:
    findings, warnings, main = {}, [], sources.parts[0]
    conflicts = recipe.dedupe and bool(sources.inputs.labels)
    if len(sources.parts) > 1 or recipe.split_by or recipe.split_col or conflicts:
        log.info("Comparing texts")
        findings = find_repeats(sources.parts, sources.inputs, conflicts)
    if recipe.keyed and not sources.inputs.other and FILE not in main.source.schema.names:
        warnings = duplication_warning(main, sources.inputs)
    return findings, warnings


def _check_rows(manifest: Manifest, root: Location) -> None:
    """An empty dataset is written to show where the rows went, but it replaces no other."""
    ledger = sum((split.ledger for split in manifest.splits.values()), Ledger())
    if not ledger.rows_read:
        raise InputError("The input has no rows, so nothing was written. Check INPUT and --where.")
    if not ledger.rows_kept and (root / MANIFEST).exists():
        lost = ", ".join(f"{rows:,} as {reason}" for reason, rows in ledger.rows_dropped.items())
        raise InputError(
            f"Every row was dropped ({lost}), so {root} stays as it was. See why with --preview."
        )


def _recorded(recipe: Recipe, data: Any) -> dict[str, Any]:
    """What repeats the run, less its passwords."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(each) for each in value]
        if is_path(value):
            return str(value)
        return value if value is None or isinstance(value, int | float) else "a DataFrame"

    options = {name: getattr(recipe, name) for name in recipe.settings()} | {"input": data}
    return redaction.recorded({name: plain(value) for name, value in options.items()})
