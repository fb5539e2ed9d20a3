"""What is known about a column before any row is seen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from sparkprep.assets.vectors import Vectors
from sparkprep.assets.vocabulary import Vocabulary

IGNORE = -100  # The label that PyTorch's and Hugging Face's losses skip.

Role = Literal["ids", "targets", "label", "multilabel", "number", "length", "text_lengths", "split", "other"]


@dataclass(frozen=True)
class Column:
    """A column's type and meaning. Kernels derive it step by step; the manifest keeps it for the loader.

    Roles:
        ids         token ids that a model reads: a list a row, or one id a row
        targets     one id to predict at each position of an `ids` column; `IGNORE` where no loss applies
        label       one class id a row; `IGNORE` when the row has none
        multilabel  a list of class ids a row; null when the row has none
        number      a value to regress on; NaN when the row has none
        length      how many positions of a padded column are not padding
        text_lengths  the length of each of the separate texts that a column of ids holds end to end
        split       train, validation or test; estimators learn from train alone, and `write` sorts rows by it
        other       anything else, such as a column carried through from the input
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
    mask_id: int | None = None  # Set for a masked language model: the loader hides some ids behind this one.
    vector_size: int | None = None  # Of MLlib vectors, if known. Their `vocabulary` names each place.
