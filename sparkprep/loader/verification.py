"""Check a whole dataset against its manifest."""

from __future__ import annotations

from pyarrow import fs

from sparkprep.columnar.hashing import fingerprint
from sparkprep.columnar.ragged import whole
from sparkprep.dataset.manifest import MANIFEST, Manifest, read_manifest
from sparkprep.dataset.shards import ShardReader
from sparkprep.errors import DatasetError
from sparkprep.storage import Location, PathLike

_READ_BYTES = 8 << 20


def verify(path: PathLike | Location, *, filesystem: fs.FileSystem | None = None) -> list[str]:
    """Read every byte of a dataset, and return its problems, one line each. A sound dataset has none."""
    root = Location.of(path, filesystem)
    try:
        manifest = read_manifest(root)
    except DatasetError as error:
        return [str(error)]
    problems = [problem for name in manifest.splits for problem in _verify_split(root, manifest, name)]
    for shard in manifest.dropped:
        try:
            ShardReader(root, shard, manifest.schema).check_every_byte()
        except DatasetError as error:
            problems.append(str(error))
    if manifest.plan and not (root / manifest.plan).exists():
        problems.append(f"{root / manifest.plan} is missing. Copy or write the dataset again.")
    return problems


def _verify_split(root: Location, manifest: Manifest, name: str) -> list[str]:
    split, problems, total = manifest.splits[name], [], 0
    for shard in split.shards:
        try:
            reader = ShardReader(root, shard, manifest.schema)
            reader.check_every_byte()
            size = sum(size for _, size in reader.groups())
            for table in reader.stream(max(1, shard.rows * _READ_BYTES // max(1, size))):
                total += fingerprint([whole(column) for column in table.columns])
        except DatasetError as error:
            problems.append(str(error))
    place = f"{root / MANIFEST}, split {name!r}"
    if (rows := sum(shard.rows for shard in split.shards)) != split.rows:
        problems.append(
            f"{place}: its shards have {rows:,} rows, not {split.rows:,}. Write the dataset again."
        )
    if not problems and (found := f"{total % 2**64:016x}") != split.fingerprint:
        problems.append(
            f"{place}: its samples have the fingerprint {found}, not {split.fingerprint}."
            " Write the dataset again."
        )
    listed = {shard.path for shard in split.shards}
    problems += [
        f"{root / name / file} is not in the manifest, but other tools will read it. Delete it."
        for file in sorted((root / name).files())
        if file.endswith(".parquet") and f"{name}/{file}" not in listed
    ]
    return problems
