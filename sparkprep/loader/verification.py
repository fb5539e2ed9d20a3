"""Check a whole dataset against its manifest."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyarrow import fs

from sparkprep.columnar.hashing import fingerprint
from sparkprep.columnar.ragged import whole
from sparkprep.dataset.commit import REPORT
from sparkprep.dataset.manifest import DROPPED, MANIFEST, Manifest, read_manifest
from sparkprep.dataset.pipeline_files import AssetStore, plan_assets
from sparkprep.dataset.progress.batch_files import read_file
from sparkprep.dataset.shards import ShardReader
from sparkprep.errors import DatasetError
from sparkprep.formats.seals import is_intact_page
from sparkprep.kernels.batch import SPLITS
from sparkprep.loader.windows import Source
from sparkprep.storage import Location, PathLike


def verify(path: PathLike | Location, *, filesystem: fs.FileSystem | None = None) -> list[str]:
    """Check every byte of a dataset. Return a line for each problem, or an empty list if there are none."""
    root = Location.of(path, filesystem)
    assets = AssetStore(root)
    try:
        manifest = read_manifest(root, assets)
    except DatasetError as error:
        return [str(error)]
    problems = [problem for name in manifest.splits for problem in _verify_split(root, manifest, name)]
    for shard in manifest.dropped:
        with _noting(problems):
            ShardReader(root, shard, manifest.schema).check_every_byte()
    for file in manifest.record:
        with _noting(problems):
            read_file(root, file)
    problems += _strays(root, manifest)
    with _noting(problems):
        for name in plan_assets(root, manifest.plan) if manifest.plan else ():
            with _noting(problems):
                assets[name]
    with suppress(FileNotFoundError):  # A dataset needs no report.
        if manifest.sealed and not is_intact_page((root / REPORT).read().to_pybytes()):
            problems.append(f"{root / REPORT} was altered. Run sparkprep report to write it again.")
    return problems


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except DatasetError as error:
        problems.append(str(error))


def _verify_split(root: Location, manifest: Manifest, name: str) -> list[str]:
    split, total = manifest.splits[name], 0
    problems: list[str] = []
    for shard in split.shards:
        with _noting(problems):
            ShardReader(root, shard, manifest.schema).check_every_byte()
            for table in Source([(root, shard)], manifest.columns).chunks():
                total += fingerprint([whole(column) for column in table.columns])
    if not problems and (found := f"{total % 2**64:016x}") != split.fingerprint:
        problems.append(
            f"{root / MANIFEST}, split {name!r}: its samples have the fingerprint {found},"
            f" not {split.fingerprint}. Write the dataset again."
        )
    return problems


def _strays(root: Location, manifest: Manifest) -> list[str]:
    listed = {shard.path for split in manifest.splits.values() for shard in split.shards}
    listed |= {shard.path for shard in manifest.dropped}
    return [
        f"{root / folder / file} is not in the manifest, but other tools will read it. Delete it."
        for folder in dict.fromkeys([*manifest.splits, *SPLITS, DROPPED])
        for file in sorted((root / folder).files())
        if file.endswith(".parquet") and f"{folder}/{file}" not in listed
    ]
