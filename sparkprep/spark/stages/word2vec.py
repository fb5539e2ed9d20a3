"""Word2vec's samples: subsampled words, skip-gram pairs and negatives."""

from typing import Any, ClassVar

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.ragged import is_list
from sparkprep.executors.spark import column
from sparkprep.kernels.base import TOKENS, Kind, Schema, expect
from sparkprep.kernels.skip_grams import CutRows, PairParts, SkipGrams
from sparkprep.kernels.tally import Count, Counts
from sparkprep.kernels.word_sampling import WORD, KeyByPlace, Negatives, Subsample
from sparkprep.spark.stages.base import Counting, Fitted, Stage
from sparkprep.spark.transport import planned, transform


class RowKeyGenerator(Stage):
    """Hash each row's file and offset into a key, so that equal lines get different random draws.

    It reads the columns `_file` and `_offset`, which `sparkprep.read` adds, and writes `_key`. Pass that as a
    later stage's `keyCol`. The pipeline that is saved with a dataset omits this stage.
    """

    kernel = KeyByPlace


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


class FrequentWordSubsamplerModel(Fitted):
    """Randomly remove frequent words, using the counts in `vocabulary`.

    ["the", "cat", "the", "mat"] may become ["cat", "the", "mat"].
    """

    kernel = Subsample


class FrequentWordSubsampler(WeightedEstimator):
    """Randomly remove frequent words, as word2vec does before it makes pairs.

    A word that occurs f times is kept with probability (√(f/c) + 1) · c/f, where c is the threshold times the
    number of words in the corpus. After a `WordIndexer`, fitting reuses that stage's counts and reads no
    rows.
    """

    model = FrequentWordSubsamplerModel
    takes = TOKENS


class SkipGramExploder(Stage):
    """Output a row for each skip-gram pair: a token and another token within its window.

    With maxSkips=1, ["a", "b", "c"] becomes (a, b), (b, a), (b, c) and (c, b). The input column is removed,
    and the other columns are copied to each pair. The pairs are exactly those of TensorFlow Addons.
    """

    kernel = SkipGrams

    def _transform(self, dataset: DataFrame) -> DataFrame:
        """Spark itself copies the other columns to the pairs, and so only those that are selected."""
        if not (plan := planned(dataset, self.step())).steps:
            return dataset
        (step,) = plan.steps
        assert isinstance(step, SkipGrams)
        pairing = PairParts(whole=step, made=plan.made[0])
        kept = [*filter(step.carries, dataset.columns), *pairing.inputs]
        parts = transform(dataset, CutRows(whole=step)).select(*map(column, kept))
        return transform(parts, pairing).drop(*pairing.inputs)


class NegativeSamplerModel(Fitted):
    """Draw negative samples for each pair, using the counts in `vocabulary`.

    With count=2, the pair (cat, sat) may get ["the", "mat"].
    """

    kernel = Negatives


class NegativeSampler(WeightedEstimator):
    """Draw negative samples for each skip-gram pair, as word2vec does.

    A word is drawn in proportion to its count to the power 0.75. The pair's own context word and the special
    tokens are never drawn. After a `WordIndexer`, fitting reuses that stage's counts and reads no rows.
    """

    model = NegativeSamplerModel
    takes = WORD
