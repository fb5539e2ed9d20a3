"""Files that other programs train from: token files for Megatron and nanoGPT, and a tokenizer's folder.

`sparkprep.json` describes the files of an export, and tells a later run what it may replace.
"""

from __future__ import annotations

import json
import pickle
import re
import struct
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.ragged import Ints, offsets_of
from sparkprep.errors import DatasetError
from sparkprep.storage import Location, storage_errors
from sparkprep.tokenizers.pretrained import PretrainedTokenizer

RECORD = "sparkprep.json"
_DRAFT = re.compile(r".*\.[0-9a-f]{8}\.tmp")


class ExportFolder:
    """Files are written under temporary names until `commit`. Leaving the `with` block before that removes them."""

    def __init__(self, root: Location, overwrite: bool) -> None:
        self.root, self._overwrite = root, overwrite
        self._drafts: dict[str, Location] = {}
        self._replaced()

    def __enter__(self) -> ExportFolder:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        for draft in self._drafts.values():
            with suppress(OSError):
                draft.delete()
        if isinstance(error, OSError):
            with storage_errors(self.root):
                raise error

    def create(self, name: str) -> pa.NativeFile:
        self._drafts[name] = self.root / f"{name}.{uuid.uuid4().hex[:8]}.tmp"
        return self._drafts[name].create()

    def write(self, name: str, text: str) -> None:
        with self.create(name) as file:
            file.write(text.encode())

    def commit(self, facts: Mapping[str, Any]) -> None:
        """The old files go first, so that a new `.bin` never stands beside an old `.idx`."""
        own = {draft.path for draft in self._drafts.values()}
        for name in self._replaced():
            if (self.root / name).path not in own:
                (self.root / name).delete()
        (self.root / RECORD).write(json.dumps({**facts, "files": list(self._drafts)}, indent=1).encode())
        for name in list(self._drafts):
            self._drafts[name].move(self.root / name)
            del self._drafts[name]

    def _replaced(self) -> list[str]:
        """The files of an earlier run. Any other file is refused."""
        with storage_errors(self.root):
            if self.root.info().is_file:
                raise DatasetError(f"{self.root} is a file. Name a new or empty folder.")
            present, listed = self.root.files(), set()
            if RECORD in present:
                with suppress(ValueError, KeyError, TypeError):
                    listed = {RECORD, *json.loads((self.root / RECORD).read().to_pybytes())["files"]}
        if other := next((n for n in sorted(present) if n not in listed and not _DRAFT.fullmatch(n)), None):
            raise DatasetError(
                f"{self.root} holds {other!r}, so it is left alone. Name a new or empty folder."
            )
        if listed and not self._overwrite:
            raise DatasetError(
                f"{self.root} holds an earlier run's files. Pass --overwrite (overwrite=True)."
            )
        return [name for name in present if name != RECORD]


# Documents' ids end to end in a `.bin` file, as nanoGPT reads them, with Megatron's `.idx` beside it

MEGATRON_UINT16_BELOW = 65_500  # Megatron's own rule, on the size of the vocabulary.
CHUNK = 1 << 20  # The index entries in memory at once.

_MAGIC = b"MMIDIDX\0\0"
_TYPE_CODES = {"uint16": 8, "int32": 4}


def write_tokens(
    folder: ExportFolder, prefix: str, parts: Iterable[tuple[Ints, Ints]], dtype: np.dtype[Any], index: bool
) -> dict[str, int]:
    """Each part is some documents' ids, as `dtype`, and their lengths. The result counts them."""
    documents = tokens = 0
    with tempfile.TemporaryFile() as spool:  # The index starts with its size, so the lengths wait on disk.
        with folder.create(f"{prefix}.bin") as file:
            for ids, lengths in parts:
                file.write(pa.py_buffer(ids))
                documents, tokens = documents + len(lengths), tokens + len(ids)
                if index:
                    spool.write(lengths.astype("<i4").tobytes())
        if index:
            with folder.create(f"{prefix}.idx") as file:
                for piece in _index(spool, documents, dtype):
                    file.write(piece)
    return {"documents": documents, "tokens": tokens}


def _index(spool: IO[bytes], documents: int, dtype: np.dtype[Any]) -> Iterator[bytes]:
    """A header, each sequence's length, its first byte, and each document's first sequence: here it has one."""

    def lengths() -> Iterator[bytes]:
        spool.seek(0)
        return iter(lambda: spool.read(4 * CHUNK), b"")

    yield _MAGIC + struct.pack("<QBQQ", 1, _TYPE_CODES[dtype.name], documents, documents + 1)
    yield from lengths()
    start = 0
    for chunk in lengths():
        offsets = start + dtype.itemsize * offsets_of(np.frombuffer(chunk, "<i4"))
        yield offsets[:-1].astype("<i8").tobytes()
        start = int(offsets[-1])
    for first in range(0, documents + 1, CHUNK):
        yield np.arange(first, min(first + CHUNK, documents + 1), dtype="<i8").tobytes()


def write_nanogpt_meta(
    vocabulary: Vocabulary, eos_id: int, of_characters: bool, folder: ExportFolder
) -> None:
    """nanoGPT sizes its model by `meta.pkl`, looks up a prompt's characters in `stoi`, and joins `itos`."""
    if not isinstance(vocabulary, PretrainedTokenizer):
        texts = [f"{token}{'' if of_characters else ' '}" for token in vocabulary.tokens]
    elif len(vocabulary) == 50_257 and vocabulary.decode(262) == "Ġthe":
        return  # Without the file, nanoGPT uses GPT-2's own encoder.
    else:
        # Some decoders drop the space before a text's first token, so another goes before it.
        start = len(vocabulary.text([eos_id], special_tokens=True))
        texts = [
            vocabulary.text([eos_id, id_], special_tokens=True)[start:] for id_ in range(len(vocabulary))
        ]
    # The default prompt is a line break.
    ids = {"\n": eos_id} | {text: id_ for id_, text in enumerate(texts)}
    with folder.create("meta.pkl") as file:
        file.write(pickle.dumps({"vocab_size": len(texts), "itos": dict(enumerate(texts)), "stoi": ids}))


# A tokenizer as the files that transformers and `read_tokenizer` load


def write_tokenizer(tokenizer: PretrainedTokenizer, folder: ExportFolder) -> None:
    facts = tokenizer.facts
    types = ["token_type_ids"] if tokenizer.takes_type_ids else []
    settings: dict[str, Any] = {
        "tokenizer_class": "PreTrainedTokenizerFast",  # It takes tokenizer.json as it is.
        "model_input_names": ["input_ids", *types, "attention_mask"],
        "clean_up_tokenization_spaces": False,
        **dict.fromkeys(["pad_token", "bos_token", "eos_token", "unk_token"]),  # So that none is guessed.
        **facts.get("settings", {}),
        **{f"{role}_token": token for role, token in facts["roles"].items()},
    }
    if (json.loads(tokenizer.definition).get("pre_tokenizer") or {}).get("add_prefix_space"):
        settings["add_prefix_space"] = True  # Otherwise transformers switches it off.
    if facts["start_id"] is not None:
        settings["decoder_start_token_id"] = facts["start_id"]
    files = {
        "tokenizer.json": tokenizer.definition,
        "tokenizer_config.json": json.dumps(settings, indent=1, sort_keys=True),
        "chat_template.jinja": facts.get("chat_template"),
        "additional_chat_templates/tool_use.jinja": facts.get("tool_template"),
    }
    for name, text in files.items():
        if text:
            folder.write(name, text)
