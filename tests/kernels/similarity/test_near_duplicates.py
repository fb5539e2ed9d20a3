import unicodedata
from random import Random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep.columnar import compiled
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.similarity import shingles, survivors
from sparkprep.kernels.similarity.components import components
from sparkprep.kernels.similarity.near_duplicates import NearDeduplicate

ROW = pa.struct({"offset": pa.int64()})
OWN = {"row": ROW, "split": pa.string(), "example": pa.string()}
SCHEMA = pa.schema(
    OWN
    | {f"kept_{name}": type_ for name, type_ in OWN.items()}
    | {"similarity": pa.float64(), "undecided": pa.bool_()}
)


def plain_words(text):
    words = [""]
    for character in text.lower():
        if character in "中文がก":
            words += [character, ""]
        elif unicodedata.category(character)[0] in "LNM" or character == "_":
            words[-1] += character
        else:
            words.append("")
    return [word for word in words if word]


def plain_shingles(text, size=5):
    words = plain_words(text)
    return [tuple(words[at : at + size]) for at in range(max(len(words) - size + 1, bool(words)))]


def jaccard(one, other):
    one, other = (set(plain_shingles(text)) or {text} for text in (one, other))
    return len(one & other) / len(one | other)


def decide(texts, threshold=0.8, held_out=0, step=1000):
    """By the number of each row that goes, the row that it repeats; and the undecided rows."""
    keys = NearDeduplicate(input_col="text", threshold=threshold).keys(
        Batch({"text": pa.array(texts)}, len(texts))
    )
    rows = {
        "group": [0] * len(texts),
        "may_go": [number >= held_out for number in range(len(texts))],
        "row": [{"offset": number} for number in range(len(texts))],
        "split": ["train"] * len(texts),
    }
    found = survivors.decided(pa.table(keys | rows).to_batches(step), threshold, SCHEMA)
    found = [row for batch in found for row in batch.to_pylist()]
    dropped = {row["row"]["offset"]: row["kept_row"]["offset"] for row in found if not row["undecided"]}
    for row in found:
        if not row["undecided"]:
            assert row["similarity"] == jaccard(*(texts[row[name]["offset"]] for name in ("row", "kept_row")))
    return dropped, [row["row"]["offset"] for row in found if row["undecided"]]


def document(random, size=200):
    return [f"w{random.randrange(10**6)}" for _ in range(size)]


def changed(random, words, count):
    places = random.sample(range(len(words)), count)
    return [f"x{random.randrange(10**6)}" if place in places else word for place, word in enumerate(words)]


@given(
    st.lists(st.text("aB1_ ,\n!é\u0301—中文がกا😀", max_size=25), min_size=1, max_size=6),
    st.integers(1, 5),
    st.sampled_from([4, 1 << 21]),
)
def test_shingles_are_equal_just_where_their_words_are(texts, size, piece):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shingles, "_PIECE_BYTES", piece)
        hashes, offsets = shingles.shingles(*shingles.word_hashes(pa.array(["cut", *texts]).slice(1)), size)
        alone = shingles.shingles(*shingles.word_hashes(pa.array(texts[:1])), size)[0]
    assert alone.tolist() == hashes[: offsets[1]].tolist()
    expected = [plain_shingles(text, size) for text in texts]
    assert np.diff(offsets).tolist() == [*map(len, expected)]
    every = [shingle for each in expected for shingle in each]
    assert len(set(zip(hashes.tolist(), every, strict=True))) == len(set(every)) == len(set(hashes.tolist()))


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Hi there!", "hi,  THERE", True),
        ("Hi there", "Hi you", False),
        ("12 + 30 = 42", "11 + 31 = 42", False),
        ("かき", "がき", False),
        ("कम", "काम", False),
        ("!!!", "???", False),
        ("❤️", "✔️", False),
        ("!!!", "!!!", True),
        ("مرحبا بك", "صباح الخير", False),
        ("今天天气很好，我们去公园散步吧。", "今天天气很好 我们去公园散步吧", True),
    ],
)
def test_short_texts_match_only_their_copies(one, other, same):
    keys = NearDeduplicate(input_col="text").keys(Batch({"text": pa.array([one, other])}, 2))["shingles"]
    assert (keys[0] == keys[1]) is same


@pytest.mark.parametrize("threshold", [0.5, 0.8, 1])
def test_each_dropped_row_is_close_to_an_earlier_one_that_stays(threshold):
    random, texts = Random(0), []
    for _ in range(10):
        words = document(random, 100)
        texts += [" ".join(changed(random, words, random.randrange(4))) for _ in range(8)]
    random.shuffle(texts)
    dropped, undecided = decide(texts, threshold)
    assert dropped and not undecided
    for row, kept in dropped.items():
        assert kept < row and kept not in dropped and jaccard(texts[row], texts[kept]) >= threshold
    left = [text for row, text in enumerate(texts) if row not in dropped]
    assert all(jaccard(a, b) < max(0.9, threshold) for n, a in enumerate(left) for b in left[:n])


def test_a_chain_of_small_edits_keeps_a_row_every_few_steps():
    words = document(Random(0), 500)
    texts = [
        " ".join(words[start : start + 104]) for start in range(0, 396, 4)
    ]  # Two steps apart, 92 of 108.
    dropped, _ = decide(texts)
    assert 33 <= len(texts) - len(dropped) <= 37


def test_of_pairs_at_nine_tenths_nearly_all_lose_a_member():
    random = Random(1)
    pairs = [(words[:99], words[5:]) for words in (document(random, 104) for _ in range(500))]
    texts = [" ".join(words) for pair in pairs for words in pair]
    assert jaccard(*texts[:2]) == 0.9
    assert len(decide(texts)[0]) >= 495


def test_held_out_rows_all_stay_and_take_their_copies_from_train():
    assert decide(["a b c", "a b c", "A b c", "d"], held_out=2)[0].keys() == {2}


@pytest.mark.parametrize("limit", [("BUCKET_ROWS", 2), ("GROUP_HASHES", 1000)], ids=str)
def test_rows_past_a_cap_stay_and_are_counted_however_they_are_batched(monkeypatch, limit):
    random = Random(2)
    words = document(random)
    texts = [" ".join(changed(random, words, random.choice([1, 4, 4]))) for _ in range(40)]
    monkeypatch.setattr(survivors, *limit)
    dropped, undecided = decide(texts)
    assert dropped and undecided and not set(dropped.values()) & set(dropped)
    monkeypatch.setattr(survivors, "WINDOW_BYTES", 1)
    assert decide(texts, step=3) == (dropped, undecided)


def test_the_compiled_loop_decides_alike(monkeypatch):
    loops = pytest.importorskip("sparkprep.columnar.loops")
    random = Random(3)
    words = document(random)
    texts = [" ".join(changed(random, words, random.randrange(5))) for _ in range(40)]
    expected = decide(texts)
    monkeypatch.setattr(compiled, "machine_code", loops.compiled)
    monkeypatch.setattr(survivors, "_INTERPRETED_SHINGLES", 0)
    assert decide(texts) == expected


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(-9, 9)), min_size=1))
def test_components_are_named_by_their_least_node(edges):
    least = {node: node for edge in edges for node in edge}
    for _ in least:
        for one, other in edges:
            least[one] = least[other] = min(least[one], least[other])
    assert dict(zip(*(each.tolist() for each in components(*np.array(edges).T)), strict=True)) == least
