"""What it costs to finish a job that was killed at 90% of its writing, beside a whole run.

The job is stopped before its commit, and the notes of its last round of tasks are deleted. With at most ten
rounds, those are the tasks that a kill at 90% loses.
"""

from __future__ import annotations

import shutil
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import sparkprep
from benchmarks import corpora
from benchmarks.harness import CORES, Row, measure, spark_session
from benchmarks.peers import GPT2
from sparkprep.dataset.commit import Output

JOBS: dict[str, dict[str, Any]] = {
    "`lm`": {},
    "`lm --pack concat`": {"pack": "concat", "length": 1024},
    "`lm --pack concat`, with GPT-2's tokenizer": {"pack": "concat", "length": 1024, "tokenizer": GPT2},
}


def run(text: Path = corpora.BOOKS, megabytes: float = 400) -> list[Row]:
    found = []
    with spark_session(), tempfile.TemporaryDirectory() as name:
        corpus, out = corpora.lines(text, Path(name, "text"), megabytes, diverse=True), Path(name, "out")
        for shown, options in JOBS.items():
            job = partial(sparkprep.tasks.lm, corpus, out, resume=True, **options)
            with (
                mock.patch.object(Output, "commit", side_effect=InterruptedError),
                suppress(InterruptedError),
            ):
                job()  # It also warms the session.
            _lose_last_round(out)
            resumed = measure(job)
            shutil.rmtree(out)
            whole = measure(job)
            shutil.rmtree(out)
            assert len({each.result.manifest.splits["train"].fingerprint for each in (resumed, whole)}) == 1
            rest, total = (sum(each.cpu.values()) for each in (resumed, whole))
            found.append(
                {"Job": shown, "MB of text": round(megabytes), "CPU seconds, whole": total}
                | {"CPU seconds, resumed": rest, "Share": f"{rest / total:.0%}"}
            )
    return found


def _lose_last_round(out: Path) -> None:
    for pattern, count in (("*/*.done", 1), ("*/*/*.done", CORES)):
        for note in sorted((out / "_staging").glob(pattern), key=lambda path: path.stat().st_mtime_ns)[
            -count:
        ]:
            note.unlink()
