"""What a run has finished, noted in its staging folder for a run that resumes it.

An entry is a small file that is written after the work that it describes. Nothing is synced: an entry and the
files that it names carry checksums, and what fails its check is done again.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sparkprep.dataset.shards import checksum
from sparkprep.dataset.staging import STAGING, Staging
from sparkprep.storage import Location

_ENTRY, _JOB = ".done", "job"


@dataclass(frozen=True)
class Attempt:
    """A run that did not end, with its description of the job and the paths of its entries."""

    run: str
    job: Any
    entries: Sequence[str]


@dataclass(frozen=True)
class Journal:
    """`earlier` has the paths of the resumed attempts' entries, by name. It pickles, for the tasks."""

    staging: Staging
    earlier: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def begin(cls, staging: Staging, job: Any, resumed: Sequence[Attempt]) -> Journal:
        write_note(staging.root / f"{staging.folder}/{_JOB}", job)
        earlier: dict[str, list[str]] = {}
        for path in (path for attempt in resumed for path in attempt.entries):
            earlier.setdefault(path.rpartition("/")[2].removesuffix(_ENTRY), []).append(path)
        return cls(staging, earlier)

    def only(self, prefix: str) -> Journal:
        return Journal(self.staging, {n: paths for n, paths in self.earlier.items() if n.startswith(prefix)})

    def found(self, name: str) -> Iterator[Any]:
        """The earlier entries of this name that can be read."""
        values = (read_note(self.staging.root / path) for path in self.earlier.get(name, ()))
        return (value for value in values if value is not None)

    def note(self, name: str, value: Any, prefix: str | None = None) -> None:
        """A task gives the `prefix` of its attempt."""
        write_note(self.staging.root / f"{prefix or f'{self.staging.folder}/'}{name}{_ENTRY}", value)


def attempts(root: Location) -> list[Attempt]:
    """The runs into this folder that finished some work and left it there."""
    entries: dict[str, list[str]] = {}
    for name in sorted((root / STAGING).files()):
        if name.endswith(_ENTRY):
            entries.setdefault(name.partition("/")[0], []).append(f"{STAGING}/{name}")
    jobs = {run: read_note(root / f"{STAGING}/{run}/{_JOB}") for run in entries}
    return [Attempt(run, job, entries[run]) for run, job in jobs.items() if job is not None]


def write_note(file: Location, value: Any) -> None:
    data = json.dumps(value).encode()
    file.put(f"{checksum([data])}\n".encode() + data)


def read_note(file: Location) -> Any:
    """None if it is missing or damaged."""
    try:
        mark, _, data = file.read().to_pybytes().partition(b"\n")
    except FileNotFoundError:
        return None
    return json.loads(data) if mark == checksum([data]).encode() else None
