"""gigatoken and the word cache give the ids of `tokenizers`."""

import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pyarrow as pa
import pytest

from sparkprep.tokenizers import encoder
from sparkprep.tokenizers.encoder import Encoder, Library
from tests.tokenizers.support import BERT, GPT2, ROBERTA, SMOL, ours

tokenizers = pytest.importorskip("tokenizers")
pytest.importorskip("gigatoken")

ATOMS = [
    *(chr(code) for code in range(0x3001) if chr(code).isspace()),
    *" \n" * 6,
    *"aA1.'/é中я😀²٣ſ\u212a\u0301\u0323\u0338\u200b\x00\x04\x7f\u0897\u1ac1\U000323cd\U00040000",
    *("'s", "'LL", "the", "HTTPServer", "1234", "    ", "\r\n", "[SEP]", "[MASK]", "<mask>", "</s>", "<a>"),
    *("<|endoftext|>", "<|im_end|>", "|||IP_ADDRESS|||", "<K>", "<\u212a>"),
]
_RANDOM = random.Random(0)
ODD = ["".join(_RANDOM.choices(ATOMS, k=_RANDOM.randrange(12))) for _ in range(3000)]
_ENDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA_3, QWEN_2 = (_ENDS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}" + run + _REST for run in ("{1,3}", ""))
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
NFC = {"type": "NFC"}


@pytest.fixture(autouse=True)
def all_is_bulk(monkeypatch):
    monkeypatch.setattr(encoder, "BULK_BYTES", 0)


@cache
def pairs():
    """A model that joins many pairs of bytes, so that a cut in the wrong place shows."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    merges = random.Random(0).sample([(a, b) for a in alphabet for b in alphabet], 20_000)
    ids = {token: id_ for id_, token in enumerate([*alphabet, *map("".join, merges)])}
    return json.loads(tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges)).to_str()) | {
        "pre_tokenizer": BYTES
    }


def split(pattern, behavior="Isolated"):
    first = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [first, BYTES | {"use_regex": False}]}}


def added(**flags_of):
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    tokens = [plain | {"content": content, flag: True} for flag, content in flags_of.items()]
    return {"added_tokens": [token | {"id": 20_256 + number} for number, token in enumerate(tokens)]}


def agreeing(definition, literal=None, texts=ODD):
    ours, expected = Encoder(definition, literal), Library(definition, literal).encode(texts)
    found = ours(pa.array(["x", *texts])[1:])
    rows = zip(texts, found.to_arrow().to_pylist(), expected.to_arrow().to_pylist(), strict=True)
    assert [text for text, one, other in rows if one != other] == []
    assert "_plain" not in vars(ours)
    return ours


@pytest.mark.slow
@pytest.mark.parametrize("literal", [None, ()])
@pytest.mark.parametrize("model", [GPT2, SMOL, ROBERTA, "EleutherAI/pythia-70m"])
def test_real_tokenizers(model, literal):
    takes_spaces = model == ROBERTA and literal is None  # Its mask token does.
    assert bool(agreeing(ours(model).definition, literal)._byte_pairs) != takes_spaces


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "is_fast"),
    [
        (split(LLAMA_3), True),
        (split(QWEN_2) | {"normalizer": NFC} | added(special="<a>"), True),
        ({"pre_tokenizer": BYTES | {"add_prefix_space": True}} | added(special="<a>"), True),
        ({"normalizer": NFC} | added(normalized="<K>", special="<a>"), True),
        (split(QWEN_2, "Removed"), False),
        (split(r"\w+" + _REST), False),
        (split(LLAMA_3.replace(r"[\r\n]+", r"[\r\n]")), False),
        ({"pre_tokenizer": BYTES | {"use_regex": False}}, False),
        ({"pre_tokenizer": None}, False),
        ({"normalizer": {"type": "Lowercase"}}, False),
        (added(single_word="the"), False),
        (added(normalized="<a>", special="> "), False),
    ],
)
def test_other_kinds(changes, is_fast):
    assert bool(agreeing(json.dumps(pairs() | changes))._byte_pairs) == is_fast


@pytest.mark.slow
def test_every_character_of_the_first_planes():
    characters = map(chr, [*range(0x4E10), *range(0xA000, 0xAC10), *range(0xF900, 0x1FC00)])
    texts = [f"a{each}1{each}.\u0323" for each in characters]
    agreeing(json.dumps(pairs() | split(QWEN_2) | {"normalizer": NFC}), texts=texts)


def test_threads_share_an_encoder_that_forgets_its_words(monkeypatch):
    monkeypatch.setattr(encoder, "RELOAD_IDS", 1000)
    shared, texts = agreeing(json.dumps(pairs()), texts=ODD[:200]), pa.array(ODD[:200])
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: shared(texts).to_arrow(), range(4))
    assert others == [first] * 3 and shared._byte_pairs._given < 2 * len(first.values)


def test_without_gigatoken_the_library_encodes(monkeypatch):
    monkeypatch.setitem(sys.modules, "gigatoken", None)
    assert agreeing(json.dumps(pairs()), texts=ODD[:50])._byte_pairs is None


def test_a_text_may_spell_the_separator():
    texts, definition = ["a\x00\x1d\x01b", "c"], json.dumps(pairs())
    assert Encoder(definition)(pa.array(texts)).to_arrow() == Library(definition).encode(texts).to_arrow()


@pytest.mark.parametrize("literal", [None, ()])
def test_cached_words(literal, monkeypatch):
    monkeypatch.setattr(encoder, "MAX_WORDS", 2000)
    cached = agreeing(ours(BERT).definition, literal)
    assert cached(pa.array(ODD)).to_arrow() == cached.library.encode(ODD).to_arrow()
    assert 0 < len(cached._cache._known) <= 2000
