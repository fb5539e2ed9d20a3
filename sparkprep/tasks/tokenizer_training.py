"""Train a subword tokenizer: draw a sample of a corpus, train, measure on held-out text, and write the folder."""

from __future__ import annotations

import json
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql.types import StringType

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import Ints, ranges, string_bytes, strings_from, to_numpy, whole
from sparkprep.corpus.grouping import aggregated, grouped, integers
from sparkprep.dataset.commit import output_location
from sparkprep.display import visible
from sparkprep.errors import InputError, ParameterError, shorten
from sparkprep.executors.base import Batches
from sparkprep.formats.export import ExportFolder, write_tokenizer
from sparkprep.formats.files.column_names import SKIPPED, listed
from sparkprep.formats.tokenizer import build_tokenizer
from sparkprep.reading.request import Reader
from sparkprep.reading.source import RowSource
from sparkprep.storage import PathLike
from sparkprep.tasks.choice import Launcher
from sparkprep.tasks.inputs import open_sources
from sparkprep.tasks.path_checks import check_apart
from sparkprep.tasks.recipes.curate import Algorithm, Training
from sparkprep.tokenizers.encoder import extra
from sparkprep.tokenizers.pretrained import PretrainedTokenizer

log = logging.getLogger("sparkprep")
PASSAGE_BYTES = 4096
HELD_OUT = 20  # One byte is held out for this many that are trained on.

_LOOK_BACK = 64
_READ = ""  # In place of a reason, for the count of all rows.
_SIZES = pa.schema({"reason": pa.string()} | dict.fromkeys(["key", "bin", "size", "rows"], pa.int64()))
_TOTALS = ["reason", "bin", "size", "rows"]
_PASSAGES = pa.schema({"key": pa.int64(), "text": pa.string()})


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
    given = own | {"special_token": special_token, "overwrite": overwrite} | reading
    return run_training(data, output, given, Launcher(master))


def run_training(
    data: Any, output: PathLike, given: Mapping[str, Any], launcher: Launcher
) -> TrainedTokenizer:
    options = Training(**Training.checked(given))
    if not options.unit and not options.where:  # Lines alone would teach it no line breaks.
        options = replace(options, unit="passage")
    _check(options)
    check_apart(data, root := output_location(output))
    folder = ExportFolder(root, options.overwrite)
    executor, data = launcher.launch(options, data)
    with executor:
        sources = open_sources(Reader(executor), options, data)
        source, columns = sources.parts[0].source, sources.inputs.text
        for name in columns:
            if not isinstance(type_ := source.schema[name].dataType, StringType):
                raise ParameterError(
                    f"Column {shorten(name)} holds {type_.simpleString()}, not text. Choose with --text-col."
                )
        log.info("Drawing the sample")
        sample = draw(source, columns, int(options.sample_mb * 1e6), options.seed)
    log.info("Training")
    tokenizer = train(sample.training, options)
    ids = to_numpy(tokenizer.encode(sample.held_out).values)
    held_out = len(string_bytes(sample.held_out)[0])
    notes = [each.message for each in (*sources.findings, *source.findings) if each.severity == "serious"]
    if unread := [part.split for part in sources.parts[1:]]:
        notes.append(f"Only train was sampled, not {' or '.join(unread)}.")
    notes += [f"Chose the column {shorten(name)}." for name in sources.chosen.values()]
    trained = TrainedTokenizer(
        path=str(folder.root),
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
    with folder as staged:
        write_tokenizer(tokenizer, staged)
        staged.commit({name: fact for name, fact in asdict(trained).items() if name != "path"})
    return trained


# The sample is the distinct passages with the smallest hashes, up to a number of bytes. One pass shuffles only
# hashes and sizes, to find how small a hash must be. A second fetches those passages.


@dataclass(frozen=True)
class Sample:
    training: pa.Array
    held_out: pa.Array
    corpus_bytes: int  # Of its distinct passages.
    rows_read: int
    rows_dropped: dict[str, int]


def draw(source: RowSource, columns: Sequence[str], size: int, seed: int) -> Sample:
    source = source.without_address().select(columns)
    sizes = source.rows().map(partial(_sizes, columns, seed), _SIZES)
    distinct = grouped(sizes, _SIZES.names[:-1], {"rows": "sum"}, partial(integers, "key"))
    totals = distinct.select(_TOTALS).map(partial(aggregated, _TOTALS[:2], {"size": "sum", "rows": "sum"}))
    bins, rows = Counter[int](), Counter[str]()
    for reason, bin_, weight, count in zip(*totals.collect().to_pydict().values(), strict=True):
        bins[bin_] += weight
        rows[reason] += count
    wanted, found, last = size + size // HELD_OUT + 2 * PASSAGE_BYTES, 0, 0
    for last in sorted(bins):
        if (found := found + bins[last]) >= wanted:
            break
    if not found:
        raise InputError("The input has no text, so nothing was written. Check INPUT and --where.")
    chosen = source.rows().map(partial(_chosen, columns, seed, last), _PASSAGES)
    chosen = grouped(chosen, _PASSAGES.names, {}, partial(integers, "key"), chosen.executor.partitions(found))
    texts = whole(chosen.collect().sort_by([("key", "ascending"), ("text", "ascending")])["text"])
    if source.check_unchanged:
        source.check_unchanged()
    offsets = string_bytes(texts)[1]
    if offsets[-1] != found:
        raise InputError("The rows changed between two passes. Save or cache them first.")
    if len(texts) < 2:
        raise InputError(
            "The input is one short text, which leaves none to evaluate the tokenizer on. Give more text."
        )
    held = max(1, int(np.searchsorted(offsets, min(size, found) // HELD_OUT, "right")) - 1)
    stop = int(np.searchsorted(offsets, offsets[held] + size, "right")) - 1
    read = rows.pop(_READ)
    return Sample(texts[held:stop], texts[:held], sum(bins.values()), read, dict(sorted(rows.items())))


def passages(texts: pa.Array, size: int = PASSAGE_BYTES) -> pa.Array:
    """Long texts cut about every `size` bytes: before a space or line break if one is near, else between characters.

    >>> passages(pa.array(["one two three", "", None, "ééééé"]), 9).to_pylist()
    ['one two', ' three', 'éééé', 'é']
    """
    data, offsets = string_bytes(texts)
    counts = np.maximum(np.diff(offsets) - 1, 0) // size
    marks = np.repeat(offsets[:-1], counts) + size * ranges(1, counts)
    behind = data[marks[:, None] - np.arange(min(_LOOK_BACK, size))]
    merit = 2 * np.isin(behind, (10, 32)) + (behind & 0xC0 != 0x80)
    return strings_from(data, np.unique(np.concatenate([offsets, marks - merit.argmax(axis=1)])))


def _keyed(batch: pa.RecordBatch, columns: Sequence[str], seed: int) -> tuple[pa.Array, Ints, Ints]:
    """Each passage's key, and its bin: the key rounded down to 7 significant bits, so that bins are few."""
    if SKIPPED in batch.schema.names:
        batch = batch.filter(batch[SKIPPED].is_null())
    texts = pa.concat_arrays([batch[name] for name in columns])
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        raise InputError(
            f"A text in {listed(columns)} is not valid UTF-8. Read it with its own encoding (often cp1252)."
        ) from None
    texts = passages(texts)
    keys = (hash_rows([texts], seed % 2**32 + 1) >> np.uint64(11)).astype(np.int64)
    return texts, keys, keys.astype(np.float64).view(np.int64) >> 46


def _sizes(columns: Sequence[str], seed: int, batches: Batches) -> Batches:
    rows = Counter({_READ: 0})
    for batch in batches:
        rows[_READ] += batch.num_rows
        if SKIPPED in batch.schema.names:
            for each in batch[SKIPPED].drop_null().value_counts().to_pylist():
                rows[each["values"]] += each["counts"]
        texts, keys, bins = _keyed(batch, columns, seed)
        sizes = np.diff(string_bytes(texts)[1])
        yield pa.record_batch([pa.repeat(_READ, len(keys)), keys, bins, sizes, 0 * keys], schema=_SIZES)
    zeros = [0] * len(rows)
    yield pa.record_batch([list(rows), zeros, zeros, zeros, list(rows.values())], schema=_SIZES)


def _chosen(columns: Sequence[str], seed: int, last_bin: int, batches: Batches) -> Batches:
    for batch in batches:
        texts, keys, bins = _keyed(batch, columns, seed)
        yield pa.record_batch([keys, texts], schema=_PASSAGES).filter(pa.array(bins <= last_bin))


# BPE, WordPiece and Unigram, set up for the trainers of the `tokenizers` library


_ROLES = {
    "bpe": {"eos": "<|endoftext|>", "pad": "<|pad|>"},
    "wordpiece": {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"},
    "unigram": {"pad": "<pad>", "eos": "</s>", "unk": "<unk>"},
}
_BATCH = 1000


def _check(options: Training) -> None:
    """What needs no text."""
    extra("tokenizers")
    if any(len(token.strip()) < 2 for token in options.special_token):
        raise ParameterError("--special-token needs two characters or more, as in '<mask>'.")
    if options.algorithm != "wordpiece" and options.vocab_size <= (least := 256 + len(_specials(options))):
        raise ParameterError(
            f"--vocab-size must be more than {least}, for the 256 bytes and the special tokens, not "
            f"{options.vocab_size}."
        )


def train(texts: pa.Array, options: Training) -> PretrainedTokenizer:
    library, specials = extra("tokenizers"), _specials(options)
    tokenizer = (_wordpiece if options.algorithm == "wordpiece" else _byte_level)(library, texts, options)
    if (size := tokenizer.get_vocab_size()) != options.vocab_size:
        raise ParameterError(
            f"The sample gives only {size:,} tokens, not {options.vocab_size:,}. Lower --vocab-size, or train on "
            "more text."
            if size < options.vocab_size
            else f"The sample's characters alone take {size:,} tokens. Raise --vocab-size, or use --algorithm bpe."
        )
    frames = {
        "wordpiece": ("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1"),
        "unigram": ("$A </s>", "$A </s> $B </s>"),
    }
    if frame := frames.get(options.algorithm):
        used = [(token, tokenizer.token_to_id(token)) for token in specials if token in frame[0].split()]
        tokenizer.post_processor = library.processors.TemplateProcessing(*frame, special_tokens=used)
    roles = {f"{role}_token": token for role, token in _ROLES[options.algorithm].items()}
    return build_tokenizer(json.loads(tokenizer.to_str()), roles)


def _specials(options: Training) -> list[str]:
    return list(dict.fromkeys([*_ROLES[options.algorithm].values(), *options.special_token]))


def _byte_level(library: Any, texts: pa.Array, options: Training) -> Any:
    """Every byte is a token, so no text is unknown and decoding gives it back."""
    shared = {
        "vocab_size": options.vocab_size,
        "special_tokens": _specials(options),
        "initial_alphabet": library.pre_tokenizers.ByteLevel.alphabet(),
        "show_progress": False,
    }
    if options.algorithm == "bpe":
        model, trainer = library.models.BPE(), library.trainers.BpeTrainer(**shared)
    else:
        model = library.models.Unigram()
        trainer = library.trainers.UnigramTrainer(unk_token="<unk>", **shared)
    tokenizer = library.Tokenizer(model)
    tokenizer.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = library.decoders.ByteLevel()
    tokenizer.train_from_iterator(_batches(texts), trainer)
    return tokenizer


def _wordpiece(library: Any, texts: pa.Array, options: Training) -> Any:
    def made_of(vocabulary: dict[str, int]) -> Any:
        tokenizer = library.Tokenizer(library.models.WordPiece(vocabulary, unk_token="[UNK]"))
        tokenizer.normalizer = library.normalizers.BertNormalizer(lowercase=False)
        tokenizer.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = library.decoders.WordPiece()
        return tokenizer

    def learnt(size: int, first: list[str]) -> dict[str, int]:
        trainer = library.trainers.WordPieceTrainer(
            vocab_size=size, special_tokens=first, show_progress=False
        )
        (tokenizer := made_of({})).train_from_iterator(_batches(texts), trainer)
        return dict(tokenizer.get_vocab())

    # The trainer numbers "##a" and the like in a random order, and breaks ties by number. So they go in first.
    specials = _specials(options)
    tokenizer = made_of(learnt(options.vocab_size, specials + sorted(learnt(0, []))))
    tokenizer.add_special_tokens(specials)
    return tokenizer


def _batches(texts: pa.Array) -> Iterator[list[str]]:
    return (texts.slice(start, _BATCH).to_pylist() for start in range(0, len(texts), _BATCH))
