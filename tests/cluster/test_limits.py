"""What is past a stated limit is refused, in bounded memory. The limits here are the real ones."""

import gzip
import subprocess
import sys

import pytest

import sparkprep as sp
from tests.cluster.processes import PATIENCE, ROOT, environment

CAPPED = """
import resource, sys, psutil
from sparkprep.errors import InputError
from sparkprep.formats.tagged import Conll
from sparkprep.formats.csv import Delimited
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.jsonl import JsonLines
from sparkprep.formats.text import Documents, PlainLines
from sparkprep.formats.reading import FileReading

cap = psutil.Process().memory_info().vms + (1 << 30)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
kind, file = globals()[sys.argv[1]], TextFile.of(sys.argv[2])
try:
    parser = kind.of([file]) if hasattr(kind, "of") else kind()
    for _ in FileReading(parser, parser.schema.names).batches([(file, 0, None)]):
        pass
except InputError as error:
    print(error)
"""
RECORD = "limit of 256 MiB"
GIB = 1 << 10


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
@pytest.mark.parametrize(
    ("parser", "start", "filler", "mebibytes", "end", "message"),
    [
        pytest.param("PlainLines", "a\n", "word ", 16 * GIB, "", RECORD, id="line"),
        pytest.param("Documents", "", "word\n", 16 * GIB, "", RECORD, id="document"),
        pytest.param("Delimited", 'a,b\n1,2\n3,"', "word\n", 16 * GIB, "", RECORD, id="open-quote"),
        pytest.param("Delimited", "", "a,", 16 * GIB, "", "limit of", id="endless-header"),
        pytest.param("Delimited", "", "a,", 8, "a\n", "limit of 10,000 columns", id="columns"),
        pytest.param("Conll", "a O\n\n", "word O\n", 16 * GIB, "", RECORD, id="sentence"),
        pytest.param("JsonLines", '{"a": "b"}\n{"a": "', "word ", 16 * GIB, "", RECORD, id="json-line"),
        pytest.param("JsonLines", '[{"a": "b"}, {"a": "', "word ", 16 * GIB, "", RECORD, id="json-array"),
        pytest.param("JsonLines", '[{"a": "b"}, {"a": ', "[", 16 * GIB, "", "limit of", id="array-nesting"),
        pytest.param("JsonLines", '{"a": "b"}\n{"a": ', "[", 100, "\n", "limit of 50 levels", id="nesting"),
    ],
)
def test_a_small_file_that_unpacks_past_a_limit_is_refused_within_a_gibibyte(
    tmp_path, parser, start, filler, mebibytes, end, message
):
    path, mebibyte = tmp_path / "input.gz", gzip.compress(filler.encode() * ((1 << 20) // len(filler)))
    path.write_bytes(gzip.compress(start.encode()) + mebibyte * mebibytes + gzip.compress(end.encode()))
    env = environment(PYTHONPATH=ROOT, ARROW_DEFAULT_MEMORY_POOL="system")  # Others reserve in advance.
    command = [sys.executable, "-c", CAPPED, parser, path]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert message in done.stdout and "input.gz" in done.stdout, done.stderr[-2000:]


def test_a_vocabulary_past_the_limit_is_refused_unless_it_is_cut(spark, monkeypatch):
    monkeypatch.setattr("sparkprep.corpus.counts.MAX_WORDS", 2)
    rows = spark.sql("select array('a', 'b', 'c') as words")
    indexer = sp.WordIndexer(inputCol="words", outputCol="ids")
    with pytest.raises(sp.InputError, match=r"'words' has over 2 different values.*--max-words"):
        indexer.fit(rows)
    assert indexer.setMaxWords(2).fit(rows).vocabulary.tokens[2:] == ["a", "b"]


def test_a_length_past_the_limit_is_refused():
    with pytest.raises(sp.ParameterError, match=r"16,?777,?216"):
        sp.SequenceShaper(inputCol="a", outputCol="b", length=10**9)
