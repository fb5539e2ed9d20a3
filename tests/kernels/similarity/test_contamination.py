import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from sparkprep.kernels.similarity.contamination import BenchmarkItems

TEXTS = st.lists(st.lists(st.sampled_from("ab"), max_size=9).map(" ".join), min_size=1, max_size=6)


def items_of(*columns, ngram=6, min_words=4):
    places = pa.array([f"{number} " for number in range(len(columns[0]))])
    return BenchmarkItems.of([(places, [pa.array(column) for column in columns])], ngram, min_words)


def matches(item, text):
    words = item.split()
    if len(words) < 4:
        return len(words) == 3 and item == text
    return any(" ".join(words[at : at + 6]) in text for at in range(max(1, len(words) - 5)))


@given(TEXTS, TEXTS)
def test_rows_match_items_as_in_a_plain_loop(items, texts):
    items = [item for item in items if len(item.split()) <= 6][:5] + items[:1]  # At most eight share a run.
    rows, found = items_of(items).matches(pa.array(texts))
    expected = [(r, i) for r, text in enumerate(texts) for i, item in enumerate(items) if matches(item, text)]
    assert list(zip(rows.tolist(), found.tolist(), strict=True)) == expected


def test_every_column_and_nested_text_is_matched_by_itself():
    items = items_of(
        ["Which river runs through Cairo?", None],
        [["The Nile runs through it", "No"], []],
        [None, {"turns": [{"role": "user", "content": "Name the longest river there"}]}],
        [["Tokens", "of", "one", "sentence"], None],
    )
    texts = ["so WHICH river, runs through cairo", "I say the Nile runs through it.", "No"]
    texts += [
        "name the longest river there",
        "tokens of one sentence here",
        "Which river runs",
        "through Cairo",
    ]
    assert [each.tolist() for each in items.matches(pa.array(texts))] == [[0, 1, 3, 4], [0, 0, 1, 0]]
    assert items.too_short == 0 and items_of(["Too short", "This is enough"]).too_short == 1
