"""Near-duplicates and decontamination drop what they should and nothing else, and the record holds no text."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkprep as sp
from sparkprep import tasks
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.similarity.near_duplicates import NearDeduplicate
from tests.tasks.stopping import texts

RELEASE = Path(__file__).parents[1] / "fixtures/release-0.1"
CHAT = {"tokenizer": str(RELEASE / "inputs/tokenizer"), "length": 512}
SYSTEM = " ".join(f"rule{number}" for number in range(200)) + ' {"braces": "too"'
OPENING = "Read the argument below with care, build its whole truth table, and then say whether it is valid."


def kept(data):
    return data.to_arrow()["text"].to_pylist()


def jsonl(file, name, rows):
    return file(name, *map(json.dumps, rows))


def test_symbols_tell_rows_apart_and_the_punctuation_of_prose_does_not(file):
    rows = [
        "What is 12 + 4?",
        "What is 12 - 4?",
        "What is 12 × 4?",
        "What is 12 4?",
        "a != b",
        "a = b",
        "x is -1",
    ]
    rows += [
        "x is 1",
        "I write C++",
        "I write C#",
        "good 😀",
        "good 😡",
        "A well-known cat sat.",
        "1.5",
        "1,5",
    ]
    copies = ["what is 12+4", "“A well known cat,” sat!"]
    assert kept(tasks.curate(file("a.txt", *rows, *copies), "out", near_dedupe=True, format="text")) == rows


def test_a_sign_does_not_depend_on_the_next_row():
    def shingles(*rows):
        return NearDeduplicate(input_col="text").keys(Batch({"text": pa.array(rows)}, len(rows)))["shingles"][
            0
        ]

    assert shingles("a.", "5") == shingles("a.") and shingles("a-", "b") == shingles("a-")


def turns(question, answer, role="role", content="content"):
    said = [("system", SYSTEM), ("user", question), ("assistant", answer)]
    return [{content: text, role: speaker} for speaker, text in said]


@pytest.mark.parametrize("layout", ["messages", "sharegpt", "parquet", "column", "pairs"])
def test_a_shared_system_prompt_makes_no_duplicates(file, layout):
    pytest.importorskip("tokenizers")
    said = [("w1 w2", "w3"), ("w4 w5", "w6"), ("w7", "w8 w9"), ("W1, w2?", "w3.")]
    rows = {
        "sharegpt": [{"conversations": turns(*each, "from", "value")} for each in said],
        "column": [{"system": SYSTEM, "prompt": q, "completion": a} for q, a in said],
        "pairs": [{"chosen": turns(q, a), "rejected": turns(q, "w0")} for q, a in said],
    }.get(layout, [{"messages": turns(*each)} for each in said])
    path = jsonl(file, "a.jsonl", rows)
    if layout == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path := "a.parquet")
    data = (tasks.preference if layout == "pairs" else tasks.chat)(path, "out", near_dedupe=True, **CHAT)
    assert (len(data), data.ledger.rows_dropped) == (3, {"near_duplicate": 1})


def test_a_short_item_is_found_with_its_answer(file):
    pytest.importorskip("tokenizers")
    items = jsonl(file, "items.jsonl", [{"answer": "Oslo", "question": "What is the capital of Norway?"}])
    good = ["He asked what is the capital of Norway and nobody in the class knew it was Oslo", "Oslo is big"]
    good += ["Quiz: what is the capital of Norway", "Oslo"]
    bad = ["Quiz. What is the capital of Norway? The answer is Oslo. Bye.", "what is the capital of Norway"]
    assert kept(tasks.curate(file("a.txt", *good, *bad), "out", decontaminate=items)) == good
    chats = [turns("What is the capital of Norway?", "Oslo"), turns("Name a town.", "Oslo")]
    rows = jsonl(file, "a.jsonl", [{"messages": each} for each in chats])
    assert tasks.chat(rows, "chat", decontaminate=items, **CHAT).ledger.rows_dropped == {"contaminated": 1}


def test_what_many_items_share_is_no_evidence(file):
    passage, instruction = texts()[:2]
    items = [{"question": f"{OPENING} P{n} or Q{n}, so R{n}.", "task": instruction} for n in range(20)]
    items[:4] = [item | {"passage": passage} for item in items[:4]]
    good = [f"{OPENING} All boats float.", f"{OPENING} P1 is odd.", f"So {instruction}"]
    bad = [f"{OPENING} P7 or Q7, so R7.", f"As it says, {passage}"]
    path = jsonl(file, "items.jsonl", items)
    assert kept(tasks.curate(file("a.txt", *good, *bad), "out", decontaminate=path, format="text")) == good


def recorded(folder):
    rows = [
        row
        for path in Path(folder).glob("record/*.arrow")
        for row in pa.ipc.open_file(path).read_all().to_pylist()
    ]
    return repr(rows)


def test_a_record_has_no_text_and_has_shingles_only_on_request(file):
    rows = [{"text": f"private {text}", "note": "private"} for text in texts()]
    Path("in").mkdir()
    pq.write_table(pa.Table.from_pylist(rows), "in/a.parquet")
    pq.write_table(pa.Table.from_pylist(rows[:3]), "test.parquet")
    options = {"dedupe": True, "near_dedupe": True, "test": "test.parquet"}
    tasks.curate("in", "once", **options)
    tasks.curate("in", "growing", append=True, **options)
    assert "shingles" in recorded("growing") and "shingles" not in recorded("once")
    assert "private" not in recorded("growing") + recorded("once")
    pq.write_table(pa.Table.from_pylist([{"text": rows[9]["text"] + " more", "note": ""}]), "in/b.parquet")
    before = sp.load("growing").ledger.rows_dropped["near_duplicate"]
    assert tasks.curate("in", "growing", append=True).ledger.rows_dropped["near_duplicate"] == before + 1
    with pytest.raises(sp.ParameterError, match="in a new folder, with --append"):
        tasks.curate("in", "once", append=True)


def test_appended_rows_are_compared_with_the_old_held_out_rows(file):
    tasks.lm(file("a.txt", "one", "two"), "out", test=file("held.txt", "two", "three", "four"))
    data = tasks.lm(file("b.txt", "three", "five"), "out", append=True)
    assert [(each["splits"], each["texts"]) for each in data.manifest.findings["overlap"]] == [
        (["train", "test"], 2)
    ]


def test_a_record_of_the_first_release_tells_symbols_apart_and_still_finds_copies(file):
    shutil.copytree(RELEASE / "datasets/near-dedupe", "out")
    old = sp.load("out").to_arrow().to_pylist()[0]
    long = " + ".join(texts()[:6])
    new = [old["text"], old["text"].replace(" ", " + "), "12 + 4", "12 - 4", long, long + " more"]
    data = tasks.curate(jsonl(file, "b.jsonl", [old | {"text": text} for text in new]), "out", append=True)
    assert kept(data)[-4:] == new[1:5] and kept(data).count(old["text"]) == 1
