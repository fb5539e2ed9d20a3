"""Draw the sample, train, measure on the held-out text, and write the folder."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pyspark.sql.types import StringType

from sparkprep.columnar.ragged import string_bytes, to_numpy
from sparkprep.dataset.commit import output_location
from sparkprep.display import visible
from sparkprep.errors import ParameterError, shorten
from sparkprep.formats.export import ExportFolder, write_tokenizer
from sparkprep.reading.request import Reader
from sparkprep.storage import PathLike
from sparkprep.tasks.choice import Launcher
from sparkprep.tasks.inputs import open_sources
from sparkprep.tasks.path_checks import check_apart
from sparkprep.tasks.recipes.curate import Curate
from sparkprep.tasks.tokenizer_training import algorithms
from sparkprep.tasks.tokenizer_training.options import (
    Algorithm,
    Training,
    reading_settings,
    training_settings,
)
from sparkprep.tasks.tokenizer_training.sample import draw

log = logging.getLogger("sparkprep")


@dataclass(frozen=True, repr=False)
class TrainedTokenizer:
    """Where a new tokenizer is, what it was trained on, and how it does on text that it did not see."""

    path: str
    algorithm: str
    vocab_size: int
    seed: int
    rows_read: int
    rows_dropped: dict[str, int]
    corpus_bytes: int
    sample_bytes: int
    held_out_bytes: int
    bytes_per_token: float
    unknown_share: float
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        lost = "".join(f"; {rows:,} {reason.replace('_', ' ')}" for reason, rows in self.rows_dropped.items())
        lines = [
            f"Wrote a {self.algorithm} tokenizer of {self.vocab_size:,} tokens to {self.path}.",
            "",
            f"  Read      {self.rows_read:,} rows, with {self.corpus_bytes:,} bytes of distinct text{lost}",
            f"  Sample    {self.sample_bytes:,} bytes, drawn with seed {self.seed}",
            f"  Held out  {self.held_out_bytes:,} bytes: {self.bytes_per_token:.2f} bytes per token, "
            f"{self.unknown_share:.2%} unknown",
            *(f"  - {note}" for note in self.notes),
            "",
            f"  Use it    --tokenizer {self.path}",
        ]
        return "\n".join(map(visible, lines))


def train_tokenizer(
    data: Any,
    output: PathLike,
    *,
    vocab_size: int,
    algorithm: Algorithm = "bpe",
    special_token: Sequence[str] = (),
    sample_mb: float = 100,
    seed: int = 0,
    overwrite: bool = False,
    master: str | None = None,
    **reading: Any,
) -> TrainedTokenizer:
    """Train a tokenizer on a sample of a corpus. A task's `tokenizer=` and transformers can load the result.

    Args:
        data: A path, the folder of a `curate` dataset, or a DataFrame.
        output: The folder to write.
        vocab_size: The number of tokens in the vocabulary, including special tokens.
        algorithm: "bpe" (byte-level), "wordpiece" or "unigram" (byte-level).
        special_token: Special tokens to add to the algorithm's own.
        sample_mb: How many megabytes of text to train on.
        seed: The seed for drawing that sample.
        overwrite: Replace a tokenizer that an earlier run wrote to `output`.
        master: Run on Spark, with this master or at sc://host:port, unless a session is running.
        reading: Options for reading the input, as in the tasks, such as `text_col`, `format` and `where`.

    Returns:
        A summary, with the bytes per token and the share of unknown tokens on held-out text.
    """
    own = {"vocab_size": vocab_size, "algorithm": algorithm, "sample_mb": sample_mb, "seed": seed}
    tokens = [special_token] if isinstance(special_token, str) else special_token
    job = TokenizerJob(data, output, own | {"special_token": tokens, "overwrite": overwrite} | reading)
    return job.run(Launcher(master))


class TokenizerJob:
    """Making it checks all that reads no row."""

    def __init__(self, data: Any, output: PathLike, options: Mapping[str, Any]) -> None:
        own, reading = training_settings(), reading_settings()
        if unknown := [name for name in options if name not in own | reading]:
            raise ParameterError(
                f"train_tokenizer has no option {shorten(unknown[0])}. There are: {', '.join(own | reading)}."
            )
        self.options = Training(
            **{name: s.rule.check(s.flag, options[name]) for name, s in own.items() if name in options}
        )
        self.reader = Curate(**Curate.checked({n: value for n, value in options.items() if n in reading}))
        if not self.reader.unit and not self.reader.where:  # Lines alone would teach it no line breaks.
            self.reader = replace(self.reader, unit="passage")
        algorithms.check(self.options)
        self.data, root = data, output_location(output)
        check_apart(data, root)
        self.folder = ExportFolder(root, self.options.overwrite)

    def run(self, launcher: Launcher) -> TrainedTokenizer:
        options, (executor, data) = self.options, launcher.launch(self.reader, self.data)
        with executor:
            sources = open_sources(Reader(executor), self.reader, data)
            source, columns = sources.parts[0].source, sources.inputs.text
            for name in columns:
                if not isinstance(type_ := source.schema[name].dataType, StringType):
                    raise ParameterError(
                        f"Column {shorten(name)} holds {type_.simpleString()}, not text. Choose with --text-col."
                    )
            log.info("Drawing the sample")
            sample = draw(source, columns, int(options.sample_mb * 1e6), options.seed)
        log.info("Training")
        tokenizer = algorithms.train(sample.training, options)
        ids = to_numpy(tokenizer.encode(sample.held_out).values)
        held_out = len(string_bytes(sample.held_out)[0])
        notes = [each.message for each in (*sources.findings, *source.findings) if each.severity == "serious"]
        if unread := [part.split for part in sources.parts[1:]]:
            notes.append(f"Only train was sampled, not {' or '.join(unread)}.")
        notes += [f"Chose the column {shorten(name)}." for name in sources.chosen.values()]
        trained = TrainedTokenizer(
            path=str(self.folder.root),
            algorithm=options.algorithm,
            vocab_size=len(tokenizer),
            seed=options.seed,
            rows_read=sample.rows_read,
            rows_dropped=sample.rows_dropped,
            corpus_bytes=sample.corpus_bytes,
            sample_bytes=len(string_bytes(sample.training)[0]),
            held_out_bytes=held_out,
            bytes_per_token=held_out / max(1, len(ids)),
            unknown_share=int((ids == tokenizer.unknown_id).sum()) / max(1, len(ids)),
            notes=notes,
        )
        with self.folder as folder:
            write_tokenizer(tokenizer, folder)
            folder.commit({name: fact for name, fact in asdict(trained).items() if name != "path"})
        return trained
