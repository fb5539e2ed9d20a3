"""Read a pretrained tokenizer from the Hugging Face Hub, a folder or a `tokenizer.json`."""

from __future__ import annotations

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sparkprep.errors import ParameterError, SparkPrepError, shorten
from sparkprep.tokenizers.encoder import Library, extra
from sparkprep.tokenizers.languages import Languages, may_have_codes
from sparkprep.tokenizers.pretrained import Frame, PretrainedTokenizer

_DEFINITION, _TEMPLATE = "tokenizer.json", "chat_template.jinja"
_TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
_SETTINGS = ("config.json", "special_tokens_map.json", "tokenizer_config.json")  # The later ones prevail.


def read_tokenizer(source: str | os.PathLike[str], chat_template: str | None = None) -> PretrainedTokenizer:
    """Load a pretrained Hugging Face tokenizer. Only data files are read, so none of the model's code runs.

    Args:
        source: A name on the Hub (`openai-community/gpt2`, or `name@revision`), a folder, or a `tokenizer.json`.
        chat_template: The text of a Jinja template to use instead of the model's own.
    """
    extra("tokenizers")
    file, beside, settings = _located(source)
    definition = _json(file)
    try:
        tokenizer = build_tokenizer(definition, settings)
        templates = [chat_template] if chat_template else _templates(beside, settings)
    except SparkPrepError:
        raise
    except Exception as error:  # The library raises plain `Exception`s.
        raise ParameterError(
            f"{file} is not a tokenizer that tokenizers {extra('tokenizers').__version__} can load "
            f"({shorten(str(error), 120)}). Name a model's {_DEFINITION}, or upgrade tokenizers."
        ) from None
    return tokenizer.with_chat_template(*templates)


def read_languages(source: str | os.PathLike[str], tokenizer: PretrainedTokenizer) -> Languages | None:
    """The language codes of the tokenizer read from `source`. They are not part of the tokenizer or its hash."""
    return Languages.of(tokenizer, _located(source)[2]) if may_have_codes(tokenizer) else None


def _located(source: str | os.PathLike[str]) -> tuple[Path, dict[str, Path], dict[str, Any]]:
    """The `tokenizer.json`, the files beside it, and their settings."""
    source = os.fspath(source)
    path = Path(os.path.expanduser(source))
    if not source or not os.path.exists(path):
        path = _download(source)
    file = path / _DEFINITION if path.is_dir() else path
    if not file.exists():
        raise ParameterError(
            f"Tokenizer {shorten(source, 200)} has no {_DEFINITION}. Make one with transformers' "
            "AutoTokenizer.from_pretrained(...).save_pretrained(FOLDER), and name that folder."
        )
    # Settings beside a file of another name may be another tokenizer's.
    beside = {each.name: each for each in file.parent.iterdir()} if file.name == _DEFINITION else {}
    settings: dict[str, Any] = {}
    for name in _SETTINGS:
        if name in beside:
            settings |= {key: value for key, value in _json(beside[name]).items() if value is not None}
    return file, beside, settings


def _templates(beside: dict[str, Path], settings: dict[str, Any]) -> list[Any]:
    """The model's chat template, and its template for conversations with tools. Files prevail over settings."""
    own = settings.get("chat_template")
    named = {each["name"]: each["template"] for each in own} if isinstance(own, list) else {"default": own}
    if _TEMPLATE in beside:
        named = {"default": beside[_TEMPLATE].read_text("utf-8")}
    if beside and (file := beside[_DEFINITION].parent / _TOOL_TEMPLATE).exists():
        named["tool_use"] = file.read_text("utf-8")
    return [named.get("default"), named.get("tool_use")]


def _download(source: str) -> Path:
    name, _, revision = source.partition("@")
    hub, bars = extra("huggingface_hub"), extra("huggingface_hub.utils")
    files, shown = [_DEFINITION, _TEMPLATE, _TOOL_TEMPLATE, *_SETTINGS], not bars.are_progress_bars_disabled()
    try:
        if shown:
            bars.disable_progress_bars()
        return Path(hub.snapshot_download(name, revision=revision or None, allow_patterns=files))
    except Exception as error:  # Its HTTP client, and so its errors, change between versions.
        raise ParameterError(
            f"Tokenizer {shorten(source, 200)} is not a local file or folder, and could not be downloaded from the Hub "
            f"({type(error).__name__}). Check the name, such as 'openai-community/gpt2'; for a gated model, "
            "set HF_TOKEN; with no network, name a folder."
        ) from None
    finally:
        if shown:
            bars.enable_progress_bars()


def _json(file: Path) -> dict[str, Any]:
    try:
        return {**json.loads(file.read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        raise ParameterError(
            f"{file} cannot be read as a JSON object ({shorten(str(error), 120)}). Name a tokenizer's "
            f"folder or its {_DEFINITION}."
        ) from None


# From the contents of a `tokenizer.json` and the model's settings to a tokenizer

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
        filled = library.framed(*(probe if place == number else "" for place in range(texts)))
        at = next((at for at, id_ in enumerate(bare.ids) if id_ != filled.ids[at]), len(bare.ids))
        edges.append(at)
        text_types.append(filled.type_ids[at])
    parts = list(map(slice, edges, [*edges[1:], None]))
    return Frame([bare.ids[part] for part in parts], [bare.type_ids[part] for part in parts], text_types)
