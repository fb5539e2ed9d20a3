"""The data that a fitted step carries: a vocabulary, a matrix of vectors, a tokenizer."""

from __future__ import annotations

import base64
import hashlib
import json
import zlib
from collections import deque
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, ClassVar, TypeVar

import pyarrow as pa

A = TypeVar("A", bound="Asset")

# A worker unpickles its closure for every task. These are the assets that it has already indexed.
_recent: deque[Asset] = deque(maxlen=8)
_MOST_TEXT = 4 << 20


class Asset:
    """An immutable Arrow table and a few JSON facts. It is saved and sent as Arrow IPC, never as a pickle."""

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type[Asset]]] = {}
    table: pa.Table
    facts: dict[str, Any]

    def __init_subclass__(cls) -> None:
        Asset.kinds[cls.kind] = cls

    @classmethod
    def from_table(cls: type[A], table: pa.Table, **facts: Any) -> A:
        asset = cls.__new__(cls)
        asset.table, asset.facts = table.replace_schema_metadata(), facts
        return asset

    @staticmethod
    def from_bytes(data: pa.Buffer | bytes) -> Asset:
        """The inverse of `data`. The table shares the buffer's memory."""
        table = pa.ipc.open_file(data).read_all()
        facts = json.loads(table.schema.metadata[b"sparkprep"])
        asset = Asset.kinds[facts.pop("kind")].from_table(table, **facts)
        asset.__dict__["data"] = pa.py_buffer(data)
        return asset

    @cached_property
    def data(self) -> pa.Buffer:
        table = self.table.replace_schema_metadata(
            {"sparkprep": json.dumps({"kind": self.kind, **self.facts})}
        )
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table.combine_chunks())
        return sink.getvalue()

    @cached_property
    def name(self) -> str:
        """The kind and a hash of the content, such as `vocabulary-3fa2c1d09b7e5a44`."""
        return f"{self.kind}-{content_hash(self.data)}"

    @cached_property
    def as_text(self) -> str | None:
        """For a column's metadata, which Spark copies into every plan and file. None if it is too large."""
        if self.data.size > 16 * _MOST_TEXT:
            return None
        text = base64.b64encode(zlib.compress(self.data, 1)).decode()
        return text if len(text) <= _MOST_TEXT else None

    @staticmethod
    @lru_cache(8)
    def from_text(name: str, text: str) -> Asset | None:
        """The inverse of `as_text`. None if the text is not that of the asset `name`."""
        with suppress(ValueError, zlib.error):
            data = zlib.decompressobj().decompress(base64.b64decode(text), 16 * _MOST_TEXT)
            if name.endswith(f"-{content_hash(data)}"):
                return Asset.from_bytes(data)
        return None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Asset) and self.facts == other.facts and self.table.equals(other.table)

    def __hash__(self) -> int:
        return hash((self.kind, self.table.num_rows))

    def __reduce__(self) -> tuple[Any, ...]:
        # The class goes along so that a fresh worker imports it, which registers its kind.
        return _restore, (type(self), self.name, self.data.to_pybytes())


def content_hash(data: pa.Buffer | bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def _restore(kind: type[Asset], name: str, data: bytes) -> Asset:
    asset = next((known for known in tuple(_recent) if known.name == name), None)
    if asset is None:
        asset = kind.from_bytes(data)
        _recent.append(asset)
    return asset
