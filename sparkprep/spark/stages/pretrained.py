"""What the stages with a pretrained tokenizer share."""

import os
from typing import Any, TypeVar

from sparkprep.formats.tokenizer import read_tokenizer
from sparkprep.spark.stages.base import Stage
from sparkprep.tokenizers.pretrained import PretrainedTokenizer

P = TypeVar("P", bound="Pretrained")


class Pretrained(Stage):
    """`tokenizer` is a hub name, a folder, a `tokenizer.json` or what `read_tokenizer` gave.

    It is fetched when it is set, on the driver, and from then on travels and is saved with the stage.
    """

    tokenizer: PretrainedTokenizer

    def setParams(self: P, **values: Any) -> P:
        if isinstance(values.get("tokenizer"), str | os.PathLike):
            values["tokenizer"] = read_tokenizer(values["tokenizer"])
        return super().setParams(**values)

    def getTokenizer(self) -> PretrainedTokenizer:
        return self.tokenizer

    def setTokenizer(self: P, value: PretrainedTokenizer | str | os.PathLike[str]) -> P:
        return self.setParams(tokenizer=value)
