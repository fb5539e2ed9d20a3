import datetime
import decimal
import random

import numpy as np
import pyarrow as pa
import pytest

from sparkprep.assets.vectors import Vectors
from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.collate.arrays import to_arrays
from sparkprep.errors import ParameterError
from sparkprep.kernels.column import Column

IDS = pa.list_(pa.int32())
LENGTH = Column(pa.int32(), "length")
ABC = Vocabulary(["a", "b", "c"])
PACKED = {
    "input_ids": Column(IDS, "ids", ABC, width=6, length_column="seq_lengths", pad_id=0),
    "seq_lengths": Column(IDS, "length"),
}
BLOCKS = {"input_ids": [[1, 2, 1, 2, 0, 0], [2, 2, 1, 0, 0, 0]], "seq_lengths": [[2, 3], [3]]}


def arrays(values, columns, **options):
    return to_arrays(
        pa.table({k: pa.array(v, columns[k].type) for k, v in values.items()}), columns, **options
    )


def lists(values, columns, **options):
    return {name: array.tolist() for name, array in arrays(values, columns, **options).items()}


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("width", [6, None])
@pytest.mark.parametrize("trim", [False, True])
def test_padding_masks_and_trimming_equal_a_plain_loop(side, width, trim):
    def pad(row, blank, size):
        blanks = [blank] * (size - len(row))
        return blanks + row if side == "left" else row + blanks

    pads = {"input_ids": 2, "target_ids": -100, "word_ids": -1}
    shape = {"width": width, "length_column": "length", "pad_side": side}
    columns = {
        "input_ids": Column(IDS, "ids", pad_id=2, **shape),
        "target_ids": Column(IDS, "targets", **shape),
        "word_ids": Column(IDS, pad_id=-1, **shape),
        "length": LENGTH,
    }
    draw = random.Random(0)
    for _ in range(30):
        rows = [
            draw.choices(range(4), k=draw.randrange(6)) if draw.random() < 0.8 else None for _ in range(6)
        ]
        values = {name: [r if r is None else pad(r, pads[name], width or 0) for r in rows] for name in pads}
        values["length"] = [r if r is None else len(r) for r in rows]
        table = pa.table({name: pa.array(values[name], columns[name].type) for name in columns})
        found = to_arrays(pa.concat_tables([table.slice(1, 2), table.slice(3)]), columns, trim=trim)
        rows = [row or [] for row in rows[1:]]
        size = max(1, *map(len, rows)) if trim or not width else width
        assert {name: array.tolist() for name, array in found.items()} == {
            **{name: [pad(row, pads[name], size) for row in rows] for name in pads},
            "length": [len(row) for row in rows],
            "attention_mask": [pad([True] * len(row), False, size) for row in rows],
        }
        assert all(array.flags.writeable for array in found.values())


@pytest.mark.parametrize(
    ("side", "targets", "shifted"),
    [("right", [5, 3, 0, 0], [2, 5, 3, 0]), ("left", [0, 0, 5, 3], [0, 0, 2, 5])],
)
def test_a_translation_gets_two_masks_and_decoder_inputs(side, targets, shifted):
    columns = {
        "source_ids": Column(IDS, "ids", width=2, length_column="source_length", pad_id=0),
        "target_ids": Column(IDS, "ids", None, None, 4, "target_length", 0, side, start_id=2),
        "source_length": LENGTH,
        "target_length": LENGTH,
    }
    source = {"source_ids": [[3, 0], None], "source_length": [1, None]}
    found = lists({**source, "target_ids": [targets, None], "target_length": [2, None]}, columns)
    assert found["decoder_input_ids"] == [shifted, [0] * 4]
    assert found["source_mask"] == [[True, False], [False, False]]
    assert found["target_mask"] == [[id_ > 0 for id_ in targets], [False] * 4]
    assert list(lists(source, columns)) == ["source_ids", "source_length", "source_mask"]


def test_skip_gram_pairs_have_no_masks():
    columns = {"token": Column(pa.int32(), "ids"), "negatives": Column(IDS, "ids", width=2)}
    values = {"token": [1, 2], "negatives": [[3, 4], [5, 6]]}
    assert lists(values, columns, trim=True) == values


def test_each_kind_of_label_has_a_blank():
    columns = {
        "label": Column(pa.int32(), "label", ABC),
        "topics": Column(IDS, "multilabel", ABC),
        "stars": Column(pa.float64(), "number"),
    }
    values = {"label": [2, None, -100], "topics": [[0, 2], None, []], "stars": [1.5, None, float("nan")]}
    found = arrays(values, columns, label_masks=True)
    assert found["label"].tolist() == [2, -100, -100]
    assert found["topics"].tolist() == [[1, 0, 1], [0, 0, 0], [0, 0, 0]]
    np.testing.assert_array_equal(found["stars"], [1.5, np.nan, np.nan])
    assert found["topics"].dtype == found["stars"].dtype == np.float32
    assert [found[f"{name}_mask"].tolist() for name in columns] == [[1, 0, 0], [1, 0, 1], [1, 0, 0]]


def test_one_hot_and_embed_replace_ids_under_the_same_keys():
    columns = {
        "input_ids": Column(IDS, "ids", ABC, Vectors([[1, 1], [2, 3], [4, 5]]), 3, "length", 0),
        "labels": Column(IDS, "targets", ABC, width=3, length_column="length", pad_id=-100),
        "length": LENGTH,
    }
    values = {"input_ids": [[2, 1, 0]], "labels": [[0, 2, -100]], "length": [2]}
    found = arrays(values, columns, embed=["input_ids"], one_hot="labels")
    assert found["input_ids"].tolist() == [[[4, 5], [2, 3], [1, 1]]]
    assert found["labels"].tolist() == [[[1, 0, 0], [0, 0, 1], [0, 0, 0]]]
    assert found["input_ids"].dtype == found["labels"].dtype == np.float32
    assert found["attention_mask"].tolist() == [[True, True, False]]
    for option in ("one_hot", "embed"):
        with pytest.raises(ParameterError, match="holds the id 3, but its vocabulary has 3 ids"):
            arrays({"input_ids": [[3, 0, 0]]}, columns, **{option: ["input_ids"]})
    with pytest.raises(ParameterError, match="'length' has no vocabulary"):
        arrays(values, columns, one_hot=["length"])


def test_a_huge_one_hot_batch_is_refused_with_its_size():
    columns = {"input_ids": Column(IDS, "ids", Vocabulary({"a": 49_999}), width=100)}
    with pytest.raises(ParameterError, match=r"256 × 100 × 50,000 floats, 4\.8 GiB"):
        arrays({"input_ids": [[0] * 100] * 256}, columns, one_hot=["input_ids"])


def test_positions_restart_and_no_label_crosses_a_boundary():
    assert lists(BLOCKS, PACKED, attention="padding") == {
        "input_ids": BLOCKS["input_ids"],
        "seq_lengths": [[2, 3], [3, 0]],
        "attention_mask": [[1, 1, 1, 1, 1, 0], [1, 1, 1, 0, 0, 0]],
        "position_ids": [[0, 1, 0, 1, 2, 0], [0, 1, 2, 0, 0, 0]],
        "labels": [[-100, 2, -100, 2, 0, -100], [-100, 2, 1, -100, -100, -100]],
    }
    assert arrays(BLOCKS, PACKED, one_hot=["labels"], trim=True)["labels"].shape == (2, 5, 3)


def test_stored_labels_of_packed_chats_are_kept_but_for_first_tokens():
    columns = {**PACKED, "labels": Column(IDS, "targets", width=6, length_column="seq_lengths")}
    labels = [[1, 2, 1, -100, 0, -100], [-100, -100, 1, -100, -100, -100]]
    found = lists({**BLOCKS, "labels": labels}, columns, trim=True)
    assert found["labels"] == [[-100, 2, -100, -100, 0], [-100, -100, 1, -100, -100]]


def test_the_block_mask_shows_each_token_only_its_own_documents_past():
    mask = arrays(BLOCKS, PACKED, attention="block")["attention_mask"]
    assert mask.shape == (2, 1, 6, 6) and set(mask.flat) == {0, np.finfo(np.float32).min}
    assert [np.flatnonzero(row == 0).tolist() for row in mask[0, 0]] == [
        [0],
        [0, 1],
        [2],
        [2, 3],
        [2, 3, 4],
        [5],
    ]


def test_positions_come_with_no_mask_and_lengths_that_cover_the_padding():
    found = lists(BLOCKS, PACKED, trim=True)
    assert found["use_cache"] is False
    assert found["position_ids"] == [[0, 1, 0, 1, 2], [0, 1, 2, 0, 0]] and "attention_mask" not in found
    assert found["cu_seq_lens_q"] == [0, 2, 5, 8, 9, 10] and found["max_length_q"] == 3


def test_flash_attention_gets_one_row_and_cumulative_lengths():
    found = lists(BLOCKS, PACKED, attention="flash")
    assert found["input_ids"] == [[1, 2, 1, 2, 0, 2, 2, 1]]
    assert found["position_ids"] == [[0, 1, 0, 1, 2, 0, 1, 2]]
    assert found["labels"] == [[-100, 2, -100, 2, 0, -100, 2, 1]]
    assert found["cu_seq_lens_q"] == found["cu_seq_lens_k"] == [0, 2, 5, 8]
    assert found["max_length_q"] == 3 and "attention_mask" not in found


@pytest.mark.parametrize(
    ("type_", "values"),
    [
        (pa.int64(), [2**63 - 1, None, 2**53 + 1]),
        (pa.int64(), [2**63 - 1]),
        (pa.bool_(), [True, None]),
        (pa.large_string(), ["null", None, ""]),
        (pa.binary(), [b"\0", None]),
        (pa.dictionary(pa.int32(), pa.string()), ["a", None, "a"]),
        (pa.date32(), [datetime.date(2024, 2, 29), None]),
        (pa.timestamp("us"), [datetime.datetime(9999, 1, 1, 1, 1, 1, 1), None]),
        (pa.decimal128(30, 2), [decimal.Decimal("1234567890123456789012.34"), None]),
        (pa.list_(pa.int64()), [[2**60 + 1, None], [], None]),
        (pa.list_(pa.string()), [["a", "b"], ["c", "d"]]),
        (pa.map_(pa.string(), pa.int32()), [[("a", 1)], [("b", 2)]]),
        (pa.null(), [None]),
    ],
    ids=str,
)
def test_kept_columns_come_out_exact(type_, values):
    found = arrays({"kept": values}, {"kept": Column(type_)})["kept"]
    assert found.shape == (len(values),) and found.tolist() == values


def test_samples_come_out_as_records_of_matrices():
    floats = pa.list_(pa.float32())
    columns = {"sample": Column(pa.struct({"features": pa.list_(floats), "label": floats}))}
    samples = [{"features": [[1, 0], [0, 1]], "label": [3]}, {"features": [[0, 1], [0, 1]], "label": [4]}]
    found = arrays({"sample": samples}, columns)["sample"]
    for field in ("features", "label"):
        assert found[field].dtype == np.float32 and found[field].tolist() == [s[field] for s in samples]
    samples[1]["label"] = None
    assert arrays({"sample": samples}, columns)["sample"]["label"].tolist() == [[3], None]
