"""BPE, WordPiece and Unigram, set up for the trainers of the `tokenizers` library."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from sparkprep.errors import ParameterError
from sparkprep.formats.tokenizer import build_tokenizer
from sparkprep.tasks.tokenizer_training.options import Training
from sparkprep.tokenizers.encoder import extra
from sparkprep.tokenizers.pretrained import PretrainedTokenizer

_ROLES = {
    "bpe": {"eos": "<|endoftext|>", "pad": "<|pad|>"},
    "wordpiece": {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"},
    "unigram": {"pad": "<pad>", "eos": "</s>", "unk": "<unk>"},
}
_BATCH = 1000


def check(options: Training) -> None:
    """What needs no text."""
    extra("tokenizers")
    if any(len(token.strip()) < 2 for token in options.special_token):
        raise ParameterError("--special-token needs two characters or more, as in '<mask>'.")
    if options.algorithm != "wordpiece" and options.vocab_size <= (least := 256 + len(_specials(options))):
        raise ParameterError(
            f"--vocab-size must be more than {least}, for the 256 bytes and the special tokens, not "
            f"{options.vocab_size}."
        )


def train(texts: pa.Array, options: Training) -> PretrainedTokenizer:
    library, specials = extra("tokenizers"), _specials(options)
    tokenizer = (_wordpiece if options.algorithm == "wordpiece" else _byte_level)(library, texts, options)
    if (size := tokenizer.get_vocab_size()) != options.vocab_size:
        raise ParameterError(
            f"The sample gives only {size:,} tokens, not {options.vocab_size:,}. Lower --vocab-size, or train on "
            "more text."
            if size < options.vocab_size
            else f"The sample's characters alone take {size:,} tokens. Raise --vocab-size, or use --algorithm bpe."
        )
    frames = {
        "wordpiece": ("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1"),
        "unigram": ("$A </s>", "$A </s> $B </s>"),
    }
    if frame := frames.get(options.algorithm):
        used = [(token, tokenizer.token_to_id(token)) for token in specials if token in frame[0].split()]
        tokenizer.post_processor = library.processors.TemplateProcessing(*frame, special_tokens=used)
    roles = {f"{role}_token": token for role, token in _ROLES[options.algorithm].items()}
    return build_tokenizer(json.loads(tokenizer.to_str()), roles)


def _specials(options: Training) -> list[str]:
    return list(dict.fromkeys([*_ROLES[options.algorithm].values(), *options.special_token]))


def _byte_level(library: Any, texts: pa.Array, options: Training) -> Any:
    """Every byte is a token, so no text is unknown and decoding gives it back."""
    shared = {
        "vocab_size": options.vocab_size,
        "special_tokens": _specials(options),
        "initial_alphabet": library.pre_tokenizers.ByteLevel.alphabet(),
        "show_progress": False,
    }
    if options.algorithm == "bpe":
        model, trainer = library.models.BPE(), library.trainers.BpeTrainer(**shared)
    else:
        model, trainer = (
            library.models.Unigram(),
            library.trainers.UnigramTrainer(unk_token="<unk>", **shared),
        )
    tokenizer = library.Tokenizer(model)
    tokenizer.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = library.decoders.ByteLevel()
    tokenizer.train_from_iterator(_batches(texts), trainer)
    return tokenizer


def _wordpiece(library: Any, texts: pa.Array, options: Training) -> Any:
    def made_of(vocabulary: dict[str, int]) -> Any:
        tokenizer = library.Tokenizer(library.models.WordPiece(vocabulary, unk_token="[UNK]"))
        tokenizer.normalizer = library.normalizers.BertNormalizer(lowercase=False)
        tokenizer.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = library.decoders.WordPiece()
        return tokenizer

    def learnt(size: int, first: list[str]) -> dict[str, int]:
        trainer = library.trainers.WordPieceTrainer(
            vocab_size=size, special_tokens=first, show_progress=False
        )
        (tokenizer := made_of({})).train_from_iterator(_batches(texts), trainer)
        return dict(tokenizer.get_vocab())

    # The trainer numbers "##a" and the like in a random order, and breaks ties by number. So they go in first.
    specials = _specials(options)
    tokenizer = made_of(learnt(options.vocab_size, specials + sorted(learnt(0, []))))
    tokenizer.add_special_tokens(specials)
    return tokenizer


def _batches(texts: pa.Array) -> Iterator[list[str]]:
    return (texts.slice(start, _BATCH).to_pylist() for start in range(0, len(texts), _BATCH))
