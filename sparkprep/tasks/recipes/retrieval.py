from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import sparkprep
from sparkprep.errors import ParameterError
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE, changed, named, repeated, setting
from sparkprep.tasks.recipe import Content, Sized, length_keeping
from sparkprep.tasks.recipes.shared import EncodesTexts

if TYPE_CHECKING:
    from sparkprep.accounting.profile import Profile

QUERIES = ("query", "anchor", "question")
POSITIVES = ("positive", "pos", "document", "passage", "answer")
_LISTS = ("positives", "positive_passages", "positive_ctxs")  # As Tevatron and DPR name them.
_NEGATIVES = re.compile(r"(hard_)?neg(atives?)?(_?\d+|_passages|_ctxs)?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Retrieval(Sized, EncodesTexts):
    """Prepare queries and documents for training an embedding model.

    Each sample has query_ids, positive_ids and, if the input has negatives, negative_ids.
    """

    name = "retrieval"
    labels_are_text = True
    many_answers = True
    content: ClassVar[Content] = "fields"
    from_the_loader = ("query_mask", "positive_mask", "negative_mask")
    example = (
        'sparkprep retrieval triples.jsonl out --tokenizer intfloat/e5-small-v2 --query-prefix "query: "'
    )

    query_col: str | None = named(COLUMNS, "Column of queries.")
    positive_col: str | None = named(
        COLUMNS, "Column of documents that match the query, one or a list in each row."
    )
    negative_col: Sequence[str] = repeated(
        COLUMNS, "NAME", "Column of documents that do not match the query, one or a list in each row."
    )
    query_prefix: str = setting(PIPELINE, 'Text to put before each query, such as "query: ".', "", "TEXT")
    document_prefix: str = setting(
        PIPELINE, 'Text to put before each positive and negative document, such as "passage: ".', "", "TEXT"
    )
    query_length: int = setting(
        PIPELINE, "Maximum length of a query, in tokens. --length applies to documents.", 64, at_least=1
    )
    length: int | str = changed(Sized, "length", 256)
    too_long: str = setting(
        PIPELINE,
        "What to do if a query or a document is too long: keep its start, drop the row, or stop with an "
        "error.",
        "keep-head",
        one_of=("keep-head", "drop", "error"),
    )
    max_negatives: int | None = setting(PIPELINE, "Keep only the first N negatives of each row.", at_least=1)

    def fetch(self) -> None:
        import pyarrow as pa

        for flag, length, prefix in (
            ("--query-length", self.query_length, self.query_prefix),
            ("--length", self.length, self.document_prefix),
        ):
            taken = self.model.frame().size + len(self.model.encode(pa.array([prefix.rstrip()])).values)
            if isinstance(length, int) and length <= taken:
                raise ParameterError(
                    f"{flag} {length} leaves no room for text: the prefix and the special tokens take {taken}. "
                    "Raise it."
                )

    def inputs(self, header: Header) -> Inputs:
        """The query alone is the text, so that all its rows fall in one split."""
        query = header.find("query_col", self.query_col, QUERIES)
        has_lists = header.optional(None, _LISTS)
        positive = header.find("positive_col", self.positive_col, _LISTS if has_lists else POSITIVES)
        negatives = [header.named(name) for name in self.negative_col] or [
            name for name in header.types if _NEGATIVES.fullmatch(name) and name not in (query, positive)
        ]
        return header.inputs([query], [positive, *negatives])

    def stages(self, inputs: Inputs) -> list[Any]:
        query, positive, *negatives = self.text_columns(inputs)
        stages: list[Any] = []
        if inputs.types[positive].startswith(("array", "struct")):
            stages.append(sparkprep.PassageReader(inputCol=positive, outputCol="_passage", explode=True))
            positive = "_passage"
        for place, name in enumerate(negatives):
            if "struct<" in inputs.types[name]:
                negatives[place] = f"_negative_{place}"
                stages.append(sparkprep.PassageReader(inputCol=name, outputCol=negatives[place]))
        for name, text, prefix, length in (
            ("query", query, self.query_prefix, self.query_length),
            ("positive", positive, self.document_prefix, self.length),
        ):
            own: dict[str, Any] = self.shape | {
                "length": length,
                "lengthCol": f"{name}_length",
                "prefix": prefix,
            }
            stages.append(self.encoder(text, f"{name}_ids", **own))
        if negatives:
            own = self.shape | self.encoding_options | {"prefix": self.document_prefix}
            own |= {"outputCol": "negative_ids", "lengthsCol": "negative_lengths"}
            stages.append(
                sparkprep.SubwordListTokenizer(inputCols=negatives, maxTexts=self.max_negatives, **own)
            )
        return stages

    def for_this_run(self, stages: list[Any]) -> list[Any]:
        """A blank positive makes no training row, though serving encodes any text."""
        reader = next(stage for stage in stages if stage.getOutputCol() in ("_positive", "positive_ids"))
        place = sum(isinstance(stage, sparkprep.PassageReader) for stage in stages)
        return [*stages[:place], sparkprep.BlankRowFilter(inputCols=[reader.getInputCol()]), *stages[place:]]

    def stored(self, inputs: Inputs) -> list[str]:
        negatives = ["negative_ids", "negative_lengths"] if inputs.labels[1:] else []
        return ["query_ids", "query_length", "positive_ids", "positive_length", *negatives]

    def chosen_from(self, profile: Profile) -> dict[str, Any]:
        documents = [
            tally for name, tally in profile.tallies.get("lengths", {}).items() if name != "query_ids"
        ]
        return {"length": length_keeping(documents)}
