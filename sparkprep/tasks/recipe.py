"""What a task is: its options, its reader, the columns that it takes and its stages.

Recipes reach Spark only through `sparkprep`'s lazy names, so that `--help` is quick.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast, get_args

import sparkprep
from sparkprep.choices import SplitMode, TooLong, UnknownWord, WholeKind
from sparkprep.errors import ParameterError
from sparkprep.options import flag
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE, Options, named, repeated, setting, switch

if TYPE_CHECKING:
    from sparkprep.accounting.profile import Profile
    from sparkprep.reading.request import Reader, Request
    from sparkprep.reading.source import RowSource

Content = Literal["text", "fields", "translations", "messages", "words"]
MARKERS = (
    "Whether a marker in the text, such as [SEP], is the tokenizer's special token or ordinary text. A model's "
    "tokenizer reads it as text by default, but the job asks if many texts have one."
)
MODES = get_args(SplitMode)
KEY = "_key"
GROUP = "_group"  # The column that --split-by names.
TRIAL_LENGTH = 8  # Lengths are tallied before rows are cut, so a short cut measures them cheaply.
FROM_THE_LOADER = ("attention_mask", "position_ids", "decoder_input_ids", "source_mask", "target_mask")


@dataclass(frozen=True, kw_only=True)
class Recipe(Options):
    example: ClassVar[str]
    keeps_empty_text: ClassVar[bool] = False
    labels_are_text: ClassVar[bool] = False
    many_answers: ClassVar[bool] = False  # Whether one text may rightly come with several labels.
    keyed: ClassVar[bool] = False  # Whether rows from files get the column KEY, for random draws.
    from_the_loader: ClassVar[tuple[str, ...]] = FROM_THE_LOADER  # What a batch has beside `stored`.

    def fetch(self) -> None:
        """Load what the stages need, so that a wrong name shows before any work."""

    def read(self, reader: Reader, path: Any, split: str) -> RowSource:
        from sparkprep.reading.rows import read_source

        return read_source(
            reader, path, header=self.header, separator=self.separator, split=None, **self.reading()
        )

    def request(self, path: Any) -> Request:
        from sparkprep.reading.request import Request

        options = self.reading()["options"]
        return Request.of(
            path, self.format, self.encoding, self.on_bad_row, self.io, self.partitions, options
        )

    def reading(self) -> dict[str, Any]:
        """The arguments that readers share."""
        shared = {
            name: getattr(self, name)
            for name in ("format", "encoding", "on_bad_row", "where", "io", "partitions")
        }
        return shared | {"options": self.pairs("option")}

    def inputs(self, header: Header) -> Inputs:
        """Which of an input's columns to take."""
        raise NotImplementedError

    def stages(self, inputs: Inputs) -> list[Any]:
        raise NotImplementedError

    def stored(self, inputs: Inputs) -> list[str]:
        raise NotImplementedError

    def other_inputs(self) -> list[Any]:
        """What the task reads beside its main input."""
        return [*self.held_out_inputs.values(), self.decontaminate]

    @property
    def content(self) -> Content:
        """What the columns of text hold, which decides the curation options that have a meaning."""
        return "text"

    def text_columns(self, inputs: Inputs) -> list[str]:
        """The columns that curation reads and changes."""
        return [*inputs.text, *filter(None, inputs.labels)] if self.labels_are_text else inputs.text

    @property
    def caps(self) -> dict[str, int]:
        return {name: int(limit) for name, _, limit in (pair.rpartition("=") for pair in self.cap)}

    def reads_again(self) -> bool:
        """Whether the options cost a pass over the rows, beside those that the stages make."""
        return bool(self.save_dropped or self.by or self.trial())

    def curation_columns(self) -> list[str]:
        """The columns that options of curation and splits name. They are read, whether or not they are stored."""
        named = (self.prefer, *self.caps, self.by, *self.pairs("at_least"), *self.pairs("top"))
        return [name for name in (*named, self.split_col, self.split_time) if name]

    def kept_columns(self, header: Header, inputs: Inputs) -> Sequence[str]:
        return self.keep_col

    def aligned_option(self, split: str) -> str | None:
        """The option that may name files with a line for each line of this split's."""
        return None

    @property
    def shuffles_lines(self) -> bool:
        """Whether lines of plain text are joined in another order than their file's."""
        return False

    def stored_by(self, stages: list[Any], inputs: Inputs) -> list[str]:
        """Those of the `stored` columns that these stages make. They may be an earlier dataset's."""
        return self.stored(inputs)

    def batch_columns(self, inputs: Inputs) -> list[str]:
        """The names that a kept column cannot have."""
        stored = [name.lower() for name in self.stored(inputs)]
        return [*stored, *self.from_the_loader, *(["labels"] if "seq_lengths" in stored else [])]

    def before_splitting(self, inputs: Inputs) -> Any:
        """A stage that makes the rows that fractions are taken of, if the input's are too coarse."""
        return None

    def stratifier(self, inputs: Inputs) -> Any:
        """The stage that takes the place of `DatasetSplitter`, if the shares are to hold for each label."""
        return None

    def deduplicator(self, inputs: Inputs) -> Any:
        labels = [name for name in inputs.labels if name]
        if self.labels_are_text:
            return sparkprep.Deduplicator(inputCols=[*inputs.text, *labels])
        return sparkprep.Deduplicator(inputCols=inputs.text, labelCols=labels)

    def trial(self) -> Recipe | None:
        """If an option is to be chosen from the data, the recipe whose profile `chosen_from` needs."""
        return None

    def chosen_from(self, profile: Profile) -> dict[str, Any]:
        return {}

    def settled_by(self, fitted: list[Any]) -> dict[str, Any]:
        """Options that the fitted stages show to be needed. The stages are then fitted again."""
        return {}

    def keeping(self, stages: list[Any], kept: list[str]) -> list[Any]:
        """The stages, set to carry the kept columns."""
        if stages and isinstance(stages[-1], sparkprep.SequencePacker):
            stages[-1].setKeepCols(kept)
        return stages

    def for_this_run(self, stages: list[Any]) -> list[Any]:
        """A drop of new labels is not saved: the pipeline would differ from the one that it came from."""
        return [
            stage.copy({stage.handleUnknown: self.new_labels})
            if isinstance(stage, sparkprep.LabelIndexerModel)
            else stage
            for stage in stages
        ]

    def extending(self, model: Any) -> Any:
        """For --extend: the estimator that gives this stage again, with what is new in the data added."""
        if isinstance(model, sparkprep.LabelIndexerModel):
            return estimator_of(model, sparkprep.LabelIndexer, vocabulary=model.vocabulary)
        return model

    def stored_vectors(self) -> Mapping[str, Any]:
        return {}


def prefixed(stages: list[Any], column: str, prefix: str | None) -> tuple[list[Any], str]:
    """The stages that make a column, with one more if it is to have a prefix; and the name of the result."""
    if not prefix:
        return stages, column
    prefixer = sparkprep.TextPrefixer(inputCol=column, outputCol="_prefixed", prefix=prefix)
    return [*stages, prefixer], "_prefixed"


def length_keeping(tallies: Sequence[Counter[int]], share: float = 0.99) -> int:
    """With several columns, a row may be long in any of them, so their long rows are added up.

    >>> length_keeping([Counter({3: 98, 10: 1, 50: 1})])
    10
    """
    spare = (1 - share) * max((tally.total() for tally in tallies), default=0) + 1e-9
    for length, rows in sorted(sum(tallies, Counter()).items(), reverse=True):
        if (spare := spare - rows) < 0:
            return max(length, 1)
    return 1


def estimator_of(model: Any, kind: Any, **changes: Any) -> Any:
    return kind(**{name: model.getOrDefault(name) for name in model.options()} | changes)


@dataclass(frozen=True, kw_only=True)
class WordTask(Recipe):
    """A task that counts and numbers words."""

    lowercase: bool = switch(PIPELINE, "Lowercase the text.")
    min_count: int = setting(
        PIPELINE,
        "Keep only the words that occur at least this many times in the training data.",
        1,
        at_least=0,
    )
    max_words: int | None = setting(
        PIPELINE, "Limit the vocabulary to this many of the most frequent words.", at_least=1
    )
    unknown: UnknownWord = setting(
        PIPELINE,
        "What to do with a word that is not in the vocabulary: replace it with <UNK>, drop it, or stop with "
        "an error.",
        "unk",
    )
    markers: Literal["special", "text"] | None = setting(PIPELINE, MARKERS)

    def extending(self, model: Any) -> Any:
        words_are_given = self.has("vectors") or (self.has("source_vocab") and self.has("target_vocab"))
        if words_are_given or not isinstance(model, sparkprep.WordIndexerModel):
            return super().extending(model)
        known = {"vocabulary": model.vocabulary, "specialTokens": list(model.vocabulary.special_tokens)}
        return estimator_of(
            model, sparkprep.WordIndexer, minCount=self.min_count, maxWords=self.max_words, **known
        )

    def indexer(self, words: str, ids: str, **options: Any) -> Any:
        """The stage that numbers the words. It fits a `vocabulary` unless it is given one."""
        options |= {"inputCol": words, "outputCol": ids, "handleUnknown": self.unknown}
        if "vocabulary" in options:
            return sparkprep.WordIndexerModel(**options)
        return sparkprep.WordIndexer(minCount=self.min_count, maxWords=self.max_words, **options)


@dataclass(frozen=True, kw_only=True)
class Text(WordTask):
    """A task that splits text."""

    tokenizer: str = setting(
        PIPELINE,
        "Split text at whitespace and punctuation, at whitespace only, or into characters. unspaced is like "
        "punctuation, but splits scripts without spaces, such as Chinese, into characters.",
        "punctuation",
        "|".join(MODES),
    )
    token_pattern: str | None = setting(
        PIPELINE,
        "Take the matches of this Python regular expression as the tokens. Use it instead of --tokenizer.",
        None,
        "REGEX",
    )
    whole_token: Sequence[str] = repeated(PIPELINE, "TOKEN", "Never split this token, such as <unk>.")
    whole_kind: Sequence[str] = setting(
        PIPELINE, "Never split this kind of token. Can be repeated.", (), one_of=get_args(WholeKind)
    )

    def word_stages(self, inputs: Inputs, column: str, words: str) -> tuple[list[Any], str]:
        """The stages that make `words` of a column of text or of ready tokens, and the name of the result."""
        if not inputs.types.get(column, "").startswith("array"):
            return [self.splitter(column, words)], words
        for name in ("token_pattern", "whole_token", "whole_kind"):
            if getattr(self, name):
                raise ParameterError(
                    f"{flag(name)} has no use with column {column!r}, which is already split. Leave it out."
                )
        if not self.lowercase:
            return [], column
        return [sparkprep.TokenNormalizer(inputCol=column, outputCol=words, lowercase=True)], words

    def splitter(self, text: str, words: str) -> Any:
        if self.tokenizer not in MODES:
            raise ParameterError(f"--tokenizer must be one of {', '.join(MODES)}, not {self.tokenizer!r}.")
        return sparkprep.WordTokenizer(
            inputCol=text,
            outputCol=words,
            mode="regex" if self.token_pattern else cast(SplitMode, self.tokenizer),
            lowercase=self.lowercase,
            pattern=self.token_pattern or None,
            wholeTokens=self.whole_token,
            wholeKinds=cast(Sequence[WholeKind], self.whole_kind),
        )


@dataclass(frozen=True, kw_only=True)
class TextFields(Recipe):
    """A task that reads one or more columns of text."""

    text_col: Sequence[str] = setting(
        COLUMNS, "Column of text. Repeat the option to join several columns.", (), "NAME"
    )

    @property
    def content(self) -> Content:
        return "words" if self.has("tokens_col") else "fields" if self.text_col[1:] else "text"

    def inputs(self, header: Header) -> Inputs:
        return header.inputs(self.texts(header))

    def texts(self, header: Header, besides: Sequence[str] = ()) -> list[str]:
        return header.texts(self.text_col, besides)

    def joined(self, inputs: Inputs, separator: str = " ") -> tuple[list[Any], str]:
        """The stages that make one column of the text fields, and its name."""
        if len(inputs.text) == 1:
            return [], inputs.text[0]
        return [sparkprep.TextJoiner(inputCols=inputs.text, outputCol="_text", separator=separator)], "_text"


@dataclass(frozen=True, kw_only=True)
class OneText(Text, TextFields):
    tokens_col: str | None = named(
        COLUMNS, "Column that already holds lists of words or item ids. Use it instead of --text-col."
    )

    def texts(self, header: Header, besides: Sequence[str] = ()) -> list[str]:
        """The columns of text, or the one of ready tokens."""
        if not self.tokens_col:
            return header.texts(self.text_col, besides)
        name = header.named(self.tokens_col)
        if not (type_ := (header.nested | header.types)[name]).startswith("array"):
            raise ParameterError(
                f"--tokens-col: column {name!r} holds {type_}, not lists of tokens. For words between spaces, pass "
                f"--text-col {name} --tokenizer whitespace."
            )
        return [name]


@dataclass(frozen=True, kw_only=True)
class Sized(Recipe):
    """A task whose samples have a length."""

    length: int | str = setting(
        PIPELINE,
        "Maximum length of a sample, in tokens. auto chooses a length that fits 99% of the rows.",
        128,
        "N|auto",
        at_least=1,
        one_of=("auto",),
    )
    too_long: str = "keep-head"  # Each task has its own choices.

    @property
    def shape(self) -> dict[str, Any]:
        """As a stage's parameters."""
        return {"length": self.length, "tooLong": self.too_long}

    def trial(self) -> Recipe | None:
        if self.length != "auto":
            return None
        # With these, no row is lost or refused before it is measured.
        lenient: dict[str, Any] = {"length": TRIAL_LENGTH, "too_long": "keep-head"}
        if self.has("stride"):
            lenient["stride"] = 0
        if getattr(self, "unknown", None) == "error":
            lenient["unknown"] = "unk"
        return replace(self, **lenient)

    def chosen_from(self, profile: Profile) -> dict[str, Any]:
        return {"length": length_keeping(list(profile.tallies.get("lengths", {}).values()))}


@dataclass(frozen=True, kw_only=True)
class Shaped(Sized):
    """A task that cuts and pads its rows."""

    too_long: TooLong = setting(
        PIPELINE,
        "What to do with a row longer than --length: keep its start, keep its end, drop it, split it into "
        "windows, or stop with an error.",
        "keep-head",
    )
    stride: int = setting(
        PIPELINE, "Number of tokens by which windows overlap, with --too-long window.", 0, at_least=0
    )

    @property
    def shape(self) -> dict[str, Any]:
        return super().shape | {"stride": self.stride}

    def check_start_is_kept(self, *names: str) -> None:
        """For options that count on a sample's starting where its row does."""
        if self.too_long in ("keep-tail", "window") and (name := next(filter(self.has, names), None)):
            raise ParameterError(
                f"--too-long {self.too_long} would give samples without their row's start, which {flag(name)} "
                "needs. Choose keep-head or drop."
            )

    def shaper(self, ids: str, output: str, **options: Any) -> Any:
        return sparkprep.SequenceShaper(inputCol=ids, outputCol=output, **self.shape | options)
