import json
from itertools import pairwise
from random import Random

import pytest

from sparkprep.formats.csv import Delimited
from sparkprep.formats.files.text_file import TextFile, compressed
from sparkprep.formats.jsonl import JsonLines
from sparkprep.formats.reading import FileReading, plan, shared_streams
from sparkprep.formats.tagged import Conll
from sparkprep.formats.text import PlainLines
from sparkprep.storage import Location

WORDS = [f"w{number}" for number in range(300)]
LIKE_ROWS = "a,b\n" * 40  # In a quoted field, this defeats any guess at where a record starts.
FORMATS = {
    "txt": ("\n".join(WORDS), lambda files: PlainLines()),
    "jsonl": ("\n".join(json.dumps({"text": word}) for word in WORDS), JsonLines.of),
    "json": (json.dumps([{"text": word} for word in WORDS]), JsonLines.of),
    "csv": ("text,note\n" + "".join(f'{word},"{LIKE_ROWS}"\n' for word in WORDS), Delimited.of),
    "conll": ("".join(f"{word} O\nx O\n\n" for word in WORDS), Conll.of),
}


@pytest.mark.parametrize("format", FORMATS)
def test_any_ranges_of_a_compressed_file_give_each_row_once(tmp_path, format):
    text, parser_of = FORMATS[format]
    (path := tmp_path / f"a.{format}.gz").write_bytes(compressed(text.encode(), "gzip"))
    parser = parser_of([file := TextFile.of(str(path))])
    reading, random = FileReading(parser, parser.schema.names), Random(0)

    def rows(edges):
        ranges = [(file, start, stop) for start, stop in pairwise([0, *edges, None])]
        return [row for batch in reading.batches(ranges) for row in batch.to_pylist()]

    whole = rows([])
    assert len(whole) == len(WORDS)
    for _ in range(10):
        assert rows(sorted(random.sample(range(1, len(text) * 5 // 4), 3))) == whole


@pytest.mark.parametrize("codec", ["gzip", "zstd", "xz", "lz4"])
def test_ranges_are_of_the_decompressed_text(tmp_path, codec):
    text = Random(0).randbytes(1_200_000).hex().encode()
    (path := tmp_path / f"a.{codec.replace('gzip', 'gz')}").write_bytes(compressed(text, codec))
    (first,), (second,) = plan([TextFile.of(str(path))], 2, streams={0: 2})
    assert first.stop == second.start == pytest.approx(len(text) / 2, rel=0.2)


@pytest.mark.parametrize(
    ("megabytes", "suffix", "cores", "readers"),
    [
        ([1000], ".gz", 4, {0: 4}),
        ([1000], ".gz", 100, {0: 8}),
        ([1000], ".bz2", 4, {}),
        ([1000] * 4, ".gz", 4, {}),
        ([10, 1000, 10], ".zst", 2, {1: 2}),
        ([0.5], ".gz", 4, {}),
    ],
)
def test_a_file_is_shared_only_if_cores_would_be_idle(megabytes, suffix, cores, readers):
    files = [TextFile(Location.of("a"), f"a{suffix}", int(size * 2**20)) for size in megabytes]
    assert shared_streams(files, cores) == readers
