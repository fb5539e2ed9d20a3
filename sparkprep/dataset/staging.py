"""Where a run's files wait for its commit, and how an earlier run, which may only be stalled, is stopped.

A run may go on only while its folder holds its claim. No lock or clock is involved. Before each change that could
do harm, a run first writes something and then checks its claim. A later run first deletes that claim and then looks
for what was written, so one of the two always notices the other.

- A manifest is committed by moving a draft. Once a later run has deleted the draft, the move fails. Where a move
  may read and then write, it is announced, and a later run refuses to start meanwhile.
- A shard's name holds its run's id, so deleting a dead shard is safe at any later time.
- Other files, such as vocabularies, are named by their content, and a later run may write the same name again.
  `remove_reusable` deletes those.
"""

from __future__ import annotations

import os
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass

from sparkprep.dataset.manifest import MANIFEST
from sparkprep.errors import DatasetError
from sparkprep.storage import Location, storage_errors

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
        name = f"{self.folder}/{name}-{uuid.uuid4().hex[:12]}"
        with storage_errors(self.root):
            self._check()
            try:
                yield f"{name}/"
                self._check()
            except BaseException:
                with suppress(OSError):
                    (self.root / name).delete(folder=True)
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
        self.claim.put(b"")
        entries = (self.root / STAGING).children()
        self.check_owner()  # So none of those entries is a later run's.
        earlier = [
            Staging(self.root, run) for run, info in entries.items() if not info.is_file and run != self.run
        ]
        for each in earlier:
            each.claim.delete()
        self.check_not_being_removed([MANIFEST])
        for each in earlier:
            each.drafts.delete(folder=True)
        for name, info in entries.items():
            if info.is_file and not name.startswith(_REMOVING):
                (self.root / f"{STAGING}/{name}").delete()
        return earlier

    def commit(self) -> None:
        """Move the draft of the manifest into place."""
        can_be_stopped = self.root.has_atomic_rename or self.root.is_object_store
        with nullcontext() if can_be_stopped else self._announced([MANIFEST]):
            self.check_owner()
            (self.drafts / MANIFEST).move(self.root / MANIFEST)

    def remove(self) -> None:
        with suppress(OSError):  # A task that is still alive may be adding a file. It removes that itself.
            (self.root / self.folder).delete(folder=True)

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
        with self._announced(names):
            if self.is_owner():
                for name in names:
                    (root / name).delete()

    @contextmanager
    def _announced(self, names: Collection[str]) -> Iterator[None]:
        """Tell later runs of a change to these files that they cannot stop."""
        notice = self.root / f"{STAGING}/{_REMOVING}{self.run}"
        try:
            notice.put("\n".join(names).encode())
            yield
        finally:
            notice.delete()

    def check_not_being_removed(self, names: Collection[str]) -> None:
        """Refuse to go on while an earlier run may still delete or replace one of these files."""
        folder = self.root / STAGING
        for notice in (folder / name for name in folder.children() if name.startswith(_REMOVING)):
            with suppress(FileNotFoundError):  # That run has just finished.
                if shared := set(notice.read().to_pybytes().decode().split("\n")).intersection(names):
                    raise DatasetError(
                        f"An earlier run was stopped while it deleted or replaced {self.root / min(shared)}, which "
                        f"this run needs. Wait for it to end. If it is no longer running, delete {notice}. Then "
                        "run this job again."
                    )
