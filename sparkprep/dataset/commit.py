"""Turn staged shards into a dataset. The manifest is the commit: a reader sees the old dataset or the new.

Every file is written in the run's staging folder and then moved, singly, so no folder is ever renamed. A run
starts by deleting what earlier runs staged. One of those that is still alive then has no manifest to move.
"""

from __future__ import annotations

import json
import os
import re
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
from pyarrow import fs

from sparkprep.dataset.manifest import DROPPED, MANIFEST, Manifest, Shard
from sparkprep.dataset.staging import OWNER, STAGING, UNSHARED, Staging, storage_errors
from sparkprep.errors import DatasetError, ParameterError
from sparkprep.storage import Location, PathLike

REPORT = "report.html"
_OURS = re.compile(
    rf"{STAGING}/.*|pipeline/[a-z]+-[0-9a-f]{{16}}\.(arrow|json)|[^/]+/part-\d{{5,}}-[0-9a-f]{{12}}\.parquet"
    rf"|{REPORT}(\.[0-9a-f]{{8}}\.tmp)?"
)


def output_location(path: PathLike | Location, filesystem: fs.FileSystem | None = None) -> Location:
    if isinstance(path, str) and filesystem is None:
        path = re.sub(r"^(\w\w+):/(?!/)", r"\1:///", path)  # Spark's spelling, which is no local folder.
    try:
        return Location.of(path, filesystem)
    except ParameterError as error:
        raise ParameterError(
            f"{error} The driver commits through pyarrow, even with --io spark. Write to a place that pyarrow "
            "reaches, and copy the folder."
        ) from None


def check_output(root: Location, overwrite: bool) -> None:
    """Refuse a place that holds something that a run might destroy."""
    with storage_errors(root):
        if root.info().is_file:
            raise DatasetError(f"{root} is a file. Name a new or empty folder.")
        if (root / MANIFEST).exists():
            if _listed(root) is None:
                raise DatasetError(f"{root} has a {MANIFEST} that is not sparkprep's. Name a new folder.")
            if not overwrite:
                raise DatasetError(f"{root} already holds a dataset. Pass --overwrite (overwrite=True).")
            return
        if other := next((n for n in root.files() if not _OURS.fullmatch(n) or n == REPORT), None):
            raise DatasetError(
                f"{root} is not a dataset, and holds {other!r}, so it is left alone. Name a new or empty folder."
            )


class Output:
    """One run's claim on a folder. Leaving the `with` block without a commit removes all that the run wrote."""

    def __init__(self, root: Location, overwrite: bool) -> None:
        self.root, self._overwrite = root, overwrite
        self.staging = Staging(root, uuid.uuid4().hex[:12])
        self._existed = True
        self._placed: list[str] = []
        self._manifest: bytes | None = None

    def __enter__(self) -> Output:
        check_output(self.root, self._overwrite)
        try:
            with storage_errors(self.root):
                self._existed = self.root.exists()
                (self.root / OWNER).write(self.staging.run.encode())
                earlier = {name.partition("/")[0] for name in (self.root / STAGING).files() if "/" in name}
                self._check_owner()  # So none of those folders is a later run's.
                for run in earlier:
                    self._remove_folder(f"{STAGING}/{run}")
        except BaseException:
            self._leave()
            raise
        return self

    def __exit__(self, kind: object = None, error: object = None, trace: object = None) -> None:
        try:
            if isinstance(error, Exception):  # Whatever failed, a later run is the likely cause.
                with suppress(OSError):
                    self._check_owner()
        finally:
            self._leave()

    def _leave(self) -> None:
        with suppress(OSError, pa.ArrowException):  # What cannot be removed now, the next run removes.
            owns = self.staging.is_owner()
            # A move can fail, or be interrupted, after it has taken effect.
            if self._placed and not self._is_committed():
                self._remove(self._placed)
            self._remove_folder(STAGING if owns else self.staging.folder)
            self._remove_empty_folders()

    def commit(
        self, manifest: Manifest, files: Mapping[str, bytes | pa.Buffer], report: str | None = None
    ) -> Manifest:
        """Move the manifest's staged shards into place, add `files`, and replace the manifest."""
        with storage_errors(self.root):
            manifest, stale = self._place(manifest, files, report)
            self._move(MANIFEST)
        self._placed = []
        try:
            self._remove(stale)
        except OSError as error:
            raise DatasetError(
                f"{self.root} holds the new dataset, but also older files that cannot be removed "
                f"({' '.join(str(error).split())}). Read it with sparkprep.load, or run again with --overwrite."
            ) from None
        if report is not None:
            with suppress(OSError):  # The dataset stands, and `sparkprep report` draws the page again.
                self._move(REPORT)
        return manifest

    def _place(
        self, manifest: Manifest, files: Mapping[str, bytes | pa.Buffer], report: str | None
    ) -> tuple[Manifest, list[str]]:
        """Do all that comes before the commit. Gives the final manifest, and the files to remove after it."""
        before = self.root.files()
        self._check_owner()  # So `before` has no file of a later run.
        moves = {}

        def placed(folder: str, shards: list[Shard]) -> list[Shard]:
            for number, shard in enumerate(shards):
                if shard.path not in before or before[shard.path].size != shard.bytes:
                    raise DatasetError(
                        f"An executor wrote {self.root / shard.path}, but the driver does not see it. {UNSHARED}"
                    )
                moves[shard.path] = f"{folder}/part-{number:05d}-{self.staging.run}.parquet"
            return [replace(shard, path=moves[shard.path]) for shard in shards]

        splits = {
            name: replace(split, shards=placed(name, split.shards)) for name, split in manifest.splits.items()
        }
        manifest = replace(manifest, splits=splits, dropped=placed(DROPPED, manifest.dropped))
        self._manifest = manifest.to_bytes()
        # All that takes space is written before anything moves, so a full disk finds the dataset untouched.
        drafts = {**files, MANIFEST: self._manifest} | ({} if report is None else {REPORT: report.encode()})
        for name, data in drafts.items():
            with self._draft(name).create() as file:
                file.write(data)
        self._placed = [*moves.values(), *(name for name in files if name not in before)]
        _in_threads(lambda name: (self.root / name).move(self.root / moves[name]), moves)
        _in_threads(self._move, files)
        old = _listed(self.root) or set()
        if not self._overwrite and (self.root / MANIFEST).exists():
            raise DatasetError(f"Another run finished {self.root} meanwhile. Pass --overwrite to replace it.")
        self._check_owner()
        ours = (name for name in before if name in old or _OURS.fullmatch(name))
        return manifest, [name for name in ours if name not in files and not name.startswith(f"{STAGING}/")]

    def _draft(self, name: str) -> Location:
        return self.root / f"{self.staging.folder}/{name}"

    def _move(self, name: str) -> None:
        self._draft(name).move(self.root / name)

    def _is_committed(self) -> bool:
        try:
            return bool((self.root / MANIFEST).read().to_pybytes() == self._manifest)
        except FileNotFoundError:
            return False

    def _check_owner(self) -> None:
        if not self.staging.is_owner():
            raise DatasetError(
                f"A later run has taken over {self.root}, so this one stops. Give each run its own output."
            ) from None

    def _remove(self, names: Iterable[str]) -> None:
        def remove(name: str) -> None:
            path = (self.root / name).path
            try:
                if name.endswith(".parquet"):
                    self.root.filesystem.delete_file(path)
                elif self.staging.is_owner():
                    # A later run may place a file of this very name. It first removes this run's folder,
                    # so where folders are real, even a move that comes too late does no harm.
                    self.root.filesystem.move(path, self._draft(uuid.uuid4().hex).path)
            except OSError as error:  # HDFS does not always say that a missing file is the cause.
                if not isinstance(error, FileNotFoundError) and (self.root / name).exists():
                    raise

        _in_threads(remove, names)

    def _remove_folder(self, name: str) -> None:
        # A task that is still alive may be adding a file. It removes that itself.
        with suppress(OSError):
            self.root.filesystem.delete_dir((self.root / name).path)

    def _remove_empty_folders(self) -> None:
        if self.root.is_local:
            inner = [entry.path for entry in os.scandir(self.root.path) if entry.is_dir()]
            for path in inner + [self.root.path] * (not self._existed):
                with suppress(OSError):
                    os.rmdir(path)


def _in_threads(action: Callable[[str], object], names: Iterable[str]) -> None:
    """An object store takes a request for each file. The first failure cancels those that have not begun."""
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(action, names))


def _listed(root: Location) -> set[str] | None:
    """The shards of the dataset that is there now, or None if there is no manifest of ours."""
    try:
        data = json.loads((root / MANIFEST).read().to_pybytes())
        shards = {shard["path"] for split in data["splits"].values() for shard in split["shards"]}
        return shards if "sparkprep" in data["versions"] else None
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return None
