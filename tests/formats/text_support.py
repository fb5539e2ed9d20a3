"""Runs a parser the way the tasks of a job do, without Spark."""

from itertools import pairwise

from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.reading import FileReading


def save(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return TextFile.of(str(path), encoding)


def parse(parser, file, cuts=(), skip=False, names=None):
    """Every row as a dict, with the file cut into ranges at these offsets."""
    reading = FileReading(parser, parser.schema.names, skip)
    reading = reading if names is None else reading.select(names)
    ranges = [(file, start, stop) for start, stop in pairwise([0, *cuts, None])]
    batches = list(reading.batches(ranges))
    for batch in batches:
        batch.validate(full=True)
    return [row for batch in batches for row in batch.to_pylist()]


def values(rows):
    """A good row as the tuple of its columns, and a bad one as its reason."""
    return [row["_skipped"] or tuple(row.values())[:-3] for row in rows]


def random_cuts(random, file):
    return (
        sorted(random.sample(range(1, file.size), min(random.randint(1, 6), file.size - 1)))
        if file.size
        else []
    )


def use_blocks_of(monkeypatch, size):
    monkeypatch.setattr("sparkprep.formats.files.text_file.BLOCK_BYTES", size)
