"""Turn staged shards into a dataset. The manifest is the commit: a reader sees the old dataset or the new.

Every file is written in the run's staging folder and then moved, singly, so no folder is ever renamed.
`staging` keeps runs that overlap from harming each other.
"""

from __future__ import annotations

import json
import os
import re
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
from pyarrow import fs

from sparkprep.assets.base import content_hash
from sparkprep.dataset.manifest import DROPPED, MANIFEST, RECORD, DataFile, Manifest, Shard
from sparkprep.dataset.pipeline_files import asset_path, plan_assets
from sparkprep.dataset.progress.journal import attempts, read_note, write_note
from sparkprep.dataset.staging import STAGING, UNSHARED, Staging
from sparkprep.errors import DatasetError, ParameterError
from sparkprep.storage import Location, PathLike, storage_errors

REPORT = "report.html"
REJECTED = "rejected.html"  # The report of a run that failed a gate. The next commit removes it.
_OF_ONE_RUN = (
    rf"[^/]+/part-\d{{5,}}-[0-9a-f]{{12}}\.parquet|{RECORD}/part-\d{{5,}}-[0-9a-f]{{12}}\.(arrow|json)"
)
_OURS = re.compile(
    rf"{STAGING}/.*|pipeline/[a-z]+-[0-9a-f]{{16}}\.(arrow|json)|{_OF_ONE_RUN}|{REPORT}(\.[0-9a-f]{{8}}\.tmp)?"
    rf"|{REJECTED}"
)
Listed = TypeVar("Listed", Shard, DataFile)


def output_location(path: PathLike | Location, filesystem: fs.FileSystem | None = None) -> Location:
    if str(path).startswith("table:"):
        raise ParameterError(
            f"The output {path} names a table, but only a folder can be written here. For a table of samples, "
            f"write a dataset and then run: sparkprep export FOLDER {path} --to delta"
        )
    root = Location.of(path, filesystem)
    if root.is_local and not re.match(r"/|\w+:/", root.shown) and "PYSPARK_GATEWAY_PORT" in os.environ:
        from sparkprep.jvm.process import is_in_container

        if is_in_container():
            raise ParameterError(
                f"{root} is a relative path, and in cluster mode the driver's folder is deleted when the job "
                "ends. Name the output in full, as in hdfs:///user/NAME/out."
            )
    return root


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


def manifest_mark(root: Location) -> str:
    """A hash that identifies the folder's current commit, or "" if there is no manifest."""
    try:
        return content_hash((root / MANIFEST).read())
    except FileNotFoundError:
        return ""


class Output:
    """One run's claim on a folder. Leaving the `with` block without a commit removes all that the run wrote.

    A run that builds on an existing dataset passes that dataset's `manifest_mark` as `base`. With --resume,
    `resumes` lists the stopped runs whose staged files this one uses. Unless it is None, a run that fails
    leaves its finished work behind.
    """

    def __init__(
        self, root: Location, overwrite: bool, base: str | None = None, resumes: Collection[str] | None = None
    ) -> None:
        self.root, self._overwrite, self._base, self._resumes = root, overwrite, base, resumes
        self._committed = self._rejected = False
        self.staging = Staging(root, uuid.uuid4().hex[:12])
        self._new_folders: list[Path] = []  # On a local disk: the output, and those above it, if missing.
        self._placed: list[str] = []
        self._manifest: bytes | None = None

    def __enter__(self) -> Output:
        check_output(self.root, self._overwrite)
        try:
            with storage_errors(self.root):
                if self.root.is_local:
                    path = Path(self.root.path)
                    self._new_folders = [folder for folder in (path, *path.parents) if not folder.exists()]
                stopped = self.staging.take_over()
                if self._base is not None and manifest_mark(self.root) != self._base:
                    raise DatasetError(
                        f"Another run finished {self.root} meanwhile. Run this job again.", status=1
                    )
                for earlier in stopped:
                    if self._resumes:
                        self._move_back(earlier)
                    if earlier.run not in (self._resumes or ()):
                        earlier.remove()
        except BaseException:
            self._leave()
            raise
        return self

    def __exit__(self, kind: object = None, error: object = None, trace: object = None) -> None:
        try:
            if isinstance(error, Exception):  # Whatever failed, a later run is the likely cause.
                with suppress(OSError):
                    self.staging.check_owner()
        finally:
            self._leave()

    def _leave(self) -> None:
        with suppress(OSError, pa.ArrowException):  # What cannot be removed now, the next run removes.
            if self._placed:
                # A move can fail, or be interrupted, and still take effect. Without its draft it cannot.
                (self.staging.drafts / MANIFEST).delete()
                self._committed = self._is_committed()
                if not self._committed:
                    if self._resumes is not None:
                        self._move_back(self.staging)
                    self._remove(self._placed)
            if self._resumes is not None and not (self._committed or self._rejected) and attempts(self.root):
                self.staging.claim.delete()
                self.staging.drafts.delete(folder=True)
            else:
                for run in [*(self._resumes or ()), self.staging.run]:
                    Staging(self.root, run).remove()
            self._remove_empty_folders()

    def _move_back(self, run: Staging) -> None:
        """Return the files that a run moved for a commit that it did not make."""
        moves, listed = read_note(run.moves) or {}, _listed(self.root) or set()

        def move(staged: str) -> None:
            if moves[staged] not in listed:
                with suppress(OSError):  # It was not moved, or it is made again.
                    (self.root / moves[staged]).move(self.root / staged)

        _in_threads(move, moves)

    def commit(self, manifest: Manifest, files: Mapping[str, bytes | pa.Buffer]) -> Manifest:
        """Move the manifest's staged shards into place, add `files`, and replace the manifest.

        It may list files of the dataset that is there. Those stay, and so does that pipeline if `files` is empty.
        """
        with storage_errors(self.root):
            manifest, stale = self._place(manifest, files)
            self.staging.commit()
        self._placed, self._committed = [], True
        try:
            self.root.sync()  # The old files are needed until the new manifest is on the disk.
            self._remove(stale)
        except OSError as error:
            raise DatasetError(
                f"{self.root} holds the new dataset, but also older files that cannot be removed "
                f"({' '.join(str(error).split())}). Read it with sparkprep.load, or run again with --overwrite."
            ) from None
        return manifest

    def reject(self) -> None:
        """Keep no work for --resume, which would refuse the input once it is mended."""
        self._rejected = True

    def add_report(self, page: str, name: str = REPORT) -> None:
        """After the commit, which has removed the earlier dataset's report, or in its place."""
        with storage_errors(self.root):
            self._write_draft(name, page.encode())
            self.staging.check_owner()
            self.staging.check_not_being_removed([name])
            self._move(name)

    def _place(
        self, manifest: Manifest, files: Mapping[str, bytes | pa.Buffer]
    ) -> tuple[Manifest, list[str]]:
        """Do all that comes before the commit. Gives the final manifest, and the files to remove after it."""
        before = self.root.files()
        self.staging.check_owner()  # So `before` has no file of a later run.
        moves: dict[str, str] = {}
        staying = set() if files else _pipeline_files(self.root, manifest)

        def placed(folder: str, shards: list[Listed]) -> list[Listed]:
            for number, shard in enumerate(shards):
                if not shard.path.startswith(f"{STAGING}/"):
                    staying.add(shard.path)
                    continue
                if shard.path not in before or before[shard.path].size != shard.bytes:
                    raise DatasetError(
                        f"An executor wrote {self.root / shard.path}, but the driver does not see it. {UNSHARED}"
                    )
                moves[shard.path] = (
                    f"{folder}/part-{number:05d}-{self.staging.run}.{shard.path.rpartition('.')[2]}"
                )
            return [replace(shard, path=moves.get(shard.path, shard.path)) for shard in shards]

        splits = {
            name: replace(split, shards=placed(name, split.shards)) for name, split in manifest.splits.items()
        }
        manifest = replace(
            manifest,
            splits=splits,
            dropped=placed(DROPPED, manifest.dropped),
            record=placed(RECORD, manifest.record),
        )
        self._manifest = manifest.to_bytes()
        # All that takes space is written before anything moves, so a full disk finds the dataset untouched.
        drafts = {**files, MANIFEST: self._manifest}
        for name, data in drafts.items():
            self._write_draft(name, data)
        if manifest.record:  # No other run can be resumed.
            write_note(self.staging.moves, moves)
        _in_threads(lambda name: (self.root / name).sync(), moves)
        self.staging.check_owner()
        self.staging.check_not_being_removed(drafts)
        self._placed = [*moves.values(), *(name for name in files if name not in before)]
        _in_threads(lambda name: (self.root / name).move(self.root / moves[name]), moves)
        _in_threads(self._move, files)
        self._sync_folders([*moves.values(), *files])
        old = _listed(self.root) or set()
        if not self._overwrite and (self.root / MANIFEST).exists():
            raise DatasetError(f"Another run finished {self.root} meanwhile. Pass --overwrite to replace it.")
        self.staging.check_owner()
        ours = (name for name in before if (name in old or _OURS.fullmatch(name)) and name not in staying)
        return manifest, [name for name in ours if name not in files and not name.startswith(f"{STAGING}/")]

    def _sync_folders(self, names: Iterable[str]) -> None:
        """Sync the folders that hold these files, and those that hold the folders that this run made."""
        for folder in {"", *(name.rpartition("/")[0] for name in names)}:
            (self.root / folder).sync()
        for path in self._new_folders:
            Location.of(path.parent).sync()

    def _write_draft(self, name: str, data: bytes | pa.Buffer) -> None:
        draft = self.staging.drafts / name
        draft.put(data)
        draft.sync()

    def _move(self, name: str) -> None:
        (self.staging.drafts / name).move(self.root / name)

    def _is_committed(self) -> bool:
        try:
            current = (self.root / MANIFEST).read().to_pybytes()
        except FileNotFoundError:
            return False
        # A later run may have appended to this one's shards.
        return current == self._manifest or f"-{self.staging.run}.".encode() in current

    def _remove(self, names: list[str]) -> None:
        shards = {name for name in names if name.endswith(".parquet") or re.fullmatch(_OF_ONE_RUN, name)}
        _in_threads(lambda name: (self.root / name).delete(), shards)
        self.staging.remove_reusable([name for name in names if name not in shards])

    def _remove_empty_folders(self) -> None:
        if self.root.is_local:
            inner = [entry.path for entry in os.scandir(self.root.path) if entry.is_dir()]
            for path in inner + [self.root.path] * bool(self._new_folders):
                with suppress(OSError):
                    os.rmdir(path)


def _pipeline_files(root: Location, manifest: Manifest) -> set[str]:
    names = [
        each.name for c in manifest.columns.values() for each in (c.vocabulary, c.vectors) if each is not None
    ]
    names += plan_assets(root, manifest.plan) if manifest.plan else ()
    return {*map(asset_path, names), manifest.plan or ""}


def _in_threads(action: Callable[[str], object], names: Iterable[str]) -> None:
    """An object store takes a request for each file. The first failure cancels those that have not begun."""
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(action, names))


def _listed(root: Location) -> set[str] | None:
    """The shards and record of the dataset that is there now, or None if there is no manifest of ours."""
    try:
        data = json.loads((root / MANIFEST).read().to_pybytes())
        shards = {shard["path"] for split in data["splits"].values() for shard in split["shards"]}
        shards |= {file["path"] for key in (DROPPED, RECORD) for file in data.get(key, ())}
        return shards if "sparkprep" in data["versions"] else None
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return None
