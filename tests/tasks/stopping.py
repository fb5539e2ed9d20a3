"""Stop a run as a kill would, and compare datasets."""

import random
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from sparkprep.dataset.commit import Output
from sparkprep.dataset.manifest import read_manifest
from sparkprep.loader.verification import verify
from sparkprep.storage import Location


class Killed(BaseException):
    pass


@contextmanager
def killed(owner=Output, method="commit", calls=0, cleans=False):
    """The driver dies on a call of this method, after so many have passed."""
    original, left = getattr(owner, method), iter(range(calls))

    def dying(*arguments, **keywords):
        if next(left, None) is None:
            raise Killed
        return original(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, method, dying)
        if not cleans:
            patch.setattr(Output, "_leave", lambda self: None)
        yield


def texts(count=240):
    """With exact copies, near copies and blank lines."""
    rng = random.Random(0)
    rows = [" ".join(f"w{rng.randrange(60)}" for _ in range(rng.randrange(20, 40))) for _ in range(count)]
    return [*rows, *rows[:20], *(f"{row} more" for row in rows[20:40]), " "]


def facts(folder):
    assert verify(folder) == []
    assert not Path(folder, "_staging").exists()
    manifest = read_manifest(Location.of(folder))
    splits = {n: (s.rows, s.fingerprint, s.ledger, s.profile) for n, s in manifest.splits.items()}
    dropped = [
        row for shard in manifest.dropped for row in pq.read_table(Path(folder, shard.path)).to_pylist()
    ]
    return splits, manifest.plan, manifest.findings, sorted(map(str, dropped))


def checksums(folder):
    return [shard.checksum for shard in read_manifest(Location.of(folder)).splits["train"].shards]


def shards(folder):
    """Each one by the time of its writing, which a move keeps."""
    return {(path.stat().st_ino, path.stat().st_mtime_ns): path for path in Path(folder).rglob("*.parquet")}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
