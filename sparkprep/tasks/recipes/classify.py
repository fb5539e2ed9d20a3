"""The tasks with labels: classify has them for each text, and tag for each word."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import sparkprep
from sparkprep.choices import MAX_NGRAM
from sparkprep.errors import ParameterError, shorten
from sparkprep.tasks.column_inference import LABEL_NAMES, Header, Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE, SPLITS, named, repeated, setting, switch
from sparkprep.tasks.recipe import MODES, Content, OneText, Recipe, prefixed
from sparkprep.tasks.recipes.shared import Embedded, StopWords, Subwords

if TYPE_CHECKING:
    from sparkprep.reading.request import Reader
    from sparkprep.reading.source import RowSource


ALIGNMENT = {"wordIdsCol": "word_ids", "wordStartsCol": "word_starts", "wordCountCol": "word_count"}
_MASKED = re.compile(r"\[(EMAIL|PHONE|IP|CARD|IBAN|SECRET)\]")
_SIGNED = ({"-1", "1"}, {"-1", "0", "1"})
_LIST = re.compile(r"""\[\s*(['"\d]|np\.|\]).*(?<=\])|\[['"].*""", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class Labelled(Recipe):
    no_label: str | None = setting(
        PIPELINE,
        "A placeholder, such as -1, that means that a row has no label. '' says that there is none.",
        None,
        "VALUE",
    )

    def settled_by(self, fitted: list[Any]) -> dict[str, Any]:
        """Only all the labels together show whether -1 is a class."""
        if self.has("tags"):
            return {}
        for stage in (each for each in fitted if isinstance(each, sparkprep.LabelIndexerModel)):
            counts = dict(zip(map(str, stage.vocabulary.tokens), stage.vocabulary.counts, strict=True))
            if self.name == "classify" and not self.has("label_type"):
                _check_classes(
                    list(counts), "class" if stage.getKind() == "class" else "multi", self.mask_pii
                )
            trained = {label for label, count in counts.items() if count}
            none = next((label for label in ("-100", "-1") if label in counts), None)
            if none is None or self.no_label is not None or (none == "-1" and trained in _SIGNED):
                continue
            if none not in trained:
                return {"no_label": none}
            raise ParameterError(
                f"Some training rows have the label {none}. If it means that there is no label, pass --no-label "
                f"{none}. If it is a label like any other, pass --no-label ''."
            )
        return {}

    def deduplicator(self, inputs: Inputs) -> Any:
        return super().deduplicator(inputs).setNoLabel(self.no_label)


@dataclass(frozen=True, kw_only=True)
class Classify(Labelled, Subwords, Embedded, StopWords, OneText):
    """Prepare labelled text for classification or regression.

    Each sample has input_ids, length and label.
    """

    name = "classify"
    example = "sparkprep classify tickets.csv out --text-col text --label-col label --validation 0.1"

    label_col: str | Sequence[str] | None = named(
        COLUMNS, "Column of labels. If each class has its own column of 0 or 1, repeat the option."
    )
    pair_col: str | None = named(
        COLUMNS, "Column of the second text, for sentence pairs. It needs --tokenizer MODEL."
    )
    number_col: Sequence[str] = repeated(
        COLUMNS,
        "NAME",
        "Column of numbers to standardize and store in numbers, with a flag for missing ones.",
    )
    category_col: Sequence[str] = repeated(
        COLUMNS, "NAME", "Column of categories to store as ids, under the same name."
    )
    category_min_count: int = setting(
        PIPELINE,
        "A category in fewer training rows than this gets the id 0, as unseen ones do.",
        2,
        at_least=1,
    )
    ngrams: str | None = setting(
        PIPELINE,
        "Add each row's n-grams of up to N words after its words. With a range, keep only those sizes.",
        None,
        "N|MIN-MAX",
    )
    label_type: str | None = setting(
        PIPELINE,
        "What a row's label is: one class (class), several classes (multi), a list with 0 or 1 for each "
        "class (flags), or a number for regression (number). By default, the labels show which of the "
        "first three it is.",
        one_of=("class", "multi", "flags", "number"),
    )
    label_separator: str = setting(
        PIPELINE, "Separator between labels in one field, with --label-type multi or flags.", ",", "TEXT"
    )
    prefix: str | None = setting(
        PIPELINE, "Text to put before each input text, both now and at serving time.", None, "TEXT"
    )
    stratify: bool = switch(
        SPLITS, "Hold out the same share of each label. A row may then change split as the data grows."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stratify and self.label_type == "number":
            raise ParameterError("--stratify needs classes, and --label-type number has none. Leave it out.")
        self.check_start_is_kept("prefix", "ngrams")
        if self.pair_col and not self.has_model:
            raise ParameterError("--pair-col needs --tokenizer MODEL. To join two fields, repeat --text-col.")

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        values = super().checked({**given, "ngrams": _sizes(given.get("ngrams"))})
        names = list(dict.fromkeys(reversed(values.pop("label_col", ()))))[::-1]
        return values | ({"label_col": names if len(names) > 1 else names[0]} if names else {})

    def _separator(self, inputs: Inputs) -> str | None:
        """Between the labels of a row, if it may have several."""
        return self.label_separator if (self.label_type or inputs.label_type) in ("multi", "flags") else None

    def reading(self) -> dict[str, Any]:
        return super().reading() | {"labels": "several" if self.label_type == "multi" else "auto"}

    @property
    def content(self) -> Content:
        return "fields" if self.pair_col else super().content

    def inputs(self, header: Header) -> Inputs:
        if header.from_reader and not header.original and list(header.types) == ["text"]:
            raise ParameterError(
                f"{header.source} has text but no labels. If it has a folder for each class, pass --format folders, "
                "and to take only some, name those folders as the inputs. For a table, pass --format csv or tsv."
            )
        given = [self.label_col] if isinstance(self.label_col, str) else list(self.label_col or ())
        if header.original:
            given = given[-len(header.original.labels) :]
        elif given[1:] and self.label_type in ("class", "number"):
            raise ParameterError(
                f"--label-type {self.label_type} takes one --label-col. Leave the others out."
            )
        labels = [name for name in header.types if name.lower() in (*LABEL_NAMES, *map(str.lower, given))]
        pair = [header.named(self.pair_col)] if self.pair_col else []
        beside = [header.named(name) for name in (*self.number_col, *self.category_col)]
        text = self.texts(header, besides=labels + pair + beside) + pair
        rest = [name for name in header.types if name not in text + beside and name.lower() != "id"]
        rest = [name for name in rest if name not in self.keep_col] or rest
        found = [header.label("label_col", name, LABEL_NAMES, rest) for name in given or [None]]  # type: ignore[list-item]
        if any(found) and None in found:  # Only rows to predict may lack a class's column, and they lack all.
            header.named(given[found.index(None)])
        for name in beside:
            if [*text, *found, *beside].count(name) > 1:
                raise ParameterError(
                    f"Column {name!r} is given to --number-col or --category-col, and is also the text, the label or "
                    "another such column. Give it one part, and name the label with --label-col."
                )
            if name in (*self.from_the_loader, "labels"):
                raise ParameterError(f"A batch has its own {name!r}. Rename your column.")
        for label in filter(None, found):
            if label in text:
                raise ParameterError(
                    f"Column {label!r} is both the text and the label. Name another for one of them."
                )
            if self.label_type in ("class", "number") and header.types[label].startswith("array"):
                raise ParameterError(
                    f"Column {label!r} holds lists, but --label-type {self.label_type} takes one value a row. "
                    "Pass --label-type multi, or flags for lists of 0 and 1."
                )
        return replace(header.inputs(text, found, beside), label_type=self._shown_type(header, found))

    def _shown_type(self, header: Header, labels: list[str | None]) -> str | None:
        from sparkprep.kernels.labels import label_type_of

        if self.label_type or header.original or not labels[0]:
            return None
        shown = "multi" if labels[1:] else label_type_of(header.first(labels[0]), self.no_label)
        if shown is None and self.label_separator != ",":
            shown = "multi"
        if shown:
            header.chosen["label_type"] = shown
        return shown

    def stages(self, inputs: Inputs) -> list[Any]:
        joining, text = self.joined(replace(inputs, text=inputs.text[:-1]) if self.pair_col else inputs)
        if self.has_model:
            options = self.shape | {"prefix": self.prefix or ""}
            if self.pair_col:
                options["pairCol"] = inputs.text[-1]
            if self.pair_col and self.model.takes_type_ids:
                options["typeIdsCol"] = "token_type_ids"
            encoder = self.encoder(text, "input_ids", lengthCol="length", **options)
            return [*joining, *self._labellers(inputs), *self._features(inputs), encoder]
        joining, text = prefixed(joining, text, self.prefix)
        splitting, words = self.word_stages(inputs, text, "_tokens")
        if self.ngrams:
            low, high = map(int, self.ngrams.split("-"))
            separator = "" if self.tokenizer == "char" and not self.tokens_col else " "
            sizes: dict[str, Any] = {"minN": low, "maxN": high, "separator": separator}
            splitting.append(sparkprep.NGramGenerator(inputCol=words, outputCol="_ngrams", **sizes))
            words = "_ngrams"
        shaper = self.shaper("_ids", "input_ids", lengthCol="length")
        indexer = self.indexer(words, "_ids")
        return [*joining, *splitting, indexer, *self._labellers(inputs), *self._features(inputs), shaper]

    def _features(self, inputs: Inputs) -> list[Any]:
        numbers, categories = inputs.other[: len(self.number_col)], inputs.other[len(self.number_col) :]
        stages: list[Any] = [
            sparkprep.CategoryIndexer(inputCol=name, outputCol=name, minCount=self.category_min_count)
            for name in categories
        ]
        return [sparkprep.NumberScaler(inputCols=numbers), *stages] if numbers else stages

    def deduplicator(self, inputs: Inputs) -> Any:
        inputs = replace(inputs, labels=[*inputs.labels, *inputs.other])  # A copy has the same features too.
        return super().deduplicator(inputs).setLabelSeparator(self._separator(inputs))

    def stratifier(self, inputs: Inputs) -> Any:
        if not self.stratify:
            return None
        if not (labels := [name for name in inputs.labels if name]):
            raise ParameterError("--stratify needs labels, and the input has none. Leave it out.")
        separator = self._separator(inputs)
        return sparkprep.StratifiedSplitter(labelCols=labels, labelSeparator=separator, noLabel=self.no_label)

    def stored(self, inputs: Inputs) -> list[str]:
        ids = ["input_ids", "token_type_ids"] if self.pair_col else ["input_ids"]
        numbers = ["numbers"] if self.number_col else []
        return [*ids, "length", *numbers, *inputs.other[len(self.number_col) :], "label"]

    def stored_by(self, stages: list[Any], inputs: Inputs) -> list[str]:
        has_types = any(stage.hasParam("typeIdsCol") and stage.getTypeIdsCol() for stage in stages)
        return [name for name in self.stored(inputs) if has_types or name != "token_type_ids"]

    def _labellers(self, inputs: Inputs) -> list[Any]:
        column, *_ = names = [name or "" for name in inputs.labels]
        reading: dict[str, Any] = {"noLabel": self.no_label}
        if self.label_type == "number":
            return [
                sparkprep.NumberParser(inputCol=column, outputCol="label", optionalCols=[column], **reading)
            ]
        if len(names) > 1:
            classes = sparkprep.Vocabulary(names, special_tokens=())
            return [
                sparkprep.LabelJoiner(inputCols=names, outputCol="_classes", **reading),
                sparkprep.LabelIndexer(
                    inputCol="_classes", outputCol="label", kind="multilabel", vocabulary=classes
                ),
            ]
        several = self._separator(inputs) or inputs.types[column].startswith("array")
        kind: Any = "multilabel" if several else "class"
        if "flags" in (self.label_type, inputs.label_type):
            kind = "flags"
        reading["separator"] = self.label_separator
        return [sparkprep.LabelIndexer(inputCol=column, outputCol="label", kind=kind, **reading)]


def _check_classes(labels: list[str], label_type: str, masks: bool) -> None:
    from sparkprep.kernels.labels import spelled_alike

    if masks and (masked := next(filter(_MASKED.search, labels), None)):
        raise ParameterError(
            f"--mask-pii made the label {shorten(masked)}, which may merge several classes. To keep the labels "
            f"as they are, pass --unmasked with their column. If it is one class, pass --label-type {label_type}."
        )
    if odd := next(filter(_LIST.fullmatch, labels), None):
        raise ParameterError(
            f"The label {shorten(odd)} looks like a list. If a row may have several classes, write each "
            "list as JSON and pass --label-type multi. If it is one class, pass --label-type class."
        )
    if alike := spelled_alike(labels):
        raise ParameterError(
            f"The labels {shorten(alike[0])} and {shorten(alike[1])} differ only in letter case, spacing or "
            "notation. If they are one class, give them one spelling, in the input or with --before. "
            f"If they are two, pass --label-type {label_type}."
        )


def _sizes(ngrams: Any) -> str | None:
    """2, "2", (1, 2) and "1-2" are all recorded as "1-2"."""
    if ngrams is None:
        return None
    spelled = "-".join(map(str, ngrams)) if isinstance(ngrams, list | tuple) else str(ngrams)
    sizes = re.fullmatch(r"(?:(\d+)[-,])?(\d+)", spelled)
    low, high = (int(sizes[1] or 1), int(sizes[2])) if sizes else (0, 0)
    if not 1 <= low <= high <= MAX_NGRAM:
        raise ParameterError(
            f"--ngrams must be a size such as 2 or a range such as 2-3, from 1 to {MAX_NGRAM}, not "
            f"{shorten(ngrams)}."
        )
    return f"{low}-{high}" if high > 1 else None


@dataclass(frozen=True, kw_only=True)
class Tag(Labelled, Subwords, Embedded):
    """Prepare tagged sentences for named entities or parts of speech.

    Each sample has input_ids, labels and length.
    """

    name = "tag"
    example = "sparkprep tag train.conll out --validation dev.conll --length 64"
    keeps_empty_text = True
    content: ClassVar[Content] = "words"

    token_col: str | None = named(
        COLUMNS, "Column of tokens. In CoNLL files, the default is the column of words."
    )
    tag_col: str | None = named(
        COLUMNS,
        "Column of tags. The default is the last column or that of B- and I- tags in CoNLL, and UPOS in CoNLL-U.",
    )
    label_col: str | None = named(COLUMNS, "Column with one label for the whole sentence, such as an intent.")
    tokenizer: str | None = setting(  # type: ignore[assignment]
        PIPELINE, "Split the words into subwords with this Hugging Face model's tokenizer.", None, "MODEL"
    )
    tags: str | None = setting(
        PIPELINE,
        "All the tags, in the order of their ids. By default, the tags in the data are numbered in sorted "
        "order.",
        None,
        "A,B,C",
    )
    pad_tag: str | None = setting(PIPELINE, "Pad the labels with this tag's id instead of -100.", None, "TAG")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tokenizer in MODES:
            raise ParameterError(
                "tag takes the words as they are. Give --tokenizer a model, or leave it out."
            )

    def read(self, reader: Reader, path: Any, split: str) -> RowSource:
        from sparkprep.formats.files.column_names import OWN
        from sparkprep.reading.tagged import read_tagged_source

        columns = {name: getattr(self, name) for name in ("token_col", "tag_col", "label_col")}
        carried = [
            *self.keep_col,
            *filter(None, [self.split_by, self.split_col, self.split_time] * (split == "train")),
        ]
        keep = [name for name in carried if name not in ("tokens", *OWN)]
        return read_tagged_source(reader, path, keep=keep, **columns, **self.reading())

    def inputs(self, header: Header) -> Inputs:
        if header.from_reader:
            return header.inputs(["tokens"], ["tags", "label"] if "label" in header.types else ["tags"])
        tokens = header.find("token_col", self.token_col, ("tokens", "words"))
        tags = header.label("tag_col", self.tag_col, ("tags", "ner_tags", "labels", "upos", "pos_tags"))
        return header.inputs(
            [tokens], [tags, *([header.label("label_col", self.label_col, ())] if self.label_col else [])]
        )

    def stages(self, inputs: Inputs) -> list[Any]:
        (words,), (tags, *label), stages = inputs.text, inputs.labels, []
        # What is cut off is never looked up, so it cannot be unknown.
        if self.too_long != "window" and not self.has_model:
            cut = {"labelCol": tags, "labelOutputCol": "_tags", "optionalCols": [tags]}
            stages.append(self.shaper(words, "_words", padSide="none", **cut))
            words, tags = "_words", "_tags"
        if self.lowercase:
            stages.append(sparkprep.TokenNormalizer(inputCol=words, outputCol="_tokens", lowercase=True))
            words = "_tokens"
        tagger, pad = self.tagger(tags, "_tag_ids")
        labellers = [tagger]
        labellers += [
            sparkprep.LabelIndexer(inputCol=n or "", outputCol="label", noLabel=self.no_label) for n in label
        ]
        made = {
            "labelCol": "_tag_ids",
            "labelPadId": pad,
            "optionalCols": ["_tag_ids"],
            "lengthCol": "length",
        }
        if self.has_model:
            return [*labellers, self.encoder(words, "input_ids", **self.shape, **made, **ALIGNMENT)]
        return [*stages, self.indexer(words, "_ids"), *labellers, self.shaper("_ids", "input_ids", **made)]

    def stored(self, inputs: Inputs) -> list[str]:
        names = ["input_ids", "labels", "length", *(ALIGNMENT.values() if self.has_model else ())]
        return [*names, "label"] if inputs.labels[1:] else names

    @property
    def pad_token(self) -> str:
        """A pad tag such as __PAD__ names the pad token too, so a vector file's own entry for it is overruled."""
        return self.pad_tag if self.pad_tag and self.pad_tag.strip("<>[]_").lower() == "pad" else "<PAD>"

    def tagger(self, tags: Any, ids: str) -> tuple[Any, int]:
        """The stage that numbers the tags, and the id that pads them."""
        given = [tag.strip() for tag in self.tags.split(",")] if self.tags else []
        given += [self.pad_tag] if self.pad_tag and self.pad_tag not in given else []
        stage = sparkprep.LabelIndexerModel if self.tags else sparkprep.LabelIndexer
        vocabulary = sparkprep.Vocabulary(given, special_tokens=()) if given else None
        pad = given.index(self.pad_tag) if self.pad_tag else -100
        made = stage(inputCol=tags, outputCol=ids, kind="tags", vocabulary=vocabulary, noLabel=self.no_label)
        return made, pad
