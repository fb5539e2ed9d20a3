"""Delta and Iceberg tables without Java. tests/cluster/test_lakes.py has those that only Spark can write."""

import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkprep as sp
from sparkprep.corpus.branches import Branch
from tests.tasks.stopping import contents, killed, shards

deltalake = pytest.importorskip("deltalake")
catalogs = pytest.importorskip("pyiceberg.catalog.memory")

OPTIONS = {"dedupe": True, "keep_col": ["id"], "min_count": 1, "length": 4}


def tickets(start, stop):
    ids = range(start, stop)
    return pa.table(
        {"id": ids, "text": [f"w{n % 10} of{n // 20}" for n in ids], "label": [f"l {n % 2}%" for n in ids]}
    )


class Delta:
    path = "lake/t"

    def append(self, rows):
        deltalake.write_deltalake(self.path, rows, mode="append")
        return deltalake.DeltaTable(self.path).version()

    def delete(self, condition):
        deltalake.DeltaTable(self.path).delete(condition)


class Iceberg:
    def __init__(self):
        catalog = catalogs.InMemoryCatalog("tests", warehouse=str(Path.cwd()))
        catalog.create_namespace("lake")
        self.table = catalog.create_table("lake.t", tickets(0, 1).schema)
        self.delete = self.table.delete

    @property
    def path(self):
        return self.table.metadata_location

    def append(self, rows):
        self.table.append(rows)
        return self.table.current_snapshot().snapshot_id


@pytest.fixture(params=[Delta, Iceberg])
def table(request):
    return request.param()


def ids(data):
    return sorted(data.to_arrow()["id"].to_pylist())


def version(data):
    (found,) = [each.value for each in data.findings if each.code == "table_version"]
    return found


def test_a_table_gives_what_files_give_and_then_takes_an_append(table):
    for part in (tickets(0, 30), tickets(30, 60)):
        Path("files").mkdir(exist_ok=True)
        pq.write_table(part, f"files/{part['id'][0].as_py():02}.parquet")
        latest = table.append(part)
        data = sp.tasks.classify(table.path, "out", append=True, **OPTIONS)
        files = sp.tasks.classify("files", "reference", append=True, **OPTIONS)
        assert (data.fingerprint, data.ledger, version(data)) == (files.fingerprint, files.ledger, latest)
    assert data.ledger.rows_read == 60 and "spark" not in data.manifest.versions

    before = contents("out")
    sp.tasks.classify(table.path, "out", append=True)
    table.delete("id = 3")
    with pytest.raises(sp.InputError, match=r"changed or deleted rows.*--overwrite"):
        sp.tasks.classify(table.path, "out", append=True)
    assert contents("out") == before
    assert 3 not in ids(sp.tasks.curate(table.path, "again"))


@pytest.mark.parametrize(
    ("repair", "kept"),
    [
        (lambda table: table.restore(0), []),
        (lambda table: table.delete("id >= 4"), []),
        (lambda table: table.delete("id = 5"), [4, 6, 7]),
        (lambda table: table.update({"id": "id + 10"}, predicate="id > 5"), [4, 5, 16, 17]),
    ],
)
def test_delta_rows_can_be_repaired_until_they_are_appended(repair, kept):
    table = Delta()
    table.append(tickets(0, 4))
    sp.tasks.curate(table.path, "out")
    table.append(tickets(4, 8))
    repair(deltalake.DeltaTable(table.path))
    table.append(tickets(20, 21))
    assert ids(sp.tasks.curate(table.path, "out", append=True)) == sorted([0, 1, 2, 3, 20, *kept])


def test_a_repair_stops_an_append_once_new_rows_share_a_file_with_old_ones():
    table = Delta()
    table.append(tickets(0, 4))
    sp.tasks.curate(table.path, "out")
    table.append(tickets(4, 8))
    deltalake.DeltaTable(table.path).optimize.compact()
    table.delete("id = 5")
    with pytest.raises(sp.InputError, match="changed or deleted rows"):
        sp.tasks.curate(table.path, "out", append=True)


def test_an_iceberg_table_can_be_rolled_back_to_the_last_run():
    table = Iceberg()
    first = table.append(tickets(0, 4))
    sp.tasks.curate(table.path, "out")
    table.append(tickets(4, 8))
    table.table.manage_snapshots().rollback_to_snapshot(first).commit()
    table.append(tickets(20, 21))
    assert ids(sp.tasks.curate(table.path, "out", append=True)) == [0, 1, 2, 3, 20]


def test_an_earlier_version_is_chosen_for_one_run(table):
    first, _ = table.append(tickets(0, 4)), table.append(tickets(4, 6))
    assert ids(sp.tasks.curate(table.path, "out", option=[f"versionAsOf={first}"])) == [0, 1, 2, 3]
    assert ids(sp.tasks.curate(table.path, "out", append=True)) == [*range(6)]


def test_a_resumed_job_keeps_the_version_that_it_began_with(table):
    first = table.append(tickets(0, 30))
    with killed():
        sp.tasks.classify(table.path, "out", resume=True, **OPTIONS)
    table.append(tickets(30, 60))
    staged = shards("out")
    data = sp.tasks.classify(table.path, "out", resume=True, **OPTIONS)
    assert shards("out").keys() == staged.keys()
    assert (version(data), data.ledger.rows_read) == (first, 30)
    with pytest.raises(sp.DatasetError, match="lake/t has changed"):
        sp.tasks.classify(table.path, "out", resume=True, **OPTIONS)


def test_a_writer_does_not_reach_a_running_job(monkeypatch):
    table, read = Delta(), Branch.source
    table.append(tickets(0, 30))
    monkeypatch.setattr(Branch, "source", lambda *a, **k: table.append(tickets(90, 95)) and read(*a, **k))
    assert sp.tasks.classify(table.path, "out", **OPTIONS).ledger.rows_read == 30


def test_an_append_goes_past_a_compaction_until_the_files_are_vacuumed():
    table = Delta()

    def grow(start):
        deltalake.write_deltalake(table.path, tickets(start, start + 4), mode="append", partition_by="label")
        deltalake.DeltaTable(table.path).optimize.compact()

    grow(0)
    sp.tasks.curate(table.path, "out")
    grow(4), grow(8)
    moved = shutil.copytree(table.path, "moved")
    rows = sp.tasks.curate(moved, "out", append=True).to_arrow()
    assert rows.select(["id", "text", "label"]).sort_by("id").to_pylist() == tickets(0, 12).to_pylist()
    grow(12)
    deltalake.DeltaTable(table.path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(sp.InputError, match="vacuumed"):
        sp.tasks.curate(table.path, "out", append=True)
    shutil.rmtree(table.path)
    grow(0)
    with pytest.raises(sp.InputError, match="dropped and created again"):
        sp.tasks.curate(table.path, "out", append=True)


def test_a_catalogs_folder_names_the_metadata_file_to_pass():
    table = Iceberg()
    table.append(tickets(0, 2))
    with pytest.raises(sp.InputError, match=f"The newest is lake/t/metadata/{Path(table.path).name}$"):
        sp.tasks.curate("lake/t", "out")


def test_a_copy_of_an_iceberg_table_is_not_appended_again():
    table = Iceberg()
    table.append(tickets(0, 2))
    sp.tasks.curate(table.path, "out")
    table.append(tickets(2, 3))
    copy = shutil.copytree("lake/t/metadata", "copy/metadata")
    assert ids(sp.tasks.curate(Path(copy, Path(table.path).name), "out", append=True)) == [0, 1, 2]


def test_icebergs_columns_are_found_by_their_ids():
    from uuid import UUID

    table = Iceberg().table
    meta = pa.array([{"a": 1, "b": [{"c": "x"}], "m": [("k", {"d": 1})]}, None], _META)
    rows = (
        tickets(0, 2)
        .append_column("meta", meta)
        .append_column("key", pa.array([UUID(int=255).bytes, None], pa.uuid()))
    )
    with table.update_schema() as columns:
        columns.union_by_name(rows.schema)
    table.append(rows)
    with table.update_schema() as columns:
        columns.rename_column("meta.b.c", "e").rename_column("meta.m.value.d", "f").delete_column("meta.a")
        columns.delete_column("label")
    with table.update_schema() as columns:
        columns.union_by_name(pa.schema({"label": pa.int64()}))
    data = sp.tasks.curate(table.metadata_location, "out").to_arrow().sort_by("id")
    assert data.drop_columns(["id", "text"]).to_pylist() == [
        {"meta": {"b": [{"e": "x"}], "m": [("k", {"f": 1})]}, "key": str(UUID(int=255)), "label": None},
        {"meta": None, "key": None, "label": None},
    ]


_META = pa.struct(
    {
        "a": pa.int32(),
        "b": pa.list_(pa.struct({"c": pa.string()})),
        "m": pa.map_(pa.string(), pa.struct({"d": pa.int32()})),
    }
)


def test_without_the_extra_or_java_the_message_names_both(monkeypatch):
    def no_java(*_):
        raise sp.errors.NoJavaError("Spark needs Java.")

    Delta().append(tickets(0, 2))
    monkeypatch.setitem(sys.modules, "deltalake", None)
    launcher = sp.tasks.choice.Launcher(start=no_java)
    with pytest.raises(sp.ParameterError, match=r"sparkprep\[deltalake\].*needs Java"):
        launcher.launch(sp.tasks.recipes.curate.Curate(), Delta.path)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_an_export_is_one_commit_with_the_fingerprint(kind):
    from pyiceberg.table import StaticTable

    def read():
        if kind == "iceberg":
            table = StaticTable.from_metadata("table")
            return table.scan().to_arrow(), table.properties, len([*Path("table/metadata").glob("*.json")])
        table = deltalake.DeltaTable("table")
        return pa.table(table.scan()), table.metadata().configuration, table.version() + 1

    pq.write_table(tickets(0, 40), "in.parquet")
    for commits, task in enumerate([sp.tasks.classify, sp.tasks.curate], 1):
        data = task("in.parquet", "out", validation=0.3, keep_col=["id"], overwrite=True)
        sp.export("out", "table", to=kind, overwrite=commits > 1)
        rows, properties, found = read()
        assert (found, len(rows), properties["sparkprep.fingerprint.train"]) == (
            commits,
            40,
            data.fingerprint,
        )
        train = [row for row in rows.to_pylist() if row.pop("split") == "train"]
        assert sorted(train, key=lambda row: row["id"]) == data.to_arrow().sort_by("id").to_pylist()
    assert ids(sp.tasks.curate("table", "back")) == [*range(40)]

    with pytest.raises(sp.DatasetError, match="--overwrite"):
        sp.export("out", "table", to=kind)
    Delta().append(tickets(0, 2))
    before = contents("lake")
    with pytest.raises(sp.DatasetError, match="left alone"):
        sp.export("out", Delta.path, to=kind, overwrite=True)
    assert contents("lake") == before


def test_a_task_does_not_write_a_table(file):
    with pytest.raises(sp.ParameterError, match="sparkprep export FOLDER table:out"):
        sp.tasks.lm(file("a.txt", "a b"), "table:out")
    assert not Path("table:out").exists()


def test_a_stale_version_hint_is_not_believed():
    for rows in (40, 10):
        pq.write_table(tickets(0, rows), "in.parquet")
        sp.tasks.curate("in.parquet", "out", overwrite=True)
        sp.export("out", "table", to="iceberg", overwrite=True)
    Path("table/metadata/version-hint.text").write_text("1")
    assert ids(sp.tasks.curate("table", "back")) == [*range(10)]


def test_an_append_stops_once_the_log_no_longer_reaches_the_last_run():
    table = Delta()
    table.append(tickets(0, 10))
    sp.tasks.curate(table.path, "out", append=True)
    for start in (10, 20):
        table.append(tickets(start, start + 10))
    deltalake.DeltaTable(table.path).create_checkpoint()
    for number in (0, 1):
        Path(f"{table.path}/_delta_log/{number:020d}.json").unlink()
    with pytest.raises(sp.InputError, match="no longer goes back that far"):
        sp.tasks.curate(table.path, "out", append=True)
    assert ids(sp.load("out")) == [*range(10)]


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_failed_export_leaves_the_earlier_one(kind):
    pq.write_table(tickets(0, 40), "in.parquet")
    sp.tasks.curate("in.parquet", "out", validation=0.5)
    sp.export("out", "table", to=kind)
    (shard,) = Path("out/validation").glob("*.parquet")
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(sp.DatasetError, match="cut off"):
        sp.export("out", "table", to=kind, overwrite=True)
    assert ids(sp.tasks.curate("table", "back")) == [*range(40)]
