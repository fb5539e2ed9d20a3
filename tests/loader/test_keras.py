import os

import numpy as np
import pyarrow as pa
import pytest

import sparkprep
from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.errors import ParameterError
from sparkprep.kernels.column import Column

os.environ.setdefault("KERAS_BACKEND", "torch")
pytest.importorskip("torch")
keras = pytest.importorskip("keras")
from sparkprep.loader.keras import KerasBatches  # noqa: E402

IDS = pa.list_(pa.int32())
WORDS, TAGS = Vocabulary(list("abcdef")), Vocabulary(["O", "LOC"])
INPUTS = {
    "input_ids": Column(IDS, "ids", WORDS, width=3, length_column="length", pad_id=0),
    "length": Column(pa.int32(), "length"),
}


def test_fit_sees_each_sample_once_an_epoch_in_a_new_order_and_learns(classified):
    seen = []

    class Recorded(KerasBatches):
        def _weigh(self, batch, name):
            seen.extend(batch["id"].tolist())
            return super()._weigh(batch, name)

    keras.utils.set_random_seed(0)
    data = sparkprep.load(classified(200))
    layers = [keras.layers.Embedding(102, 4), keras.layers.GlobalMaxPooling1D(), keras.layers.Softmax()]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy")
    model.fit(Recorded(data, 32), validation_data=KerasBatches(data, 64), epochs=3, verbose=0)
    assert len(seen) < 800  # Keras looks at a batch before it starts.
    epochs = np.reshape(seen[-600:], (3, 200))
    assert (np.sort(epochs) == np.arange(200)).all() and len(np.unique(epochs, axis=0)) == 3
    predicted = model.predict(KerasBatches(data, 32, shuffle=False), verbose=0).argmax(axis=1)
    assert predicted.tolist() == data.to_arrow()["label"].to_pylist()


def test_fit_ignores_padded_tags(write):
    keras.utils.set_random_seed(0)
    columns = {**INPUTS, "labels": Column(IDS, "targets", TAGS, width=3, length_column="length")}
    table = pa.table({"input_ids": [[1, 2, 0]] * 8, "length": [2] * 8, "labels": [[0, 1, -100]] * 8})
    model = keras.Sequential([keras.Input([3]), keras.layers.Embedding(6, 2), keras.layers.Softmax()])
    model.compile(keras.optimizers.SGD(1.0), "sparse_categorical_crossentropy")
    before = model.get_weights()[0].copy()
    losses = model.fit(KerasBatches(sparkprep.load(write(table, columns)), 4), epochs=3, verbose=0).history
    assert losses["loss"][2] < losses["loss"][0]
    assert (model.get_weights()[0] != before).any(axis=1).tolist() == [0, 1, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("name", "column", "stored", "options", "y", "weight"),
    [
        ("label", Column(pa.int32(), "label", TAGS), -100, {}, 0, 0),
        ("label", Column(pa.float32(), "number"), None, {}, 0, 0),
        ("label", Column(IDS, "multilabel", TAGS), None, {}, [0, 0], 0),
        ("label", Column(IDS, "multilabel", TAGS), [], {}, [0, 0], 1),
        (
            "labels",
            Column(IDS, "targets", TAGS),
            [1, -100],
            {"one_hot": ["labels"]},
            [[0, 1], [0, 0]],
            [1, 0],
        ),
        ("target_ids", Column(IDS, "targets", WORDS), [2, 3, -100], {}, [2, 3, 0], [1, 1, 0]),
        ("labels", Column(IDS, "targets", WORDS), [-100, 2, -100], {}, [2, 0, 0], [1, 0, 0]),
        (
            "target_ids",
            Column(IDS, "ids", WORDS, None, 3, "length", 0, start_id=5),
            [4, 3, 0],
            {},
            [4, 3, 0],
            [1, 1, 0],
        ),
    ],
)
def test_each_kind_of_target_gets_its_weights(write, name, column, stored, options, y, weight):
    table = pa.table({"input_ids": [[1, 2, 0]], "length": [2], name: pa.array([stored], column.type)})
    x, *found = KerasBatches(sparkprep.load(write(table, {**INPUTS, name: column})), 1, **options)[0]
    assert [array.tolist() for array in found] == [[y], [weight]]
    assert list(x) == ["input_ids", "decoder_input_ids"] if column.start_id else x.tolist() == [[1, 2, 0]]


def test_packed_blocks_come_with_a_mask_that_keeps_documents_apart(write):
    columns = {"input_ids": Column(IDS, "ids", WORDS, length_column="sizes"), "sizes": Column(IDS, "length")}
    data = sparkprep.load(write(pa.table({"input_ids": [[1, 2, 3, 4, 5]], "sizes": [[2, 3]]}), columns))
    x, _, weights = KerasBatches(data, 1)[0]
    assert x["position_ids"].tolist() == [[0, 1, 0, 1, 2]] and weights.tolist() == [[1, 0, 1, 1, 0]]
    vectors, attend = keras.layers.Embedding(6, 4)(x["input_ids"]), keras.layers.MultiHeadAttention(1, 4)
    together = attend(vectors, vectors, attention_mask=x["attention_mask"])[:, 2:]
    alone = attend(vectors[:, 2:], vectors[:, 2:], use_causal_mask=True)
    assert keras.ops.max(keras.ops.abs(together - alone)) < 1e-6
    assert KerasBatches(data, 1, x="input_ids")[0][0].shape == (1, 5)


def test_an_unknown_key_is_refused(classified):
    with pytest.raises(ParameterError, match=r"must be among .*, not 'ids'"):
        KerasBatches(sparkprep.load(classified(3)), 2, x="ids")


def test_a_mix_goes_on_through_its_sources_each_epoch(classified):
    mixed = sparkprep.mix({classified(40): 1, classified(5, first=100): 1}, samples=40)
    batches, seen = KerasBatches(mixed, 8, x="id"), []
    for _ in range(2):
        seen += [id_ for step in range(len(batches)) for id_ in batches[step][0].tolist()]
        batches.on_epoch_end()
    assert sorted(seen) == sorted([*range(40), *[*range(100, 105)] * 8])
