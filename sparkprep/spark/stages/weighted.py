"""What the stages that draw by word counts share."""

from typing import Any, ClassVar

import pyarrow as pa

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.ragged import is_list
from sparkprep.kernels.base import Kind, Schema, expect
from sparkprep.kernels.tally import Count, Counts
from sparkprep.spark.stages.base import Counting


class WeightedEstimator(Counting):
    """Uses the counts of a given `vocabulary` or of an earlier `WordIndexer`. Without either, it counts words."""

    takes: ClassVar[Kind]
    vocabulary: Vocabulary | None

    def wants(self, columns: Schema) -> Count | None:
        name, stage = self.values()["input_col"], type(self).__name__
        column = expect(stage, columns, name, self.takes)
        if self.vocabulary is not None or (column.vocabulary is not None and column.vocabulary.counts.any()):
            return None
        integers = pa.types.is_integer(column.type.value_type if is_list(column.type) else column.type)
        specials = [] if column.vocabulary is None else [*column.vocabulary.special_tokens.values()]
        return Count(stage, [name], integers, exclude=specials)

    def learn(self, counts: Counts | None, columns: Schema) -> dict[str, Any]:
        if counts is not None:
            return {"vocabulary": Vocabulary(counts.tokens, counts=counts.counts), "indexed": False}
        if self.vocabulary is not None:
            return {"vocabulary": self.vocabulary}
        return {"vocabulary": columns[self.getOrDefault("inputCol")].vocabulary, "indexed": True}
