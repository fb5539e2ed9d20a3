"""A folder of files for another program. `sparkprep.json` describes them, and tells a later run what it may replace."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from sparkprep.errors import DatasetError
from sparkprep.storage import Location

RECORD = "sparkprep.json"
_DRAFT = re.compile(r".*\.[0-9a-f]{8}\.tmp")


class ExportFolder:
    """Files are written under temporary names until `commit`. Leaving the `with` block before that removes them."""

    def __init__(self, root: Location, overwrite: bool) -> None:
        self.root, self._overwrite = root, overwrite
        self._drafts: dict[str, Location] = {}
        self._replaced()

    def __enter__(self) -> ExportFolder:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        for draft in self._drafts.values():
            with suppress(OSError):
                self.root.filesystem.delete_file(draft.path)
        if isinstance(error, OSError):
            raise self._error(error) from None

    def create(self, name: str) -> pa.NativeFile:
        self._drafts[name] = self.root / f"{name}.{uuid.uuid4().hex[:8]}.tmp"
        return self._drafts[name].create()

    def write(self, name: str, text: str) -> None:
        with self.create(name) as file:
            file.write(text.encode())

    def commit(self, facts: Mapping[str, Any]) -> None:
        """The old files go first, so that a new `.bin` never stands beside an old `.idx`."""
        own = {draft.path for draft in self._drafts.values()}
        for name in self._replaced():
            if (path := (self.root / name).path) not in own:
                self.root.filesystem.delete_file(path)
        (self.root / RECORD).write(json.dumps({**facts, "files": list(self._drafts)}, indent=1).encode())
        for name in list(self._drafts):
            self._drafts[name].move(self.root / name)
            del self._drafts[name]

    def _replaced(self) -> list[str]:
        """The files of an earlier run. Any other file is refused."""
        try:
            if self.root.info().is_file:
                raise DatasetError(f"{self.root} is a file. Name a new or empty folder.")
            present, listed = self.root.files(), set()
            if RECORD in present:
                with suppress(ValueError, KeyError, TypeError):
                    listed = {RECORD, *json.loads((self.root / RECORD).read().to_pybytes())["files"]}
        except OSError as error:
            raise self._error(error) from None
        if other := next((n for n in sorted(present) if n not in listed and not _DRAFT.fullmatch(n)), None):
            raise DatasetError(
                f"{self.root} holds {other!r}, so it is left alone. Name a new or empty folder."
            )
        if listed and not self._overwrite:
            raise DatasetError(
                f"{self.root} holds an earlier run's files. Pass --overwrite (overwrite=True)."
            )
        return [name for name in present if name != RECORD]

    def _error(self, error: OSError) -> DatasetError:
        cause = " ".join(str(error).split())
        return DatasetError(f"{self.root} cannot be written ({cause}). Check its space and its permissions.")
