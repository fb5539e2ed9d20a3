"""What was added to a table between two versions, by its own log. Spark and the libraries share these rules."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sparkprep.errors import InputError

Action = dict[str, Any]  # Delta's record of an added file.
Snapshots = Mapping[int, tuple[Any, str, Mapping[str, str]]]  # Each one's parent, operation and summary.
_ICEBERG_CHANGES = ("added-data-files", "added-delete-files", "deleted-data-files", "removed-delete-files")


class NotAppended(Exception):
    """The new rows cannot be told from the old. The message is a clause that says why."""


def delta_log(old: int, new: int) -> list[str]:
    return [f"_delta_log/{version:020d}.json" for version in range(old + 1, new + 1)]


def delta_additions(old: int, commits: Iterable[str]) -> dict[int, list[Action]]:
    """The files of the rows that these commits added after version `old`, by a version that still has them.

    >>> add = '{"add": {"path": "%s", "dataChange": %s}}'
    >>> merge = '{"remove": {"path": "b"}}\\n{"remove": {"path": "a"}}\\n' + add % ("ab", "false")
    >>> delta_additions(3, [add % ("b", "true"), merge])
    {4: [{'path': 'b', 'dataChange': True}]}
    """
    found: dict[int, list[Action]] = {}
    new: dict[str, Action] = {}
    version = old
    for version, commit in enumerate(commits, old + 1):
        actions = [json.loads(line) for line in commit.split("\n") if line.strip()]
        added, removed = ([each[kind] for each in actions if kind in each] for kind in ("add", "remove"))
        appended = [file for file in added if file["dataChange"]]
        merged = [new.pop(file["path"]) for file in removed if file["path"] in new]
        changes_old = len(merged) < len(removed) and any(file.get("dataChange") for file in removed)
        if changes_old or any(file.get("deletionVector") for file in appended):
            raise NotAppended(f"version {version} changed or deleted rows")
        if merged and len(merged) == len(removed):  # Only new rows were compacted, changed or deleted.
            appended = added
        elif merged:
            found[version - 1] = merged
        new |= {file["path"]: file for file in appended}
    if new:
        found[version] = list(new.values())
    return found


def iceberg_appends(old: int, new: int, snapshots: Snapshots) -> bool:
    """Whether rows were added after the snapshot `old`."""
    appended = False
    while new != old:
        if new not in snapshots:
            raise NotAppended("its snapshots no longer lead back to it. They expired, or it was rolled back")
        parent, operation, summary = snapshots[new]
        if operation != "replace" and any(int(summary.get(name) or 0) for name in _ICEBERG_CHANGES):
            if operation != "append":
                raise NotAppended(f"snapshot {new} changed or deleted rows")
            appended = True
        new = parent
    return appended


def iceberg_metadata(folder: object, names: Sequence[str]) -> str:
    """The current one of the `names` in a table's folder `metadata`. A version hint may be stale, and is ignored.

    >>> iceberg_metadata("t", ["v9.metadata.json", "v10.metadata.json", "version-hint.text"])
    'metadata/v10.metadata.json'
    """
    files = [match for name in names if (match := re.fullmatch(r"(v?)(\d+).*\.metadata\.json(\.gz)?", name))]
    if not files:
        raise InputError(f"{folder} is not an Iceberg table: it has no files in its folder 'metadata'.")
    newest = max(files, key=lambda match: int(match[2]))[0]
    if not all(match[1] for match in files):  # A commit that failed may have left the newest file.
        raise InputError(
            f"{folder} is an Iceberg table whose catalog alone knows the current version. Read it as table:NAME, "
            f"or name a metadata file as the input. The newest is {str(folder).rstrip('/')}/metadata/{newest}"
        )
    return f"metadata/{newest}"
