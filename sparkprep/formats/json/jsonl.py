"""JSON objects as rows. The first rows fix the columns; a later value that does not fit is a bad row."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from sparkprep.columnar.ragged import whole
from sparkprep.errors import InputError, shorten
from sparkprep.formats.files.column_names import distinct
from sparkprep.formats.files.lines import LONG_LINE
from sparkprep.formats.files.rows import Fault, ParsedRows
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.json.records import Records, records
from sparkprep.formats.json.value_types import (
    MAX_KEYS,
    FieldPath,
    Misfit,
    by_key,
    fitter,
    spelled,
    type_of,
    widened,
)

SAMPLE_BYTES, SAMPLE_FILES = 2 << 20, 16
_VERBATIM = (pa.string(), pa.list_(pa.string()))
_NOT_OBJECT = Fault("broken_json", "not a JSON object")


@dataclass(frozen=True)
class JsonLines:
    schema: pa.Schema
    keys: dict[str, str]  # Each column's key in the file.
    verbatim: frozenset[str] = frozenset()  # Keys declared as strings: they take any value, as JSON text.
    closed: bool = True  # Whether all columns are wanted, so that a new key would be lost.
    untyped: frozenset[str] = frozenset()  # Keys that are null in all the first rows.
    fields: Sequence[FieldPath] = ()  # For columns of which only some nested fields are wanted, those fields.

    @classmethod
    def of(cls, files: Sequence[TextFile], declared: Mapping[str, pa.DataType] | None = None) -> JsonLines:
        declared = declared or {}
        objects, complaint = _sample(files)
        groups = by_key(objects)
        if len(groups) > MAX_KEYS:
            raise InputError(
                f"{files[0]} has more than the limit of {MAX_KEYS:,} keys. Save each row as its own object."
            )
        types = {key: type_of(values) for key, values in groups.items()} | dict(declared)
        if not types:
            raise InputError(complaint or f"{files[0]} is empty: it has no JSON object with a key.")
        keys = dict(zip(distinct(types), types, strict=True))
        verbatim = frozenset(key for key, type_ in declared.items() if type_ in _VERBATIM)
        untyped = frozenset(key for key, values in groups.items() if values.count(None) == len(values))
        schema = pa.schema([(name, types[key]) for name, key in keys.items()])
        return cls(schema, keys, verbatim, untyped=untyped)

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        wanted = pa.schema([(self.keys[name], self.schema.field(name).type) for name in names])
        for found in records(file, start, stop):
            columns = self._at_once(found, wanted) or self._one_by_one(found, wanted)
            yield ParsedRows(dict(zip(names, columns, strict=True)), found.offsets, found.faults)

    def _only(self, key: str) -> list[FieldPath]:
        return [path[1:] for path in self.fields if self.keys[path[0]] == key]

    def _at_once(self, found: Records, wanted: pa.Schema) -> list[pa.Array] | None:
        """Arrow's parser, for a block in which every line is one object that fits as it is."""
        data = np.frombuffer(found.block, np.uint8)
        if found.faults or (data[found.starts] != ord("{")).any() or (data[found.ends - 1] != ord("}")).any():
            return None
        # Arrow treats a new key alike at every depth, and one inside a wanted column must be noticed.
        nested = any(
            "struct<" in str(reduce(lambda type_, name: type_.field(name).type, path, key.type))
            for key in wanted
            for path in self._only(key.name) or [()]
        )
        new_keys = "error" if self.closed else "infer" if nested else "ignore"
        try:
            table = pa.json.read_json(
                pa.BufferReader(found.block),
                pa.json.ReadOptions(use_threads=False, block_size=len(found.block) + 1),
                pa.json.ParseOptions(explicit_schema=wanted, unexpected_field_behavior=new_keys),
            )
            table.validate(full=True)
        except (pa.ArrowException, UnicodeError):
            return None
        columns = [whole(table.column(key)) for key in wanted.names]
        fits = [column.type for column in columns] == wanted.types and table.num_rows == len(found.starts)
        return columns if fits else None

    def _one_by_one(self, found: Records, wanted: pa.Schema) -> list[pa.Array]:
        fitters = {
            key.name: fitter(key.type, key.name in self.verbatim, self._only(key.name)) for key in wanted
        }
        columns: dict[str, list[Any]] = {key: [None] * len(found.starts) for key in fitters}
        known = set(self.keys.values())
        for row, record in found.values():
            if type(record) is not dict:
                found.faults[row] = _NOT_OBJECT
                continue
            try:
                for key, fit in fitters.items():
                    columns[key][row] = fit(record.get(key))
                for key in sorted(record.keys() - known) if self.closed else ():
                    if record[key] is not None:
                        raise Misfit("unknown_key", "is a key that the first rows do not have")
            except Misfit as misfit:
                reason, cause = misfit.args
                remedy = "Mend it" if reason == "invalid_utf8" else self._declaring(key, record[key], wanted)
                found.faults[row] = Fault(reason, f"{shorten(key)} {cause}", remedy)
        return [pa.array(columns[key.name], key.type) for key in wanted]

    def _declaring(self, key: str, value: Any, wanted: pa.Schema) -> str:
        """Advice that names a schema under which both this value and the first rows fit."""
        known = key in wanted.names and key not in self.untyped
        try:
            type_ = widened(wanted.field(key).type, value) if known else type_of([value])
            column = "" if type_ is None else spelled(pa.field(key, type_))
        except UnicodeEncodeError:  # Half of a surrogate pair in a key.
            column = ""
        if not (0 < len(column) < 500 and column.isprintable()):
            return "Mend it"
        return f"Declare the column with --option {shlex.quote('schema=' + column)}"


def _sample(files: Sequence[TextFile]) -> tuple[list[dict[str, Any]], str | None]:
    """The first objects, and what is wrong with the first record that is not one."""
    objects, complaint, size = [], None, 0
    for number, file in enumerate(files):
        for found in records(file):
            for row, value in found.values():
                if type(value) is dict:
                    objects.append(value)
                else:
                    found.faults[row] = _NOT_OBJECT
            if found.faults and not complaint and not objects:
                row, fault = min(found.faults.items())
                place = file.place(fault.at[1] if fault.at else int(found.offsets[row]))
                complaint = fault.message(place, "check --format")
            size += len(found.block)
            if size >= SAMPLE_BYTES or (objects and found.block is LONG_LINE):  # Its end may be far off.
                return objects, complaint
        if objects and number + 1 >= SAMPLE_FILES:
            break
    return objects, complaint
