"""A dataset as the files that Megatron, nanoGPT or transformers read. No Spark."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Ints, Ragged, cuts, is_list, offsets_of, to_numpy, whole
from sparkprep.dataset.commit import output_location
from sparkprep.dataset.manifest import Manifest, read_manifest
from sparkprep.dataset.pipeline_files import plan_meaning
from sparkprep.dataset.shards import ShardReader
from sparkprep.display import visible
from sparkprep.errors import DatasetError, ParameterError
from sparkprep.formats.export import MEGATRON_UINT16_BELOW, ExportFolder, write_tokenizer, write_tokens
from sparkprep.options import Rule
from sparkprep.storage import Location, PathLike
from sparkprep.tokenizers.pretrained import PretrainedTokenizer

Target = Literal["megatron", "nanogpt", "tokenizer"]
_TOO_WIDE = "nanoGPT's files hold ids below 65,536. Use a smaller vocabulary, or --to megatron."


@dataclass(frozen=True, repr=False)
class Exported:
    """What `export` wrote. Each of `splits` has its `documents`, `tokens`, `fingerprint` and files' `prefix`."""

    path: str
    to: str
    vocab_size: int | None
    eos_id: int | None
    dtype: str | None = None
    splits: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __repr__(self) -> str:
        if self.to == "tokenizer":
            return visible(f"Wrote a tokenizer of {self.vocab_size:,} tokens to {self.path}.")
        lines, width = [f"Wrote {self.to} files to {self.path}.", ""], max(map(len, [*self.splits, "Ids"]))
        suffixes = ".bin and .idx" if self.to == "megatron" else ".bin"
        for name, split in self.splits.items():
            held = f"{split['documents']:,} documents, {split['tokens']:,} tokens, in {split['prefix']}{suffixes}"
            lines.append(f"  {name:{width}}  {held if split['documents'] else 'no documents, so no file'}")
        ids = f"{self.dtype}" + (f"; a vocabulary of {self.vocab_size:,}" if self.vocab_size else "")
        ids += "" if self.eos_id is None else f"; each document ends with {self.eos_id}"
        return "\n".join(map(visible, [*lines, "", f"  {'Ids':{width}}  {ids}"]))


def export(dataset: PathLike, output: PathLike, *, to: Target, overwrite: bool = False) -> Exported:
    """Convert a dataset to the files that Megatron, nanoGPT or transformers reads.

    Args:
        dataset: The dataset's folder.
        output: A new or empty folder.
        to: "megatron" and "nanogpt" write each split as token files. They need whole documents, such as those
            of `lm --pack documents`. "tokenizer" writes the dataset's tokenizer for transformers.
        overwrite: Replace an earlier export in `output`.

    Returns:
        A summary of what was written.
    """
    Rule.of(Target).check("--to", to)
    root, out = Location.of(dataset), output_location(output)
    manifest = read_manifest(root)
    if out.filesystem.type_name == root.filesystem.type_name and f"{out.path}/".startswith(f"{root.path}/"):
        raise ParameterError(f"The output {out} lies inside the dataset {root}. Name one outside it.")
    with ExportFolder(out, overwrite) as folder:
        done = (
            _tokenizer(root, manifest, folder) if to == "tokenizer" else _tokens(root, manifest, folder, to)
        )
        folder.commit({name: fact for name, fact in asdict(done).items() if name != "path"})
    return done


def _tokenizer(root: Location, manifest: Manifest, folder: ExportFolder) -> Exported:
    vocabularies = (column.vocabulary for column in manifest.columns.values())
    found = {each.name: each for each in vocabularies if isinstance(each, PretrainedTokenizer)}
    if not found:
        raise DatasetError(
            f"{root} has no subword tokenizer. Prepare it with --tokenizer MODEL, or save a vocabulary of words "
            "with sparkprep.write_vocabulary."
        )
    tokenizer, *others = found.values()
    if others:
        raise DatasetError(
            f"{root} has {len(found)} tokenizers, but an export can hold only one. Use the tokenizers' "
            "original files."
        )
    write_tokenizer(tokenizer, folder)
    return Exported(str(folder.root), "tokenizer", len(tokenizer), tokenizer.eos_id)


def _tokens(root: Location, manifest: Manifest, folder: ExportFolder, to: str) -> Exported:
    documents, for_nanogpt = StoredDocuments(root, manifest), to == "nanogpt"
    size = None if documents.vocabulary is None else len(documents.vocabulary)
    if for_nanogpt and size and size > 2**16:
        raise DatasetError(f"{root} has a vocabulary of {size:,}, but {_TOO_WIDE}")
    if not any(split.rows for split in manifest.splits.values()):
        raise DatasetError(f"{root} has no samples to export. Its report says where the rows went.")
    dtype = np.dtype("<u2" if for_nanogpt or (size and size < MEGATRON_UINT16_BELOW) else "<i4")
    ends: set[int | None] = set()  # Two of them are enough to tell that documents end differently.

    def converted(ids: Ints, lengths: Ints) -> tuple[Ints, Ints]:
        for id_ in (ids.min(initial=0), ids.max(initial=0)):
            if not 0 <= id_ <= np.iinfo(dtype).max:
                way = _TOO_WIDE if for_nanogpt and id_ > 0 else "Fix the ids, and write the dataset again."
                raise DatasetError(
                    f"{root} has the id {id_:,}, which is no token id of type {dtype.name}. {way}"
                )
        if len(ends) < 2:
            last = ids[np.cumsum(lengths, dtype=np.int64) - 1] if lengths.all() else None
            ends.update([None] if last is None else np.unique(last)[:2].tolist())
        return ids.astype(dtype, copy=False), lengths

    splits = {}
    for name, split in manifest.splits.items():
        prefix = "val" if for_nanogpt and name == "validation" and "val" not in manifest.splits else name
        counts = {"documents": 0, "tokens": 0}
        if split.rows:  # Neither trainer can map an empty file.
            parts = (converted(ids, lengths) for ids, lengths in documents.read(name))
            counts = write_tokens(folder, prefix, parts, dtype, not for_nanogpt)
        splits[name] = {**counts, "fingerprint": split.fingerprint, "prefix": prefix if split.rows else None}
    eos_id = ends.pop() if len(ends) == 1 else None
    if for_nanogpt and eos_id is None:
        raise DatasetError(f"{root}: its documents do not all end with one id, as nanoGPT needs. {WAY_OUT}")
    return Exported(str(folder.root), to, size, eos_id, dtype.name, splits)


READ_BYTES = 4 << 20  # What is decoded at once.
WAY_OUT = "Prepare it with sparkprep lm --pack documents."


class StoredDocuments:
    """Making it refuses a dataset whose documents are not all whole."""

    def __init__(self, root: Location, manifest: Manifest) -> None:
        self._root, self._manifest = root, manifest
        if obstacle := self._obstacle():
            raise DatasetError(f"{root} cannot be exported as whole documents: {obstacle}. {WAY_OUT}")
        self.vocabulary = manifest.columns["input_ids"].vocabulary

    def read(self, split: str) -> Iterator[tuple[Ints, Ints]]:
        """The ids and the lengths of each run of documents, in stored order."""
        columns = self._manifest.columns
        names = ["input_ids", *(["target_ids", "length"] if self._is_shifted else [])]
        names += [self._block_lengths] if self._block_lengths else []
        schema = pa.schema({name: columns[name].type for name in names})
        for shard in (shard for shard in self._manifest.splits[split].shards if shard.rows):
            reader = ShardReader(self._root, shard, schema)
            for run in cuts(offsets_of(np.array([size for _, size in reader.groups()])), READ_BYTES):
                yield self._of(reader.read(list(range(*run))))

    @property
    def _is_shifted(self) -> bool:
        return self._manifest.task == "lm" and "target_ids" in self._manifest.columns

    @property
    def _block_lengths(self) -> str | None:
        columns = self._manifest.columns
        name = columns["input_ids"].length_column
        return name if name in columns and is_list(columns[name].type) else None

    def _obstacle(self) -> str | None:
        manifest, ids = self._manifest, self._manifest.columns.get("input_ids")
        if manifest.task not in ("lm", None):
            return f"its samples are those of {manifest.task}"
        if ids is None or not is_list(ids.type) or not pa.types.is_integer(ids.type.value_type):
            return "it has no lists of ids named input_ids"
        if not self._is_shifted:
            if any(column.role == "targets" for column in manifest.columns.values()):
                return "token files cannot store its labels"
            if ids.width is not None and not self._block_lengths:
                return "its rows have a fixed length"
        if self._block_lengths:
            if manifest.plan is None:
                return "it has no saved pipeline to tell how its blocks were packed"
            steps = plan_meaning(self._root, manifest.plan)
            if any(step["options"].get("strategy") == "concat" for step in steps):
                return "--pack concat cuts them wherever a block ends"
        for note, fate in (("rows_split", "split over several samples"), ("rows_cut", "cut short")):
            if rows := sum(split.ledger.noted(note) for split in manifest.splits.values()):
                return f"{rows:,} of them {'was' if rows == 1 else 'were'} {fate}"
        return None

    def _of(self, rows: pa.Table) -> tuple[Ints, Ints]:
        inputs = Ragged.of(rows["input_ids"])
        ids = to_numpy(inputs.values)
        if self._block_lengths:
            return ids, to_numpy(Ragged.of(rows[self._block_lengths]).values)
        if not self._is_shifted:
            return ids, inputs.lengths
        lengths = to_numpy(whole(rows["length"]))
        matrix = to_numpy(Ragged.of(rows["target_ids"]).values).reshape(len(lengths), -1)
        # With a model that has no BOS, the first input is the EOS of the document before.
        if not isinstance(self.vocabulary, PretrainedTokenizer) or self.vocabulary.frame().ids[0]:
            matrix, lengths = np.hstack([ids[inputs.offsets[:-1], None], matrix]), lengths + 1
        return matrix[np.arange(matrix.shape[1]) < lengths[:, None]], lengths
