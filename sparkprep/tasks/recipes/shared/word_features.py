"""--stop-words and --ngrams: what a task does to words between splitting and counting them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sparkprep
from sparkprep.choices import MAX_NGRAM
from sparkprep.errors import ParameterError, shorten
from sparkprep.tasks.column_inference import Inputs
from sparkprep.tasks.options import PIPELINE, setting
from sparkprep.tasks.recipe import Text


@dataclass(frozen=True, kw_only=True)
class StopWords(Text):
    stop_words: Sequence[str] = setting(
        PIPELINE,
        "Remove these words, in any case. Give a language of MLlib's such as english, a file with one word a "
        "line, or the words themselves. Can be repeated.",
        (),
        "LANGUAGE|FILE|WORD,WORD",
    )

    def fetch(self) -> None:
        super().fetch()
        if self.stop_words and self._stop_words == [self.stop_words[0]] == list(self.stop_words):
            from sparkprep.formats.stop_words import languages

            known = ", ".join(sorted(languages())) or "none, since Spark's jars were not found"
            raise ParameterError(
                f"--stop-words {shorten(self.stop_words[0])} is not a file or a language. To remove only that "
                f"word, put a comma after it. The languages are: {known}."
            )

    def word_stages(self, inputs: Inputs, column: str, words: str) -> tuple[list[Any], str]:
        stages, words = super().word_stages(inputs, column, words)
        if not self.stop_words:
            return stages, words
        remover = sparkprep.TokenNormalizer(
            inputCol=words, outputCol="_content_words", stopWords=self._stop_words, ignoreCase=True
        )
        return [*stages, remover], "_content_words"

    @cached_property
    def _stop_words(self) -> list[str]:
        from sparkprep.formats.stop_words import read_stop_words

        return read_stop_words(self.stop_words)


@dataclass(frozen=True, kw_only=True)
class WithNGrams(Text):
    ngrams: str | None = setting(
        PIPELINE,
        "Add each row's n-grams of up to N words after its words. With a range, keep only those sizes.",
        None,
        "N|MIN-MAX",
    )

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """2, "2", (1, 2) and "1-2" are all recorded as "1-2"."""
        if (value := given.get("ngrams")) is None:
            return super().checked(given)
        spelled = "-".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        sizes = re.fullmatch(r"(?:(\d+)[-,])?(\d+)", spelled)
        if not sizes or not 1 <= (low := int(sizes[1] or 1)) <= (high := int(sizes[2])) <= MAX_NGRAM:
            raise ParameterError(
                f"--ngrams must be a size such as 2 or a range such as 2-3, from 1 to {MAX_NGRAM}, not "
                f"{shorten(value)}."
            )
        return super().checked({**given, "ngrams": f"{low}-{high}" if high > 1 else None})

    def word_stages(self, inputs: Inputs, column: str, words: str) -> tuple[list[Any], str]:
        stages, words = super().word_stages(inputs, column, words)
        if not self.ngrams:
            return stages, words
        low, high = map(int, self.ngrams.split("-"))
        separator = "" if self.word_mode == "char" else " "
        joiner = sparkprep.NGramGenerator(
            inputCol=words, outputCol="_ngrams", minN=low, maxN=high, separator=separator
        )
        return [*stages, joiner], "_ngrams"
