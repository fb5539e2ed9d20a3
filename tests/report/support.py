"""A classify dataset's manifest and samples, made by the real kernels with no Spark."""

from collections import Counter
from dataclasses import replace

import pyarrow as pa

from sparkprep import Column, Vocabulary
from sparkprep.dataset.manifest import Manifest, StoredSplit, unclassified
from sparkprep.engine.auditor import Auditor
from sparkprep.engine.plan import Plan
from sparkprep.engine.runner import Runner
from sparkprep.kernels.labels import IndexLabels
from sparkprep.kernels.shaping import Shape
from sparkprep.kernels.text.tokenize import Tokenize
from sparkprep.kernels.text.words import Index

HOSTILE = "<script>document.title='ran'</script><img/src=x.png>\"'`&amp;{{7*7}}\x1b[2J\x07\x9b\u202e"
CONTROLS = set("\x1b\x07\x9b\u202e")


def classified(train, length=8, min_count=1, too_long="keep-head", **others):
    """Each split is a list of (text, label)."""
    splits = {"train": train, **others}
    counts = Counter(word for text, _ in train for word in (text or "").split())
    common = {word: count for word, count in counts.most_common() if count >= min_count}
    words = Vocabulary([*common], counts=[*common.values()], special_tokens=["<PAD>", "<UNK>"])
    names = sorted({label for rows in splits.values() for _, label in rows if label})
    labels = Vocabulary(names, counts=[sum(label == name for _, label in train) for name in names])
    steps = [
        Tokenize(input_col="text", output_col="words", mode="whitespace"),
        Index(input_col="words", output_col="ids", vocabulary=words),
        IndexLabels(input_col="label", output_col="label", vocabulary=labels),
        Shape(input_col="ids", output_col="input_ids", length=length, too_long=too_long, length_col="length"),
    ]
    schema = pa.schema({"text": pa.string(), "label": pa.string()})
    plan = Plan.of(steps, {field.name: Column(field.type) for field in schema})
    plan = plan.select(["input_ids", "length", "label"])
    made, samples = {}, {}
    for name, rows in splits.items():
        auditor = Auditor(plan)
        runner = Runner(plan, auditor, True)
        batch = pa.RecordBatch.from_pylist([{"text": text, "label": label} for text, label in rows], schema)
        samples[name] = pa.Table.from_batches(map(runner.to_arrow, runner.run(batch)), runner.schema)
        made[name] = StoredSplit(len(samples[name]), [], "0" * 16, auditor.ledger, auditor.profile)
    options = {"length": length, "min_count": min_count, "lowercase": False}
    return Manifest(plan.columns, made, task="classify", options=options), samples


def hostile():
    """Markup, control characters and an endless word, wherever users' text can stand."""
    endless = "w" * 3000
    manifest, samples = classified(
        [(f"{HOSTILE} {endless}", HOSTILE), ("a", endless), (f"{HOSTILE} " * 9, "a")],
        too_long="drop",
        **{HOSTILE: [(f"new{HOSTILE} new{endless}", f"new{HOSTILE}")]},
    )
    manifest.splits["train"].profile.examples["too_long"] = [[HOSTILE, HOSTILE], [endless, endless]]
    repeated = {"texts": 1, "example": HOSTILE}
    findings = {
        "chosen": {"text_col": HOSTILE},
        "overlap": [repeated | {"splits": ["train", HOSTILE]}],
        "conflicts": repeated,
    }
    options = manifest.options | {"input": HOSTILE + endless, "where": HOSTILE}
    columns = manifest.columns | {HOSTILE: Column(pa.string())}
    samples = {name: rows.append_column(HOSTILE, [[HOSTILE] * len(rows)]) for name, rows in samples.items()}
    return replace(
        manifest, columns=columns, findings=findings, options=options, reported=unclassified([HOSTILE])
    ), samples
