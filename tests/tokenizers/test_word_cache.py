import json
import random
import sys

import numpy as np
import pyarrow as pa
import pytest

from sparkprep.tokenizers import encoder
from sparkprep.tokenizers.encoder import Library, WordCache, ends_at_words, words
from tests.tokenizers.support import BERT, GPT2, SMOL, T5, ours

pytest.importorskip("tokenizers")

SPACES = [chr(code) for code in range(sys.maxunicode) if chr(code).isspace()]
ATOMS = [
    *SPACES,
    *[" "] * 25,
    *"aA1.'é中я😀\u0301\u200b\u180e\x00\x7f",
    "'s",
    "the",
    "42",
    "[SEP]",
    "<|endoftext|>",
]
_RANDOM = random.Random(0)
ODD = ["".join(_RANDOM.choices(ATOMS, k=_RANDOM.randrange(12))) for _ in range(4000)]


def is_safe(definition, added=None):
    return ends_at_words(definition, Library(json.dumps(definition), added=added).added_tokens.values())


def test_no_text_is_cut_after_whitespace():
    texts = [f"a{space} b" for space in SPACES if space != " "]
    assert words(pa.array(texts)).to_arrow().to_pylist() == [[text] for text in texts]
    assert words(pa.array(["x", "да нет"]).slice(1)).to_arrow().to_pylist() == [["да", " нет"]]


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        (BERT, {}),
        (GPT2, {}),
        (SMOL, {}),
        (GPT2, {"normalizer": {"type": "NFC"}, "add_prefix_space": True, "lstrip": True}),
    ],
)
def test_cached_words_give_the_librarys_ids(model, changes, monkeypatch):
    definition = json.loads(ours(model).definition)
    if changes:
        definition["normalizer"] = changes["normalizer"]
        definition["pre_tokenizer"]["add_prefix_space"] = changes["add_prefix_space"]
        definition["added_tokens"][0]["lstrip"] = changes["lstrip"]
    library = Library(json.dumps(definition))
    assert ends_at_words(definition, library.added_tokens.values())
    monkeypatch.setattr(encoder, "MAX_WORDS", 2000)
    cache = WordCache(lambda texts: library.encode(texts.to_pylist()))
    for texts in [[""], ["a b"], ["a b"], *(ODD[start : start + 500] for start in range(0, len(ODD), 500))]:
        for found, expected in zip(cache(pa.array(texts)), library.encode(texts), strict=True):
            np.testing.assert_array_equal(found, expected)
        assert len(cache._known) <= 2000


def test_a_tokenizer_that_may_reach_past_a_word_gets_no_cache():
    gpt2 = json.loads(ours(GPT2).definition)
    assert not is_safe(gpt2, {"New York": {}}) and not is_safe(gpt2, {"<end>": {"rstrip": True}})
    for definition in (
        json.loads(ours(T5).definition),
        gpt2 | {"pre_tokenizer": gpt2["pre_tokenizer"] | {"use_regex": False}},
        gpt2 | {"pre_tokenizer": None},
        gpt2 | {"normalizer": {"type": "Strip"}},
    ):
        assert not ends_at_words(definition, [])
