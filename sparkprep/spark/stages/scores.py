import json
import math
from collections import Counter
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from sparkprep.columnar.ragged import from_numpy, to_numpy
from sparkprep.corpus.grouping import PAIRS, grouped, integers
from sparkprep.corpus.protocol import Decision, Keys
from sparkprep.errors import ParameterError
from sparkprep.executors.base import Batches, union
from sparkprep.executors.shipping import ModelFiles
from sparkprep.formats.tokenizer import downloaded
from sparkprep.kernels.scores import ChooseByScore, Score, library, place_of
from sparkprep.spark.stages.base import CorpusStage, Stage

EXAMPLES = 3
_CLASSIFIER, _FASTTEXT = ["*.json", "*.safetensors", "*.txt", "*.model"], ["*.bin", "*.ftz"]
_ORDER = ["rank", "tie", "row"]


class TextScorer(Stage):
    """Add each text's score from a sequence classifier or a fastText model. None of the model's own code runs.

    With a model of sentiment and label="POSITIVE", "I love it" gets about 1.0. A model with one output, such as
    FineWeb-Edu's, gives that output. A text that is too long for the model is scored by its start.
    """

    kernel = Score
    files: Any = None

    def step(self) -> Score:
        values = self.values()
        files = _model_files(values["model"], values["label"])
        if spark := SparkSession.getActiveSession():
            files.send(spark)
        return Score(**values, files=files)


@cache
def _from_the_hub(model: str) -> Path:
    path = downloaded(model, ["config.json", "README.md", ".gitattributes"], "Model")
    return downloaded(model, _CLASSIFIER if (path / "config.json").exists() else _FASTTEXT, "Model")


def _model_files(model: str, label: str | None) -> ModelFiles:
    path = Path(model).expanduser()
    path = path if path.exists() else _from_the_hub(model)
    is_classifier = (path / "config.json").exists()
    patterns = _CLASSIFIER if is_classifier else _FASTTEXT
    files = [path] if path.is_file() else sorted(file for pattern in patterns for file in path.glob(pattern))
    if not (any(path.glob("*.safetensors")) if is_classifier else len(files) == 1):
        raise ParameterError(
            f"TextScorer: {model} is not a classifier with safetensors, and does not hold exactly one fastText model. "
            "Name one that is, or a fastText model's file."
        )
    library("transformers" if is_classifier else "fasttext")
    if is_classifier and (labels := json.loads((path / "config.json").read_bytes()).get("id2label")):
        place_of(label, list(labels.values()))
    return ModelFiles(files)


class ScoreFilter(CorpusStage):
    """Keep the rows with a high enough number in a column, and count the others as `low_` and its name.

    Of the scores 1, 2, 3 and 4, atLeast=2 keeps three, and top=0.5 keeps 3 and 4. `top` keeps exactly that share of
    the rows, rounded up. With neither, the stage only reports the scores.
    """

    kernel = ChooseByScore

    def decide(self, keys: Keys) -> Decision:
        """A histogram shows in which bin the top share ends. Only the rows of that bin are sorted."""
        rows, name, least, top = keys.rows, self.getInputCol().lstrip("_"), self.getAtLeast(), self.getTop()
        bins = grouped(rows.map(_bins, PAIRS), ["id"], {"value": "sum"}).collect().sort_by("id")
        ends = np.cumsum(integers("value", bins))
        wanted = math.ceil(round((1 if top is None else top) * int(ends.max(initial=0)), 6))
        last = min(int(np.searchsorted(ends, wanted)), len(ends) - 1)
        cut, room = (
            (bins["id"][last].as_py(), wanted - int(np.append(0, ends)[last])) if len(ends) else (0, 0)
        )
        schema = rows.schema.append(pa.field("low", pa.bool_()))
        judge = partial(_judged, cut, room, math.inf if least is None else -least)
        if top is not None:
            close = rows.map(partial(_in_bin, cut, True)).exchange(_bin_of, 1, _ORDER)
            rows = union([close, rows.map(partial(_in_bin, cut, False))])
        judged = rows.map(judge, schema).hold()
        told = pa.schema([schema.field("row"), ("reason", pa.string())])
        facts = {f"scores of {name}": _facts(bins, judged.map(_nearest).collect())} if keys.reports else {}
        return Decision(judged.map(partial(_dropping, f"low_{name}", told), told), facts)


def _bin_of(keys: pa.RecordBatch) -> Any:
    """The first 16 bits of each rank as a float32, as a number that rises with the rank."""
    with np.errstate(over="ignore"):
        bits = to_numpy(keys["rank"]).astype(np.float32).view(np.int32) >> 16
    return np.where(bits < 0, bits ^ 0x7FFF, bits).astype(np.int64)


def _bins(keys: Batches) -> Batches:
    for batch in keys:
        yield pa.record_batch([*map(from_numpy, np.unique(_bin_of(batch), return_counts=True))], schema=PAIRS)


def _in_bin(cut: int, inside: bool, keys: Batches) -> Batches:
    return (batch.filter((_bin_of(batch) == cut) == inside) for batch in keys)


def _judged(cut: int, room: int, worst: float, keys: Batches) -> Batches:
    for batch in keys:
        bins = _bin_of(batch)
        is_late = (bins == cut) & (np.cumsum(bins == cut) > room)
        room -= int((bins == cut).sum())
        low = (bins > cut) | is_late | (to_numpy(batch["rank"]) > worst)
        yield pa.record_batch([*batch.columns, pa.array(low)], [*batch.schema.names, "low"])


def _dropping(reason: str, schema: pa.Schema, judged: Batches) -> Batches:
    for batch in judged:
        rows = batch["row"].filter(batch["low"])
        yield pa.record_batch([rows, pa.repeat(reason, len(rows))], schema=schema)


def _nearest(judged: Batches) -> Batches:
    """The worst rows that stay, and the best that go."""
    held: list[pa.RecordBatch] = []
    for batch in judged:
        rows = pa.Table.from_batches([*held, batch]).sort_by([(name, "ascending") for name in _ORDER[:2]])
        staying = rows.filter(pc.invert(rows["low"]))
        held = [*staying[-EXAMPLES:].to_batches(), *rows.filter(rows["low"])[:EXAMPLES].to_batches()]
    return iter(held)


def _facts(bins: pa.Table, nearest: pa.Table) -> dict[str, Any]:
    """The count of each score, to two significant digits, and the rows on both sides of the cut."""
    ids = integers("id", bins).astype(np.int32)
    scores = -(np.where(ids < 0, ids ^ 0x7FFF, ids) << 16).view(np.float32)
    counts: Counter[str] = Counter()
    for score, rows in zip(scores.tolist(), bins["value"].to_pylist(), strict=True):
        counts[f"{score + 0.0:.2g}"] += rows
    shown = [row for batch in _nearest(iter(nearest.to_batches())) for row in batch.to_pylist()]
    examples = [
        {"score": f"{0.0 - r['rank']:.4g}", "kept": not r["low"], "text": r["example"]} for r in shown
    ]
    return {"counts": dict(counts), "examples": examples}
