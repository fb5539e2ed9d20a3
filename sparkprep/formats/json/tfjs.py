"""The NDJSON of TensorFlow.js's intent classifier: `[[{"token": ..., "tag": ...}, ...], intent]`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from sparkprep.formats.files.rows import Fault, ParsedRows
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.json.records import records
from sparkprep.formats.json.value_types import Misfit, fitter

_WRONG_SHAPE = Fault("broken_json", 'not of the form [[{"token": ..., "tag": ...}, ...], intent]')


def is_tfjs(file: TextFile) -> bool:
    return bool(re.match(rb"\s*\[\s*\[", file.head()))


class Tfjs:
    schema = pa.schema(
        [("tokens", pa.list_(pa.string())), ("tags", pa.list_(pa.string())), ("label", pa.string())]
    )

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        fitters = [fitter(type_) for type_ in self.schema.types]
        for found in records(file, start, stop):
            sentences: list[Sequence[Any]] = [(None, None, None)] * len(found.starts)
            for row, value in found.values():
                try:
                    sentences[row] = [fit(part) for fit, part in zip(fitters, _parts(value), strict=True)]
                except (Misfit, KeyError, TypeError):
                    found.faults[row] = _WRONG_SHAPE
            columns = zip(self.schema, zip(*sentences, strict=True), strict=True)
            yield ParsedRows(
                {key.name: pa.array(values, key.type) for key, values in columns}, found.offsets, found.faults
            )


def _parts(value: Any) -> tuple[Any, Any, Any]:
    if type(value) is not list or len(value) != 2 or type(value[0]) is not list:
        raise TypeError
    words, intent = value
    tokens = [word["token"] for word in words]
    untagged = words and not any("tag" in word for word in words)
    return tokens, None if untagged else [word["tag"] for word in words], intent
