"""A small run of each task, on made-up text, and how two datasets are compared."""

import json
import random
from pathlib import Path

import pyarrow.parquet as pq

import sparkprep as sp
from sparkprep.loader import verify
from sparkprep.storage import Location

# The task, its input and its options. {} is the folder of the inputs.
CASES = {
    "classify": "classify rows.csv --length 12 --validation 0.2 --dedupe --max-words 200",
    "lm": "lm lines.txt --length 64 --min-count 2",
    "skipgram": "skipgram a.txt --negatives 2 --seed 3",
    "seq2seq": "seq2seq a.txt --target {}/b.txt --length 16",
    "tag": "tag tagged.conll --length 12",
    "chat": "chat chats.jsonl --tokenizer {}/tokenizer --length 160",
    "lm-packed": "lm lines.txt --length 64 --pack best-fit --test 0.1",
    "chat-packed": "chat chats.jsonl --tokenizer {}/tokenizer --length 256 --pack",
    "lm-spark": "lm lines.txt --length 64 --min-count 2 --io spark",
}
GROWING = ["classify", "--length", "12", "--validation", "0.2", "--dedupe", "--max-words", "200"]
TEMPLATE = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}{% if add_generation_prompt %}<s>assistant\n{% endif %}"  # noqa: E501


def arguments(case, inputs, output):
    task, source, *options = (word.format(inputs) for word in CASES[case].split())
    return [task, inputs / source, output, *options]


def facts(path, tidy=True):
    """Each split's rows, fingerprint and ledger, once the files are found whole and, if `tidy`, free of strays."""
    root, splits = Location.of(path), sp.load(path).manifest.splits
    files = root.files()
    for name, split in splits.items():
        assert sp.load(path, name).to_arrow().num_rows == split.rows > 0
        shards = [(root / file).path for file in files if file.startswith(f"{name}/")]
        assert not tidy or pq.read_table(shards, filesystem=root.filesystem).num_rows == split.rows
    assert not tidy or (verify(path) == [] and not [name for name in files if name.startswith("_")])
    return {name: (split.rows, split.fingerprint, split.ledger.to_dict()) for name, split in splits.items()}


def grown(inputs, folder, output=None):
    """The facts of a dataset that is made from one file in `folder`, and after a second is appended. As JSON."""
    folder, found = Location.of(folder), []
    output = output or (folder / "out").shown
    header, *rows = Path(inputs, "rows.csv").read_text().splitlines(keepends=True)
    for name, own in (("a", rows[:300]), ("b", rows[250:])):
        (folder / f"in/{name}.csv").write("".join([header, *own]).encode())
        sp.tasks.classify((folder / "in").shown, output, length=12, validation=0.2, dedupe=True, append=True)
        found.append(facts(output))
    assert found[0]["train"][0] < found[1]["train"][0]
    return json.loads(json.dumps(found))


def write_inputs(folder):
    draw = random.Random(0)

    def words():
        return [f"w{int(draw.paretovariate(0.5))}" for _ in range(draw.randint(1, 20))]

    def text():
        return " ".join(words())

    def chat():
        return json.dumps({"messages": [{"role": role, "content": text()} for role in ("user", "assistant")]})

    files = {
        "lines.txt": [text() if number % 100 else "" for number in range(6000)],
        "a.txt": [text() for _ in range(500)],
        "b.txt": [text() for _ in range(500)],
        "rows.csv": ["text,label", *(f"{text()},{draw.choice('abc')}" for _ in range(500))],
        "tagged.conll": ["".join(f"{word} {draw.choice('XY')}\n" for word in words()) for _ in range(300)],
        "chats.jsonl": [chat() for _ in range(200)],
        "tokenizer/tokenizer.json": [json.dumps(_character_tokenizer())],
        "tokenizer/tokenizer_config.json": [json.dumps({"chat_template": TEMPLATE, "eos_token": "</s>"})],
    }
    (folder / "tokenizer").mkdir()
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))


def _character_tokenizer():
    specials = ["<pad>", "<s>", "</s>"]
    tokens = [*specials, "\n", *map(chr, range(32, 127))]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    return dict.fromkeys(["normalizer", "pre_tokenizer", "post_processor"]) | {
        "version": "1.0",
        "added_tokens": [{"id": id_, "content": token, **flags} for id_, token in enumerate(specials)],
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": {token: id_ for id_, token in enumerate(tokens)}, "merges": []},
    }
