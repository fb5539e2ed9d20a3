"""From text to words, and from words to ids."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from sparkprep.assets.vocabulary import SPECIAL_TOKENS, Vocabulary
from sparkprep.columnar.ragged import is_string
from sparkprep.kernels.base import TOKENS, Kind, Schema, expect, list_of, type_name
from sparkprep.kernels.tally import Count, Counts
from sparkprep.kernels.text.tokenize import Tokenize
from sparkprep.kernels.text.words import Index, Normalize
from sparkprep.spark.params import Option, Parameters, option
from sparkprep.spark.stages.base import Counting, Fitted, Stage

M = TypeVar("M", bound="WordIndexerModel")


class WordTokenizer(Stage):
    """Split text into words.

    "Don't stop!" becomes ["Don't", "stop!"], or with mode="punctuation", ["Don", "'", "t", "stop", "!"].
    """

    kernel = Tokenize


class TokenNormalizer(Stage):
    """Normalize words, and remove stop words and words that end up empty.

    With lowercase=True and keep="a-z", ["The", "U.S.", "1776"] becomes ["the", "us"].
    """

    kernel = Normalize


class _Shared(Parameters):
    """How the vocabulary is learned. The model keeps these too, as a record."""

    minCount: Option[int] = option(
        "Keep only the words that occur at least this many times.", default=1, at_least=0
    )
    maxWords: Option[int | None] = option(
        "Keep only this many of the most frequent words. Special tokens do not count.",
        default=None,
        at_least=1,
    )
    removeTopN: Option[int] = option("Leave out this many of the most frequent words.", default=0, at_least=0)
    specialTokens: Option[list[str]] = option(
        "Special tokens, which get the first ids.", default=list(SPECIAL_TOKENS)
    )


class WordIndexerModel(_Shared, Fitted):
    """Replace words with their ids in `vocabulary`.

    With the vocabulary <PAD>, <UNK>, the, cat, ["the", "dog"] becomes [2, 1].
    """

    kernel = Index

    @classmethod
    def from_vocabulary(
        cls: type[M], tokens: Vocabulary | Iterable[Any] | Mapping[Any, int], **values: Any
    ) -> M:
        """A model of these tokens: a `Vocabulary`, a list in the order of ids, or a dict of ids.

        Special tokens that a list or dict lacks are added, as `Vocabulary` describes.
        """
        model = cls(**values)
        specials = model.getOrDefault("specialTokens")
        if not isinstance(tokens, Vocabulary):
            tokens = Vocabulary(tokens, special_tokens=specials)
        elif model.isSet("specialTokens") or not tokens.special_tokens:
            tokens = tokens.with_special_tokens(specials)
        return model.setParams(vocabulary=tokens)


class WordIndexer(_Shared, Counting):
    """Learn a vocabulary: the special tokens, then words by falling count, ties by UTF-8 byte order.

    The rows ["b", "a"] and ["b"] give <PAD>, <UNK>, b, a. Given a `vocabulary`, it keeps those ids, gaps
    included, and numbers the new words after them.
    """

    model = WordIndexerModel
    vocabulary: Vocabulary | None

    countCols: Option[list[str]] = option(
        "Further columns whose words are counted too, to fit a shared vocabulary.", default=[]
    )

    def wants(self, columns: Schema) -> Count:
        options = self.values()
        type_ = expect("WordIndexer", columns, options["input_col"], TOKENS).type
        words = is_string(type_.value_type)
        alike = Kind(type_name(type_), list_of(lambda item: is_string(item) == words))
        for name in options["count_cols"]:
            expect("WordIndexer", columns, name, alike)
        return Count(
            "WordIndexer",
            [options["input_col"], *options["count_cols"]],
            integers=not words,
            min_count=max(1, options["min_count"]),
            limit=options["max_words"] and options["max_words"] + options["remove_top_n"],
            exclude=options["special_tokens"] if words else [],
        )

    def learn(self, counts: Counts | None, columns: Schema) -> dict[str, Any]:
        assert counts
        skip, specials = self.getOrDefault("removeTopN"), self.getOrDefault("specialTokens")
        tokens, times = counts.tokens.slice(min(skip, len(counts.tokens))), counts.counts[skip:]
        if self.vocabulary is None:
            return {"vocabulary": Vocabulary(tokens, counts=times, special_tokens=specials)}
        return {"vocabulary": self.vocabulary.with_special_tokens(specials).extend(tokens, times)}
