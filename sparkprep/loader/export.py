"""A dataset as the files that Megatron, nanoGPT or transformers read, or as a table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from sparkprep.collate.model_inputs import is_packed
from sparkprep.columnar.ragged import Ints, Ragged, is_list, to_numpy, whole
from sparkprep.dataset.commit import output_location
from sparkprep.dataset.manifest import Manifest, read_manifest
from sparkprep.dataset.pipeline_files import plan_meaning
from sparkprep.display import aligned, visible
from sparkprep.errors import DatasetError, ParameterError
from sparkprep.formats.export import (
    MEGATRON_UINT16_BELOW,
    ExportFolder,
    write_nanogpt_meta,
    write_tokenizer,
    write_tokens,
)
from sparkprep.formats.files.column_names import split_column
from sparkprep.formats.lakes.libraries import LIBRARIES, Refused, library
from sparkprep.formats.lakes.writing import FINGERPRINT, write_delta, write_iceberg
from sparkprep.formats.tables import for_spark
from sparkprep.loader.dataset import Dataset
from sparkprep.loader.mixing import Mix, count_tokens
from sparkprep.options import Rule
from sparkprep.storage import Location, PathLike
from sparkprep.tokenizers.pretrained import PretrainedTokenizer

Target = Literal["megatron", "nanogpt", "tokenizer", "delta", "iceberg"]
_TOO_WIDE = "nanoGPT's files hold ids below 65,536. Use a smaller vocabulary, or --to megatron."
_WAY_OUT = "Prepare it with sparkprep lm --pack documents."


@dataclass(frozen=True, repr=False)
class Exported:
    """What `export` wrote. Each of `splits` has its `documents`, `tokens`, `fingerprint` and files' `prefix`.

    In a table, a split has its `samples` and `fingerprint`.
    """

    path: str
    to: str
    vocab_size: int | None
    eos_id: int | None
    dtype: str | None = None
    splits: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __repr__(self) -> str:
        if self.to == "tokenizer":
            return visible(f"Wrote a tokenizer of {self.vocab_size:,} tokens to {self.path}.")
        if self.to in LIBRARIES:
            facts = [
                (name, f"{s['samples']:,} samples, fingerprint {s['fingerprint']}")
                for name, s in self.splits.items()
            ]
            return "\n".join(
                map(visible, [f"Wrote the {self.to.title()} table {self.path}.", "", *aligned(facts)])
            )
        suffixes, facts = ".bin and .idx" if self.to == "megatron" else ".bin", []
        for name, split in self.splits.items():
            held = f"{split['documents']:,} documents, {split['tokens']:,} tokens, in {split['prefix']}{suffixes}"
            facts.append((name, held if split["documents"] else "no documents, so no file"))
        ids = f"{self.dtype}" + (f"; a vocabulary of {self.vocab_size:,}" if self.vocab_size else "")
        ids += "" if self.eos_id is None else f"; each document ends with {self.eos_id}"
        *splits, last = aligned([*facts, ("Ids", ids)])
        return "\n".join(map(visible, [f"Wrote {self.to} files to {self.path}.", "", *splits, "", last]))


def export(dataset: PathLike | Mix, output: PathLike, *, to: Target, overwrite: bool = False) -> Exported:
    """Convert a dataset to the files that Megatron, nanoGPT or transformers reads, or to a table.

    Args:
        dataset: The dataset's folder, or the result of `sparkprep.mix`. For Megatron, a mix is written as
            each source's files and a weighted list of them. For nanoGPT, one epoch of it is written.
        output: A new or empty folder. A table may also be named in a Spark catalog, as `table:db.name`.
        to: "megatron" and "nanogpt" write each split as token files. They need whole documents, such as those
            of `lm --pack documents`. "tokenizer" writes the dataset's tokenizer for transformers.
            "delta" and "iceberg" write the samples of all splits in one commit, with a column `split`.
        overwrite: Replace an earlier export in `output`.

    Returns:
        A summary of what was written.
    """
    Rule.of(Target).check("--to", to)
    if isinstance(dataset, Mix):
        mixed, parts = dataset, dataset._parts
    else:
        mixed, parts = None, [(Location.of(dataset), read_manifest(Location.of(dataset)))]
    if to in LIBRARIES and mixed:
        raise ParameterError(
            f"--to {to} takes one dataset, and not a mix. Export each to a table of its own."
        )
    if to in LIBRARIES and str(output).startswith("table:"):
        return _table(_splits(parts), str(output), to, overwrite)
    out = output_location(output)
    for root, manifest in parts:
        is_inside = f"{out.path}/".startswith(f"{root.path}/")
        if is_inside and out.filesystem.type_name == root.filesystem.type_name:
            raise ParameterError(f"The output {out} lies inside the dataset {root}. Name one outside it.")
        if to in ("megatron", "nanogpt") and (obstacle := _obstacle(root, manifest)):
            raise DatasetError(f"{root} cannot be exported as whole documents: {obstacle}. {_WAY_OUT}")
    if to in LIBRARIES:
        return _table(_splits(parts), out, to, overwrite)
    with ExportFolder(out, overwrite) as folder:
        if to == "tokenizer":
            done = _tokenizer(*parts[0], folder)
        elif mixed and to == "megatron":
            done = _tokens(_weighted_files(mixed, folder), folder, to)
        else:
            done = _tokens(_splits(parts) | ({mixed.split: mixed} if mixed else {}), folder, to)
        folder.commit({name: fact for name, fact in asdict(done).items() if name != "path"})
    return done


def _table(splits: dict[str, Dataset], output: Location | str, to: str, overwrite: bool) -> Exported:
    """The format's library writes a folder. Spark writes a catalog's table, and what the library refuses."""
    facts = {name: {"samples": len(data), "fingerprint": data.fingerprint} for name, data in splits.items()}
    properties = {f"{FINGERPRINT}.{name}": data.fingerprint for name, data in splits.items()}
    properties[FINGERPRINT] = f"{sum(int(each, 16) for each in properties.values()) % 2**64:016x}"
    sources = {name: data._source for name, data in splits.items()}
    stored = next(iter(sources.values())).schema
    schema = pa.schema(
        {f.name: for_spark(f.type) for f in stored} | {split_column(stored.names): pa.string()}
    )
    failures: list[Exception] = []

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            for name, source in sources.items():
                for rows in source.chunks():
                    marked = rows.append_column(schema.names[-1], pa.repeat(name, len(rows)))
                    yield from marked.cast(schema).to_batches()
        except Exception as error:  # deltalake wraps it, and then it looks like the library's refusal.
            failures.append(error)
            raise

    try:
        if isinstance(output, str):
            raise Refused("only Spark reaches its catalog")
        with library(to):
            rows = pa.RecordBatchReader.from_batches(schema, batches())
            (write_delta if to == "delta" else write_iceberg)(output, rows, properties, overwrite)
    except Refused as why:
        if failures:
            raise failures[0] from None
        from sparkprep.loader.spark_frames import write_table  # All else here works without pyspark.

        write_table(sources, output, to, properties, overwrite, f"It needs Spark, because {why}.")
    return Exported(str(output), to, None, None, splits=facts)


def _tokenizer(root: Location, manifest: Manifest, folder: ExportFolder) -> Exported:
    vocabularies = (column.vocabulary for column in manifest.columns.values())
    found = {each.name: each for each in vocabularies if isinstance(each, PretrainedTokenizer)}
    if len(found) != 1:
        raise DatasetError(
            f"{root} has {len(found) or 'no'} subword tokenizers, but an export holds one. Prepare it with one "
            "--tokenizer MODEL, or save a vocabulary of words with sparkprep.write_vocabulary."
        )
    (tokenizer,) = found.values()
    write_tokenizer(tokenizer, folder)
    return Exported(str(folder.root), "tokenizer", len(tokenizer), tokenizer.eos_id)


def _splits(parts: list[tuple[Location, Manifest]]) -> dict[str, Dataset]:
    names = dict.fromkeys(name for _, manifest in parts for name in manifest.splits)
    return {name: Dataset([part for part in parts if name in part[1].splits], name) for name in names}


def _weighted_files(mixed: Mix, folder: ExportFolder) -> dict[str, Dataset]:
    """Write each split's list of weights and prefixes, and return what to write under those prefixes."""
    files: dict[str, Dataset] = {}
    blends: dict[str, dict[str, float]] = {}
    for number, (source, weight) in enumerate(zip(mixed.sources, mixed._weights, strict=True)):
        # Megatron's samples all have one length, so its weights are shares of the tokens.
        tokens = float(weight and weight * count_tokens(source._source) / len(source))
        for name, data in _splits(source._parts).items():
            if tokens and len(data):
                files[f"{name}-{number}"] = data
                blends.setdefault(name, {})[f"{name}-{number}"] = tokens
    root = folder.root.path if folder.root.is_local else folder.root
    for name, blend in blends.items():
        lines = (f"{own / sum(blend.values()):.9g} {root}/{prefix}\n" for prefix, own in blend.items())
        folder.write(f"{name}.txt", "".join(lines))
    return files


def _tokens(files: dict[str, Dataset], folder: ExportFolder, to: str) -> Exported:
    first, for_nanogpt = next(iter(files.values())), to == "nanogpt"
    root, vocabulary = " + ".join(first.paths), first.columns["input_ids"].vocabulary
    size = None if vocabulary is None else len(vocabulary)
    if for_nanogpt and size and size > 2**16:
        raise DatasetError(f"{root} has a vocabulary of {size:,}, but {_TOO_WIDE}")
    if not any(map(len, files.values())):
        raise DatasetError(f"{root} has no samples to export. Its report says where the rows went.")
    dtype = np.dtype("<u2" if for_nanogpt or (size and size < MEGATRON_UINT16_BELOW) else "<i4")
    ends: set[int | None] = set()  # Two of them are enough to tell that documents end differently.

    def converted(data: Dataset) -> Iterator[tuple[Ints, Ints]]:
        for rows in data._source.chunks():
            ids, lengths = _documents(rows, data.manifest)
            for id_ in (ids.min(initial=0), ids.max(initial=0)):
                if not 0 <= id_ <= np.iinfo(dtype).max:
                    way = (
                        _TOO_WIDE if for_nanogpt and id_ > 0 else "Fix the ids, and write the dataset again."
                    )
                    raise DatasetError(
                        f"{root} has the id {id_:,}, which is no token id of type {dtype.name}. {way}"
                    )
            if len(ends) < 2:
                last = ids[np.cumsum(lengths, dtype=np.int64) - 1] if lengths.all() else None
                ends.update([None] if last is None else np.unique(last)[:2].tolist())
            yield ids.astype(dtype, copy=False), lengths

    splits = {}
    for name, data in files.items():
        prefix = "val" if for_nanogpt and name == "validation" and "val" not in files else name
        counts = {"documents": 0, "tokens": 0}
        if len(data):  # Neither trainer can map an empty file.
            counts = write_tokens(folder, prefix, converted(data), dtype, not for_nanogpt)
        splits[name] = {**counts, "fingerprint": data.fingerprint, "prefix": prefix if len(data) else None}
    eos_id = ends.pop() if len(ends) == 1 else None
    if for_nanogpt:
        if eos_id is None:
            raise DatasetError(
                f"{root}: its documents do not all end with one id, as nanoGPT needs. {_WAY_OUT}"
            )
        if vocabulary is not None:
            write_nanogpt_meta(vocabulary, eos_id, _has_step(*first._parts[0], "mode", "char"), folder)
    return Exported(str(folder.root), to, size, eos_id, dtype.name, splits)


def _is_shifted(manifest: Manifest) -> bool:
    return manifest.task == "lm" and "target_ids" in manifest.columns


def _has_step(root: Location, manifest: Manifest, option: str, value: str) -> bool:
    steps = plan_meaning(root, manifest.plan) if manifest.plan else []
    return any(step["options"].get(option) == value for step in steps)


def _obstacle(root: Location, manifest: Manifest) -> str | None:
    """Why the dataset's documents are not all whole."""
    ids, packed = manifest.columns.get("input_ids"), is_packed(manifest.columns)
    if manifest.task not in ("lm", None):
        return f"its samples are those of {manifest.task}"
    if ids is None or not is_list(ids.type) or not pa.types.is_integer(ids.type.value_type):
        return "it has no lists of ids named input_ids"
    if not _is_shifted(manifest):
        if any(column.role == "targets" for column in manifest.columns.values()):
            return "token files cannot store its labels"
        if ids.width is not None and not packed:
            return "its rows have a fixed length"
    if packed:
        if manifest.plan is None:
            return "it has no saved pipeline to tell how its blocks were packed"
        if _has_step(root, manifest, "strategy", "concat"):
            return "--pack concat cuts them wherever a block ends"
    for note, fate in (("rows_split", "split over several samples"), ("rows_cut", "cut short")):
        if rows := sum(split.ledger.noted(note) for split in manifest.splits.values()):
            return f"{rows:,} of them {'was' if rows == 1 else 'were'} {fate}"
    return None


def _documents(rows: pa.Table, manifest: Manifest) -> tuple[Ints, Ints]:
    """The ids of these rows' documents end to end, and their lengths."""
    column, inputs = manifest.columns["input_ids"], Ragged.of(rows["input_ids"])
    ids = to_numpy(inputs.values)
    if is_packed(manifest.columns):
        return ids, to_numpy(Ragged.of(rows[column.length_column]).values)
    if not _is_shifted(manifest):
        return ids, inputs.lengths
    lengths = to_numpy(whole(rows["length"]))
    matrix = to_numpy(Ragged.of(rows["target_ids"]).values).reshape(len(lengths), -1)
    # With a model that has no BOS, the first input is the EOS of the document before.
    if not isinstance(column.vocabulary, PretrainedTokenizer) or column.vocabulary.frame().ids[0]:
        matrix, lengths = np.hstack([ids[inputs.offsets[:-1], None], matrix]), lengths + 1
    return matrix[np.arange(matrix.shape[1]) < lengths[:, None]], lengths
