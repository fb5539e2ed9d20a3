"""What is known about a column before any row is seen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from sparkprep.assets.vectors import Vectors
from sparkprep.assets.vocabulary import Vocabulary

IGNORE = -100  # The label that PyTorch's and Hugging Face's losses skip.

Role = Literal[
    "ids", "targets", "label", "multilabel", "number", "feature", "length", "text_lengths", "split", "other"
]


@dataclass(frozen=True)
class Column:
    """A column's type and meaning. A kernel's `describe` returns these, and the manifest stores them.

    Roles:
        ids: Token ids that a model reads, as a list or a single id in each row.
        targets: An id to predict at each position of an `ids` column, or -100 where no loss applies.
        label: One class id, or -100 if the row has no label.
        multilabel: A list of class ids, or null if the row has no label.
        number: A regression target, or NaN if the row has none.
        feature: An input beside the text: a list of scaled numbers, or the id of a category.
        length: The length of a padded column's row before padding.
        text_lengths: The length of each text, where a column of ids holds several texts end to end.
        split: train, validation or test. Estimators learn only from train, and `write` sends each row to its
            split.
        other: Anything else, such as a column that is copied from the input.
    """

    type: pa.DataType
    role: Role = "other"
    vocabulary: Vocabulary | None = None  # The one that the ids belong to.
    vectors: Vectors | None = None  # Pretrained vectors for those ids.
    width: int | None = None  # The length of every row, if they share one.
    length_column: str | None = None
    pad_id: int | None = None
    pad_side: str | None = None
    start_id: int | None = None  # Set on a translation target: the first of its `decoder_input_ids`.
    mask_id: int | None = None  # Set for a masked language model: the id that the loader masks tokens with.
    vector_size: int | None = None  # Of MLlib vectors, if known. Their `vocabulary` names each place.
    scaling: str | None = None  # Scaled numbers' means and deviations. Datasets to mix must agree on them.
