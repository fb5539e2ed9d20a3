"""Build a `PretrainedTokenizer` from the contents of a `tokenizer.json` and the model's settings."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from sparkprep.tokenizers.encoder import Library
from sparkprep.tokenizers.pretrained import Frame, PretrainedTokenizer

# Older models name their special tokens only in their Python class, so these are the usual names.
_USUAL = {
    "pad": ("[PAD]", "<pad>", "<|pad|>", "<PAD>"),
    "bos": ("<s>", "<bos>", "<|begin_of_text|>", "[CLS]"),
    "eos": ("</s>", "<eos>", "<|end_of_text|>", "<|endoftext|>", "[SEP]"),
    "unk": ("[UNK]", "<unk>"),
    "cls": ("[CLS]",),
    "sep": ("[SEP]",),
    "mask": ("[MASK]", "<mask>"),
}


def build_tokenizer(definition: dict[str, Any], settings: dict[str, Any]) -> PretrainedTokenizer:
    model, padding = definition["model"], definition.get("padding") or {}
    # Our own stages truncate and pad, so that they can count it. Dropout would make the ids random.
    definition |= {"truncation": None, "padding": None}
    if model.get("dropout"):
        model["dropout"] = None
    text = json.dumps(definition, ensure_ascii=False, separators=(",", ":"))
    library = Library(text)
    ids, added = library.tokenizer.get_vocab(), sorted(library.added_tokens.items())
    tokens = {id_: token for token, id_ in sorted(ids.items())}
    specials = {token.content: id_ for id_, token in added if token.special}
    words = sorted(tokens.keys() - specials.values())
    table = pa.table(
        {
            "token": pa.array([tokens[id_] for id_ in words], pa.string()),
            "id": np.array(words, np.int32),
            "count": np.zeros(len(words), np.int64),
            "definition": pa.concat_arrays([pa.array([text]), pa.nulls(len(words) - 1, pa.string())]),
        }
    )
    roles = {}
    for role, usual in _USUAL.items():
        named, id_ = settings.get(f"{role}_token"), settings.get(f"{role}_token_id")
        candidates = [
            named.get("content") if isinstance(named, dict) else named,
            tokens.get(id_[0] if id_ and isinstance(id_, list) else id_),
            padding.get(f"{role}_token"),
            *(token for token in usual if token in specials),
        ]
        roles[role] = next((token for token in candidates if token in ids), None)
    probe = f"a {tokens[words[-1]]} {tokens[words[len(words) // 2]]}"
    spaced = library.tokenizer.encode("a a", add_special_tokens=False).ids
    return PretrainedTokenizer.from_table(
        table,
        specials=specials,
        added={token.content: {"lstrip": token.lstrip, "rstrip": token.rstrip} for _, token in added},
        roles={role: token for role, token in roles.items() if token is not None},
        unknown_id=model.get("unk_id", ids.get(model.get("unk_token"))),
        start_id=settings.get("decoder_start_token_id"),
        single=asdict(_frame(library, probe, 1)),
        pair=asdict(_frame(library, probe, 2)),
        word_prefix="" if spaced == 2 * library.tokenizer.encode("a", add_special_tokens=False).ids else " ",
    )


def _frame(library: Library, probe: str, texts: int) -> Frame:
    """Watch where the library puts a text among the special tokens: that works for every post-processor."""
    bare = library.framed(*[""] * texts)
    edges, text_types = [0], []
    for number in range(texts):
        filled = library.framed(*(probe * (place == number) for place in range(texts)))
        at = next((at for at, id_ in enumerate(bare.ids) if id_ != filled.ids[at]), len(bare.ids))
        edges.append(at)
        text_types.append(filled.type_ids[at])
    parts = list(map(slice, edges, [*edges[1:], None]))
    return Frame([bare.ids[part] for part in parts], [bare.type_ids[part] for part in parts], text_types)
