"""What it costs to append 1% more rows of a table, beside the first run. Each run is a command, from a cold start."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.json

import sparkprep
from benchmarks import corpora
from benchmarks.harness import Row, measure
from benchmarks.peers import GPT2

_PACKED = ["--pack", "concat", "--length", "1024", "--dedupe"]
JOBS = {
    "`lm --pack concat --dedupe`, with 50,000 words": [*_PACKED, "--max-words", "50000"],
    "The same with GPT-2's tokenizer": [*_PACKED, "--tokenizer", GPT2],
}
_COMMITS = 8  # Of the first 100%, so that the table has several files.

Append = Callable[[pa.Table], str]  # It gives the path to read.


def run(text: Path = corpora.BOOKS, megabytes: float = 1000) -> list[Row]:
    found = []
    with tempfile.TemporaryDirectory() as name:
        files = sorted(corpora.documents(text, Path(name, "text"), 1.01 * megabytes).iterdir())
        rows = pa.concat_tables(map(pyarrow.json.read_json, files))
        old = len(rows) * 100 // 101
        for kind, append in (("Delta", _delta(Path(name))), ("Iceberg", _iceberg(Path(name), rows.schema))):
            for part in range(_COMMITS):
                path = append(rows[old * part // _COMMITS : old * (part + 1) // _COMMITS])
            outputs = {job: Path(name, f"{kind}-{place}") for place, job in enumerate(JOBS)}
            first = {job: _seconds(path, out, *JOBS[job]) for job, out in outputs.items()}
            path = append(rows[old:])
            for job, out in outputs.items():
                second = _seconds(path, out)
                assert sparkprep.load(out).ledger.rows_read == len(rows)
                found.append(
                    {
                        "Table": kind,
                        "Job": job,
                        "MB of text": round(megabytes),
                        "Seconds, first run": first[job],
                    }
                    | {"Seconds, append": second, "Share": f"{second / first[job]:.1%}"}
                    | {"Seconds, with nothing new": _seconds(path, out)}
                )
    return found


def _seconds(table: str, out: Path, *options: str) -> float:
    command = [sys.executable, "-m", "sparkprep", "lm", table, str(out), "--append", *options]
    return measure(lambda: subprocess.run(command, check=True, capture_output=True)).seconds


def _delta(folder: Path) -> Append:
    from deltalake import write_deltalake

    def append(rows: pa.Table) -> str:
        write_deltalake(folder / "delta", rows, mode="append")
        return str(folder / "delta")

    return append


def _iceberg(folder: Path, schema: pa.Schema) -> Append:
    from pyiceberg.catalog.memory import InMemoryCatalog

    catalog = InMemoryCatalog("benchmark", warehouse=str(folder))
    catalog.create_namespace("iceberg")
    table = catalog.create_table("iceberg.documents", schema)

    def append(rows: pa.Table) -> str:
        table.append(rows)
        return str(table.metadata_location)

    return append
