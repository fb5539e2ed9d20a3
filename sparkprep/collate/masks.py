"""Hide tokens for a masked language model, as BERT does: 80% behind the mask, 10% behind another token, 10% not.

The draws depend on the seed, the epoch and the row's own ids, so not on the batch, the rank or a restart.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkprep.columnar.hashing import GOLDEN, hash_rows, mix
from sparkprep.columnar.ragged import Bools, Ints, Ragged
from sparkprep.columnar.random import MASKING, streams
from sparkprep.errors import ParameterError
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.options import Rule


@dataclass(frozen=True)
class Masks:
    seed: int = 0
    epoch: int = 0
    share: float = 0.15
    whole_words: bool = False

    def draw(self, ids: Ints, real: Bools, column: Column) -> tuple[Ints, Ints]:
        """The ids that the model sees, and its labels. `real` marks what is not padding.

        Special tokens are never chosen. A row with any other token has at least one label.
        """
        tokenizer: Any = column.vocabulary
        free = real & ~np.isin(ids, list(tokenizer.special_tokens.values()))
        # Counted from each row's start, and hashed without padding, so that the padding's width changes nothing.
        places = np.cumsum(real, axis=1, dtype=np.uint64)
        rows = Ragged.from_matrix(ids).filter(real.reshape(-1)).to_arrow()
        keys = streams(hash_rows([rows], self.epoch), self.seed, MASKING)[:, None]
        words = places
        if self.whole_words:
            opens = tokenizer.opens_word[ids] | ~np.pad(free, ((0, 0), (1, 0)))[:, :-1]
            words = np.maximum.accumulate(places * opens, axis=1)
        chances = np.where(free, (mix(keys + words * GOLDEN) >> np.uint64(11)) * 2.0**-53, 1)
        chosen = free & (chances <= np.maximum(self.share, chances.min(axis=1, keepdims=True)))
        others, fates = np.divmod(mix(~keys + places * GOLDEN)[chosen], np.uint64(10))
        random = tokenizer.word_ids[others % np.uint64(len(tokenizer.word_ids))]
        seen = ids.copy()
        seen[chosen] = np.select(
            [fates < 8, fates == 8], [np.full_like(random, column.mask_id), random], ids[chosen]
        )
        return seen, np.where(chosen, ids, np.int32(IGNORE))


def is_masked(columns: Mapping[str, Column]) -> bool:
    return any(column.mask_id is not None for column in columns.values())


def masks_for(
    columns: Mapping[str, Column], share: float | None = None, whole_words: bool = False
) -> Masks | None:
    """A loader's options, checked."""
    if not is_masked(columns):
        if share is not None or whole_words:
            raise ParameterError(
                "mask_share and whole_words are for a dataset of sparkprep mlm. Leave them out."
            )
        return None
    share = Masks.share if share is None else Rule(float, 0, 1).check("mask_share", share)
    return Masks(share=share, whole_words=bool(whole_words)) if share else None
