"""Put a fixed text before each text, as models such as T5 and E5 want it.

>>> batch = Batch({"text": pa.array(["Lost card", None])}, 2)
>>> Prefix(input_col="text", output_col="text", prefix="query: ").run(batch).columns["text"].to_pylist()
['query: Lost card', None]
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.kernels.batch import Batch  # noqa: F401 (for the example)
from sparkprep.kernels.text_steps import TextEditor
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class Prefix(TextEditor):
    name = "TextPrefixer"

    prefix: str = setting("Text to put before each text. No space is added, so include one if you need it.")

    def edit(self, texts: pa.Array, notes: Counter[str]) -> pa.Array:
        return pc.binary_join_element_wise(
            pa.scalar(self.prefix, texts.type), texts, pa.scalar("", texts.type)
        )
