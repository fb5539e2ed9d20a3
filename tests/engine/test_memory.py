"""What one text adds to a process, from reading it to writing its samples."""

import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from sparkprep.analysis.findings import findings
from sparkprep.dataset.manifest import Manifest, StoredSplit
from sparkprep.engine import auditor
from sparkprep.engine.plan import Plan
from sparkprep.engine.runner import Runner
from sparkprep.kernels.column import Column
from sparkprep.kernels.text.tokenize import Tokenize
from tests.tokenizers.support import BERT

PROGRAM = """
import re, sys
import pyarrow as pa
import sparkprep as sp
from sparkprep.columnar.hashing import fingerprint
from sparkprep.dataset.shards import ShardWriter
from sparkprep.engine.auditor import Auditor
from sparkprep.engine.plan import Plan
from sparkprep.engine.runner import Runner
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.reading import FileReading
from sparkprep.formats.text import PlainLines
from sparkprep.kernels.column import Column
from sparkprep.kernels.shaping import NextWord
from sparkprep.kernels.shaping import Shape
from sparkprep.kernels.text.words import Index
from sparkprep.kernels.text.subword import Subword
from sparkprep.kernels.text.tokenize import Tokenize
from sparkprep.storage import Location

def resident(what):
    return 1024 * int(re.search(what + r":\\s+(\\d+)", open("/proc/self/status").read())[1])

folder, tokenizer = sys.argv[1:]
if tokenizer == "char":
    steps = [
        Tokenize(input_col="text", output_col="words", mode="char", lowercase=True),
        Index(input_col="words", output_col="ids", vocabulary=sp.Vocabulary(["a"], special_tokens=["<UNK>"])),
        NextWord(input_col="ids", bos_id=1, eos_id=1),
        Shape(input_col="data", label_col="label", output_col="x", length=128, too_long="window"),
    ]
else:
    steps = [Subword(input_col="text", output_col="x", tokenizer=sp.read_tokenizer(tokenizer), length=128)]
plan = Plan.of(steps, {"text": Column(pa.string())})
plan = plan.select([name for name in ("x", "labels") if name in plan.columns])
auditor, writer, before = Auditor(plan), ShardWriter(Location.of(folder), "part"), resident("VmRSS")
runner = Runner(plan, auditor)
for rows in FileReading(PlainLines(), ["text"]).batches([(TextFile.of(folder + "/in.txt"), 0, None)]):
    for samples in map(runner.to_arrow, runner.run(rows)):
        fingerprint(samples.columns)
        writer.write(samples)
writer.close()
print(resident("VmHWM") - before, auditor.ledger.tokens_read)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.parametrize(
    ("tokenizer", "unit", "tokens", "size"),
    [
        ("char", "Some text.", 10, 40_000_000),
        (BERT, ".", 1, 3_000_000),
    ],
)
def test_one_text_adds_less_than_a_gigabyte(tmp_path, tokenizer, unit, tokens, size):
    (tmp_path / "in.txt").write_text(unit * (copies := size // len(unit)))
    command = [sys.executable, "-c", PROGRAM, tmp_path, tokenizer]
    added, read = map(int, subprocess.check_output(command, cwd=Path(__file__).parents[2]).split())
    assert added < 10**9 and read == tokens * copies


def test_a_very_long_text_is_pointed_out(monkeypatch):
    monkeypatch.setattr(auditor, "LONG_TEXT", 5)
    plan = Plan.of([Tokenize(input_col="text", output_col="words")], {"text": Column(pa.string())})
    counts = auditor.Auditor(plan)
    list(Runner(plan, counts).run(pa.record_batch([pa.array(["short", "a longer one"])], ["text"])))
    [finding] = findings(Manifest({}, {"train": StoredSplit(2, [], "0", counts.ledger, counts.profile)}))
    assert finding.message == "1 row was very long, up to 12 characters."
