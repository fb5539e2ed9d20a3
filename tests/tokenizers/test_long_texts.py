import random
from pathlib import Path

import pyarrow as pa
import pytest

from sparkprep.tokenizers import encoder
from sparkprep.tokenizers.encoder import Encoder, Library
from tests.tokenizers.support import BERT, GPT2, T5, ours

tokenizers = pytest.importorskip("tokenizers")

PROSE = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
BITS = [*" \n\t.a1é猫。ﷺ\u200b\u0301😀", "ab", "\r\n", " the", "'s", "</s>", "[SEP]", "<|endoftext|>", "12 "]


def texts(seed):
    draw = random.Random(seed)
    for _ in range(6):
        runs = (draw.choice(BITS) * draw.choice([1, 1, 2, 7, 150, 1100, 3000]) for _ in range(12))
        yield "".join(
            run + PROSE[(at := draw.randrange(3000)) : at + draw.choice([0, 9, 900])] for run in runs
        )


def trained(kind):
    """Shapes that the public models lack: Llama 2's whole-text BPE, and digits in threes."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", fuse_unk=True))
    if kind == "llama":
        steps = [tokenizers.normalizers.Prepend("▁"), tokenizers.normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = tokenizers.normalizers.Sequence(steps)
    else:
        pattern = tokenizers.Regex(r" ?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+|\s*[\r\n]+|\s+(?!\S)|\s+")
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(pattern, "isolated")
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=500, special_tokens=["<unk>"], show_progress=False)
    tokenizer.train_from_iterator([*PROSE.splitlines(), *(bit * 16 for bit in " \n.a1")] * 2, trainer)
    return tokenizer.to_str()


def definition(name):
    if "/" in name:
        return ours(name).definition
    return trained(name)


@pytest.mark.parametrize(
    "name",
    ["llama", "threes", *(pytest.param(name, marks=pytest.mark.slow) for name in (BERT, GPT2, T5))],
)
def test_parts_give_the_ids_of_the_whole_text(name, monkeypatch):
    monkeypatch.setattr(encoder, "PART_BYTES", 4096)
    rows = ["short", *texts(name), "", "." * 20_001, "1" * 20_002, PROSE, "last"]
    whole = Library(saved := definition(name)).encode(rows)
    found = Encoder(saved)(pa.array(rows))
    assert found.to_arrow() == whole.to_arrow()


@pytest.mark.slow
@pytest.mark.parametrize("name", [BERT, GPT2, T5])
def test_the_library_is_given_only_parts(name, monkeypatch):
    monkeypatch.setattr(encoder, "PART_BYTES", 4096)
    sizes, encode = [], Library.encode
    monkeypatch.setattr(
        Library, "encode", lambda self, texts: sizes.extend(map(len, texts)) or encode(self, texts)
    )
    rows = [PROSE * 3, " " * 20_000, "ﷺ" * 3000, "猫が好き。\n" * 3000]
    Encoder(ours(name).definition)(pa.array(rows + [bit * 20_000 for bit in ".a1猫" if name != T5]))
    assert max(sizes) < 16_000
