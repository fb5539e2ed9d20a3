"""How many documents hold each id, for TF-IDF."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.assets.base import Asset
from sparkprep.columnar.ragged import Ints, from_numpy, to_numpy, whole
from sparkprep.errors import ParameterError


class DocumentFrequencies(Asset):
    """The statistics for TF-IDF: `counts[i]` is how many of the `documents` contain the id `i`.

    >>> DocumentFrequencies([3, 1], documents=3).idf.round(2).tolist()
    [0.0, 0.69]
    """

    kind = "frequencies"

    def __init__(self, counts: Sequence[int] | Ints, documents: int) -> None:
        numbers = np.asarray(counts, np.int64)
        if numbers.ndim != 1 or not 0 <= numbers.min(initial=0) <= numbers.max(initial=0) <= documents:
            raise ParameterError(
                f"DocumentFrequencies: counts must be a list of numbers from 0 to documents={documents:,}."
            )
        self.table, self.facts = pa.table({"count": from_numpy(numbers)}), {"documents": int(documents)}

    @property
    def counts(self) -> Ints:
        return to_numpy(whole(self.table["count"]))

    @property
    def documents(self) -> int:
        return int(self.facts["documents"])

    @cached_property
    def idf(self) -> NDArray[np.float64]:
        """The inverse document frequency of each id, as in MLlib: log((documents + 1) / (count + 1))."""
        return np.log((self.documents + 1.0) / (self.counts + 1.0))

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def __repr__(self) -> str:
        return f"DocumentFrequencies({len(self):,} ids in {self.documents:,} documents)"
