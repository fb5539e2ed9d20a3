"""Keep an earlier run, which may only be stalled, from harming the dataset of a later one.

No lock or clock is involved. Before each change that could do harm, a run first writes something and then checks
its claim. A later run first deletes that claim and then looks for what was written, so one of the two always
notices the other.

- A manifest is committed by moving a draft. Once a later run has deleted the draft, the move fails.
- A shard's name holds its run's id, so deleting a dead shard is safe at any later time.
- Other files, such as vocabularies, are named by their content, and a later run may write the same name again.
  `remove_reusable` deletes those.
"""

from __future__ import annotations

import uuid
from collections.abc import Collection

from pyarrow import fs

from sparkprep.dataset.manifest import MANIFEST
from sparkprep.dataset.staging import STAGING, Staging
from sparkprep.errors import DatasetError

_REMOVING = "removing-"


def check_owner(staging: Staging) -> None:
    if not staging.is_owner():
        raise DatasetError(
            f"A later run has taken over {staging.root}, so this one stops. Give each run its own output."
        ) from None


def take_over(staging: Staging) -> list[Staging]:
    """Claim the output, and make sure that no earlier run can commit. Gives those runs, with their shards intact."""
    staging.claim.create().close()
    entries = _entries(staging)
    check_owner(staging)  # So none of those entries is a later run's.
    earlier = []
    for entry in entries:
        if not entry.is_file and entry.base_name != staging.run:
            earlier.append(Staging(staging.root, entry.base_name))
            _stop(earlier[-1])
        elif entry.is_file and not entry.base_name.startswith(_REMOVING):
            (staging.root / f"{STAGING}/{entry.base_name}").delete()
    return earlier


def _stop(run: Staging) -> None:
    run.claim.delete()
    # Any other file system may move a file by reading and writing it, and so commit a draft that is gone.
    if not (run.root.has_atomic_rename or run.root.is_object_store) and (run.drafts / MANIFEST).exists():
        raise DatasetError(
            f"An earlier run is in the middle of its commit to {run.root}, and this file system offers no safe way "
            f"to stop it. Wait for it to end. If it is no longer running, delete {run.root / run.folder}."
        )
    run.drafts.delete(folder=True)


def remove_reusable(staging: Staging, names: Collection[str]) -> None:
    """Delete files whose names a later run may write again. After a takeover, they are left to that run."""
    root = staging.root
    if not names:
        return
    if root.has_atomic_rename:
        # A later run deletes the folder of drafts first, so a rename that comes too late fails.
        for name in names:
            try:
                if staging.is_owner():
                    root.filesystem.move((root / name).path, (staging.drafts / uuid.uuid4().hex).path)
            except OSError:
                if staging.is_owner() and (root / name).exists():
                    raise
        return
    # Here nothing can stop a late deletion, so it is announced for `check_not_being_removed`.
    notice = root / f"{STAGING}/{_REMOVING}{staging.run}"
    try:
        with notice.create() as file:
            file.write("\n".join(names).encode())
        if staging.is_owner():
            for name in names:
                (root / name).delete()
    finally:
        notice.delete()


def check_not_being_removed(staging: Staging, names: Collection[str]) -> None:
    """Refuse to commit a file that an earlier run may still delete."""
    for entry in _entries(staging):
        if entry.is_file and entry.base_name.startswith(_REMOVING):
            notice = staging.root / f"{STAGING}/{entry.base_name}"
            try:
                announced = notice.read().to_pybytes().decode().split("\n")
            except FileNotFoundError:  # That run has just finished.
                continue
            if name := next((name for name in announced if name in names), None):
                raise DatasetError(
                    f"An earlier run was stopped while it deleted {staging.root / name}, which this run needs. "
                    f"Wait for it to end. If it is no longer running, delete {notice}. Then run this job again."
                )


def _entries(staging: Staging) -> list[fs.FileInfo]:
    folder = staging.root / STAGING
    return list(folder.filesystem.get_file_info(fs.FileSelector(folder.path, allow_not_found=True)))
