"""A record of what a run read, and with which options. --resume and --append compare a new run with it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sparkprep import __version__
from sparkprep.corpus.progress import digest
from sparkprep.corpus.protocol import Fusable, is_ours
from sparkprep.dataset.manifest import DataFile, Manifest
from sparkprep.dataset.progress.batch_files import read_file, write_file
from sparkprep.dataset.progress.input_files import InputFile
from sparkprep.dataset.staging import Staging
from sparkprep.errors import shorten
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.functions import Function
from sparkprep.kernels.hiding import hidden_texts
from sparkprep.options import flag
from sparkprep.storage import Location, storage_errors
from sparkprep.tasks.inputs import Sources

FILES = "files"  # What the file of a `Record` holds.
_FREE = ("input", "overwrite", "resume", "append")  # The input is known by its files.


@dataclass(frozen=True)
class Record:
    task: str
    options: dict[str, Any]
    versions: dict[str, str]
    files: dict[str, list[InputFile]]  # By split, in the order of the run's inputs.
    stages: list[list[str]]  # Each one's name and digest, before fitting. They cover files that options name.
    selecting: list[list[str]]  # The same for the user's own stages that a dataset's pipeline leaves out.
    keyed: Sequence[str] = ()  # The corpus stages whose keys are in the dataset.

    @classmethod
    def of(
        cls,
        task: str,
        options: Mapping[str, Any],
        sources: Sources,
        stages: Sequence[Any],
        before: Sequence[Any],
        vectors: Mapping[str, Any],
    ) -> Record:
        marks = [
            [type(s).__name__, digest([s.values(), [getattr(s, n, None) for n in (*s.assets, "function")]])]
            for s in stages
        ]
        return cls(
            task,
            {name: value for name, value in options.items() if name not in _FREE},
            {"sparkprep": __version__, "pyarrow": pa.__version__, "numpy": np.__version__},
            sources.files,
            marks + [["--vectors", digest([each])] for each in vectors.values()],
            selecting(before),
        )

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Record:
        known = {name: data[name] for name in cls.__dataclass_fields__}
        files = {split: [InputFile(*file) for file in own] for split, own in data["files"].items()}
        return replace(cls(**known), files=files)

    def masked(self, masking: Sequence[Kernel]) -> Record:
        """Without personal data in the files' names."""
        files = {}
        for split, own in self.files.items():
            paths = hidden_texts(masking, (file.path for file in own))
            names = hidden_texts(masking, (file.name for file in own))
            files[split] = [f._replace(path=p, name=n) for f, p, n in zip(own, paths, names, strict=True)]
        return replace(self, files=files)

    def to_dict(self) -> dict[str, Any]:
        return vars(self)

    def write(self, staging: Staging, keys: Mapping[str, Sequence[DataFile]], run: int) -> list[DataFile]:
        """Stage this record, and give it with the `keys` as the dataset's `run`th."""
        data = json.dumps(replace(self, keyed=list(keys)).to_dict()).encode()
        with storage_errors(staging.root):
            own = replace(write_file(staging.root, f"{staging.folder}/{FILES}.json", data), holds=FILES)
        return [replace(file, run=run) for files in ([own], *keys.values()) for file in files]

    def changes(self, earlier: Record) -> list[str]:
        """Each difference, as a clause."""
        if self.task != earlier.task:
            return [f"the task was {earlier.task}"]
        found = [
            f"{name} was version {old} and is now {self.versions.get(name)}"
            for name, old in earlier.versions.items()
            if old != self.versions.get(name)
        ]
        found += [
            f"{flag(name)} was {_shown(old)} and is now {_shown(self.options.get(name, old))}"
            for name, old in earlier.options.items()
            if old != self.options.get(name, old)
        ]
        found += self._changed_files(earlier)
        if not found and list(self.files) != list(earlier.files):  # A task is known by its input's position.
            found.append(f"the splits were given in the order {', '.join(earlier.files)}")
        if not found and self.stages != earlier.stages:
            odd = [name for name, mark in self.stages if [name, mark] not in earlier.stages]
            what = ("the stage " * odd[0].isidentifier() + odd[0]) if odd else "the list of stages"
            found.append(f"{what} has changed, or a file that it is made from, such as a tokenizer")
        return found

    def _changed_files(self, earlier: Record) -> Iterator[str]:
        now, then = (
            {(split, file.place, file.name): file for split, files in each.files.items() for file in files}
            for each in (self, earlier)
        )
        for key, file in now.items():
            if key not in then:
                yield f"{file.path} is new in the input"
            elif not file.is_unchanged(then[key]):
                yield f"{file.path} has changed"
        yield from (f"{file.path} is no longer in the input" for key, file in then.items() if key not in now)


def records(root: Location, manifest: Manifest) -> list[Record]:
    """Of the runs that made a dataset, in order."""
    files = (file for file in manifest.record if file.holds == FILES)
    return [Record.from_dict(json.loads(read_file(root, file).to_pybytes())) for file in files]


def selecting(before: Sequence[Any]) -> list[list[str]]:
    steps = [stage.step() for stage in before if isinstance(stage, Fusable)]
    return [[step.name, digest(step)] for step in steps if not step.saved() or isinstance(step, Function)]


def obstacle(sources: Sources, before: Sequence[Any]) -> str | None:
    """Why a run can have no record."""
    if split := next((split for split, files in sources.files.items() if not files), None):
        return (
            f"the input of {split} is a DataFrame, or a source other than Delta or Iceberg, which has no files or "
            "versions to show what is new or changed"
        )
    if foreign := next((stage for stage in before if not is_ours(stage)), None):
        return (
            f"{type(foreign).__name__} is not a stage of sparkprep's, so there is no way to tell whether it "
            "has changed"
        )
    return None


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "not given" if value in (None, []) else shorten(value)
