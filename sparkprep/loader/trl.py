"""TRL's `DPOTrainer` for pairs that are already tokenized. TRL's own class reads only text."""

from __future__ import annotations

from typing import Any

import trl

from sparkprep.errors import ParameterError


class DPOTrainer(trl.DPOTrainer):
    """TRL's trainer, with the same arguments, for `data.to_huggingface(prompt_apart=True)`."""

    def _prepare_dataset(self, dataset: Any, *_: Any, **__: Any) -> Any:
        if "prompt_ids" not in dataset.column_names:
            raise ParameterError(
                f"DPOTrainer needs prompt_ids, but the columns are {dataset.column_names}."
                " Pass data.to_huggingface(prompt_apart=True)."
            )
        return dataset
