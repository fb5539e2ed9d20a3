from pyspark.sql import DataFrame

from sparkprep.executors.spark import column
from sparkprep.kernels.skip_grams import CutRows, PairParts, SkipGrams
from sparkprep.spark.stages.base import Stage
from sparkprep.spark.transport import planned, transform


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
