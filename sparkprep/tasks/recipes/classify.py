from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sparkprep
from sparkprep.errors import ParameterError
from sparkprep.tasks.column_inference import LABEL_NAMES, Header, Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE, SPLITS, setting
from sparkprep.tasks.recipe import Content, Embedded, OneText, prefixed
from sparkprep.tasks.recipes.shared.labelled import Labelled
from sparkprep.tasks.recipes.shared.subwords import Subwords
from sparkprep.tasks.recipes.shared.word_features import StopWords, WithNGrams


@dataclass(frozen=True, kw_only=True)
class Classify(Labelled, Subwords, Embedded, WithNGrams, StopWords, OneText):
    """Prepare labelled text for classification or regression.

    Each sample has input_ids, length and label.
    """

    name = "classify"
    example = "sparkprep classify tickets.csv out --text-col text --label-col label --validation 0.1"

    label_col: str | Sequence[str] | None = setting(
        COLUMNS,
        "Column of labels. If each class has its own column of 0 or 1, repeat the option.",
        None,
        "NAME",
    )
    pair_col: str | None = setting(
        COLUMNS, "Column of the second text, for sentence pairs. It needs --tokenizer MODEL.", None, "NAME"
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
    stratify: bool = setting(
        SPLITS, "Hold out the same share of each label. A row may then change split as the data grows.", False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stratify and not any(isinstance(share, float) for share in (self.validation, self.test)):
            raise ParameterError("--stratify needs a fraction to hold out, such as --validation 0.1.")
        if self.stratify and self.label_type == "number":
            raise ParameterError("--stratify needs classes, and --label-type number has none. Leave it out.")
        self.check_prefix("prefix")
        if self.ngrams and self.too_long in ("keep-tail", "window"):
            raise ParameterError(
                f"--too-long {self.too_long} would part the n-grams from their words, which come first in a row. "
                "Choose keep-head or drop."
            )
        if self.pair_col and not self.has_model:
            raise ParameterError("--pair-col needs --tokenizer MODEL. To join two fields, repeat --text-col.")

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        values = super().checked(given)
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
        named = [self.label_col] if isinstance(self.label_col, str) else list(self.label_col or ())
        if header.original:
            named = named[-len(header.original.labels) :]
        elif named[1:] and self.label_type in ("class", "number"):
            raise ParameterError(
                f"--label-type {self.label_type} takes one --label-col. Leave the others out."
            )
        labels = [name for name in header.types if name.lower() in (*LABEL_NAMES, *map(str.lower, named))]
        pair = [header.named(self.pair_col)] if self.pair_col else []
        text = self.texts(header, besides=labels + pair) + pair
        rest = [name for name in header.types if name not in text and name.lower() != "id"]
        rest = [name for name in rest if name not in self.keep_col] or rest
        found = [header.label("label_col", name, LABEL_NAMES, rest) for name in named or [None]]  # type: ignore[list-item]
        if any(found) and None in found:  # Only rows to predict may lack a class's column, and they lack all.
            header.named(named[found.index(None)])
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
        return replace(header.inputs(text, found), label_type=self._shown_type(header, found))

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
            options = {"prefix": self.prefix or ""}
            if self.pair_col:
                options["pairCol"] = inputs.text[-1]
            if self.pair_col and self.model.takes_type_ids:
                options["typeIdsCol"] = "token_type_ids"
            return [*joining, *self._labellers(inputs), self.framed(text, **options)]
        joining, text = prefixed(joining, text, self.prefix)
        splitting, words = self.word_stages(inputs, text, "_tokens")
        return [
            *joining,
            *splitting,
            self.indexer(words, "_ids"),
            *self._labellers(inputs),
            self.shaper("_ids", "input_ids", lengthCol="length"),
        ]

    def deduplicator(self, inputs: Inputs) -> Any:
        return super().deduplicator(inputs).setLabelSeparator(self._separator(inputs))

    def stratifier(self, inputs: Inputs) -> Any:
        if not self.stratify:
            return None
        if not (labels := [name for name in inputs.labels if name]):
            raise ParameterError("--stratify needs labels, and the input has none. Leave it out.")
        separator = self._separator(inputs)
        return sparkprep.StratifiedSplitter(labelCols=labels, labelSeparator=separator, noLabel=self.no_label)

    def stored(self, inputs: Inputs) -> list[str]:
        return ["input_ids", *["token_type_ids"] * bool(self.pair_col), "length", "label"]

    def stored_by(self, stages: list[Any], inputs: Inputs) -> list[str]:
        has_types = any(stage.hasParam("typeIdsCol") and stage.getTypeIdsCol() for stage in stages)
        return [name for name in self.stored(inputs) if has_types or name != "token_type_ids"]

    def _labellers(self, inputs: Inputs) -> list[Any]:
        column, *_ = names = [name or "" for name in inputs.labels]
        none: dict[str, Any] = {"noLabel": self.no_label}
        if self.label_type == "number":
            return [sparkprep.NumberParser(inputCol=column, outputCol="label", optionalCols=[column], **none)]
        if len(names) > 1:
            classes = sparkprep.Vocabulary(names, special_tokens=())
            return [
                sparkprep.LabelJoiner(inputCols=names, outputCol="_classes", **none),
                sparkprep.LabelIndexer(
                    inputCol="_classes", outputCol="label", kind="multilabel", vocabulary=classes
                ),
            ]
        several = self._separator(inputs) or inputs.types[column].startswith("array")
        kind: Any = (
            "flags"
            if "flags" in (self.label_type, inputs.label_type)
            else "multilabel"
            if several
            else "class"
        )
        return [
            sparkprep.LabelIndexer(
                inputCol=column, outputCol="label", kind=kind, separator=self.label_separator, **none
            )
        ]
