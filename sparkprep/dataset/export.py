"""A dataset as the files that Megatron, nanoGPT or transformers read. No Spark."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from sparkprep.columnar.ragged import Ints
from sparkprep.dataset.commit import output_location
from sparkprep.dataset.documents import WAY_OUT, StoredDocuments
from sparkprep.dataset.manifest import Manifest, read_manifest
from sparkprep.display import visible
from sparkprep.errors import DatasetError, ParameterError
from sparkprep.formats.export.folder import ExportFolder
from sparkprep.formats.export.token_files import MEGATRON_UINT16_BELOW, write_tokens
from sparkprep.formats.export.tokenizer_folder import write_tokenizer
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
        for name, split in self.splits.items():
            files = f"{split['prefix']}.bin" + " and .idx" * (self.to == "megatron")
            held = f"{split['documents']:,} documents, {split['tokens']:,} tokens, in {files}"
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
            counts = write_tokens(folder, prefix, documents.read(name, converted), dtype, not for_nanogpt)
        splits[name] = {**counts, "fingerprint": split.fingerprint, "prefix": prefix if split.rows else None}
    eos_id = ends.pop() if len(ends) == 1 else None
    if for_nanogpt and eos_id is None:
        raise DatasetError(f"{root}: its documents do not all end with one id, as nanoGPT needs. {WAY_OUT}")
    return Exported(str(folder.root), to, size, eos_id, dtype.name, splits)
