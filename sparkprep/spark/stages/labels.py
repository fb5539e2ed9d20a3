"""Classes, tags and numbers to predict."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.ragged import is_list, is_string, to_numpy
from sparkprep.kernels.base import Schema, expect
from sparkprep.kernels.labels import KINDS, PARSE_LISTS, WIDTH, IndexLabels, JoinLabels, ParseNumber, named
from sparkprep.kernels.tally import Count, Counts
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Counting, Fitted, Stage


class LabelJoiner(Stage):
    """Combine one column of flags for each class into a list of labels, for a `LabelIndexer`.

    With rude=1 and spam=0, it gives ["rude"]. An empty flag counts as 0, but a row whose flags are all empty
    has no label. If the columns are absent, as in rows to predict, the stage does nothing.
    """

    kernel = JoinLabels


class NumberParser(Stage):
    """Read the number to regress on, as float32.

    " 4.5" becomes 4.5, and an empty or null value becomes NaN.
    """

    kernel = ParseNumber


class LabelIndexerModel(Fitted):
    """Replace labels with their ids in `vocabulary`. Rows without the column pass, for prediction.

    With the vocabulary ham, spam, "spam" becomes 1 and null becomes -100.
    """

    kernel = IndexLabels


class LabelIndexer(Counting):
    """Number labels in sorted order, so that their ids do not depend on how often they come.

    "spam", "ham" and "spam" give ham, spam; "10" and "9" give 9, 10. Given a `vocabulary`, it keeps those
    ids and numbers the new labels after them. With kind="flags", [0, 1, 1] names the classes 1 and 2 of
    three, or the second and third of a `vocabulary`. MLlib's `IndexToString` and classifiers find the labels in
    the output column's metadata.
    """

    model = LabelIndexerModel
    vocabulary: Vocabulary | None

    parseLists: Option[bool] = option(PARSE_LISTS, default=True)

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
            no_label=options["no_label"],
            parse_lists=options["parse_lists"],
        )

    def learn(self, counts: Counts | None, columns: Schema) -> dict[str, Any]:
        assert counts
        options = self.values()
        kind, type_ = options["kind"], columns[options["input_col"]].type
        return {
            "vocabulary": self._of_flags(counts) if kind == "flags" else self._of_names(counts, type_),
            "parseLists": options["parse_lists"] and kind != "class" and is_string(type_),
        }

    def _of_flags(self, counts: Counts) -> Vocabulary:
        """A class for each position, even one that is never on. The commonest width is taken for the right one."""
        times = dict(zip(counts.tokens.to_pylist(), counts.counts.tolist(), strict=True))
        width = next((int(token.removeprefix(WIDTH)) for token in times if token.startswith(WIDTH)), 0)
        if self.vocabulary:
            return self.vocabulary
        on = [times.get(str(place), 0) for place in range(width)]
        return Vocabulary(pa.array(np.arange(width)), counts=np.array(on, np.int64))

    def _of_names(self, counts: Counts, type_: pa.DataType) -> Vocabulary:
        labels = counts.tokens
        keys = {"held_out": counts.counts == 0}
        if _all_match(labels, r"^-?\d+(\.\d+)?$"):
            keys["number"] = labels.cast(pa.float64())
        order = pc.sort_indices(
            pa.table(keys | {"text": labels}), [(key, "ascending") for key in [*keys, "text"]]
        )
        labels, times, base = labels.take(order), counts.counts[to_numpy(order)], self.vocabulary
        integers = pa.types.is_integer(type_.value_type if is_list(type_) else type_)
        if base:
            integers = not is_string(base.words.type) and _all_match(labels, r"^(0|-?[1-9]\d{0,17})$")
            base = base if integers else named(base)
        labels = labels.cast(pa.int64()) if integers else labels
        if base is None:
            return Vocabulary(labels, counts=np.asarray(times))
        return base.extend(labels, times)


def _all_match(labels: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(labels, pattern), min_count=0).as_py())
