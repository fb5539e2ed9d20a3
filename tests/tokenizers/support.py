from functools import cache

import pyarrow as pa
import pytest

from sparkprep import read_tokenizer
from sparkprep.engine.auditor import Auditor
from sparkprep.engine.plan import Plan
from sparkprep.engine.runner import Runner
from sparkprep.kernels.column import Column

GPT2, BERT, T5 = "openai-community/gpt2", "google-bert/bert-base-cased", "google-t5/t5-small"
SMOL, ROBERTA = "HuggingFaceTB/SmolLM2-135M-Instruct", "FacebookAI/roberta-base"
# A template for SmolLM2's tokens that prints tool calls.
CALLS = (
    "{% for m in messages %}<|im_start|>{{ m.role + '\\n' + m.content }}{% for c in m.tool_calls %}"
    "<call>{{ c.function.name }} {{ c.function.arguments | tojson }}</call>{% endfor %}<|im_end|>{{ '\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"
)

ours = cache(read_tokenizer)


@cache
def theirs(name, kind="AutoTokenizer", **options):
    return getattr(pytest.importorskip("transformers"), kind).from_pretrained(name, **options)


def run(steps, drop_nulls=True, **columns):
    """The output columns and the ledger, which must balance."""
    data = pa.RecordBatch.from_pydict(
        {name: list(v) if isinstance(v, map) else v for name, v in columns.items()}
    )
    plan = Plan.of(
        steps if isinstance(steps, list) else [steps], {f.name: Column(f.type) for f in data.schema}
    )
    auditor = Auditor(plan)
    runner = Runner(plan, auditor, drop_nulls)
    table = pa.Table.from_batches(map(runner.to_arrow, runner.run(data)), runner.schema)
    table.validate(full=True)
    ledger = auditor.ledger
    assert ledger.rows_read == ledger.rows_kept + sum(ledger.rows_dropped.values())
    assert ledger.tokens_read == ledger.tokens_kept + sum(ledger.tokens_dropped.values())
    assert ledger.tokens_added >= 0
    return table.to_pydict(), ledger
