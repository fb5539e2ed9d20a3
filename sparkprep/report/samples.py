"""Stored rows, decoded for reading. The terminal and the page draw the same values."""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import pyarrow as pa

from sparkprep.dataset.manifest import Manifest
from sparkprep.display import aligned, visible
from sparkprep.formats.files.column_names import FILE, OFFSET
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.tokenizers.pretrained import PretrainedTokenizer

HEAD, TAIL = 240, 60  # The tokens shown of a longer row.
_BLOCKS = "seq_lengths"
_ALIGNMENT = ("word_ids", "word_starts", "word_count")  # The tags on the tokens show what these say.

# A byte-level tokenizer spells the bytes that do not print as the characters from U+0100 on.
_UNPRINTED = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
_BYTES = {256 + place: byte for place, byte in enumerate(_UNPRINTED)}


@dataclass
class Token:
    text: str
    kind: str = "word"  # Or "unknown", "special", "padding" or "gap". The last two stand for many positions.
    tag: str | None = None
    loss: bool = False
    opens: bool = False  # A further document of a packed block starts here.


@dataclass
class SampleLine:
    """One column of a sample: its tokens, or else its value."""

    name: str
    value: str = ""
    tokens: list[Token] = field(default_factory=list)
    spaced: bool = True  # False when the tokens bring their own spaces.


def decode(manifest: Manifest, rows: pa.Table) -> list[list[SampleLine]]:
    columns = {name: manifest.columns[name] for name in rows.column_names if name in manifest.columns}
    spelling = {name: spelling_of(manifest, column) for name, column in columns.items()}
    return [
        _sample({name: cell_value(rows[name][row]) for name in columns}, columns, spelling)
        for row in range(rows.num_rows)
    ]


def cell_value(cell: pa.Scalar) -> Any:
    try:
        return cell.as_py()
    except (UnicodeDecodeError, OverflowError):  # Spark passes on bad UTF-8, and dates past the year 9999.
        return f"({cell.type} that Python cannot hold)"


def _sample(row: dict[str, Any], columns: dict[str, Column], spelling: dict[str, str]) -> list[SampleLine]:
    sequences = [n for n, c in columns.items() if c.role in ("ids", "targets") and isinstance(row[n], list)]
    beside = _aligned(row, columns, sequences)
    lines = []
    for name, column in columns.items():
        if name in beside.values():
            ids = next(ids for ids, labels in beside.items() if labels == name)
            learnt, (start, stop) = sum(label != IGNORE for label in row[name]), _span(row, ids, columns[ids])
            if column.vocabulary == columns[ids].vocabulary or learnt != stop - start:
                lines.append(
                    SampleLine(name, f"{learnt:,} of {max(learnt, stop - start):,} positions carry loss")
                )
        elif name in sequences:
            tokens = _tokens(row, name, columns, beside.get(name), spelling[name])
            spaced = spelling[name] == "words" or any(token.tag for token in tokens)
            lines.append(SampleLine(name, "" if tokens else "(empty)", tokens, spaced))
        elif name in (FILE, OFFSET) and FILE in row and OFFSET in row:
            if name == FILE:  # A packed block has a source for each document.
                files, offsets = (row[n] if isinstance(row[FILE], list) else [row[n]] for n in (FILE, OFFSET))
                sources = "; ".join(text or "(null)" for text in map(source_text, files, offsets))
                lines.append(SampleLine("source", visible(sources, 2000)))
        elif name in _ALIGNMENT and beside:
            continue
        elif not any(name == columns[other].length_column for other in sequences):
            lines.append(SampleLine(name, _plain(row, name, column)))
    return lines


def source_text(file: str | None, offset: int | None) -> str | None:
    return None if file is None else f"{visible(file, 200)}, offset {offset}"


def _aligned(row: dict[str, Any], columns: dict[str, Column], sequences: list[str]) -> dict[str, str]:
    """For each column of ids, the column to show on its tokens: tags, or labels that mark the loss."""
    beside = {}
    for name in (name for name in sequences if columns[name].role == "targets"):
        for ids in sequences:
            if columns[ids].role != "ids" or ids in beside or len(row[ids]) != len(row[name]):
                continue
            if columns[ids].width != columns[name].width:
                continue
            tags = columns[name].vocabulary != columns[ids].vocabulary
            same = all(label in (IGNORE, id_) for label, id_ in zip(row[name], row[ids], strict=True))
            if tags or (same and name == "labels"):
                beside[ids] = name
                break
    return beside


def _span(row: dict[str, Any], name: str, column: Column) -> tuple[int, int]:
    """The positions that are not padding."""
    values, left = row[name], column.pad_side == "left"
    length = row.get(column.length_column or "")
    if not isinstance(length, int):
        length = len(values)
        # With no stored length, padding is recognized by its id, unless that id is also EOS.
        is_end = column.pad_id == getattr(column.vocabulary, "eos_id", -1)
        if column.width and column.role != "other" and not is_end:
            inward = values if left else values[::-1]
            length -= next((n for n, id_ in enumerate(inward) if id_ != column.pad_id), length)
    length = min(length, len(values))
    return (len(values) - length, len(values)) if left else (0, length)


def _tokens(
    row: dict[str, Any], name: str, columns: dict[str, Column], labels: str | None, spelling: str
) -> list[Token]:
    column, ids = columns[name], row[name]
    start, stop = _span(row, name, column)
    places = [*range(start, stop)]
    if (skipped := len(places) - HEAD - TAIL) > 1:
        places = places[:HEAD] + places[-TAIL:]
    vocabulary = column.vocabulary
    special = set() if vocabulary is None else set(vocabulary.special_tokens.values())
    unknown = set() if vocabulary is None else {vocabulary.unknown_id} - {getattr(vocabulary, "eos_id", None)}
    parts = row.get(column.length_column or _BLOCKS)
    opens = set(accumulate(parts)) if isinstance(parts, list) else set()
    tags = columns[labels] if labels and columns[labels].vocabulary != vocabulary else None

    def marked(token: Token, place: int) -> Token:
        if labels and (label := row[labels][place]) != IGNORE:
            token.tag, token.loss = (_name(tags, label), False) if tags else (None, True)
        return token

    tokens, utf8 = [], codecs.getincrementaldecoder("utf-8")("replace")
    for place in places:
        id_, text = ids[place], _spelled(column, ids[place])
        kind = "unknown" if id_ in unknown else "special" if id_ in special or id_ == IGNORE else "word"
        if kind == "word" and spelling in ("bytes", "metaspace"):
            text = utf8.decode(token_bytes(text, spelling))  # A character shows in the piece that ends it.
        tokens.append(marked(Token(visible(text, 80), kind, opens=place in opens), place))
    if skipped > 1:
        tokens.insert(HEAD, Token(f"{skipped:,} more tokens", "gap"))
    if padding := len(ids) - (stop - start):
        token = marked(Token(f"{padding:,} padding", "padding"), 0 if start else stop)
        tokens.insert(0 if start else len(tokens), token)
    return tokens


def spelling_of(manifest: Manifest, column: Column) -> str:
    """How a column's tokens are joined into text: "words", "characters", "bytes" or "metaspace"."""
    if not isinstance(column.vocabulary, PretrainedTokenizer):
        return "characters" if manifest.options.get("tokenizer") == "char" else "words"
    definition = column.vocabulary.definition
    if re.search(r'"type":\s*"ByteLevel"', definition):
        return "bytes"
    return "metaspace" if re.search(r'"(replacement|content)":\s*"(▁|\\u2581)"', definition) else "words"


def token_bytes(token: str, spelling: str) -> bytes:
    """What a token stands for, in a tokenizer whose tokens bring their own spaces."""
    if spelling == "bytes":
        return token.translate(_BYTES).encode("latin-1", "backslashreplace")
    byte = re.fullmatch("<0x([0-9A-F]{2})>", token)
    return bytes.fromhex(byte[1]) if byte else token.replace("▁", " ").encode()


def _spelled(column: Column, id_: Any) -> str:
    if column.vocabulary is None or not isinstance(id_, int) or not 0 <= id_ < len(column.vocabulary):
        return str(id_)
    token = column.vocabulary.decode(id_)
    return str(id_ if token is None else token)


def _name(column: Column, id_: Any) -> str:
    return visible(_spelled(column, id_), 80)


def _plain(row: dict[str, Any], name: str, column: Column) -> str:
    value = row[name]
    if column.role in ("label", "multilabel", "number") and (value in (None, []) or value != value):
        return "(no label)"
    if column.role == "label" or (column.role == "feature" and column.vocabulary and isinstance(value, int)):
        return "(no label)" if value == IGNORE else f"{_name(column, value)} (id {value})"
    if value is None:
        return "(null)"
    if isinstance(value, list):
        value = value[slice(*_span(row, name, column))][:100]
    if column.role in ("ids", "multilabel"):
        return visible(
            ", ".join(_name(column, id_) for id_ in (value if isinstance(value, list) else [value])), 400
        )
    return f"{value:.7g}" if column.role == "number" else visible(value, 200)


# Decoded samples, as plain text that needs no colour


def sample_lines(manifest: Manifest, rows: pa.Table) -> list[list[tuple[str, str]]]:
    """For each stored row, the name and the text of each column."""
    return [[(line.name, _text(line)) for line in sample] for sample in decode(manifest, rows)]


def samples_text(manifest: Manifest, rows: pa.Table, numbers: Sequence[int] = ()) -> str:
    """Stored rows with their ids as tokens, and a key to the marks that they use."""
    samples = decode(manifest, rows)
    blocks = [
        "\n".join([f"Sample {number}", *aligned([(line.name, _text(line)) for line in sample])])
        for number, sample in zip(numbers or range(1, len(samples) + 1), samples, strict=True)
    ]
    tokens = [token for sample in samples for line in sample for token in line.tokens]
    unknown = next((token.text for token in tokens if token.kind == "unknown"), None)
    marks = {
        f"{unknown} is an unknown word": unknown,
        "token/TAG is a tag": any(token.tag for token in tokens),
        "[[tokens]] carry loss": any(token.loss for token in tokens),
        "|| stands between the documents of a block": any(token.opens for token in tokens),
    }
    key = "; ".join(mark for mark, used in marks.items() if used)
    return "\n\n".join([*blocks, f"Key: {key}."] if key else blocks)


def _text(line: SampleLine) -> str:
    parts, blank = [], Token("")
    for before, token, after in zip(
        [blank, *line.tokens], line.tokens, [*line.tokens[1:], blank], strict=False
    ):
        many = token.kind in ("padding", "gap")
        text = f"[{token.text}]" if many else (token.text.strip() or "␣") if line.spaced else token.text
        text += f"/{token.tag}" if token.tag else ""
        if token.loss and (token.opens or not before.loss):
            text = f"[[{text}"
        if token.loss and (after.opens or not after.loss):
            text = f"{text}]]"
        if token.opens:
            parts.append(" || ")
        elif line.spaced or many or before.kind in ("padding", "gap"):
            parts.append(" ")
        parts.append(text)
    return "".join(parts).removeprefix(" ") or line.value
