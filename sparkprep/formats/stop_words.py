"""Lists of stop words: a file of them, or one that MLlib ships."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZipFile

from sparkprep.formats.vocabulary import open_text, read_lines

_IN_JAR = re.compile(r"org/apache/spark/ml/feature/stopwords/(\w+)\.txt")


def read_stop_words(sources: Sequence[str]) -> list[str]:
    """Each source is a language of MLlib's, a UTF-8 file with a word a line, or words between commas.

    >>> read_stop_words(["the, a", "of", "a"])
    ['a', 'of', 'the']
    """
    words: list[str] = []
    for source in sources:
        if source in languages():
            words += languages()[source]
        elif is_file(source):
            words += read_lines(open_text(source, "utf-8")).text.to_pylist()
        else:
            words += source.split(",") if source != "," else source
    return sorted({word.strip() for word in words} - {""})


def is_file(source: str) -> bool:
    """Or looks like a path, so that a misspelled one is an error and not a word."""
    return os.path.isfile(source) or bool(re.fullmatch(r"[^,]*(/[^,]*\w\w|\.txt)", source))


@cache
def languages() -> dict[str, list[str]]:
    """What `StopWordsRemover.loadDefaultStopWords` gives, read from Spark's jar with no JVM."""
    package = find_spec("pyspark")
    homes = [*((package and package.submodule_search_locations) or ()), os.environ.get("SPARK_HOME")]
    for home in filter(None, homes):
        for path in Path(home).glob("jars/spark-mllib_*.jar"):
            with ZipFile(path) as jar:
                found = filter(None, map(_IN_JAR.fullmatch, jar.namelist()))
                return {match[1]: jar.read(match[0]).decode().splitlines() for match in found}
    return {}
