"""All that fitting knows of an estimator of ours."""

from __future__ import annotations

from sparkprep.kernels.base import Schema
from sparkprep.kernels.tally import Count, Counts
from sparkprep.spark.corpus.protocol import Fusable


class LearnsFromCounts:
    def wants(self, columns: Schema) -> Count | None:
        """Check the input columns and say what to count: None when no rows need be read."""
        raise NotImplementedError

    def fitted(self, counts: Counts | None, columns: Schema) -> Fusable:
        raise NotImplementedError
