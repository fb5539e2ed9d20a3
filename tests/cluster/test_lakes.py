"""Delta and Iceberg on Spark 4.1, with their jars. The test's own process reads the same tables without Java."""

import sys

import pytest

import sparkprep as sp
from tests.cluster.processes import ROOT, Driver, environment

pytestmark = pytest.mark.slow
pytest.importorskip("deltalake")
pytest.importorskip("pyiceberg")

CATALOGS = {"delta": "spark_catalog.default", "iceberg": "ice.default"}
DELETES = {
    "delta": "'delta.enableDeletionVectors' = true",
    "iceberg": "'write.delete.mode' = 'merge-on-read'",
}
COMPACT = {
    "delta": "OPTIMIZE {}",
    "iceberg": "CALL ice.system.rewrite_data_files(table => '{}', options => map('rewrite-all', 'true'))",
}
OPTIONS = ["--dedupe", "--keep-col", "id", "--min-count", "1", "--length", "4"]


@pytest.fixture(scope="module")
def lake(services, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lake")
    settings = {
        "driver.extraClassPath": f"{services}/jars/delta/*:{services}/jars/iceberg/*",
        "sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "sql.warehouse.dir": folder / "delta/default",
        "sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "sql.catalog.ice.type": "hadoop",
        "sql.catalog.ice.warehouse": folder / "iceberg",
        "databricks.delta.snapshotPartitions": 1,
        "python.daemon.module": "tests.spark_daemon",
    }
    flags = " ".join(f"--conf spark.{name}={value}" for name, value in settings.items())
    env = environment(PYTHONPATH=f"{services}/spark-4.1:{ROOT}", PYSPARK_SUBMIT_ARGS=f"{flags} pyspark-shell")
    with Driver(folder, [sys.executable], env, "local[2]") as driver:
        yield driver


@pytest.fixture(params=CATALOGS)
def kind(request):
    return request.param


@pytest.fixture
def create(lake, kind, tmp_path):
    """Makes a table of a query's rows, and gives its name and its folder."""

    def made(query, clauses=""):
        name = f"{CATALOGS[kind]}.{tmp_path.name}"
        lake.call("sql", f"CREATE TABLE {name} USING {kind} {clauses} AS {query}")
        return name, lake.folder / kind / "default" / tmp_path.name

    return made


def tickets(start, stop):
    columns = "id, concat('w', id % 10, ' of', id div 20) AS text, concat('l +', id % 2, '%') AS label"
    return f"SELECT {columns} FROM range({start}, {stop}, 1, 1)"


def facts(folder):
    data = sp.load(folder)
    return data.fingerprint, data.ledger.rows_read, data.ledger.rows_dropped


def test_a_table_gives_what_files_give_and_then_takes_an_append(lake, kind, create, tmp_path):
    name, folder = create(tickets(0, 30), "PARTITIONED BY (label)")
    outputs = [tmp_path / each for each in ("files-out", "by-name", "by-path", "no-java")]
    options = {"dedupe": True, "keep_col": ["id"], "min_count": 1, "length": 4, "append": True}

    def run(query):
        lake.call("sql", f"INSERT OVERWRITE DIRECTORY '{tmp_path}/files' USING parquet {query}")
        sp.tasks.classify(tmp_path / "files", outputs[0], **options)
        printed = lake.job("classify", f"table:{name}", outputs[1], *OPTIONS, "--append")
        lake.job("classify", folder, outputs[2], *OPTIONS, "--append")
        assert "spark" not in sp.tasks.classify(folder, outputs[3], **options).manifest.versions
        assert "was read from version" in printed
        assert [*map(facts, outputs)] == [facts(outputs[0])] * 4

    lake.call("sql", f"DELETE FROM {name} WHERE id = 2")
    run(f"{tickets(0, 30)} WHERE id != 2")
    insert = f"INSERT INTO {name} BY NAME "
    lake.call("sql", insert + tickets(30, 40), COMPACT[kind].format(name), insert + tickets(40, 50))
    run(tickets(30, 50))
    assert facts(outputs[1])[1] == 49

    assert "No row is new" in lake.job("classify", folder, outputs[1], "--append")
    lake.call("sql", f"DELETE FROM {name} WHERE id = 3")
    assert "changed or deleted rows" in lake.job(
        "classify", f"table:{name}", outputs[1], "--append", status=2
    )


def test_every_pass_reads_one_version(lake, create, tmp_path):
    name, _ = create(tickets(0, 30))
    insert = f"INSERT INTO {name} SELECT 99, uuid(), 'new'"
    options = [*OPTIONS, "--stratify", "--validation", "0.2"]
    job = [ROOT / "jobs/classify.py", f"table:{name}", tmp_path / "out", *options]
    status, printed = lake.call("job_beside_a_writer", insert, *job)
    assert status == 0, printed
    splits = sp.load(tmp_path / "out").manifest.splits
    assert sum(split.ledger.rows_read for split in splits.values()) == 30
    assert splits["train"].ledger.tokens_unknown == 0
    assert lake.call("sql", f"SELECT count(*) FROM {name}")[0][0] > 32

    (first,) = [each.value for each in sp.load(tmp_path / "out").findings if each.code == "table_version"]
    lake.job("curate", f"table:{name}", tmp_path / "old", "--option", f"versionAsOf={first}")
    now = lake.call("sql", "SELECT string(now())")[0][0]
    lake.call("sql", insert)
    lake.job("curate", f"table:{name}", tmp_path / "then", "--option", f"timestampAsOf={now}")
    assert len(sp.load(tmp_path / "then")) == lake.call("sql", f"SELECT count(*) FROM {name}")[0][0] - 1
    assert len(sp.load(tmp_path / "old")) == 30


def test_random_draws_are_the_same_with_and_without_java(lake, create, tmp_path):
    name, folder = create(tickets(0, 30))
    options = ["--min-count", "1", "--subsample", "0.1", "--keep-col", "_offset"]
    lake.job("skipgram", f"table:{name}", tmp_path / "spark", *options, "--partitions", "2")
    sp.tasks.skipgram(folder, tmp_path / "no-java", min_count=1, subsample=0.1, keep_col=["_offset"])
    assert facts(tmp_path / "spark") == facts(tmp_path / "no-java") and len(sp.load(tmp_path / "spark"))


def test_renamed_columns_are_read_with_and_without_java(lake, kind, create, tmp_path):
    mapped = "'delta.columnMapping.mode' = 'name'" if kind == "delta" else "'format-version' = 3"
    columns = "id, concat('w', id) body, named_struct('a', id) meta, timestamp'2024-01-01 10:00:00Z' time"
    query = f"SELECT {columns} FROM range({{}}, {{}}, 1, 1)"
    name, folder = create(
        query.format(0, 4), f"PARTITIONED BY (time) TBLPROPERTIES ({DELETES[kind]}, {mapped})"
    )
    renames = [f"ALTER TABLE {name} RENAME COLUMN {each}" for each in ("body TO text", "meta.a TO b")]
    insert = f"INSERT INTO {name} {query.format(4, 5)}"
    for last, statements in enumerate(
        [[f"DELETE FROM {name} WHERE id = 1", *renames], [insert, COMPACT[kind].format(name)]], 3
    ):
        lake.call("sql", *statements)
        lake.job("curate", f"table:{name}", tmp_path / "spark", "--append")
        data = sp.tasks.curate(folder, tmp_path / "no-java", append=True)
        assert facts(tmp_path / "spark") == facts(tmp_path / "no-java")
        rows = data.to_arrow().sort_by("id").select(["text", "meta"]).to_pylist()
        assert rows == [{"text": f"w{n}", "meta": {"b": n}} for n in (0, *range(2, last + 1))]


def test_a_widened_column_is_read_whole(lake, kind, create, tmp_path):
    widens = "TBLPROPERTIES ('delta.enableTypeWidening' = true)" * (kind == "delta")
    name, folder = create("SELECT 1 AS id, 'a' AS text", widens)
    lake.call(
        "sql", f"ALTER TABLE {name} ALTER COLUMN id TYPE bigint", f"INSERT INTO {name} VALUES ({2**40}, 'b')"
    )
    lake.job("curate", folder, tmp_path / "spark")
    assert sorted(sp.load(tmp_path / "spark").to_arrow()["id"].to_pylist()) == [1, 2**40]
    if kind == "iceberg":
        sp.tasks.curate(folder, tmp_path / "no-java")
        assert facts(tmp_path / "no-java") == facts(tmp_path / "spark")
    else:
        with pytest.raises(sp.ParameterError, match="deltalake refuses it"):
            sp.tasks.choice.Launcher(start=no_java).launch(sp.tasks.recipes.curate.Curate(), str(folder))


def test_a_task_reaches_into_a_variant(lake, kind, create, tmp_path):
    query = """SELECT parse_json('{"body": "a b", "n": [1]}') AS doc, 'c d' AS text"""
    name, folder = create(query, "TBLPROPERTIES ('format-version' = 3)" * (kind == "iceberg"))
    lake.job("curate", folder, tmp_path / "field", "--text-col", "doc.body", "--where", "doc:n[0]::int = 1")
    lake.job("curate", f"table:{name}", tmp_path / "whole", "--text-col", "text")
    assert sp.load(tmp_path / "field").to_arrow().to_pylist() == [{"doc.body": "a b", "text": "c d"}]
    assert sp.load(tmp_path / "whole").to_arrow()["doc"].to_pylist() == ['{"body":"a b","n":[1]}']

    lake.call("sql", f"INSERT OVERWRITE DIRECTORY '{tmp_path}/files' USING parquet {query}")
    with pytest.raises(sp.InputError, match=r"'doc' holds VARIANT.*spark:parquet"):
        sp.tasks.curate(tmp_path / "files", tmp_path / "out", text_col=["text"])
    with pytest.raises(sp.ParameterError, match=r"runs on Spark, because .*(?i:variant)"):
        sp.tasks.choice.Launcher(start=no_java).launch(sp.tasks.recipes.curate.Curate(), str(folder))


def no_java(_):
    raise sp.errors.NoJavaError


def test_an_export_is_one_commit_with_the_fingerprint(lake, kind, tmp_path):
    (tmp_path / "in.txt").write_text("a b\nc d\ne f\n")
    data = sp.tasks.lm(tmp_path / "in.txt", tmp_path / "out", length=3)
    name, samples = f"{CATALOGS[kind]}.samples", sorted(data.to_arrow()["input_ids"].to_pylist())
    export = ["command", "export", tmp_path / "out", f"table:{name}", "--to", kind]
    assert lake.call(*export)[0] == 0
    assert "--overwrite" in lake.call(*export)[1]
    assert lake.call(*export, "--overwrite")[0] == 0
    history = f"DESCRIBE HISTORY {name}" if kind == "delta" else f"SELECT 1 FROM {name}.snapshots"
    assert len(lake.call("sql", history)) == 2

    # Spark reads what the library wrote, too.
    for _ in range(2):
        sp.export(tmp_path / "out", lake.folder / kind / "default/plain", to=kind, overwrite=True)
    for each in (
        name,
        f"delta.`{lake.folder}/delta/default/plain`" if kind == "delta" else "ice.default.plain",
    ):
        assert (
            dict(lake.call("sql", f"SHOW TBLPROPERTIES {each}"))["sparkprep.fingerprint"] == data.fingerprint
        )
        assert lake.call("sql", f"SELECT input_ids, split FROM {each} ORDER BY 1") == [
            [ids, "train"] for ids in samples
        ]
