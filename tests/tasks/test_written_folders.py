"""Folders that Spark, pandas and `datasets` wrote give the rows that were written."""

import json
import os
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkprep as sp
from sparkprep.formats.files.text_file import TextFile

TOKENIZER = str(Path(__file__).parents[1] / "fixtures/release-0.1/inputs/tokenizer")
EITHER_READER = pytest.mark.parametrize("where", [None, pytest.param("true", marks=pytest.mark.slow)])


@pytest.fixture
def curated(request, where):
    if where:
        request.getfixturevalue("spark")

    def run(path, **options):
        data = sp.tasks.curate(path, "out", where=where, overwrite=True, **options)
        return data.to_arrow().sort_by("text").to_pydict()

    return run


def shard(name, metadata=None, **columns):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    pq.write_table(pa.table(columns, metadata=metadata), name)


@EITHER_READER
def test_partition_values_keep_their_spelling(curated):
    codes = ["01", "1", "1.1", "1.10"]
    for code in codes:
        shard(f"d/code={code}/n=7/part-0.parquet", text=[code])
    assert curated("d") == {"text": codes, "code": codes, "n": [7] * 4}
    assert curated(["d/code=01", "d/code=1"])["code"] == ["01", "1"]


@EITHER_READER
def test_columns_come_from_all_the_shards(curated):
    shard("d/month=1/a.parquet", text=["a"], n=[1], id=[1], late=[None])
    shard("d/month=2/a.parquet", text=["b"], n=[1.5], id=["x"], late=[[2]], lang=["en"])
    late = {"late": [None, [2]], "lang": [None, "en"], "month": [1, 2]}
    assert curated("d") == {"text": ["a", "b"], "n": [1.0, 1.5], "id": ["1", "x"], **late}
    assert curated(["d/month=1", "d/month=2"]) == curated("d")


@EITHER_READER
@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"language": ["de"]}, r"b\.parquet has no column 'lang'"),
        ({"lang": [["de"]]}, r"'lang' .*b\.parquet"),
    ],
)
def test_shards_that_disagree_stop_a_job_that_reads_the_column(curated, other, message):
    shard("d/a.parquet", text=["a"], id=[1], lang=["en"])
    shard("d/b.parquet", text=["b"], id=[2], **other)
    with pytest.raises(sp.InputError, match=message):
        curated("d")
    assert curated("d", keep_col="id") == {"text": ["a", "b"], "id": [1, 2]}


@EITHER_READER
def test_a_partition_gives_the_splits_and_a_failed_write_no_rows(curated, file):
    shard("d/split=train/part-0-tid-1-a.parquet", text=["a"])
    shard("d/split=train/part-0-tid-2-a.parquet", text=["failed"])
    file("d/split=train/_started_2")
    shard("d/split=test/part-0.parquet", text=["b"])
    assert curated("d") == {"text": ["a"], "split": ["train"]}
    assert sp.load("out", split="test").to_arrow()["text"].to_pylist() == ["b"]


@EITHER_READER
def test_minus_one_is_no_label_in_a_class_label(curated):
    features = {"label": {"names": ["bad", "good"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    shard("a.parquet", metadata, text=["a", "b", "c"], label=[1, -1, 0], n=[-1] * 3)
    assert curated("a.parquet") == {"text": ["a", "b", "c"], "label": [1, None, 0], "n": [-1] * 3}


def test_a_column_of_an_unknown_type_stops_only_a_job_that_reads_it():
    shard("a.parquet", text=["a"], wide=pa.array([1], pa.decimal256(60)))
    assert len(sp.tasks.lm("a.parquet", "lm")) == 1
    with pytest.raises(sp.InputError, match=r"'wide' holds a type that Spark lacks in a\.parquet"):
        sp.tasks.curate("a.parquet", "out")


@pytest.mark.parametrize("task", ["chat", "preference"])
@pytest.mark.parametrize("whole_tools", [False, True])
def test_what_datasets_saved_gives_the_samples_of_json_lines(file, task, whole_tools):
    datasets = pytest.importorskip("datasets")
    ask, yes, no = (
        {"role": "user", "content": "a"},
        *({"role": "assistant", "content": c} for c in ("b", "c c")),
    )
    turns = (
        {"messages": [ask, yes]} if task == "chat" else {"prompt": [ask], "chosen": [yes], "rejected": [no]}
    )
    rows = [turns | {"tools": [{"name": "f", "properties": {key: {"type": "string"}}}]} for key in "xy"]
    tool = (
        datasets.Json() if whole_tools else {"name": datasets.Value("string"), "properties": datasets.Json()}
    )
    features = dict.fromkeys(turns, datasets.List(datasets.Json())) | {"tools": datasets.List(tool)}
    saved = datasets.Dataset.from_list(rows, datasets.Features(features))
    saved.save_to_disk("d")
    saved.to_parquet("a.parquet")
    template = (
        "{{ tools | tojson }}{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    )
    options = {"tokenizer": TOKENIZER, "chat_template": file("t.jinja", template), "length": 512}
    paths = [file("a.jsonl", *map(json.dumps, rows)), "d", "a.parquet"]
    made = [getattr(sp.tasks, task)(path, f"out{n}", **options) for n, path in enumerate(paths)]
    assert len(made[0]) == 2 and len({each.fingerprint for each in made}) == 1


def hadoop_block(codec, *chunks):
    packed = [pa.compress(chunk, codec, asbytes=True) for chunk in chunks]
    return sum(map(len, chunks)).to_bytes(4, "big") + b"".join(len(p).to_bytes(4, "big") + p for p in packed)


@pytest.mark.parametrize("codec", ["snappy", "lz4", "deflate"])
def test_hadoops_codecs_are_read_and_a_cut_file_is_refused(codec):
    one, two = b"one\n" * 100, b"two\n"
    block = (
        hadoop_block(codec.replace("lz4", "lz4_raw"), one, two)
        if codec != "deflate"
        else zlib.compress(one + two)
    )

    def text(data):
        Path(f"a.{codec}").write_bytes(data)
        return b"".join(chunk for _, chunk in TextFile.of(f"a.{codec}").chunks())

    assert text(block * 2) == (one + two) * 2
    for size in range(1, len(block)):
        with pytest.raises(sp.InputError, match="cut off"):
            text(block + block[:size])


@pytest.mark.slow
@pytest.mark.parametrize("codec", ["snappy", "lz4", "deflate"])
def test_what_spark_compressed_is_read(spark, codec):
    texts = sorted(["long " * 200_000, *(f"row {n}" for n in range(50_000))])
    frame = spark.createDataFrame([(text,) for text in texts], "text string")
    frame.write.text(os.path.abspath("d"), compression=codec)
    assert sorted(row.text for row in sp.read(spark, "d").collect()) == texts


@pytest.mark.slow
@pytest.mark.parametrize("format", ["parquet", "orc"])
def test_a_streams_folder_gives_its_committed_rows(spark, file, format):
    file("in/a.json", '{"text": "a", "code": "01"}', '{"text": "b", "code": "1"}')
    stream = spark.readStream.json(os.path.abspath("in"), "text string, code string").writeStream
    stream = stream.option("checkpointLocation", os.path.abspath("state")).trigger(availableNow=True)
    stream.start(os.path.abspath("d"), format, partitionBy="code").awaitTermination()
    written = next(Path("d/code=1").glob("part-*"))
    written.with_name(f"part-9.{format}").write_bytes(written.read_bytes())
    Path("d").rename("moved")
    assert sorted(map(tuple, sp.read(spark, "moved").collect())) == [("a", "01"), ("b", "1")]
