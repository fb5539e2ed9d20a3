"""JSON objects as rows. A survey of all the rows gives the columns, and a value that does not fit is a bad row."""

from __future__ import annotations

import json
import pickle
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from sparkprep.columnar.ragged import Ints, to_numpy, whole
from sparkprep.errors import InputError, shorten
from sparkprep.formats.files.column_names import distinct, listed
from sparkprep.formats.files.parsing import (
    LONG_LINE,
    Fault,
    Parsed,
    ParsedRows,
    blocks,
    cut,
    find,
    spans,
    too_large,
    undecodable,
)
from sparkprep.formats.files.text_file import TextFile, is_too_large
from sparkprep.formats.json_types import MAX_KEYS, JsonShape, Misfit, fitter

SAMPLE_BYTES, SAMPLE_FILES = 2 << 20, 16
_VERBATIM = (pa.string(), pa.list_(pa.string()))
_NOT_OBJECT = Fault("broken_json", "not a JSON object")


@dataclass(frozen=True)
class JsonLines:
    schema: pa.Schema
    keys: dict[str, str]  # Each column's key in the file.
    declared: Mapping[str, pa.DataType]  # A key declared as a string takes any value, as JSON text.
    under: str | None = None  # The key that holds the rows, in files that are one object each.
    renamed: Mapping[str, str] = field(default_factory=dict)  # For a column, a file with another instead.

    @classmethod
    def of(
        cls,
        files: Sequence[TextFile],
        declared: Mapping[str, pa.DataType] | None = None,
        under: str | None = None,
    ) -> JsonLines:
        """With the columns of the first rows."""
        shapes, complaint = _sample(files, under)
        parser = cls(pa.schema([]), {}, declared or {}, under).fitting(shapes)
        if not parser.keys:
            raise InputError(complaint or f"{files[0]} is empty: it has no JSON object with a key.")
        return parser

    def fitting(self, shapes: Mapping[str, JsonShape]) -> JsonLines:
        """With the columns that hold these files' rows."""
        rows = JsonShape()
        for name, shape in shapes.items():
            if len(rows.merge(shape).inside) > MAX_KEYS:
                raise InputError(
                    f"{name} has more than the limit of {MAX_KEYS:,} keys. Save each row as its own object."
                )
        types = {key: rows.inside[key].type() for key in rows.keys} | dict(self.declared)
        keys = dict(zip(distinct(types), types, strict=True))
        filled = {
            frozenset(k for k in shape.keys if shape.inside[k].kinds): name for name, shape in shapes.items()
        }
        renamed = {}
        for column, key in keys.items():
            beside = set().union(*(own for own in filled if key in own))
            for own, name in filled.items():
                if beside and key not in own and key not in self.declared and own - beside:
                    renamed[column] = f"{name} has {listed(sorted(own - beside))}"
        schema = pa.schema([(name, types[key]) for name, key in keys.items()])
        return replace(self, schema=schema, keys=keys, renamed=renamed)

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Parsed:
        wanted = pa.schema([(self.keys[name], self.schema.field(name).type) for name in names])
        for found in records(file, start, stop, self.under):
            table = found.at_once(wanted, "ignore")
            columns = map(whole, table.columns) if table else self._one_by_one(found, wanted)
            yield ParsedRows(dict(zip(names, columns, strict=True)), found.offsets, found.faults)

    def _one_by_one(self, found: Records, wanted: pa.Schema) -> list[pa.Array]:
        fitters = {key.name: fitter(key.type, self.declared.get(key.name) in _VERBATIM) for key in wanted}
        columns: dict[str, list[Any]] = {key: [None] * len(found.starts) for key in fitters}
        for row, record in found.objects():
            try:
                for key, fit in fitters.items():
                    columns[key][row] = fit(record.get(key))
            except Misfit as misfit:
                reason, cause = misfit.args
                remedy, option = "Mend it", shlex.quote(f"schema=`{key}` string")
                if reason == "wrong_type" and key.isprintable():
                    remedy = f"Read the column as JSON text with --option {option}"
                found.faults[row] = Fault(reason, f"{shorten(key)} {cause}", remedy)
        return [pa.array(columns[key.name], key.type) for key in wanted]


class JsonSurvey:
    """A parser whose one row for each range is the pickled `JsonShape` of that range's objects."""

    schema = pa.schema({"shape": pa.binary()})

    def __init__(self, under: str | None) -> None:
        self.under, self.seen, self._last = under, JsonShape(), ""

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        if file.name < self._last:  # Keys stand in the order of their first rows, whichever task sees them.
            self.seen = JsonShape()
        shape, self._last = JsonShape(), file.name
        for found in records(file, start, stop, self.under):
            shape.merge(self.shape_of(found))
        data = pickle.dumps(shape)
        column = cut(data, np.array([0]), np.array([len(data)])).view(pa.binary())
        yield ParsedRows({"shape": column}, np.array([start]))

    def shape_of(self, found: Records) -> JsonShape:
        """Arrow parses a block that holds nothing new. Its own inference has no bound on the number of keys."""
        known = self.seen.type(keyless=pa.struct([]))
        if (
            self.seen.keys
            and pa.types.is_struct(known)
            and (table := found.at_once(pa.schema(known), "error"))
        ):
            with suppress(OverflowError):
                return JsonShape().add_array(whole(table.to_struct_array()))
        shape = JsonShape().add([record for _, record in found.objects()])
        self.seen.merge(shape)
        return shape


def _sample(files: Sequence[TextFile], under: str | None) -> tuple[dict[str, JsonShape], str | None]:
    """The shapes of the first files' first objects, and what is wrong with the first record that is not one."""
    shapes: dict[str, JsonShape] = {}
    survey, complaint, size = JsonSurvey(under), None, 0
    for number, file in enumerate(files):
        for found in records(file, under=under):
            shapes.setdefault(str(file), JsonShape()).merge(survey.shape_of(found))
            if found.faults and not complaint:
                row, fault = min(found.faults.items())
                place = file.place(fault.at[1] if fault.at else int(found.offsets[row]))
                complaint = fault.message(place, "check --format")
            size += len(found.block)
            # The end of a long line may be far off.
            if size >= SAMPLE_BYTES or (survey.seen.kinds and found.block is LONG_LINE):
                return shapes, complaint
        if survey.seen.kinds and number + 1 >= SAMPLE_FILES:
            break
    return shapes, complaint


# The NDJSON of TensorFlow.js's intent classifier: `[[{"token": ..., "tag": ...}, ...], intent]`

_WRONG_SHAPE = Fault("broken_json", 'not of the form [[{"token": ..., "tag": ...}, ...], intent]')


def is_tfjs(file: TextFile) -> bool:
    return bool(re.match(rb"\s*\[\s*\[", file.head()))


class Tfjs:
    schema = pa.schema(
        [("tokens", pa.list_(pa.string())), ("tags", pa.list_(pa.string())), ("label", pa.string())]
    )

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Parsed:
        fitters = [fitter(type_) for type_ in self.schema.types]
        for found in records(file, start, stop):
            sentences: list[Sequence[Any]] = [(None, None, None)] * len(found.starts)
            for row, value in found.values():
                try:
                    sentences[row] = [fit(part) for fit, part in zip(fitters, _parts(value), strict=True)]
                except (Misfit, KeyError, TypeError):
                    found.faults[row] = _WRONG_SHAPE
            columns = zip(self.schema, zip(*sentences, strict=True), strict=True)
            arrays = {key.name: pa.array(values, key.type) for key, values in columns}
            yield ParsedRows(arrays, found.offsets, found.faults)


def _parts(value: Any) -> tuple[Any, Any, Any]:
    if type(value) is not list or len(value) != 2 or type(value[0]) is not list:
        raise TypeError
    words, intent = value
    tokens = [word["token"] for word in words]
    untagged = words and not any("tag" in word for word in words)
    return tokens, None if untagged else [word["tag"] for word in words], intent


# Where the records of a file lie: one a line, in one array, or indented one after another

MAX_DEPTH = 50
_SCAN_BYTES, _KEY_BYTES = 1 << 20, 1 << 10
_TOO_DEEP = Fault(
    "json_too_deep", f"JSON is nested deeper than the limit of {MAX_DEPTH} levels", "Flatten it"
)
_BETWEEN = b" \t\r\n,"
_ARRAY = re.compile(rb"\s*\[\s*(\{|\]|\[\s*\[\s*[\[{\]])")
_INDENTED = re.compile(rb'\s*\{[ \t]*[\r\n]\s*"')


@dataclass(frozen=True)
class Records:
    file: TextFile
    block: bytes  # JSON Lines.
    starts: Ints
    ends: Ints
    offsets: Ints
    faults: dict[int, Fault]

    def values(self) -> Iterator[tuple[int, Any]]:
        """Each good record as Python values. A broken one joins `faults` instead."""
        for row, (start, end) in enumerate(zip(self.starts.tolist(), self.ends.tolist(), strict=True)):
            if row not in self.faults:
                try:
                    yield row, json.loads(self.block[start:end].decode())
                except ValueError as error:
                    detail = getattr(error, "msg", "a number is too long")
                    before = getattr(error, "doc", "")[: getattr(error, "pos", 0)]
                    at = self.file, int(self.offsets[row]) + len(before.encode())
                    self.faults[row] = Fault("broken_json", f"not valid JSON ({detail})", at=at)

    def objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for row, value in self.values():
            if type(value) is dict:
                yield row, value
            else:
                self.faults[row] = _NOT_OBJECT

    def at_once(self, schema: pa.Schema, new_keys: str) -> pa.Table | None:
        """Arrow's parser, for a block in which every line is one object that fits as it is."""
        data = np.frombuffer(self.block, np.uint8)
        if self.faults or (data[self.starts] != ord("{")).any() or (data[self.ends - 1] != ord("}")).any():
            return None
        try:
            table = pa.json.read_json(
                pa.BufferReader(self.block),
                pa.json.ReadOptions(use_threads=False, block_size=len(self.block) + 1),
                pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=new_keys),
            )
            table.validate(full=True)
        except (pa.ArrowException, UnicodeError):
            return None
        return table if table.schema == schema and table.num_rows == len(self.starts) else None


def is_json_lines(file: TextFile) -> bool:
    head = file.head()
    return not (_ARRAY.match(head) or _INDENTED.match(head))


def records(
    file: TextFile, start: int = 0, stop: int | None = None, under: str | None = None
) -> Iterator[Records]:
    by_line = under is None and is_json_lines(file)
    if start and not by_line:
        return
    for offset, block in (
        blocks(file, start, stop, file.newline(), long_lines=True) if by_line else _as_lines(file, under)
    ):
        starts, ends = spans(block)
        data = np.frombuffer(block, np.uint8)
        if ((data[starts] <= 32) | (data[ends - 1] <= 32) | (data[ends - 1] == ord(","))).any():
            lines = cut(block, starts, ends)
            starts = ends - to_numpy(pc.binary_length(pc.ascii_ltrim(lines, " \t\r")))
            ends = starts + to_numpy(
                pc.binary_length(pc.ascii_rtrim(pc.ascii_ltrim(lines, " \t\r"), " \t\r,"))
            )
            starts, ends = starts[starts < ends], ends[starts < ends]
        deep = [row for row in _crowded(data, starts, ends) if _is_deep(block[starts[row] : ends[row]])]
        faults = dict.fromkeys(deep, _TOO_DEEP) | undecodable(file, block, starts, ends, offset)
        large = [0] if block is LONG_LINE else np.flatnonzero(is_too_large(ends - starts)).tolist()
        faults |= dict.fromkeys(large, too_large())
        if len(starts):
            yield Records(file, block, starts, ends, starts + offset, faults)


def _crowded(data: Ints, starts: Ints, ends: Ints) -> list[int]:
    """The records that may have enough brackets to be too deep."""
    counts = ends - starts
    if len(data) < 8 * _SCAN_BYTES:  # In a huge block, the places of all brackets take too much memory.
        opening = np.flatnonzero(data | 32 == ord("{"))  # "[" differs from "{" in that one bit.
        counts = np.searchsorted(opening, ends) - np.searchsorted(opening, starts)
    return [*np.flatnonzero(counts > MAX_DEPTH).tolist()]


def _is_deep(record: bytes) -> bool:
    return any(depths.max(initial=0) > MAX_DEPTH for _, depths in _Brackets().scan(record))


class _Brackets:
    """Finds the brackets outside strings, and the depth after each, in a text that comes in pieces.

    >>> list(_Brackets().scan(b'{"]": []}'))
    [(array([0, 6, 7, 8]), array([1, 2, 1, 0]))]
    """

    def __init__(self) -> None:
        self._depth = self._quotes = 0
        self._escape = b""

    def scan(self, text: bytes) -> Iterator[tuple[Ints, Ints]]:
        for start in range(0, len(text), _SCAN_BYTES):
            piece = self._escape + text[start : start + _SCAN_BYTES]
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")[len(self._escape) :]
            folded, quotes = np.frombuffer(piece, np.uint8) | 32, find(piece, ord('"'))
            at = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
            at = at[(np.searchsorted(quotes, at) + self._quotes) & 1 == 0]
            depths = self._depth + np.cumsum(np.where(folded[at] == ord("{"), 1, -1))
            self._depth = int(depths[-1]) if len(at) else self._depth
            self._quotes += len(quotes)
            self._escape = b"\\" if piece.endswith(b"\\") else b""
            yield at + start, depths


def _array_under(file: TextFile, key: str) -> Iterator[tuple[int, bytes]]:
    """The chunks of the array that the file's one object has under this key."""
    name = re.compile(re.escape(json.dumps(key, ensure_ascii=False).encode()) + rb"\s*:\s*\[\Z")
    brackets, before, objects = _Brackets(), b"", 0
    edges: list[int] = []  # Where the array starts, and where it ends.
    for offset, chunk in file.chunks():
        text = before + chunk
        for at, depths in brackets.scan(chunk):
            objects += int((depths == 0).sum())
            for place in [] if edges else at[depths == 2].tolist():
                end = len(before) + place + 1
                if not edges and name.search(text, max(0, end - _KEY_BYTES), end):
                    edges.append(offset + place)
            if len(edges) == 1:
                edges += (at[(depths == 1) & (at + offset > edges[0])][:1] + offset + 1).tolist()
        if edges and (
            part := chunk[max(0, edges[0] - offset) : max(0, edges[1] - offset) if edges[1:] else None]
        ):
            yield max(offset, edges[0]), part
        before = text[-_KEY_BYTES:]
    if not edges or objects != 1:
        raise InputError(
            f"{file} is not one whole object with a list under {shorten(key)}. Check --option field."
        )


def _as_lines(file: TextFile, under: str | None) -> Iterator[tuple[int, bytes]]:
    """Stream an array, or indented objects, as JSON Lines in which each record keeps its offset."""
    is_array = under is not None or bool(_ARRAY.match(file.head()))
    brackets, held, begin = _Brackets(), bytearray(), -1
    edges: list[int] = []  # The brackets that open and close the records that are held, in turn.
    lowest = np.zeros(1, np.int64)  # The least depth so far. It is negative once the array has ended.
    passing = False  # Whether the rest of a record that is too large is still to come.
    for offset, chunk in file.chunks() if under is None else _array_under(file, under):
        if begin < 0:
            skipped = chunk.index(b"[") + 1 if is_array else 0
            begin, offset, chunk = offset + skipped, offset + skipped, chunk[skipped:]
        for at, depths in brackets.scan(chunk):
            opens = (depths == 1) & (np.frombuffer(chunk, np.uint8)[at] | 32 == ord("{"))
            lowest = np.minimum.accumulate(np.append(lowest[-1], depths))
            edges += (offset + at[(opens | (depths == 0)) & (lowest[1:] >= 0)]).tolist()
        if passing:
            if len(edges) < 2:
                continue
            begin, chunk, edges, passing = edges[1] + 1, chunk[edges[1] + 1 - offset :], edges[2:], False
        held += chunk
        if whole := [edge - begin for edge in edges[: len(edges) // 2 * 2]]:
            lines, held = _one_a_line(held[: whole[-1] + 1], whole), held[whole[-1] + 1 :]
            yield begin, lines
            begin, edges = begin + whole[-1] + 1, edges[len(whole) :]
        if lowest[-1] < 0 and held.strip(_BETWEEN) != b"]":
            break
        if is_too_large(len(held)):
            begin, held, passing = begin + len(held) - len(held.lstrip(_BETWEEN)), bytearray(), True
            yield begin, LONG_LINE
    if passing or held.strip(_BETWEEN) != (b"]" if is_array else b""):
        place = file.place(begin + len(held) - len(held.lstrip(_BETWEEN)))
        raise InputError(f"{place}: the JSON is cut off or broken from here on. Mend it, or fetch it again.")


def _one_a_line(text: bytearray, edges: list[int]) -> bytes:
    """The separator between two records becomes the line break. Anything else between them is left as a bad row."""
    text = text.replace(b"\n", b" ")
    for end, start in zip([-1, *edges[1:-1:2]], edges[::2], strict=True):
        gap = text[end + 1 : start]
        text[end + 1 : start] = gap.replace(b",", b"\n") if gap.strip() else b"\n" * len(gap)
    return b"".join([text, b"\n"])
