import json
import pickle
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import sparkprep
from sparkprep.accounting.ledger import Ledger, StepLedger
from sparkprep.assets.vectors import Vectors
from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.dataset.manifest import Shard
from sparkprep.dataset.shards import checksum, read_footer
from sparkprep.errors import DatasetError, ParameterError
from sparkprep.formats.seals import seal
from sparkprep.kernels.column import Column
from sparkprep.loader import verify

PLAN = "pipeline/plan-1.json"


def test_a_dataset_tells_what_it_holds(classified):
    data = pickle.loads(pickle.dumps(sparkprep.load(classified(70, cuts=[2, 30]))))
    assert len(data) == data.ledger.rows_kept == 70
    assert list(data.vocabularies) == ["input_ids", "label"] and data.vectors == {}
    assert data.vocabularies["label"].tokens == ["class0", "class1", "class2", "class3"]
    assert data.fingerprint == data.manifest.splits["train"].fingerprint
    assert data.head()["id"].to_pylist() == [0, 1, 2, 3, 4]
    assert data.head(0).schema == data.head(99).schema == data.manifest.schema
    assert data.to_pandas()["id"].tolist() == list(range(70))
    assert "70 rows" in repr(data) and "ids, width 8, vocabulary of 102" in repr(data)


def test_the_notebook_view_shows_words_and_escapes_them(write):
    words = Vocabulary(["<PAD>", "<script>", "&"])
    columns = {
        "ids": Column(pa.list_(pa.int32()), "ids", words, Vectors([[0], [1], [2]]), 3, "<b>n"),
        "<b>n": Column(pa.int32(), "length"),
        "text": Column(pa.string()),
    }
    data = sparkprep.load(write(pa.table({"ids": [[1, 2, 0]], "<b>n": [2], "text": ["<img>"]}), columns))
    html = data._repr_html_()
    assert ">&lt;script&gt; &amp;</td>" in html and "&lt;img&gt;" in html and "<b>n" not in html
    assert next(data.batches(1, embed=["ids"]))["ids"].tolist() == [[[1], [2], [0]]]
    assert data.vectors["ids"].matrix.shape == (3, 1)


def test_any_file_system_serves(classified):
    folder = classified(70)
    remote = fs.SubTreeFileSystem(str(folder.parent), fs.LocalFileSystem())
    expected = next(sparkprep.load(folder).batches(70))["id"].tolist()
    for data in (sparkprep.load(folder.name, filesystem=remote), sparkprep.load(folder.as_uri())):
        assert next(data.batches(70))["id"].tolist() == expected


def test_what_is_not_there_is_named(classified, tmp_path):
    with pytest.raises(DatasetError, match=r"no split 'test'. It has \['train'\]"):
        sparkprep.load(classified(1), "test")
    with pytest.raises(DatasetError, match="nowhere is not a dataset"):
        sparkprep.load(tmp_path / "nowhere")
    with pytest.raises(ParameterError, match="empty"):
        sparkprep.load([])
    assert "no run finished there" in verify(tmp_path)[0]


def test_datasets_that_share_a_pipeline_are_read_as_one(classified, write):
    january = classified(70, plan=PLAN, ledger=Ledger(70, steps=[StepLedger("Read"), StepLedger("Dedupe")]))
    february = classified(30, first=70, plan=PLAN, ledger=Ledger(30, steps=[StepLedger("Read")]))
    both = sparkprep.load([january, february])
    assert len(both) == both.ledger.rows_read == 100
    batches = [batch["id"] for batch in both.batches(50)]
    assert sorted(id_ for batch in batches for id_ in batch) == list(range(100))
    assert all(batch.min() < 70 <= batch.max() for batch in batches)
    assert both.fingerprint == sparkprep.load(write(both.to_arrow(), both.columns)).fingerprint


def test_datasets_with_other_pipelines_are_refused(classified, write):
    january = classified(5, plan=PLAN)
    for other, why in [
        (classified(5, plan=None), "their pipelines differ"),
        (classified(5, plan=PLAN, words=99), "the vocabulary of column 'input_ids' differs"),
        (write(pa.table({"id": [1]}), {"id": Column(pa.int64())}, plan=PLAN), "their columns are"),
    ]:
        with pytest.raises(DatasetError, match=f"cannot be read as one: {why}"):
            sparkprep.load([january, other])


def flip(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), "is missing"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1]), "is cut off"),
        (lambda file: file.write_bytes(b""), "is cut off"),
        (lambda file: file.write_bytes(flip(file.read_bytes(), 200)), "was altered"),
        (lambda file: file.write_bytes(flip(file.read_bytes(), -50)), "was altered"),
    ],
)
def test_a_damaged_shard_is_an_error_that_names_it(classified, damage, message):
    folder = classified(600, cuts=[300])
    assert verify(folder) == []
    damage(folder / "train/part300-000.parquet")
    data, message = sparkprep.load(folder), f"part300-000.parquet {message}"
    for read in (data.to_arrow, lambda: list(data.batches(8))):
        with pytest.raises(DatasetError, match=message):
            read()
    [problem] = verify(folder)
    assert message in problem


def test_verify_finds_a_wrong_manifest_a_stray_shard_and_a_lost_plan(classified):
    folder = classified(10, plan=PLAN)
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["splits"]["train"]["fingerprint"] = "0" * 16
    (folder / "manifest.json").write_text(json.dumps(seal(manifest)))
    (folder / "train/old.parquet").touch()
    (folder / PLAN).unlink()
    wrong, stray, lost = verify(folder)
    assert "fingerprint" in wrong and "old.parquet is not in the manifest" in stray and PLAN in lost


def records(root):
    for file in sorted(Path(root.path).glob("train/*.parquet")):
        data = file.read_bytes()
        footer = checksum([read_footer(pa.BufferReader(data))])
        yield Shard(
            f"train/{file.name}", pq.read_metadata(file).num_rows, len(data), checksum([data]), footer
        )


def test_spark_opens_the_folder_and_shards_that_spark_wrote_load_alike(spark, classified, write):
    base = sparkprep.load(classified(300))
    extra = {
        "at": pa.array([253_402_300_799_000_000 - i for i in range(300)], pa.timestamp("us", "UTC")),
        "tags": pa.array([["a"]] * 300, pa.list_(pa.field("item", pa.string(), nullable=False))),
        "who": pa.array([{"n": 1}] * 300, pa.struct([pa.field("n", pa.int32(), nullable=False)])),
    }
    table = pa.table({**{name: base.to_arrow()[name] for name in base.columns}, **extra})
    columns = base.columns | {name: Column(values.type) for name, values in extra.items()}
    ours = write(table, columns)

    def rewrite(root):
        spark.read.parquet(str(ours / "train")).write.parquet((root / "train").for_spark)
        return list(records(root))

    theirs = write(table, columns, shards=rewrite)
    assert verify(theirs) == []
    expected, found = (next(sparkprep.load(folder).batches(300)) for folder in (ours, theirs))
    assert all(found[name].tolist() == expected[name].tolist() for name in expected)
    [file] = theirs.glob("train/*.parquet")
    file.write_bytes(flip(file.read_bytes(), 200))
    with pytest.raises(DatasetError, match=f"{file.name} was altered"):
        next(sparkprep.load(theirs).batches(8))


def test_hugging_face_datasets_opens_the_folder(classified, tmp_path):
    datasets = pytest.importorskip("datasets")
    folder = classified(70, cuts=[30])
    opened = datasets.Dataset.from_parquet(str(folder / "train/*.parquet"), cache_dir=str(tmp_path / "cache"))
    assert opened.to_list() == sparkprep.load(folder).to_arrow().to_pylist()


def test_loading_imports_neither_spark_nor_torch(classified):
    code = "import sys, sparkprep; list(sparkprep.load(sys.argv[1]).batches(2)); print(*sys.modules)"
    root = Path(sparkprep.__file__).parent.parent
    modules = subprocess.check_output(
        [sys.executable, "-c", code, classified(5)], cwd=root, text=True
    ).split()
    assert "sparkprep.loader" in modules and not {"pyspark", "torch", "keras"} & set(modules)
