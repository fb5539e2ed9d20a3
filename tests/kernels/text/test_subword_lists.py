import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep import InputError
from sparkprep.collate.arrays import to_arrays
from sparkprep.kernels.column import Column
from sparkprep.kernels.text.subword import SubwordLists
from tests.kernels.support import rows_of
from tests.tokenizers.support import BERT, GPT2, ours, run

pytest.importorskip("tokenizers")

TEXTS = ["a cat", "Tokenize these words for me", "☃ x", " ", "", None, "dogs"]
NAMES = {"output_col": "ids", "lengths_col": "lengths"}


@given(
    rows_of(TEXTS, 4),
    st.sampled_from([BERT, GPT2]),
    st.sampled_from(["", "passage: "]),
    st.integers(3, 12),
    st.sampled_from(["keep-head", "drop"]),
    st.sampled_from([None, 1, 3]),
)
def test_lists_equal_a_plain_loop(lists, model, prefix, length, too_long, most):
    tokenizer, singles = ours(model), [TEXTS[row % len(TEXTS)] for row in range(len(lists))]
    (before, after), room = tokenizer.frame().ids, length - tokenizer.frame().size
    expected, read, kept = [], 0, []
    for texts, single in zip(lists, singles, strict=True):
        texts = [prefix + text for text in [*(texts or ()), single] if text and text.strip()]
        pieces = [tokenizer.encode(pa.array([text])).values.to_pylist() for text in texts]
        read += sum(map(len, pieces))
        if too_long != "drop" or all(len(ids) <= room for ids in pieces[:most]):
            expected.append([[*before, *ids[:room], *after] for ids in pieces[:most]])
            kept += [id_ for ids in pieces[:most] for id_ in ids[:room]]
    options = {"prefix": prefix, "length": length, "too_long": too_long, "max_texts": most}
    step = SubwordLists(input_cols=["a", "b"], tokenizer=tokenizer, **NAMES, **options)
    given = {"a": pa.array(lists, pa.list_(pa.string())), "b": pa.array(singles, pa.string())}
    made, ledger = run(step, **given)
    counts = (ledger.tokens_read, ledger.tokens_kept, ledger.tokens_unknown)
    assert counts == (read, len(kept), kept.count(tokenizer.unknown_id))

    columns = step.describe({name: Column(values.type) for name, values in given.items()})
    arrays = to_arrays(pa.table({name: pa.array(made[name], c.type) for name, c in columns.items()}), columns)
    assert arrays["ids"].shape[:2] == (len(expected), max(map(len, expected), default=0))
    assert (arrays["ids_mask"].sum(-1) == arrays["lengths"]).all()
    assert (arrays["ids"][~arrays["ids_mask"]] == tokenizer.pad_id).all()
    assert expected == [
        [ids[mask].tolist() for ids, mask in zip(*row, strict=True) if mask.any()]
        for row in zip(arrays["ids"], arrays["ids_mask"], strict=True)
    ]


def test_an_error_names_the_row_of_the_text():
    step = SubwordLists(input_cols=["a"], tokenizer=ours(BERT), length=4, too_long="error", **NAMES)
    with pytest.raises(InputError, match="row 1: SubwordListTokenizer: 3 tokens"):
        run(step, a=[["a", "b", "c"], ["a", "a b c"]])
