import numpy as np
import pyarrow as pa
import pytest

import sparkprep
from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.errors import DatasetError, ParameterError
from sparkprep.kernels.column import Column

pytest.importorskip("datasets")

IDS = pa.list_(pa.int32())
LENGTH = Column(pa.int32(), "length")
SHAPE = {"width": 3, "length_column": "length"}


@pytest.fixture
def converted(write, tmp_path):
    def converted(**columns):
        table = pa.table({name: values for name, (values, _) in columns.items()})
        data = sparkprep.load(write(table, {name: column for name, (_, column) in columns.items()}))
        return data.to_huggingface(tmp_path / "cache").to_dict()

    return converted


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_language_models_rows_equal_a_plain_loop(converted, side):
    random = np.random.default_rng(0)
    documents = [random.integers(0, 9, random.integers(2, 5)).tolist() for _ in range(50)]

    def stored(rows, blank, role):
        rows = [([blank] * 3 + row)[-3:] if side == "left" else (row + [blank] * 3)[:3] for row in rows]
        return rows, Column(IDS, role, pad_side=side, **SHAPE)

    assert converted(
        input_ids=stored([each[:-1] for each in documents], 0, "ids"),
        target_ids=stored([each[1:] for each in documents], -100, "targets"),
        length=([len(each) - 1 for each in documents], LENGTH),
    ) == {
        "input_ids": documents,
        "labels": [[-100, *each[1:]] for each in documents],
        "length": [len(each) for each in documents],
    }


@pytest.mark.parametrize(
    ("values", "column", "labels"),
    [
        ([[1, 0, -100]], Column(IDS, "targets", Vocabulary(["O", "B"]), **SHAPE), [1, 0]),
        ([1], Column(pa.int32(), "label"), 1),
        ([0.5], Column(pa.float32(), "number"), 0.5),
        ([[1]], Column(IDS, "multilabel", Vocabulary(["a", "b"])), [0.0, 1.0]),
    ],
)
def test_each_kind_of_label_becomes_labels_and_kept_columns_stay(converted, values, column, labels):
    assert converted(
        input_ids=([[7, 0, 0]], Column(IDS, "ids", **SHAPE)),
        length=([2], LENGTH),
        answer=(values, column),
        note=(["a"], Column(pa.string())),
    ) == {"input_ids": [[7, 0]], "labels": [labels], "length": [2], "note": ["a"]}


def test_a_translations_sides_keep_their_own_lengths(converted):
    assert converted(
        source_ids=([[4, 0, 0]], Column(IDS, "ids", width=3, length_column="source_length")),
        target_ids=([[5, 6, 0]], Column(IDS, "ids", width=3, length_column="target_length", start_id=2)),
        source_length=([1], LENGTH),
        target_length=([2], LENGTH),
    ) == {"input_ids": [[4]], "labels": [[5, 6]], "length": [1]}


def test_rows_without_ids_are_refused(converted):
    with pytest.raises(ParameterError, match=r"to_huggingface needs input_ids.*\['text'\]"):
        converted(text=(["a"], Column(pa.string())))


def test_the_copy_is_mapped_reused_and_replaced_when_cut_off(classified, tmp_path):
    data, cache = sparkprep.load(classified(3000, width=64, cuts=[7])), tmp_path / "cache"
    before = pa.total_allocated_bytes()
    rows = data.to_huggingface(cache)
    assert pa.total_allocated_bytes() - before < 10_000
    assert list(rows["id"]) == list(range(3000))
    [file] = cache.glob("*.arrow")
    first = file.stat()
    data.to_huggingface(cache)
    assert file.stat().st_ino == first.st_ino
    del rows
    file.write_bytes(file.read_bytes()[:-1000])
    assert len(data.to_huggingface(cache)) == 3000 and file.stat().st_size == first.st_size
    assert len(sparkprep.load(classified(0)).to_huggingface(cache)) == 0
    assert sparkprep.load(classified(3000, width=64, cuts=[7], first=1)).to_huggingface(cache)[0]["id"] == 1
    with pytest.raises(DatasetError, match="Pass a cache_dir"):
        data.to_huggingface(file / "folder")
