"""With --mask-pii, no file of the output holds what the masker would mask."""

import base64
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import sparkprep as sp
from sparkprep import tasks
from sparkprep.cli import main
from sparkprep.dataset.commit import Output
from sparkprep.errors import DatasetError, InputError, ParameterError
from tests.tasks.stopping import killed, texts
from tests.tokenizers.support import SMOL

TOKENIZER = str(Path(__file__).parents[1] / "fixtures/release-0.1/inputs/tokenizer")
CARD = 4111111111111111
MASKED = {"clean": True, "mask_pii": True, "save_dropped": True}


def address(place):
    """Each has "zq" in its name, and says where it was planted."""
    return f"zq{place}@example.org"


def readable(path):
    data = path.read_bytes()
    if path.suffix == ".parquet":
        return str(pq.read_table(path).to_pylist()) + str(pq.read_metadata(path).to_dict())
    if path.suffix == ".arrow":
        return str(pa.ipc.open_file(data).read_all().to_pylist())
    if path.name == "manifest.json":
        schemas = (base64.b64decode(json.loads(data)[key]) for key in ("arrow_schema", "input_schema"))
        return data.decode() + str([*schemas])
    return data.decode()


def leaks(folder="out"):
    """What is around the first secret in each file that has one."""
    found = {}
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        text = f"{path} {readable(path)}"
        for secret in ("zq", str(CARD)):
            if (at := text.find(secret)) >= 0:
                found[str(path)] = text[max(0, at - 40) : at + 40]
    return found


def write(stem, kind, rows):
    path = Path(f"{stem}.{kind}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return str(path)


def planted():
    long = texts()[0]
    lines = [
        f"{long} {address('text')}",
        f"{long} zqentity&#64;example.org",
        f"{long} zqnear@example.org too",
    ]
    return [
        {
            "text": text,
            "label": address("label") if number % 2 else "other",
            "owner": "zqkept&#64;example.org",
            "card": CARD,
            "meta": {"to": [address("nested")], "from": address("from"), "card": CARD, "n": 7},
            "raw": json.dumps({address("key"): CARD}),
        }
        for number, text in enumerate([*lines, *lines, "", "zqshort&#64;example.org", *texts()[1:9]])
    ]


KEPT = ["owner", "card", "meta", "raw", "_file"]
JOBS = {
    "curate": ("curate", {"quality": "gopher_quality", "threshold": {"min_words": 3, "min_stop_words": 0}}),
    "classify": (
        "classify",
        {"label_type": "class", "text_col": "text", "keep_col": KEPT, "validation": 0.3, "split_by": "owner"},
    ),
    "packed": ("lm", {"text_col": "text", "keep_col": KEPT, "pack": "concat"}),
    "dedupe": ("classify", {"label_type": "class", "text_col": "text", "keep_col": KEPT, "dedupe": True}),
    "near_dedupe": ("curate", {"near_dedupe": True}),
}


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
@pytest.mark.parametrize("job", JOBS)
def test_no_file_of_a_masked_job_holds_a_secret(job, kind):
    task, options = JOBS[job]
    rows = planted()
    write(f"{address('folder')}/{address('file')} 1", kind, rows)
    held_out = {"test": write(f"{address('test')} 1", kind, rows[:4])} if job == "dedupe" else {}
    benchmark = write(f"{address('benchmark')} 1", "jsonl", [{"question": rows[-2]["text"]}])
    getattr(tasks, task)(address("folder"), "out", decontaminate=benchmark, **MASKED, **options, **held_out)
    assert {name: text for name, text in leaks().items() if not name.endswith(".arrow")} == {}
    assert leaks() == {}


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_no_file_of_a_masked_chat_holds_a_secret(kind):
    pytest.importorskip("tokenizers")
    arguments = {"card": CARD, "to": address("argument"), "amount": 123456789}
    calls = [{"type": "function", "function": {"name": "pay", "arguments": arguments}}]
    messages = [
        {"role": "user", "content": f"pay {address('message')}"},
        {"role": "assistant", "content": "done", "tool_calls": calls},
    ]
    tools = json.dumps([{"name": "pay", "description": f"Ask {address('tool')}"}])
    rows = [{"messages": messages, "tools": tools}, {"messages": messages[:1], "tools": tools}]
    template = (
        "{{ tools | tojson }}{% for m in messages %} {{ m.role }} {{ m.content }} "
        "{{ (m.tool_calls or []) | tojson }} {{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %} assistant{% endif %}"
    )
    Path("template.jinja").write_text(template)
    options = {"tokenizer": SMOL, "chat_template": "template.jinja", "length": 999}
    data = tasks.chat(write("chat", kind, rows), "out", **options, **MASKED)
    text = data.vocabularies["input_ids"].text(data.to_arrow()["input_ids"][0].as_py())
    assert "123456789" in text and text.count("[EMAIL]") == 3 and str(CARD) not in text
    assert leaks() == {}


def test_kept_columns_are_masked_unless_they_are_named():
    schema = pa.schema(
        [
            ("text", pa.string()),
            ("id", pa.string()),
            pa.field("card", pa.int64(), nullable=False),
            ("tags", pa.map_(pa.string(), pa.string())),
            ("title", pa.string()),
            ("bill", pa.list_(pa.struct([pa.field("card", pa.int64(), nullable=False)]))),
        ]
    )
    row = {
        "text": "a",
        "bill": [{"card": CARD}],
        "id": "<1@example.org>",
        "card": CARD,
        "tags": [("to", "b@example.org")],
    }
    rows = [
        row | {"title": "A &amp;  B"},
        row | {"card": 123456789012, "bill": [], "tags": None, "title": None},
    ]
    pq.write_table(pa.Table.from_pylist(rows, schema), "a.parquet")
    data = tasks.curate("a.parquet", "out", clean=True, mask_pii=True, unmasked="id")
    assert data.to_arrow().to_pylist() == [
        rows[0] | {"card": None, "bill": [{"card": None}], "tags": [("to", "[EMAIL]")]},
        rows[1],
    ]
    assert "2 card, 1 email" in sp.report.summary(data.manifest, "out")
    with pytest.raises(ParameterError, match="--unmasked id: that is not a kept column"):
        tasks.curate("a.parquet", "other", mask_pii=True, keep_col="card", unmasked="id")


def test_labels_are_masked_in_serving_too():
    path = write("a", "jsonl", [{"text": "a", "label": "a@example.org"}, {"text": "b", "label": "none"}])
    with pytest.raises(sp.ParameterError, match="may merge several classes"):
        tasks.classify(path, "out", mask_pii=True)
    data = tasks.classify(path, "out", mask_pii=True, label_type="class")
    assert set(data.vocabularies["label"].tokens) == {"[EMAIL]", "none"}
    served = sp.load_pipeline("out").transform({"text": ["a"], "label": ["a@example.org"]})
    assert served["label"].tolist() == data.to_arrow()["label"].to_pylist()[:1]
    whole = tasks.classify(path, "whole", mask_pii=True, unmasked="label")
    assert set(whole.vocabularies["label"].tokens) == {"a@example.org", "none"}


def test_files_with_masked_names_resume_and_append(file):
    file(f"in/{address('one')}.txt", "one")
    with killed(Output, "commit"):
        tasks.curate("in", "out", mask_pii=True, resume=True)
    Path(f"in/{address('one')}.txt").rename(f"in/{address('two')}.txt")
    with pytest.raises(DatasetError, match="is new in the input"):
        tasks.curate("in", "out", mask_pii=True, resume=True)
    Path(f"in/{address('two')}.txt").rename(f"in/{address('one')}.txt")
    tasks.curate("in", "out", mask_pii=True, resume=True)
    file(f"in/{address('two')}.txt", "two")
    assert tasks.curate("in", "out", append=True).to_arrow()["text"].to_pylist() == ["one", "two"]
    file(f"in/{address('one')}.txt", "uno")
    with pytest.raises(InputError, match="has changed"):
        tasks.curate("in", "out", append=True)
    assert leaks() == {}


def test_an_option_that_is_masked_may_be_repeated(file):
    pytest.importorskip("tokenizers")
    Path(address("home")).symlink_to(TOKENIZER)
    options = {"tokenizer": address("home"), "mask_pii": True, "append": True}
    tasks.lm(file("a.txt", "a"), "out", **options)
    tasks.lm(file("b.txt", "b"), "out", **options)
    assert len(tasks.lm(file("c.txt", "c"), "out", append=True)) == 3
    assert leaks() == {}


@pytest.mark.slow
def test_a_masked_condition_is_compared_but_never_inherited(spark, file):
    where = f"text != '{address('where')}'"
    file("in/a.txt", "a", address("where"))
    tasks.curate("in", "out", mask_pii=True, where=where)
    file("in/b.txt", "b", address("where"))
    with pytest.raises(ParameterError, match="stores --where with a part masked"):
        tasks.curate("in", "out", append=True)
    with pytest.raises(InputError, match="another condition"):
        tasks.curate("in", "out", append=True, where=f"text != '{address('other')}'")
    assert "Give --where again" in CliRunner().invoke(main, ["curate", "in", "new", "--config", "out"]).output
    assert tasks.curate("in", "out", append=True, where=where).to_arrow()["text"].to_pylist() == ["a", "b"]
    assert leaks() == {}


def test_no_summary_passes_escape_codes_on():
    code = "\x1b]0;title\x07\x9b31m"
    rows = [{"text": f"a {code}", "label": code, code: {code: code}, f"un{code}": 1}] * 3
    path, out = write(f"in/{code}", "jsonl", rows), f"out{code}"
    options = {"text_col": "text", "keep_col": code, "tokenizer": "whitespace"}
    data = tasks.classify(path, out, **options)
    shown = [data, data.manifest, data.ledger, data.vocabularies, sp.mix({out: 1}, 2)]
    shown += [sp.load_pipeline(out), tasks.classify(path, preview=True, **options), data._repr_html_()]
    Path(path).rename(f"in/moved{code}.jsonl")
    for command in (["inspect", out], ["verify", out], ["report", out], ["classify", "in", out, "--append"]):
        shown.append(CliRunner().invoke(main, command, color=True, catch_exceptions=False).output)
    assert [str(each) for each in shown if {*"\x1b\x07\x9b"} & {*str(each)}] == []
