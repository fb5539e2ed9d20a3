from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.ragged import is_list, is_string, to_numpy
from sparkprep.kernels.base import Schema, expect
from sparkprep.kernels.labels.classes import KINDS, IndexLabels
from sparkprep.kernels.tally import Count, Counts
from sparkprep.spark.stages.base import Counting, Fitted


class LabelIndexerModel(Fitted):
    """Replace labels with their ids in `vocabulary`. Rows without the column pass, for prediction.

    With the vocabulary ham, spam, "spam" becomes 1 and null becomes -100.
    """

    kernel = IndexLabels


class LabelIndexer(Counting):
    """Number labels in sorted order, so that their ids do not depend on how often they come.

    "spam", "ham" and "spam" give ham, spam; "10" and "9" give 9, 10. Given a `vocabulary`, it keeps those
    ids and numbers the new labels after them.
    """

    model = LabelIndexerModel
    vocabulary: Vocabulary | None

    def wants(self, columns: Schema) -> Count:
        options = self.values()
        expect("LabelIndexer", columns, options["input_col"], KINDS[options["kind"]])
        return Count(
            "LabelIndexer",
            [options["input_col"]],
            min_count=0,
            label_kind=options["kind"],
            separator=options["separator"],
            held_out=True,
        )

    def learn(self, counts: Counts | None, columns: Schema) -> dict[str, Any]:
        assert counts
        labels, type_ = counts.tokens, columns[self.getOrDefault("inputCol")].type
        keys = {"held_out": counts.counts == 0}
        if _all_match(labels, r"^-?\d+(\.\d+)?$"):
            keys["number"] = labels.cast(pa.float64())
        order = pc.sort_indices(
            pa.table(keys | {"text": labels}), [(key, "ascending") for key in [*keys, "text"]]
        )
        labels, times, base = labels.take(order), counts.counts[to_numpy(order)], self.vocabulary
        integers = pa.types.is_integer(type_.value_type if is_list(type_) else type_)
        if base is not None and len(base) and not is_string(base.words.type):
            integers = _all_match(labels, r"^(0|-?[1-9]\d{0,17})$")
            if not integers:
                base = Vocabulary(
                    base.words.cast(pa.string()), ids=base.word_ids, counts=base.counts[base.word_ids]
                )
        elif base is not None and len(base):
            integers = False
        labels = labels.cast(pa.int64()) if integers else labels
        if base is None:
            return {"vocabulary": Vocabulary(labels, counts=np.asarray(times))}
        return {"vocabulary": base.extend(labels, times)}


def _all_match(labels: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(labels, pattern), min_count=0).as_py())
