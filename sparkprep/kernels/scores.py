"""Score texts with a classifier, and make the keys by which rows are chosen for their score."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.nested_text import whole_text
from sparkprep.columnar.ragged import from_numpy, to_numpy
from sparkprep.errors import ParameterError, import_extra, shorten
from sparkprep.kernels.base import ANYTHING, Schema
from sparkprep.kernels.batch import Batch, Columns, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.corpus import CorpusKernel
from sparkprep.kernels.labels import NUMERIC, as_numbers
from sparkprep.kernels.text_steps import TextReader
from sparkprep.options import setting

Model = Callable[[list[str]], Any]
_BATCH_TOKENS = {"cpu": 2048, "cuda": 32768, "mps": 8192}


@dataclass(frozen=True, kw_only=True)
class Score(TextReader):
    name = "TextScorer"
    takes_nulls = True
    training_only = True
    is_costly = True

    output_col: str = setting("Output column of scores.", "score")
    model: str = setting(
        "A sequence classifier or a fastText model: its name on the Hub, its folder or its file."
    )
    label: str | None = setting(
        "Label whose probability is the score. A model with one output needs none.", None
    )
    files: Any = field(default=None, compare=False)  # The stage's `ModelFiles`.

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect_text(columns)
        return {self.output_col: Column(pa.float32())}

    def run(self, batch: Batch) -> Result:
        scores = _loaded(self.files.here(), self.files.mark, self.label)(self.text(batch).to_pylist())
        is_null = to_numpy(batch[self.input_col].is_null())
        return Result({self.output_col: pa.array(np.asarray(scores, np.float32), mask=is_null)}, [])


def library(name: str) -> Any:
    return import_extra(name, "fasttext" if name == "fasttext" else "score", f"TextScorer needs {name}")


def place_of(label: str | None, labels: Sequence[str]) -> int:
    """
    >>> place_of("hq", ["__label__cc", "__label__hq"]), place_of(None, ["LABEL_0"])
    (1, 0)
    """
    names = [name.removeprefix("__label__") for name in labels]
    wanted = names[0] if label is None and len(names) == 1 else (label or "").removeprefix("__label__")
    if wanted not in names:
        raise ParameterError(
            f"TextScorer: name one of the model's labels, as in --score NAME=MODEL:{names[-1]}. They are: "
            f"{shorten(', '.join(names), 300)}."
        )
    return names.index(wanted)


@lru_cache(maxsize=4)
def _loaded(files: tuple[tuple[str, str], ...], mark: str, label: str | None) -> Model:
    """`files` are the model's, each as its name and its path on this machine. `mark` stands for their content."""
    if len(files) == 1:
        return _fasttext(files[0][1], label)
    with tempfile.TemporaryDirectory() as folder:
        for name, path in files:
            os.symlink(path, os.path.join(folder, name))
        return _classifier(folder, label)


def _fasttext(path: str, label: str | None) -> Model:
    load = library("fasttext").load_model
    try:
        model = load(path)
    except ValueError as error:
        raise ParameterError(f"TextScorer: {error} Name a fastText model's .bin or .ftz file.") from None
    wanted = model.labels[place_of(label, model.labels)]

    def scores(texts: list[str]) -> list[float]:
        found = zip(*model.predict([text.replace("\n", " ") for text in texts], k=-1), strict=True)
        return [chances[labels.index(wanted)] if wanted in labels else 0.0 for labels, chances in found]

    return scores


def _classifier(folder: str, label: str | None) -> Model:
    torch, transformers = library("torch"), library("transformers")
    transformers.utils.logging.disable_progress_bar()
    device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    model, loading = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, trust_remote_code=False, use_safetensors=True, output_loading_info=True
    )
    if loading["missing_keys"]:
        raise ParameterError(
            "TextScorer: this model has no trained head, so its scores would be random. Name a classifier."
        )
    config, model = model.config, model.to(device).eval()
    place = place_of(label, [config.id2label[id_] for id_ in range(config.num_labels)])
    length = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", 512))

    def score(rows: list[list[int]]) -> Any:
        logits = model(**tokenizer.pad({"input_ids": rows}, return_tensors="pt").to(device)).logits.float()
        if config.problem_type == "multi_label_classification":
            logits = logits.sigmoid()
        elif config.num_labels > 1 and config.problem_type != "regression":
            logits = logits.softmax(-1)
        return logits[:, place].cpu().numpy()

    @torch.inference_mode()
    def scores(texts: list[str]) -> Any:
        """Texts of about one length go through together, so that little of a batch is padding."""
        rows = tokenizer(texts, truncation=True, max_length=length)["input_ids"]
        order, found = sorted(range(len(rows)), key=lambda row: -len(rows[row])), np.empty(len(rows))
        while order:
            size = max(1, _BATCH_TOKENS[device] // max(1, len(rows[order[0]])))
            found[order[:size]], order = score([rows[row] for row in order[:size]]), order[size:]
        return found

    return scores


@dataclass(frozen=True, kw_only=True)
class ChooseByScore(CorpusKernel):
    name = "ScoreFilter"
    reads = ("input_col", "text_col")
    takes_nulls = True
    compares = False
    texts = ()

    input_col: str = setting("Column of numbers. A null is lower than any.")
    at_least: float | None = setting("Drop the rows with a lower score than this.", None)
    top: float | None = setting(
        "Keep only this share of the rows: those with the highest scores.", None, at_least=0, at_most=1
    )
    text_col: str | None = setting(
        "Column of text, to break ties by its hash and to show in the report.", None
    )

    def describe_keys(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.input_col, NUMERIC)
        if self.text_col:
            self.expect(columns, self.text_col, ANYTHING)
        return {"rank": Column(pa.float64()), "tie": Column(pa.int64()), "example": Column(pa.string())}

    def keys(self, batch: Batch) -> Columns:
        """`rank` is the score's negative, so that the best rows sort first."""
        scores = batch[self.input_col]
        if scores.type == pa.float32():  # As it is printed, so that 0.7 is at least 0.7.
            scores = scores.cast(pa.string()).cast(pa.float64())
        ranks = -to_numpy(as_numbers(scores, "Leave it empty if the row has no score.").fill_null(np.nan))
        text = whole_text([batch[self.text_col]]) if self.text_col else pa.repeat("", batch.size)
        return {
            "rank": from_numpy(np.where(np.isnan(ranks), np.inf, ranks + 0.0)),
            "tie": from_numpy(hash_rows([text]).view(np.int64)),
            "example": pc.utf8_slice_codeunits(text, 0, 150),
        }
