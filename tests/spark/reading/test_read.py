import bz2
import gzip
import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkprep
from sparkprep.errors import InputError, ParameterError
from sparkprep.executors.failures import plain_errors
from sparkprep.executors.spark import SparkExecutor
from sparkprep.reading.parallel import read_parallel_source
from sparkprep.reading.request import Reader
from sparkprep.reading.rows import read, read_source
from sparkprep.reading.source import RowSource
from sparkprep.reading.tagged import read_tagged, read_tagged_source
from tests.formats.text_support import save

CSV = 'id,Text ,label\n1,"two\nlines",a\n2,null,\n3,too,many,fields\n4,"a ""b""",b\n'
CSV_ROWS = [("1", "two\nlines", "a", None), ("2", "null", "", None), ("4", 'a "b"', "b", None)]


def on(spark):
    return Reader(SparkExecutor(spark))


def rows_of(source):
    with plain_errors():
        return [tuple(row.values()) for row in source.rows().collect().to_pylist()]


def test_building_a_source_starts_no_job_and_a_small_file_is_one_task(spark, tmp_path):
    save(tmp_path / "a.csv", CSV)
    tracker = spark.sparkContext.statusTracker()
    before = set(tracker.getJobIdsForGroup())
    source = read_source(on(spark), tmp_path / "a.csv", columns=["LABEL", 1])
    assert set(tracker.getJobIdsForGroup()) <= before
    assert source.schema.names == ["label", "Text", "_file", "_offset", "_skipped"]
    assert source.frame().rdd.getNumPartitions() == 1
    assert source.locate("a.csv", CSV.index("2,null")) == f"{tmp_path}/a.csv, line 4"


@pytest.mark.slow
def test_any_partitioning_and_either_io_give_the_same_rows(spark, tmp_path):
    save(tmp_path / "in/month=1/c[1] %20é.csv", CSV)
    save(tmp_path / "in/month=2/b.csv.gz", gzip.compress(CSV.encode("utf-16")))
    save(tmp_path / "in/month=2/empty.csv", "")
    whole = rows_of(read_source(on(spark), tmp_path / "in", on_bad_row="skip"))
    assert whole[0] == ("1", "two\nlines", "a", "1", "month=1/c[1] %20é.csv", 15, None)
    assert [row[-1] for row in whole] == [None, None, "wrong_field_count", None] * 2
    assert rows_of(read_source(on(spark), tmp_path / "in", on_bad_row="skip", partitions=4)) == whole
    by_spark = rows_of(read_source(on(spark), f"file://{tmp_path}/in", on_bad_row="skip", io="spark"))
    assert sorted(by_spark, key=lambda row: row[-3:-1]) == whole


def test_a_bad_row_stops_the_job_with_its_place(spark, tmp_path):
    save(tmp_path / "a.csv", CSV)
    with pytest.raises(InputError, match=r"a\.csv, line 5: expected 3 fields but found 4"):
        rows_of(read_source(on(spark), tmp_path / "a.csv", columns=["id"]))


def test_where_may_use_other_columns_and_hides_no_bad_row_from_the_ledger(spark, tmp_path):
    save(tmp_path / "a.csv", CSV)
    frame = read(spark, tmp_path / "a.csv", columns=["id"], where="Label = 'b'", on_bad_row="skip")
    assert frame.columns == ["id", "_file", "_offset"]
    assert [(row[0], row[-1]) for row in rows_of(RowSource.of(frame))] == [
        ("1", "filtered"),
        ("2", "filtered"),
        (None, "wrong_field_count"),
        ("4", None),
    ]


@pytest.mark.parametrize("io", ["arrow", "spark"])
def test_a_folder_per_class_gives_a_row_a_file(spark, tmp_path, io):
    save(tmp_path / "pos/1.txt", "good\r\nfilm")
    save(tmp_path / "neg/1.txt", "")
    rows = sorted(row[:3] for row in rows_of(read_source(on(spark), f"file://{tmp_path}", io=io)))
    assert rows == [("", "neg", "neg/1.txt"), ("good\nfilm", "pos", "pos/1.txt")]


def test_nested_json_arrives_whole_and_a_late_key_can_be_declared(spark, tmp_path):
    turns = [{"from": "human", "value": "hi"}, {"from": "gpt", "value": "hello"}]
    save(tmp_path / "a.json", json.dumps([{"conversations": turns}], indent=2))
    row = read(spark, tmp_path / "a.json", options={"schema": "score double"}).first().asDict(recursive=True)
    assert (row["conversations"], row["score"]) == (turns, None)


def test_tables_and_columnar_files_have_partition_columns_and_pushed_filters(spark, tmp_path):
    tickets = spark.sql("SELECT * FROM VALUES (1, 'a', 'jan'), (2, 'b', 'feb') AS t(id, body, month)")
    tickets.write.partitionBy("month").option("path", str(tmp_path / "t")).format("orc").saveAsTable(
        "read_tickets"
    )
    try:
        for path in ("table:default.read_tickets", tmp_path / "t", f"{tmp_path}/t/*/*.orc"):
            frame = read(spark, path, columns=["month", "BODY"], where="month = 'feb' AND id > 1")
            assert [tuple(row) for row in frame.collect()] == [("feb", "b")]
            assert "GreaterThan(id,1)" in frame._jdf.queryExecution().executedPlan().toString()
    finally:
        spark.sql("DROP TABLE read_tickets")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "arguments", "error", "message"),
    [
        ("table:nowhere", {}, InputError, "table:nowhere: .*cannot be found"),
        ("a.csv", {"columns": ["body"]}, ParameterError, "no column 'body'.*'id', 'Text', 'label'"),
        ("a.csv", {"where": "body > 1"}, ParameterError, "where 'body > 1': .*`body`.*'id', 'Text', 'label'"),
        ("a.csv", {"where": "id >"}, ParameterError, "where 'id >': Syntax error"),
        ("a.csv", {"format": "cvs"}, ParameterError, "format 'cvs' is neither"),
        ("a.csv", {"encoding": "utf-9"}, ParameterError, "encoding 'utf-9' is unknown"),
        ("a.csv", {"on_bad_row": "drop"}, ParameterError, "'error', 'skip', not 'drop'"),
        ("a.csv", {"options": {"quote": "'"}}, ParameterError, "'quote' is for Spark's own readers"),
        ("a.csv", {"format": "parquet"}, InputError, "a.csv is not in the Parquet format"),
    ],
)
def test_a_mistake_gets_one_short_line(spark, tmp_path, path, arguments, error, message):
    save(tmp_path / "a.csv", CSV)
    with pytest.raises(error, match=message) as caught:
        read(spark, path if path.startswith("table:") else tmp_path / path, **arguments)
    assert "\n" not in str(caught.value) and len(str(caught.value)) < 500


def test_deleted_rows_of_a_real_delta_table_do_not_come_back(spark, tmp_path):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path, pa.table({"id": [1, 2], "month": ["a", "a"]}), partition_by=["month"])
    deltalake.DeltaTable(tmp_path).delete("id = 1")
    # This session has no jar, so deltalake lists the files.
    assert [row[:2] for row in read(spark, tmp_path, where="id > 0").collect()] == [(2, "a")]
    for path, arguments in (
        (tmp_path, {"format": "parquet"}),
        (tmp_path / "month=a", {}),
        (f"{tmp_path}/*/*.parquet", {}),
        (f"file://{tmp_path}/*/*.parquet", {"io": "spark"}),
    ):
        with pytest.raises(InputError, match=r"Delta format.*deleted rows"):
            read(spark, path, **arguments)


@pytest.mark.slow
def test_a_session_without_a_jar_is_told_what_to_add(spark, tmp_path, monkeypatch):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path, pa.table({"id": [1]}))
    monkeypatch.setitem(vars(spark), "version", "4.1.2")
    monkeypatch.setattr(type(spark), "version", "4.1.2")
    with pytest.raises(
        InputError, match=r"io\.delta:delta-spark_4\.1_2\.13:4\.4\.1 --conf spark\.sql\.extensions="
    ):
        read(spark, tmp_path, options={"timestampAsOf": "2030-01-01"})
    with pytest.raises(InputError, match=r"runtime-4\.1_2\.13:1\.12\.0 --conf spark\.sql\.catalog\.lake=org"):
        read(spark, "table:lake.db.tickets")
    monkeypatch.setitem(vars(spark), "version", "4.3.0")
    with pytest.raises(InputError, match=r"no jar exists for Spark 4\.3 yet"):
        read(spark, "table:lake.db.tickets")


@pytest.mark.slow
def test_an_export_that_needs_a_missing_jar_does_not_call_the_table_foreign(spark, tmp_path, monkeypatch):
    pytest.importorskip("deltalake")
    (tmp_path / "in.txt").write_text("a b\n")
    sparkprep.tasks.curate(tmp_path / "in.txt", tmp_path / "out")
    sparkprep.export(tmp_path / "out", tmp_path / "table", to="delta")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(sparkprep.DatasetError, match=r"not set up for Delta.*sparkprep\[deltalake\]"):
        sparkprep.export(tmp_path / "out", tmp_path / "table", to="delta", overwrite=True)


def test_a_large_bzip2_file_gets_a_warning(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("sparkprep.reading.ranges.LARGE_FILE_BYTES", 10)
    save(tmp_path / "a.txt.bz2", bz2.compress(b"a\n"))
    with pytest.warns(UserWarning, match="a.txt.bz2 .* cannot be split"):
        read(spark, tmp_path / "a.txt.bz2")


def test_tasks_share_a_large_gzip_file(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("sparkprep.formats.reading.SMALLEST_TASK", 10)
    lines = [f"line {number:05}" for number in range(60_000)]
    save(tmp_path / "a.txt.gz", gzip.compress("\n".join(lines).encode()))
    parts = read(spark, tmp_path / "a.txt.gz", partitions=2).selectExpr(
        "text", "spark_partition_id() as part"
    )
    found = parts.toPandas()
    assert found.text.tolist() == lines
    assert found.part.value_counts().between(20_000, 40_000).tolist() == [True, True]


@pytest.mark.parametrize("io", ["arrow", "spark"])
def test_an_input_that_changes_between_passes_is_an_error(spark, tmp_path, io):
    save(tmp_path / "a.txt", "one\n")
    source = read_source(on(spark), f"file://{tmp_path}/a.txt", io=io)
    save(tmp_path / "a.txt", "one\ntwo\n")
    with pytest.raises(InputError, match=r"a\.txt changed"):
        rows_of(source)


@pytest.mark.slow
@pytest.mark.parametrize("io", ["arrow", "spark"])
def test_parallel_files_are_counted_and_paired_by_the_executors(spark, tmp_path, io):
    pairs = [(f"{number}", "x" * (number * 7 % 50)) for number in range(200)]
    for side, name in enumerate(["a.en", "a.de"]):
        save(tmp_path / name, "".join(pair[side] + "\n" for pair in pairs) + "\n\n" * (not side))
    source = read_parallel_source(
        on(spark), f"file://{tmp_path}/a.en", f"file://{tmp_path}/a.de", io=io, partitions=5
    )
    assert io == "spark" or source.frame().rdd.getNumPartitions() == 5
    assert [row[:2] for row in rows_of(source)] == pairs


def test_sets_of_parallel_files_are_matched_by_name_whatever_their_compression(spark, tmp_path):
    save(tmp_path / "en/1.txt", "a\u2028b\n\n")
    save(tmp_path / "en/2.txt.gz", gzip.compress(b"c\nd"))
    save(tmp_path / "de/1.txt.gz", gzip.compress(b"A\rB\r\nempty\r\n"))
    save(tmp_path / "de/2.txt", b"\xff\nD\n")
    source = read_parallel_source(
        on(spark), tmp_path / "en", tmp_path / "de", on_bad_row="skip", partitions=2
    )
    found = [row[-1] or row[:2] for row in rows_of(source)]
    assert found == [("a\u2028b", "A\rB"), ("", "empty"), "invalid_utf8", ("d", "D")]


def test_parallel_files_that_differ_are_refused_when_the_feed_is_built(spark, tmp_path):
    save(tmp_path / "a.en", "a\nb\n")
    save(tmp_path / "a.de", "a\n")
    with pytest.raises(InputError, match=r"a\.de has 1 line but .*a\.en has 2"):
        read_parallel_source(on(spark), tmp_path / "a.en", tmp_path / "a.de")


def test_every_tagged_format_gives_tokens_and_tags(spark, tmp_path):
    files = {
        "a.txt": "Oslo NNP LOC\n",
        "universal.conll": "# sent_id = 1\n1\tOslo\t_\tLOC\t_\t_\t_\t_\t_\t_\n",
        "a.jsonl": '{"id": 1, "words": ["Oslo"], "pos_tags": [3], "ner_tags": ["LOC"]}',
        "a.ndjson": '[[{"token": "Oslo", "tag": "LOC"}], "Go"]',
        "untagged.conll": "Oslo\n",
    }
    frames = [read_tagged(spark, str(save(tmp_path / name, content))) for name, content in files.items()]
    frames.append(read_tagged(spark, tmp_path / "a.txt", tag_col=1))
    together = frames[0]
    for frame in frames[1:]:
        together = together.unionByName(frame, allowMissingColumns=True)
    assert [(row.tokens, row.tags, row.label) for row in together.collect()] == [
        *[(["Oslo"], ["LOC"], None)] * 3,
        (["Oslo"], ["LOC"], "Go"),
        (["Oslo"], None, None),
        (["Oslo"], ["NNP"], None),
    ]


@pytest.mark.parametrize("name", ["a.conll", "a.conllu"])
def test_tagged_sentences_are_whole_when_tasks_cut_them(spark, tmp_path, name):
    sentences = [["#", "#tag", "New York", "null"][: 1 + number % 4] for number in range(30)]
    line, top, between = "{1}\tO\r\n", "-DOCSTART-\tO\n\n", "\t\n"
    if name == "a.conllu":
        line, top, between = "{0}\t{1}\t_\tO" + "\t_" * 6 + "\n", "# newdoc\n", "\n1-2\tdu" + "\t_" * 8 + "\n"
    blocks = ("".join(line.format(*each) for each in enumerate(words, 1)) for words in sentences)
    save(tmp_path / name, "\ufeff" + top + between.join(blocks).rstrip())
    source = read_tagged_source(on(spark), tmp_path / name, partitions=5)
    assert source.frame().rdd.getNumPartitions() == 5
    assert [row[:2] for row in rows_of(source)] == [(words, ["O"] * len(words)) for words in sentences]


def test_tagged_sentences_come_through_spark_and_from_a_table_under_a_condition(spark, tmp_path):
    save(tmp_path / "a.conll", "Oslo LOC\n\n# O\n")
    by_spark = read_tagged(spark, f"file://{tmp_path}/a.conll", io="spark")
    assert [row[:2] for row in by_spark.collect()] == [(["Oslo"], ["LOC"]), (["#"], ["O"])]
    spark.sql("SELECT id, array('w') AS words, array(id) AS ner_tags FROM range(3)").createTempView(
        "read_tagged"
    )
    try:
        rows = read_tagged(spark, "table:read_tagged", where="id = 2").collect()
    finally:
        spark.catalog.dropTempView("read_tagged")
    assert [tuple(row) for row in rows] == [(["w"], ["2"])]


def test_lists_of_different_lengths_name_the_row_or_are_skipped(spark, tmp_path):
    columns = {"id": [7, 8], "tokens": [["a"], ["b", "c"]], "tags": [[0], [1]]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    save(tmp_path / "a.jsonl", "\n".join(map(json.dumps, pa.table(columns).to_pylist())))
    source = read_tagged_source(on(spark), tmp_path / "a.parquet", keep=["id"], on_bad_row="skip")
    assert rows_of(source) == [
        (["a"], ["0"], 7, "a.parquet", 0, None),
        (None, None, 8, "a.parquet", 1, "length_mismatch"),
    ]
    with pytest.raises(InputError, match=r"a\.jsonl, line 2: 2 tokens but 1 tags"):
        rows_of(read_tagged_source(on(spark), tmp_path / "a.jsonl"))
    with pytest.raises(ParameterError, match="'id' holds bigint, but tag_col needs a list"):
        read_tagged_source(on(spark), tmp_path / "a.jsonl", tag_col="id")


def test_a_file_too_large_to_fetch_is_refused_and_not_parsed_another_way(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("sparkprep.reading.spark_sources.MAX_FILE_BYTES", 10)
    save(tmp_path / "a.jsonl", '{"n": 1}\n{"n": 2}')
    with pytest.raises(sparkprep.SparkPrepError, match="--format spark:json"):
        read(spark, f"file://{tmp_path}/a.jsonl", io="spark")
    rows = read(spark, f"file://{tmp_path}/a.jsonl", io="spark", format="spark:json")
    assert [row.n for row in rows.collect()] == [1, 2]
