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
from sparkprep.tokenizers.encoder import extra
from sparkprep.tokenizers.languages import Languages, may_have_codes
from sparkprep.tokenizers.pretrained import Frame, PretrainedTokenizer

_DEFINITION, _TEMPLATE = "tokenizer.json", "chat_template.jinja"
_TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
_SETTINGS = ("config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")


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
        path = downloaded(source, [_DEFINITION, _TEMPLATE, _TOOL_TEMPLATE, *_SETTINGS], "Tokenizer")
    file = path / _DEFINITION if path.is_dir() else path
    if not file.exists():
        raise ParameterError(
            f"Tokenizer {shorten(source, 200)} has no {_DEFINITION}. Make one with transformers' "
            "AutoTokenizer.from_pretrained(...).save_pretrained(FOLDER), and name that folder."
        )
    # Settings beside a file of another name may be another tokenizer's.
    beside = {each.name: each for each in file.parent.iterdir()} if file.name == _DEFINITION else {}
    return file, beside, _merged(*(_json(beside[name]) if name in beside else {} for name in _SETTINGS))


def _merged(
    model: dict[str, Any], own: dict[str, Any], old_names: dict[str, Any], old_ids: dict[str, int]
) -> dict[str, Any]:
    """The files in `_SETTINGS` as one. As in transformers, `added_tokens_decoder` outdates the last two."""
    settings = {key: value for key, value in model.items() if not key.endswith("_token")} | own
    files = [own]
    if "added_tokens_decoder" not in own:
        files.append(old_names)
        settings |= old_names | {"old_added_tokens": sorted(old_ids, key=old_ids.__getitem__)}
    extras = [file.get("extra_special_tokens") for file in files]
    if not any(isinstance(each, list) and each for each in extras):
        extras.append(own.get("additional_special_tokens", settings.get("additional_special_tokens")))
    settings["extra_special_tokens"] = [token for each in extras if isinstance(each, list) for token in each]
    for each in extras:
        if isinstance(each, dict):
            settings |= each
    return settings


def _templates(beside: dict[str, Path], settings: dict[str, Any]) -> list[Any]:
    """The model's chat template, and its template for conversations with tools. Files prevail over settings."""
    own = settings.get("chat_template")
    named = {each["name"]: each["template"] for each in own} if isinstance(own, list) else {"default": own}
    if _TEMPLATE in beside:
        named = {"default": beside[_TEMPLATE].read_text("utf-8")}
    if beside and (file := beside[_DEFINITION].parent / _TOOL_TEMPLATE).exists():
        named["tool_use"] = file.read_text("utf-8")
    return [named.get("default"), named.get("tool_use")]


def downloaded(source: str, files: list[str], what: str) -> Path:
    """The folder with these files of a model on the Hub."""
    name, _, revision = source.partition("@")
    hub, bars = extra("huggingface_hub"), extra("huggingface_hub.utils")
    shown = not bars.are_progress_bars_disabled()
    try:
        if shown:
            bars.disable_progress_bars()
        return Path(hub.snapshot_download(name, revision=revision or None, allow_patterns=files))
    except Exception as error:  # Its HTTP client, and so its errors, change between versions.
        raise ParameterError(
            f"{what} {shorten(source, 200)} is not a local file or folder, and could not be downloaded from the Hub "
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
_PASSED_ON = ("model_max_length", "model_input_names", "padding_side", "truncation_side")
_ANY_CLASS = ("PreTrainedTokenizer", "TokenizersBackend")  # They take the files as they are.
# Other classes build these steps anew, from a setting: its name, and the name in `tokenizer.json`.
_REBUILT = {
    "ByteLevel": {"add_prefix_space": "add_prefix_space"},
    "BertNormalizer": {
        "do_lower_case": "lowercase",
        "strip_accents": "strip_accents",
        "tokenize_chinese_chars": "handle_chinese_chars",
    },
}


def build_tokenizer(definition: dict[str, Any], settings: dict[str, Any]) -> PretrainedTokenizer:
    model, padding = definition["model"], definition.get("padding") or {}
    # Our own stages truncate and pad, so that they can count it. Dropout would make the ids random.
    definition |= {"truncation": None, "padding": None}
    if model.get("dropout"):
        model["dropout"] = None
    if str(settings.get("tokenizer_class")).startswith(_ANY_CLASS):
        settings = {"bos_token": None} | settings
    else:
        for step in filter(None, [definition.get("normalizer"), definition.get("pre_tokenizer")]):
            names = _REBUILT.get(step["type"], {})
            step |= {own: settings[name] for name, own in names.items() if name in settings}
    library = extra("tokenizers").Tokenizer.from_str(json.dumps(definition))
    named = {
        key.removesuffix("_token"): _flags(token)
        for key, token in settings.items()
        if key.endswith("_token") and isinstance(token, str | dict) and token
    }
    if _add_tokens(library, settings, list(named.values())):
        definition["added_tokens"] = json.loads(library.to_str())["added_tokens"]
    text = json.dumps(definition, ensure_ascii=False, separators=(",", ":"))
    ids, added = library.get_vocab(), sorted(library.get_added_tokens_decoder().items())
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
        id_ = settings.get(f"{role}_token_id")
        guesses = [
            padding.get(f"{role}_token"),  # It prevails over the model's config.json.
            tokens.get(id_[0] if id_ and isinstance(id_, list) else id_),
            *(token for token in usual if token in specials),
        ]
        if f"{role}_token" not in settings:  # A null there says that the model has none.
            roles[role] = next((token for token in guesses if token in ids), None)
    roles = {role: token for role, token in roles.items() if token}
    roles |= {role: token["content"] for role, token in named.items()}
    probe = f"a {tokens[words[-1]]} {tokens[words[len(words) // 2]]}"
    single, pair = _frame(library, [probe]), _frame(library, [probe, probe])
    spaced, alone = (library.encode(text, add_special_tokens=False).ids for text in ("a a", "a"))
    passed = {name: settings[name] for name in _PASSED_ON if settings.get(name)}
    if "mask" in roles and [*map(len, single.ids)] == [1, 1]:  # RoBERTa's are named only in its class.
        passed |= {"cls_token": tokens[single.ids[0][0]], "sep_token": tokens[single.ids[1][0]]}
    if "distilbert" in f"{settings.get('tokenizer_class')}{settings.get('model_type')}".lower():
        passed.setdefault("model_input_names", ["input_ids", "attention_mask"])
    return PretrainedTokenizer.from_table(
        table,
        specials=specials,
        added={token.content: {"lstrip": token.lstrip, "rstrip": token.rstrip} for _, token in added},
        roles=roles,
        unknown_id=model.get("unk_id", ids.get(model.get("unk_token"))),
        start_id=settings.get("decoder_start_token_id"),
        single=asdict(single),
        pair=asdict(pair),
        word_prefix="" if spaced == 2 * alone else " ",
        settings=passed,
    )


def _flags(token: str | dict[str, Any]) -> dict[str, Any]:
    """A special token of the settings, as the arguments of an `AddedToken`."""
    flags = {"content": token} if isinstance(token, str) else token
    return {name: flag for name, flag in flags.items() if name != "__type"} | {"special": True}


def _add_tokens(library: Any, settings: dict[str, Any], named: list[dict[str, Any]]) -> bool:
    """Add the tokens that the settings list, as transformers does. Gives whether that changed anything."""
    before = {id_: token.__getstate__() for id_, token in library.get_added_tokens_decoder().items()}
    special = [*named, *map(_flags, settings.get("extra_special_tokens", ()))]
    listed = settings.get("added_tokens_decoder", {})
    tokens = {token["content"]: token for token in before.values()}
    tokens |= {listed[id_]["content"]: listed[id_] for id_ in sorted(listed, key=int)}
    for content in settings.get("old_added_tokens", ()):
        is_special = any(token["content"] == content for token in special)
        tokens.setdefault(content, {"content": content, "special": is_special})
    for token in special:
        tokens.setdefault(token["content"], token)
    for token in named:
        tokens[token["content"]] = tokens[token["content"]] | {"special": True}
    library.add_tokens([extra("tokenizers").AddedToken(**token) for token in tokens.values()])
    return before != {id_: token.__getstate__() for id_, token in library.get_added_tokens_decoder().items()}


def _frame(library: Any, texts: list[str]) -> Frame:
    """Watch where the library puts texts among the special tokens: that works for every post-processor."""
    framed, size = library.encode(*texts), len(library.encode(texts[0], add_special_tokens=False))
    starts = np.flatnonzero(np.logical_not(framed.special_tokens_mask))[::size]
    parts = list(map(slice, [0, *(starts + size)], [*starts, None]))
    ids, types = framed.ids, framed.type_ids
    return Frame([ids[part] for part in parts], [types[part] for part in parts], [types[at] for at in starts])
