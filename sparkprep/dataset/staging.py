"""Where a run's files wait for its commit, and how an earlier run, which may only be stalled, is stopped.

A run may go on only while its folder holds its claim. No lock or clock is involved. Before each change that could
do harm, a run first writes something and then checks its claim. A later run first deletes that claim and then looks
for what was written, so one of the two always notices the other.

- A manifest is committed by moving a draft. Once a later run has deleted the draft, the move fails.
- A shard's name holds its run's id, so deleting a dead shard is safe at any later time.
- Other files, such as vocabularies, are named by their content, and a later run may write the same name again.
  `remove_reusable` deletes those.
"""

from __future__ import annotations

import os
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pyarrow import fs

from sparkprep.dataset.manifest import MANIFEST
from sparkprep.errors import DatasetError, status_of
from sparkprep.storage import Location

STAGING = "_staging"
_REMOVING = "removing-"
UNSHARED = "On a cluster, write to storage that all machines share."


@dataclass(frozen=True)
class Staging:
    """One run's folder. It pickles, for the tasks that write there."""

    root: Location
    run: str

    @property
    def folder(self) -> str:
        return f"{STAGING}/{self.run}"

    @property
    def claim(self) -> Location:
        return self.root / f"{self.folder}/claim"

    @property
    def drafts(self) -> Location:
        """The folder of the files that the driver writes for the commit."""
        return self.root / f"{self.folder}/drafts"

    @property
    def moves(self) -> Location:
        """The note that says where a commit is about to move each staged file."""
        return self.root / f"{self.folder}/moves"

    def is_owner(self) -> bool:
        return self.claim.exists()

    @contextmanager
    def attempt(self, name: str) -> Iterator[str]:
        """For a task: the start of its files' paths. If it fails, or outlives its run, they are removed."""
        with storage_errors(self.root):
            self._check()
            try:
                yield f"{self.folder}/{name}/"
                self._check()
            except BaseException:
                with suppress(OSError):
                    self.root.filesystem.delete_dir((self.root / f"{self.folder}/{name}").path)
                    if self.root.is_local and not self.is_owner():
                        os.rmdir((self.root / self.folder).path)
                        os.rmdir((self.root / STAGING).path)
                raise

    def _check(self) -> None:
        # If the run was taken over, the driver reports that instead. If it has ended, nobody sees this error.
        if not self.is_owner():
            raise DatasetError(f"An executor does not see what the driver wrote in {self.root}. {UNSHARED}")

    def check_owner(self) -> None:
        if not self.is_owner():
            raise DatasetError(
                f"A later run has taken over {self.root}, so this one stops. Give each run its own output."
            ) from None

    def take_over(self) -> list[Staging]:
        """Claim the output, so that no earlier run can commit. Gives those runs, with their shards intact."""
        self.claim.create().close()
        entries = self._entries()
        self.check_owner()  # So none of those entries is a later run's.
        earlier = []
        for entry in entries:
            if not entry.is_file and entry.base_name != self.run:
                earlier.append(Staging(self.root, entry.base_name))
                earlier[-1]._stop()
            elif entry.is_file and not entry.base_name.startswith(_REMOVING):
                (self.root / f"{STAGING}/{entry.base_name}").delete()
        return earlier

    def _stop(self) -> None:
        self.claim.delete()
        # Any other file system may move a file by reading and writing it, and so commit a draft that is gone.
        can_stop = self.root.has_atomic_rename or self.root.is_object_store
        if not can_stop and (self.drafts / MANIFEST).exists():
            raise DatasetError(
                f"An earlier run is in the middle of its commit to {self.root}, and this file system offers no safe "
                f"way to stop it. Wait for it to end. If it is no longer running, delete {self.root / self.folder}."
            )
        self.drafts.delete(folder=True)

    def remove_reusable(self, names: Collection[str]) -> None:
        """Delete files whose names a later run may write again. After a takeover, they are left to that run."""
        root = self.root
        if not names:
            return
        if root.has_atomic_rename:
            # A later run deletes the folder of drafts first, so a rename that comes too late fails.
            for name in names:
                try:
                    if self.is_owner():
                        root.filesystem.move((root / name).path, (self.drafts / uuid.uuid4().hex).path)
                except OSError:
                    if self.is_owner() and (root / name).exists():
                        raise
            return
        # Here nothing can stop a late deletion, so it is announced for `check_not_being_removed`.
        notice = root / f"{STAGING}/{_REMOVING}{self.run}"
        try:
            with notice.create() as file:
                file.write("\n".join(names).encode())
            if self.is_owner():
                for name in names:
                    (root / name).delete()
        finally:
            notice.delete()

    def check_not_being_removed(self, names: Collection[str]) -> None:
        """Refuse to commit a file that an earlier run may still delete."""
        for entry in self._entries():
            if entry.is_file and entry.base_name.startswith(_REMOVING):
                notice = self.root / f"{STAGING}/{entry.base_name}"
                try:
                    announced = notice.read().to_pybytes().decode().split("\n")
                except FileNotFoundError:  # That run has just finished.
                    continue
                if name := next((name for name in announced if name in names), None):
                    raise DatasetError(
                        f"An earlier run was stopped while it deleted {self.root / name}, which this run needs. "
                        f"Wait for it to end. If it is no longer running, delete {notice}. Then run this job again."
                    )

    def _entries(self) -> list[fs.FileInfo]:
        folder = self.root / STAGING
        return list(folder.filesystem.get_file_info(fs.FileSelector(folder.path, allow_not_found=True)))


@contextmanager
def storage_errors(root: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise storage_error(root, error) from None


def storage_error(root: Location, error: OSError) -> DatasetError:
    cause = os.strerror(error.errno) if error.errno else " ".join(str(error).split())
    return DatasetError(
        f"{root} cannot be written ({cause}). Check that it can be reached, its space and its permissions.",
        status_of(error),
    )
